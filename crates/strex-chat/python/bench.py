"""Times greedy decoding by strex-chat and by PyTorch, on the same device and the same cores.

The contestants take turns, and each keeps its best round. Every figure counts from the first token
of the reply to the last. The exit status is 1 if one of PyTorch's is above strex-chat's.
Run it on an idle machine: PyTorch's threads spin for each other, so other work slows it the most.
"""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from transformers import AutoModelForCausalLM, StaticCache

from chat import add_arguments, run_chat

PROMPT = "Write a long story about a lighthouse keeper."


def pytorch(
    folder: str, device: str, dtype: str, compiled: bool, prompt: list[int], count: int
) -> Callable[[], float]:
    """A bare loop, which is faster than `generate`. Compiling needs a cache of a fixed size."""
    model = AutoModelForCausalLM.from_pretrained(folder).to(device, getattr(torch, dtype)).eval()
    size = len(prompt) + count
    fixed = StaticCache(config=model.config, max_cache_len=size) if compiled else None
    mode = "reduce-overhead" if device == "cuda" else None
    step = torch.compile(model.forward, mode=mode, fullgraph=True) if compiled else model

    def run() -> float:
        if fixed is not None:
            fixed.reset()
        output = model(torch.tensor([prompt], device=device), past_key_values=fixed)
        cache, token = output.past_key_values, output.logits[:, -1:].argmax(dim=-1)
        token.item()
        start = time.perf_counter()
        for place in range(len(prompt), size - 1):
            places = torch.tensor([[place]], device=device)
            token = step(token, position_ids=places, past_key_values=cache).logits.argmax(dim=-1)
            token.item()
        return (count - 1) / (time.perf_counter() - start)

    timed: Callable[[], float] = run if compiled else torch.inference_mode()(run)
    timed()
    return timed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    args = parser.parse_args()
    os.environ["STREX_PLATFORM"] = {"cpu": "host", "cuda": "cuda"}[args.device]
    cores = len(os.sched_getaffinity(0))
    torch.set_num_threads(cores)
    torch.set_grad_enabled(False)
    if args.device == "cpu":
        # The compiler may then repack the weights for the processor, and call its kernels from C++.
        from torch._inductor import config

        config.freezing = config.cpp_wrapper = True

    chat = partial(run_chat, args.binary, args.model, [PROMPT], args.tokens)
    [reply] = chat()
    prompt, count = reply.prompt_tokens, len(reply.tokens)
    contestants: dict[str, Callable[[], float]] = {
        "strex-chat": lambda: chat()[0].tokens_per_second
    }
    for compiled in [False] if args.no_compile else [False, True]:
        for dtype in ["float32", "bfloat16"]:
            name = f"PyTorch, {dtype}, {'compiled' if compiled else 'eager'}"
            contestants[name] = pytorch(args.model, args.device, dtype, compiled, prompt, count)

    rounds = []
    for number in range(1, args.rounds + 1):
        rounds.append([run() for run in contestants.values()])
        figures = " ".join(f"{speed:.1f}" for speed in rounds[-1])
        print(f"round {number}: {figures} (load {os.getloadavg()[0]:.1f})", flush=True)
    print(
        f"{len(prompt)} + {count} tokens, {args.device}, {cores} cores, torch {torch.__version__}"
    )
    for name, speeds in zip(contestants, zip(*rounds)):
        print(f"{name:28} {max(speeds):7.1f} tokens/s (worst round {min(speeds):.1f})")
    own, *peers = map(max, zip(*rounds))
    print(f"strex-chat is {own / max(peers):.2f} times as fast as PyTorch's best; the target is 1")
    return 0 if own >= max(peers) else 1


if __name__ == "__main__":
    sys.exit(main())
