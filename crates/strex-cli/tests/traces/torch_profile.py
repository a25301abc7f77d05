"""Checks `strex replay` and `strex report` on profiles that PyTorch itself writes, on the CPU.

Usage: python torch_profile.py STREX FOLDER
"""

import contextlib
import gzip
import json
import subprocess
import sys
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, record_function

TOO_MUCH = 1 << 47


def strex(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [sys.argv[1], *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def profiler(*, memory: bool = True) -> profile:
    return profile(
        activities=[ProfilerActivity.CPU],
        profile_memory=memory,
        record_shapes=True,
        with_stack=True,
    )


def train_step(model: torch.nn.Module) -> None:
    with record_function("forward pass"):
        loss = model(torch.ones(2048, 64)).sum()
    loss.backward()


def main() -> None:
    folder = Path(sys.argv[2])
    path, page = folder / "profile.json.gz", folder / "profile.html"
    model = torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.ReLU(), torch.nn.Linear(512, 8))

    # The CPU's allocator follows only the blocks that were allocated under some profiler.
    with profiler():
        kept, dropped = torch.empty(1 << 20), torch.empty(1 << 18)
    with profiler() as recording:
        train_step(model)
        del dropped
        train_step(model)
        with contextlib.suppress(RuntimeError):
            torch.empty(TOO_MUCH, dtype=torch.uint8)
    recording.export_chrome_trace(str(path))

    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    changes = [event["args"] for event in events if event["name"] == "[memory]"]
    peak = max(change["Total Allocated"] for change in changes)
    replay = strex("replay", path, "--json")
    assert replay.returncode == 0, replay.stderr
    assert "gaps" not in replay.stderr, replay.stderr
    figures = json.loads(replay.stdout)
    # `kept` and `dropped` come first. strex rounds each size up to 256, which few blocks need.
    assert figures["events"] == len(changes) + 2, (figures, len(changes))
    assert peak > kept.nbytes
    assert 0 <= figures["peak_live_bytes"] - peak < 4096, (figures, peak)
    assert figures["peak_demand_bytes"] > TOO_MUCH, figures

    report = strex("report", path, "-o", page)
    assert "ran out of memory asking for 131072 GiB" in report.stdout, report
    for label in ["aten::linear in nn.Module: Linear_0", "forward pass", "train_step", "Backward0"]:
        assert label in page.read_text(), label

    with profiler(memory=False) as recording:
        train_step(model)
    recording.export_chrome_trace(str(path))
    assert "profile_memory=True" in strex("replay", path).stderr
    print(f"ok: {len(changes)} memory events from PyTorch {torch.__version__}")


if __name__ == "__main__":
    main()
