#!/usr/bin/env python3
"""Turns text or JSON Lines into a token file for `tessera train`, with a model's own tokenizer.

A text file is one document, and so is each line of a .jsonl file. Documents are joined by the
end-of-text token. With --chat, each line is a conversation that becomes one sample.

Needs: pip install transformers jinja2
"""

import argparse
import codecs
import itertools
import json
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

try:
    import numpy
    import transformers
    from tqdm import tqdm
except ImportError as missing:
    sys.exit(f"{missing}; run: pip install transformers jinja2")

PIECE_BYTES = 1 << 18  # Of text that is tokenized at a time.
LONGEST_LINE = 64 << 20
HEADER_BYTES = 1024  # In both formats.
IGNORED = -100
# Marks what the assistant says. It is a lone surrogate, which no text that is taken can have.
MARK = "\ud800"
SURROGATE = re.compile("[\ud800-\udfff]")
UNREADABLE = {
    b"\x1f\x8b": "compressed with gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b"PK\x03\x04": "a zip archive",
    b"PAR1": "a Parquet file",
    b"\xff\xfe": "in UTF-16",
    b"\xfe\xff": "in UTF-16",
}


class Refusal(Exception):
    """The input cannot be used."""


def read_lines(path: Path, limit: int, progress: Any) -> Iterator[str]:
    """Yields lines with their endings. One of more than `limit` bytes comes in parts."""
    decoder = codecs.getincrementaldecoder("utf-8-sig")()
    with path.open("rb") as file:
        for signature, what in UNREADABLE.items():
            if file.peek(8).startswith(signature):
                raise Refusal(f"{path} is {what}; give plain UTF-8 text or JSON Lines")
        number = 1
        try:
            while line := file.readline(limit):
                progress.update(len(line))
                if b"\0" in line:
                    raise Refusal(f"{path}, line {number}, has a zero byte: it is not UTF-8 text")
                yield decoder.decode(line)
                number += line.endswith(b"\n")
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            raise Refusal(f"{path}, line {number}, is not UTF-8: {error.reason}") from error


def read_records(path: Path, field: str, progress: Any) -> Iterator[tuple[str, Any]]:
    """Yields where each line of JSON is, and its value of `field`."""
    for number, line in enumerate(read_lines(path, LONGEST_LINE, progress), 1):
        where = f"{path}, line {number},"
        line = line.removeprefix("\ufeff")  # Files that were joined have several.
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (json.JSONDecodeError, RecursionError) as error:
            raise Refusal(f"{where} is not one JSON object of at most 64 MiB: {error}") from error
        if not isinstance(record, dict) or field not in record:
            hint = (
                "add --chat" if isinstance(record, dict) and "messages" in record else "see --field"
            )
            raise Refusal(f'{where} has no "{field}"; {hint}')
        if SURROGATE.search(json.dumps(record[field], ensure_ascii=False)):
            raise Refusal(f"{where} has half of a surrogate pair, which is no character")
        yield where, record[field]


def read_text(path: Path, progress: Any) -> Iterator[str]:
    """Yields pieces that end where a word does, which is where a tokenizer would cut too."""
    lines: list[str] = []
    size = 0
    for line in read_lines(path, PIECE_BYTES, progress):
        lines.append(line)
        size += len(line)
        if size >= PIECE_BYTES:
            text = "".join(lines)
            cut = next(
                (i for i in range(size - 1, 0, -1) if text[i] in " \r\n" and text[i - 1].isalnum()),
                size,
            )
            yield text[:cut]
            lines, size = [text[cut:]], size - cut
    yield "".join(lines)


def read_documents(flags: argparse.Namespace, progress: Any) -> Iterator[Iterator[str]]:
    for path in flags.files:
        if path.suffix.lower() not in (".jsonl", ".ndjson", ".json"):
            yield read_text(path, progress)
            continue
        for where, text in read_records(path, flags.field or "text", progress):
            if not isinstance(text, str):
                raise Refusal(f'{where} has a "{flags.field or "text"}" that is not a string')
            yield iter([text])


