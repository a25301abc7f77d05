"""Measures the CPU time and memory of `strex replay` and `strex report` on ever longer traces.

Usage: scale.py STREX TRACE FOLDER

Each trace is TRACE run over and over with every size scaled at random, so that nothing repeats
exactly. They and their pages are left in FOLDER.
"""

import os
import random
import subprocess
import sys
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path


def endless(seed_trace: Path) -> Iterator[str]:
    events = [line.split() for line in seed_trace.read_text().splitlines() if line[0] != "#"]
    rng = random.Random(0)
    for run in count():
        live = {}
        for kind, name, *rest in events:
            if kind == "a":
                live[name] = True
                size = int(int(rest[0]) * rng.uniform(0.9, 1.1))
                yield f"a {name} {size} 0 run {run} op {rng.randrange(500)}\n"
            else:
                del live[name]
                yield f"f {name}\n"
        yield from (f"f {name}\n" for name in live)


def write_trace(seed_trace: Path, events: int, path: Path) -> Path:
    with path.open("w") as file:
        file.writelines(islice(endless(seed_trace), events))
    return path


def measure(*command: str | Path) -> str:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{command} failed")
    return f"{usage.ru_utime + usage.ru_stime:.2f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def main(strex: Path, seed_trace: Path, folder: Path) -> None:
    print("| Events | `replay` | `replay --min-fit` | `report` | Page |\n|---|---|---|---|---|")
    for events in [625_000, 1_250_000, 2_500_000, 5_000_000]:
        trace = write_trace(seed_trace, events, folder / f"{events}.trace")
        page = trace.with_suffix(".html")
        cells = [
            f"{events:,}",
            measure(strex, "replay", trace),
            measure(strex, "replay", trace, "--min-fit"),
            measure(strex, "report", trace, "-o", page),
            f"{page.stat().st_size / 1e6:.1f} MB",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
