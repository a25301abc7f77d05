"""Trains one small transformer on PyTorch's allocator and on strex's, and compares the runs.

Each run is a process of its own, with the same seed and deterministic kernels. Batches vary in
length, and arrive on a second stream. The exit status is 1 if a run fails or the losses differ.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
import os
import statistics
import subprocess
import sys
import time

# Each run's name, and its setting of PyTorch's allocator. The first is the reference.
RUNS = {
    "pytorch": "expandable_segments:False",
    "pytorch-expandable": "expandable_segments:True",
    "strex": "expandable_segments:False",
}
WARM_UP_STEPS = 10
VOCABULARY, WIDTH, LAYERS, BATCH = 4096, 256, 4, 16
TOLERANCE = 1e-4
MIB = 1 << 20


@dataclasses.dataclass
class Result:
    device: str
    losses: list[float]
    step_seconds: float
    peak_in_use_bytes: int
    peak_reserved_bytes: int


def train(run: str, steps: int) -> Result:
    import torch

    import strex_torch

    allocator = strex_torch.install() if run == "strex" else None
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)
    # Filling each new tensor would add a kernel to every allocation.
    torch.utils.deterministic.fill_uninitialized_memory = False
    # The fused attention kernels are not deterministic.
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)

    nn = torch.nn
    layers = [
        nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0.0, batch_first=True)
        for _ in range(LAYERS)
    ]
    model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *layers, nn.Linear(WIDTH, VOCABULARY))
    optimizer = torch.optim.AdamW(model.cuda().parameters(), lr=1e-3)
    compute, loader = torch.cuda.current_stream(), torch.cuda.Stream()
    losses, seconds = [], []
    for _ in range(WARM_UP_STEPS + steps):
        batch = torch.randint(VOCABULARY, (BATCH, int(torch.randint(32, 384, ())))).pin_memory()
        start = time.perf_counter()
        with torch.cuda.stream(loader):
            tokens = batch.cuda(non_blocking=True)
        compute.wait_stream(loader)
        tokens.record_stream(compute)
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flip(1).flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)

    if allocator:
        figures = allocator.stats()
        peaks = figures.peak_in_use_bytes, figures.peak_reserved_bytes
    else:
        peaks = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
    device = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    return Result(device, losses, statistics.mean(seconds[WARM_UP_STEPS:]), *peaks)


def launch(run: str, steps: int) -> Result | None:
    """Trains in a child process, whose errors go to standard error."""
    settings = {f"PYTORCH_{vendor}ALLOC_CONF": RUNS[run] for vendor in ("", "CUDA_", "HIP_")}
    child = subprocess.run(
        [sys.executable, __file__, "--steps", str(steps), "--only", run],
        env={**os.environ, **settings, "CUBLAS_WORKSPACE_CONFIG": ":4096:8"},
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    return Result(**json.loads(child.stdout.splitlines()[-1])) if child.returncode == 0 else None


def report(results: dict[str, Result | None]) -> bool:
    """Prints a row for each run, and says whether all ran and agree with the first that ran."""
    reference = next(filter(None, results.values()), None)
    if reference is None:
        print("every run failed")
        return False
    print(reference.device)
    print(f"{'allocator':20}{'step ms':>9}{'peak MiB':>10}{'reserved':>10}{'loss':>11}  losses")
    passed = True
    for run, result in results.items():
        if result is None:
            print(f"{run:20}failed")
            passed = False
            continue
        pairs = zip(result.losses, reference.losses)
        close = all(math.isclose(ours, theirs, rel_tol=TOLERANCE) for ours, theirs in pairs)
        same = f"within {TOLERANCE}" if result.losses != reference.losses else "identical"
        passed &= close
        print(
            f"{run:20}{result.step_seconds * 1e3:9.2f}{result.peak_in_use_bytes / MIB:10.1f}"
            f"{result.peak_reserved_bytes / MIB:10.1f}{result.losses[-1]:11.5f}"
            f"  {same if close else 'DIFFERENT'}"
        )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60, help="timed steps (default: 60)")
    parser.add_argument("--only", choices=RUNS, help="train in this process, and print JSON")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")
    if arguments.only:
        print(json.dumps(dataclasses.asdict(train(arguments.only, arguments.steps))))
        return 0
    return 0 if report({run: launch(run, arguments.steps) for run in RUNS}) else 1


if __name__ == "__main__":
    sys.exit(main())
