"""Tokenizers of the kinds that real models have, small enough to build in each test."""

import importlib
import json
import os
from pathlib import Path

import pytest


def require(name):
    """Imports a module. If it is missing, the importing file is skipped, or under CI fails."""
    return importlib.import_module(name) if os.environ.get("CI") else pytest.importorskip(name)


numpy, tokenizers, transformers = map(require, ["numpy", "tokenizers", "transformers"])

PREPARE = Path(__file__).resolve().parents[2] / "tools" / "prepare_tokens.py"
END_OF_TEXT, START, END = SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def byte_level(merges=(), only_ascii=False):
    """As GPT-2 has. With `only_ascii` it fits the vocabulary of the fixtures' models."""
    splitter = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = sorted(splitter.alphabet())
    if only_ascii:
        alphabet = [splitter.pre_tokenize_str(chr(code))[0][0] for code in range(128)]
    names = [*SPECIAL, *alphabet, *map("".join, merges)]
    vocabulary = {name: i for i, name in enumerate(names)}
    core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, list(merges)))
    core.pre_tokenizer = splitter
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens(SPECIAL)
    return core


def sentencepiece(text, style="metaspace"):
    """As Llama 2 has: a space goes before each text, and bytes stand in for unknown characters."""
    core = tokenizers.Tokenizer(tokenizers.models.BPE())
    core.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    reserved = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256))]
    core.train_from_iterator([text], tokenizers.trainers.BpeTrainer(vocab_size=200))
    trained = json.loads(core.to_str())["model"]
    vocabulary = {name: i for i, name in enumerate([*reserved, *trained["vocab"]])}
    merges = [*map(tuple, trained["merges"])]
    core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, byte_fallback=True))
    if style == "metaspace":
        core.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace("▁", "first", split=False)
    else:
        steps = [tokenizers.normalizers.Prepend("▁"), tokenizers.normalizers.Replace(" ", "▁")]
        core.normalizer = tokenizers.normalizers.Sequence(steps)
    make = tokenizers.decoders
    core.decoder = make.Sequence(
        [make.Replace("▁", " "), make.ByteFallback(), make.Fuse(), make.Strip(" ", 1, 0)]
    )
    core.add_special_tokens(SPECIAL)
    return core


def save(core, folder, **settings):
    """Writes the tokenizer's files into a model's folder, and returns the folder."""
    folder.mkdir(exist_ok=True)
    core.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END}
    (folder / "tokenizer_config.json").write_text(
        json.dumps(config | {"chat_template": CHATML} | settings)
    )
    return folder
