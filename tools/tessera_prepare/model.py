"""What a Hugging Face model's files say about its tokenizer and its stop tokens."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers

from .report import Refusal, Report

# Text on which tokenizers of different families disagree.
PROBE = "The cat's  hat, I'LL say:\n\n\tin 2024 1234567 (x_y.z) HelloWorld!\r\n naïve e\u0301 世界"


@dataclass(frozen=True)
class Model:
    name: str
    tokenizer: Any  # One of transformers' fast tokenizers.
    stop_tokens: list[int]  # At which generate() stops.
    stop_file: str  # That names them, or should.


def _read_json(model: str, name: str) -> dict[str, Any] | None:
    path = _find(model, name)
    if path is None:
        return None
    try:
        return dict(json.loads(Path(path).read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise Refusal(f"{path} is not a JSON object: {error}") from error


def _find(model: str, name: str) -> str | None:
    try:
        path: str | None = transformers.utils.cached_file(model, name)
    except OSError:
        return None
    return path


def _behavior(tokenizer: Any) -> tuple[list[str], list[int]]:
    core = tokenizer.backend_tokenizer
    text = core.normalizer.normalize_str(PROBE) if core.normalizer else PROBE
    words = core.pre_tokenizer.pre_tokenize_str(text) if core.pre_tokenizer else [(text, None)]
    return [word for word, _ in words], core.encode(PROBE, add_special_tokens=False).ids


def _load_tokenizer(name: str, report: Report) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    if not tokenizer.is_fast:
        raise ValueError("it has no tokenizer.json, and transformers cannot convert it to one")
    if type(tokenizer) is transformers.PreTrainedTokenizerFast or not _find(name, "tokenizer.json"):
        return tokenizer
    # A class may keep only the vocabulary of tokenizer.json, and split text in its own way.
    as_written = transformers.PreTrainedTokenizerFast.from_pretrained(name)
    if _behavior(as_written) == _behavior(tokenizer):
        return tokenizer
    report.note(
        f"the tokenizer class {type(tokenizer).__name__} does not encode as the tokenizer.json of "
        f"{name} says, so the file was followed; for AutoTokenizer to do the same, set "
        '"tokenizer_class" to "PreTrainedTokenizerFast" in tokenizer_config.json'
    )
    for role, token in tokenizer.special_tokens_map.items():  # The class has defaults for these.
        known = (
            isinstance(token, str) and as_written.backend_tokenizer.token_to_id(token) is not None
        )
        if known and role not in as_written.special_tokens_map:
            as_written.add_special_tokens({role: token})
    return as_written


def load_model(name: str, report: Report) -> Model:
    try:
        tokenizer = _load_tokenizer(name, report)
        has_vocabulary = tokenizer("a", add_special_tokens=False).input_ids
    except Exception as error:  # The tokenizers library raises Exception itself.
        raise Refusal(f"cannot load the tokenizer of {name}: {error}") from error
    if not has_vocabulary:
        raise Refusal(f"{name} has no tokenizer files")

    # generate() looks in config.json only if the other file is missing.
    for file in ("generation_config.json", "config.json"):
        if (config := _read_json(name, file)) is not None:
            break
    stop = (config or {}).get("eos_token_id")
    tokens = [token for token in (stop if isinstance(stop, list) else [stop]) if type(token) is int]
    return Model(name, tokenizer, tokens, file)
