"""Checks strex-chat's tokens against those of transformers, on whatever device strex picks.

transformers reads each prompt and strex's reply in f32 on the CPU. Every token of the reply must be
its first choice at that place, or lose to that by no more than a near tie. So one near tie does not
hide the tokens after it.
"""

from __future__ import annotations

import argparse
import sys
from typing import Any

import torch
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

from chat import Reply, add_arguments, prompt_tokens, run_chat

PROMPTS = [
    "What is the capital of France?",
    "Write a short story about a lighthouse keeper.",
    "In Python:\n\n1. Reverse a list.\n\t2. Keep it short.",
    "Répète ceci : 你好, naïve café 🙂 12345",
    # More than one of the pieces in which strex-chat reads a prompt.
    "Summarise this log. " + " ".join(f"Day {day}: it rained." for day in range(40)),
]


def gaps(model: Any, reply: Reply) -> list[float]:  # noqa: ANN401
    """How far the logit of each of the reply's tokens is below the best."""
    tokens = torch.tensor([reply.prompt_tokens + reply.tokens[:-1]])
    with torch.inference_mode():
        logits = model(tokens).logits[0, len(reply.prompt_tokens) - 1 :]
    chosen = logits[range(len(reply.tokens)), reply.tokens]
    return [float(gap) for gap in logits.max(dim=-1).values - chosen]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument(
        "--prompt", action="append", help="may be repeated; replaces the usual five"
    )
    parser.add_argument("--tie", type=float, default=0.1, help="the widest near tie, in logits")
    args = parser.parse_args()
    prompts = args.prompt or PROMPTS

    replies = run_chat(args.binary, args.model, prompts, args.tokens)
    # This reads tokenizer.json as it is. AutoTokenizer replaces parts of it, since transformers 5.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model).float()
    stops = model.generation_config.eos_token_id
    stops = stops if isinstance(stops, list) else [stops]

    problems = [] if len(replies) == len(prompts) else ["there is not one reply for each prompt"]
    for number, (prompt, reply) in enumerate(zip(prompts, replies), 1):
        behind = gaps(model, reply)
        most = min(args.tokens, model.config.max_position_embeddings - len(reply.prompt_tokens))
        end = next((i + 1 for i, token in enumerate(reply.tokens) if token in stops), most)
        text = tokenizer.decode(reply.tokens, skip_special_tokens=True)
        checks = {
            "its prompt has other tokens": reply.prompt_tokens == prompt_tokens(tokenizer, prompt),
            "a token loses by more than a near tie": all(gap <= args.tie for gap in behind),
            "it ends in the wrong place": len(reply.tokens) == min(end, most),
            "its text is not that of its tokens": reply.text == text,
        }
        problems += [f"request {number}: {what}" for what, holds in checks.items() if not holds]
        print(
            f"request {number}: {len(reply.prompt_tokens)} + {len(reply.tokens)} tokens, "
            f"{sum(gap > 0 for gap in behind)} not the first choice, widest gap {max(behind):.3f}, "
            f"{reply.tokens_per_second:.1f} tokens/s"
        )
    print("\n".join(problems) or "strex-chat agrees with transformers")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
