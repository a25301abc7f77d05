"""link.py WORKSPACE TARGET: writes the API of a workspace's published crates to TARGET/api.json.

cargo-semver-checks reads one crate's rustdoc JSON, and cannot follow a re-export into another
crate. So this joins all the files into that of one crate, `api`, with a module for each real crate.
An item is then checked under every path that leads to it, whichever crate defines it.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

Json = Any

# The keys under which rustdoc's JSON refers to items by number.
ID_KEYS = {"id", "parent", "items", "fields", "tuple", "variants", "impls", "implementations"}
RUSTDOCFLAGS = (
    "-Z unstable-options --output-format=json --cap-lints=allow"
    " --document-private-items --document-hidden-items"
)
ROOT = 0


def published_libraries(workspace: Path) -> dict[str, Json]:
    """Cargo's metadata for each published library, by the library's name."""
    command = ["cargo", "metadata", "--no-deps", "--format-version=1"]
    packages = json.loads(subprocess.check_output(command, cwd=workspace))["packages"]
    return {
        target["name"]: package
        for package in packages
        for target in package["targets"]
        if package["publish"] is None and {"lib", "rlib"} & set(target["kind"])
    }


def document(workspace: Path, target: Path, libraries: dict[str, Json]) -> dict[str, Json]:
    """Each library's rustdoc JSON."""
    command = ["cargo", "doc", "--quiet", "--lib", "--no-deps", "--all-features"]
    command += [f"--package={package['name']}" for package in libraries.values()]
    # A stable rustdoc writes JSON only with RUSTC_BOOTSTRAP.
    variables = {**os.environ, "RUSTC_BOOTSTRAP": "1", "RUSTDOCFLAGS": RUSTDOCFLAGS}
    subprocess.run([*command, f"--target-dir={target}"], cwd=workspace, env=variables, check=True)
    return {name: json.loads((target / f"doc/{name}.json").read_bytes()) for name in libraries}


def link(crates: dict[str, Json]) -> dict[str, Json]:
    """Joins the crates. Each numbers its items by itself, so all items get new numbers."""
    numbers: dict[object, int] = {"the root": ROOT}
    externals: dict[str, int] = {}

    def number(crate: str, old: int) -> int:
        # An item that other crates can name is known to all of them by its kind and defining path.
        summary = crates[crate]["paths"].get(str(old))
        key = (summary["kind"], *summary["path"]) if summary else (crate, old)
        return numbers.setdefault(key, len(numbers))

    def renumber(crate: str, node: Json, key: str = "") -> Json:
        if isinstance(node, dict):
            return {name: renumber(crate, value, name) for name, value in node.items()}
        if isinstance(node, list):
            return [renumber(crate, value, key) for value in node]
        return number(crate, node) if key in ID_KEYS and isinstance(node, int) else node

    def crate_id(name: str) -> int:
        return 0 if name in crates else externals.setdefault(name, len(externals) + 1)

    index, paths = {}, {ROOT: {"crate_id": 0, "path": ["api"], "kind": "module"}}
    for name, crate in crates.items():
        for old, summary in crate["paths"].items():
            paths[number(name, int(old))] = {**summary, "crate_id": crate_id(summary["path"][0])}
        for item in crate["index"].values():
            owner = (
                crate["external_crates"][str(item["crate_id"])]["name"]
                if item["crate_id"]
                else name
            )
            if owner == name or owner not in crates:
                item = {**renumber(name, item), "crate_id": crate_id(owner), "links": {}}
                index[item["id"]] = item

    modules = [number(name, crate["root"]) for name, crate in crates.items()]
    for module in modules:
        index[module]["inner"]["module"]["is_crate"] = False
    root = {"module": {"is_crate": True, "items": modules, "is_stripped": False}}
    index[ROOT] = {**index[modules[0]], "id": ROOT, "name": "api", "attrs": [], "inner": root}
    return {
        **next(iter(crates.values())),
        "root": ROOT,
        "index": index,
        "paths": paths,
        "external_crates": {
            id: {"name": name, "html_root_url": None, "path": ""} for name, id in externals.items()
        },
    }


def main() -> None:
    workspace, target = (Path(argument).resolve() for argument in sys.argv[1:])
    libraries = published_libraries(workspace)
    api = link(document(workspace, target, libraries))
    # For signatures.py. rustdoc's JSON says nothing of features.
    api["features"] = {package["name"]: package["features"] for package in libraries.values()}
    (target / "api.json").write_text(json.dumps(api))


if __name__ == "__main__":
    main()