def write_tokens(out: BinaryIO, tokenizer: Any, flags: argparse.Namespace, progress: Any) -> str:
    """Writes llm.c's format, and returns a summary."""
    magic, version, dtype = (
        (20240520, 1, "<u2") if len(tokenizer) <= 1 << 16 else (20240801, 7, "<u4")
    )
    # Whatever the tokenizer puts before a text, such as Llama's start token.
    start = [token for token in tokenizer("a").input_ids[:1] if token == tokenizer.bos_token_id]
    end = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]

    def encode(text: str) -> list[int]:
        return list(tokenizer(text, add_special_tokens=False, verbose=False).input_ids)

    # Some tokenizers put a space before any text, so a later piece goes behind a word.
    def encode_rest(text: str) -> list[int]:
        word, joined = encode("a"), encode("a" + text)
        return joined[len(word) :] if joined[: len(word)] == word else encode(text)

    count = documents = 0
    for document in read_documents(flags, progress):
        before = count
        for piece in filter(None, document):
            tokens = start + encode(piece) if count == before else encode_rest(piece)
            out.write(numpy.array(tokens, dtype).tobytes())
            count += len(tokens)
        if count > before:
            out.write(numpy.array(end, dtype).tobytes())
            count += len(end)
            documents += 1
        if count >= 1 << 31:
            raise Refusal(
                "a file holds fewer than 2^31 tokens; make several, and train on them all"
            )
    if count == 0:
        raise Refusal("the input has no text")
    out.seek(0)
    out.write(struct.pack("<3i", magic, version, count))
    return f"{count:,} tokens from {documents:,} documents"


def mark_chat(tokenizer: Any, messages: Any, where: str) -> str:
    """Returns the conversation in its template, with MARK on each side of the assistant's words."""
    if not isinstance(messages, list) or not all(
        isinstance(m, dict) and isinstance(m.get("role"), str) and isinstance(m.get("content"), str)
        for m in messages
    ):
        raise Refusal(
            f'{where} needs a list of messages, each with the strings "role" and "content"'
        )

    if any(m.get("tool_calls") or m.get("function_call") for m in messages):
        raise Refusal(f"{where} has a tool call, which is not supported")

    def render(conversation: list[dict[str, str]]) -> str:
        try:
            return str(tokenizer.apply_chat_template(conversation, tokenize=False))
        except Exception as error:  # A template may raise anything.
            raise Refusal(f"{where} does not suit the chat template: {error}") from error

    # Templates may trim or drop a part of what is said, so the marks go where they survive.
    def mark(message: dict[str, str], even_if_empty: bool) -> dict[str, str]:
        thought, close, said = message["content"].rpartition("</think>")
        words = said.strip()
        if message["role"] != "assistant" or not (words or even_if_empty):
            return message
        return message | {"content": thought + close + said.replace(words, MARK + words + MARK, 1)}

    text = render(messages)
    marked = render([mark(m, even_if_empty=True) for m in messages])
    if marked.replace(MARK, "") != text:  # It may treat an empty turn in a way of its own.
        marked = render([mark(m, even_if_empty=False) for m in messages])
    if marked.replace(MARK, "") != text or marked.count(MARK) % 2 == 1:
        raise Refusal(f"{where} cannot be masked: the template changes what the assistant says")

    # Reasoning that the template has kept is the assistant's too.
    for m in messages:
        thought = m.get("reasoning_content") or m["content"].rpartition("</think>")[0]
        words = str(thought).strip().removeprefix("<think>").strip()
        if m["role"] == "assistant" and words:
            kept = rf"((?:<think>\s*)?{re.escape(words)}\s*</think>\s*){MARK}"
            marked = re.sub(kept, MARK + r"\1", marked)
    return marked


def find_endings(tokenizer: Any) -> set[int]:
    """Returns the tokens that can end the assistant's turn, as opposed to starting the next."""
    added = set(tokenizer.added_tokens_decoder)
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hi"}]
    try:
        after = mark_chat(tokenizer, chat, "").rpartition(MARK)[2]
    except Refusal:
        return added
    return added & {*tokenizer(after, add_special_tokens=False).input_ids, tokenizer.eos_token_id}


def tokenize_chat(tokenizer: Any, marked: str, endings: set[int]) -> tuple[list[int], list[bool]]:
    """Returns the tokens, and which are the assistant's: its words and the token that ends them."""
    text = marked.replace(MARK, "")
    encoding = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    tokens, offsets = encoding.input_ids, encoding.offset_mapping

    mask = [False] * len(tokens)
    begin = index = 0
    for number, part in enumerate(marked.split(MARK)):
        end = begin + len(part)
        while index < len(tokens) and (
            offsets[index][0] < end if number % 2 else offsets[index][1] <= end
        ):
            mask[index] = number % 2 == 1
            index += 1
        if number % 2 == 1:
            closing = index
            while closing < len(tokens) - 1 and not text[slice(*offsets[closing])].strip():
                closing += 1
            if closing < len(tokens) and tokens[closing] in endings:
                mask[index : closing + 1] = [True] * (closing + 1 - index)
                index = closing + 1
        begin = end
    return tokens, mask


