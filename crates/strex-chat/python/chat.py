"""What the scripts here share: running strex-chat, and asking transformers for the same prompt."""

from __future__ import annotations

import argparse
import json
import subprocess
from dataclasses import dataclass
from typing import Any


@dataclass
class Reply:
    prompt_tokens: list[int]
    tokens: list[int]
    text: str
    tokens_per_second: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("binary", help="the path of strex-chat")
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a folder, or a name on Hugging Face",
    )
    parser.add_argument("--tokens", type=int, default=64, help="the most tokens in each reply")


def run_chat(binary: str, model: str, prompts: list[str], tokens: int) -> list[Reply]:
    command = [binary, "--json", "--model", model, "--tokens", str(tokens)]
    output = subprocess.check_output(command + [f"--prompt={prompt}" for prompt in prompts])
    return [Reply(**reply) for reply in json.loads(output)]


def prompt_tokens(tokenizer: Any, prompt: str) -> list[int]:  # noqa: ANN401
    messages = [{"role": "user", "content": prompt}]
    chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)
    return list(chat["input_ids"])
