"""Writes a Llama model with random weights and a tokenizer of single bytes. It downloads nothing.

The default sizes are those of SmolLM2-135M. The model has no token that ends a reply.
"""

import argparse

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

SIZES = {
    "num_hidden_layers": 30,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "head_dim": 64,
    "vocab_size": 49152,
    "max_position_embeddings": 8192,
}
TEMPLATE = (
    "{% for m in messages %}{{ bos_token }}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}{{ bos_token }}assistant:{% endif %}"
)


def write_tokenizer(folder: str, size: int) -> None:
    """Only the bytes come from text. The other tokens are numbered words, so any reply reads."""
    pieces = ["<s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    if size < len(pieces):
        raise SystemExit(f"--vocab-size must be at least {len(pieces)}")
    pieces += [f"Ġw{index}" for index in range(len(pieces), size)]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<s>",
        chat_template=TEMPLATE,
        clean_up_tokenization_spaces=False,
    ).save_pretrained(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    for name, size in SIZES.items():
        parser.add_argument(
            "--" + name.replace("_", "-"), type=int, default=size, metavar=str(size)
        )
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    parser.add_argument("--shard-size", default="5GB")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    write_tokenizer(args.folder, args.vocab_size)
    torch.manual_seed(args.seed)
    config = LlamaConfig(
        **{name: getattr(args, name) for name in SIZES},
        # Each product keeps its input's scale, so the logits vary by about 1 and attention matters.
        initializer_range=args.hidden_size**-0.5,
        bos_token_id=0,
        eos_token_id=None,
    )
    model = LlamaForCausalLM(config).to(getattr(torch, args.dtype))
    model.save_pretrained(args.folder, max_shard_size=args.shard_size)


if __name__ == "__main__":
    main()