def show_mask(tokenizer: Any, tokens: list[int], mask: list[bool]) -> str:
    cuts = [0, *(i for i in range(1, len(mask)) if mask[i] != mask[i - 1]), len(mask)]
    parts = [(mask[a], tokenizer.decode(tokens[a:b])) for a, b in itertools.pairwise(cuts)]
    return "".join(f"[[{text}]]" if is_target else text for is_target, text in parts)


def write_chats(out: BinaryIO, tokenizer: Any, flags: argparse.Namespace, progress: Any) -> str:
    """Writes an int32 .npy of [conversations, tokens and labels, length], and returns a summary."""
    if not tokenizer.chat_template:
        raise Refusal(f"{flags.model} has no chat template; use an instruction-tuned model")
    length = flags.seq_len + 1
    rows = truncated = dropped = targets = 0
    sample = ""
    endings = find_endings(tokenizer)
    for path in flags.files:
        for where, messages in read_records(path, flags.field or "messages", progress):
            tokens, mask = tokenize_chat(tokenizer, mark_chat(tokenizer, messages, where), endings)
            truncated += len(tokens) > length
            tokens, mask = tokens[:length], [False, *mask[1:length]]
            if not any(mask):
                dropped += 1
                continue
            row = numpy.array([[0] * length, [IGNORED] * length], "<i4")
            row[0, : len(tokens)] = tokens
            row[1, : len(tokens)] = numpy.where(mask, tokens, IGNORED)
            out.write(row.tobytes())
            rows, targets = rows + 1, targets + sum(mask)
            sample = sample or show_mask(tokenizer, tokens, mask)
    if rows == 0:
        raise Refusal(
            f"no conversation has a word of the assistant's within --seq-len {flags.seq_len}"
        )
    header = repr({"descr": "<i4", "fortran_order": False, "shape": (rows, 2, length)})
    out.seek(0)
    out.write(b"\x93NUMPY\1\0" + struct.pack("<H", HEADER_BYTES - 10))
    out.write(header.ljust(HEADER_BYTES - 11).encode() + b"\n")
    print(f"The first sample, with its targets in [[ ]]:\n{sample}\n")
    return (
        f"{rows:,} conversations with {targets:,} targets; {truncated:,} truncated to "
        f"--seq-len {flags.seq_len}, {dropped:,} left out for having no target"
    )


def prepare(flags: argparse.Namespace) -> str:
    suffix = ".npy" if flags.chat else ".bin"
    if flags.out.suffix != suffix:
        raise Refusal(f"--out must end with {suffix}")
    if flags.out.exists():
        raise Refusal(f"{flags.out} exists already")
    if flags.seq_len < 1:
        raise Refusal("--seq-len must be at least 1")
    total = sum(path.stat().st_size for path in flags.files)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(flags.model)
    except (OSError, ValueError) as error:
        raise Refusal(f"cannot load the tokenizer of {flags.model}: {error}") from error
    if not tokenizer("a", add_special_tokens=False).input_ids:
        raise Refusal(f"{flags.model} has no tokenizer files")

    partial = flags.out.with_name(flags.out.name + ".partial")
    try:
        with (
            partial.open("wb") as out,
            tqdm(total=total, unit="B", unit_scale=True, disable=None) as bar,
        ):
            out.write(bytes(HEADER_BYTES))
            summary = (write_chats if flags.chat else write_tokens)(out, tokenizer, flags, bar)
        partial.rename(flags.out)
    finally:
        partial.unlink(missing_ok=True)
    return f"{flags.out}: {summary}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE")
    parser.add_argument(
        "--model", required=True, help="a Hugging Face folder, or a name on the hub"
    )
    parser.add_argument("--out", type=Path, required=True, help="a .bin, or with --chat a .npy")
    parser.add_argument("--chat", action="store_true", help='each line has "messages"')
    parser.add_argument("--seq-len", type=int, default=1024, help="of a chat sample (1024)")
    parser.add_argument("--field", help='of each JSON line ("text", or with --chat "messages")')
    try:
        print(prepare(parser.parse_args()))
    except (Refusal, OSError) as error:
        print(f"prepare_tokens: error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
