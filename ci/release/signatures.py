"""signatures.py RELEASED TODAY: compares two files from link.py where cargo-semver-checks does not.

That is the types of parameters, results, fields, constants and aliases; trait
implementations; re-exports of other projects' items; and Cargo features. Bounds and lifetimes are
not compared, and a parameter may become generic.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = Any

GENERIC = "_"
NOT_COMPARED = {"lifetime", "outlives", "use", "generic_params"}
# Traits that say how a type is implemented, and that programs do not ask for.
INTERNAL_TRAITS = {"Drop", "StructuralPartialEq", "TrivialClone"}
# A type may have these without an impl in the source. cargo-semver-checks compares them.
AUTO_TRAITS = {"Send", "Sync", "Unpin"}


class Api:
    """The items that a program can name, without the hidden ones."""

    def __init__(self, file: str) -> None:
        self.json = json.loads(Path(file).read_bytes())
        self.exports = dict(self.walk(self.json["root"], ""))
        # What each type and trait is called in a signature.
        self.names = {id: path for path, id in sorted(self.exports.items(), reverse=True)}

    def items(self, ids: list[Json]) -> Iterator[tuple[Json, str, Json]]:
        """Each visible item, with its kind and the details of that kind."""
        for item in filter(None, (self.json["index"].get(str(id)) for id in ids)):
            is_hidden = {"other": "#[doc(hidden)]"} in item["attrs"]
            if item["visibility"] in ("public", "default") and not is_hidden:
                [(kind, inner)] = item["inner"].items()
                yield item, kind, inner

    def walk(self, module: int, prefix: str) -> Iterator[tuple[str, int]]:
        """Every public path below a module, with the item that it leads to."""
        members = self.json["index"].get(str(module), {}).get("inner", {}).get("module", {})
        for item, kind, inner in self.items(members.get("items", [])):
            name, id = (inner["name"], inner["id"]) if kind == "use" else (item["name"], item["id"])
            if kind == "use" and inner["is_glob"]:
                yield from self.walk(id, prefix)
            elif name:
                yield prefix + name, id
                yield from self.walk(id, f"{prefix}{name}::")

    def show(self, node: Json) -> str:
        """A type as text, which does not depend on where the types in it are defined."""
        if isinstance(node, list):
            return ", ".join(filter(None, map(self.show, node)))
        if not isinstance(node, dict):
            return str(node or "")
        if "id" in node:
            name = self.names.get(node["id"]) or node["path"].split("::")[-1]
            arguments = self.show(node["args"])
            return f"{name}<{arguments}>" if arguments else name
        if "generic" in node:
            return "Self" if node["generic"] == "Self" else GENERIC
        parts = {key: self.show(value) for key, value in node.items() if key not in NOT_COMPARED}
        plain = ("resolved_path", "primitive", "angle_bracketed", "args", "type", "trait")
        return " ".join(v if k in plain else f"{k}({v})" for k, v in parts.items() if v)

    def types(self, path: str, kind: str, inner: Json) -> Iterator[tuple[str, str]]:
        """Each place in an item or its members that has a type, with that type."""
        members = []
        if kind == "function":
            for position, (_, type) in enumerate(inner["sig"]["inputs"], 1):
                shown = GENERIC if "impl_trait" in type else self.show(type)
                yield f"parameter {position} of {path}", shown
            yield f"the result of {path}", self.show(inner["sig"]["output"]) or "()"
        elif kind == "struct_field":
            yield path, self.show(inner)
        elif kind in ("constant", "static", "type_alias", "assoc_const", "assoc_type"):
            yield path, self.show(inner["type"])
        elif kind in ("struct", "variant") and isinstance(inner["kind"], dict):
            [fields] = inner["kind"].values()
            members = fields["fields"] if isinstance(fields, dict) else fields
        elif kind in ("enum", "trait"):
            members = inner["variants" if kind == "enum" else "items"]
        if kind in ("struct", "enum"):
            for _, _, impl in self.items(inner["impls"]):
                members = members + ([] if impl["trait"] else impl["items"])
        for member, member_kind, details in self.items(members):
            yield from self.types(f"{path}::{member['name']}", member_kind, details)

    def promises(self) -> Iterator[tuple[str, str]]:
        """What a program can rely on, each with its type if it has one."""
        for path, id in self.exports.items():
            yield path, ""
            for _, kind, inner in self.items([id]):
                yield from self.types(path, kind, inner)
        for _, kind, impl in self.items(list(self.json["index"])):
            trait = self.show(impl["trait"]) if kind == "impl" else ""
            if trait and trait not in INTERNAL_TRAITS | AUTO_TRAITS and self.is_public(impl):
                name = f"impl {trait} for {self.show(impl['for'])}"
                yield name, ""
                for member, member_kind, details in self.items(impl["items"]):
                    if member_kind == "assoc_type":
                        yield f"{member['name']} in {name}", self.show(details["type"])
        for package, features in self.json["features"].items():
            for feature, enabled in features.items():
                yield f"the feature {package}/{feature}", ""
                for other in features.keys() & enabled:
                    yield f"{other} in the feature {package}/{feature}", ""

    def is_public(self, node: Json) -> bool:
        """Whether an impl is written in the source, and names none of our private items."""
        if isinstance(node, list):
            return all(map(self.is_public, node))
        if not isinstance(node, dict):
            return True
        if "blanket_impl" in node:
            is_written = not node["is_synthetic"] and not node["blanket_impl"]
            return is_written and self.is_public([node["trait"], node["for"]])
        is_ours = self.json["paths"].get(str(node.get("id")), {}).get("crate_id") == 0
        return (not is_ours or node["id"] in self.names) and self.is_public(list(node.values()))


def main() -> None:
    released, today = map(Api, sys.argv[1:])
    # A type keeps its released name, even if it has moved or has more paths now.
    for path, id in released.exports.items():
        if path in today.exports:
            today.names[today.exports[path]] = released.names[id]

    promises, kept = dict(released.promises()), dict(today.promises())
    breaks = []
    for place, type in promises.items():
        if place not in kept:
            breaks.append(f"{place} is gone")
        elif kept[place] != type and not (
            place.startswith("parameter ") and kept[place] == GENERIC
        ):
            breaks.append(f"{place} was `{type}`, and is `{kept[place]}`")
    print(*breaks, f"signatures: {len(promises)} compared, {len(breaks)} broken", sep="\n")
    sys.exit(1 if breaks else 0)


if __name__ == "__main__":
    main()
