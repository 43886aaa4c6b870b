"""Writes plain documents as one stream of tokens, in llm.c's format."""

import itertools
import re
import struct
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy

from .encoder import Encoder
from .model import Model
from .records import Record, read_records
from .report import FileRefusal, Refusal, Report, quote
from .template import ChatTemplate

HEADER_BYTES = 1024
JSON_SUFFIXES = {".json", ".jsonl", ".jsonlines", ".jl", ".ndjson", ".ldjson"}
LOOKS_LIKE_JSON = re.compile(r'[\s\ufeff]*(\[\s*)?\{\s*"([^"\\\n]|\\.)*"\s*:')
END_OF_TEXT = ["<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"]
END_OF_TURN = re.compile("im_end|eot|turn", re.IGNORECASE)


@dataclass(frozen=True)
class DocumentOptions:
    format: str | None
    field: str | None
    end_of_text: str | None
    special_tokens: str | None
    ignored_keys: list[str]
    scratch: Path  # A folder with room for the longest document.


def find_end_of_text(model: Model, encoder: Encoder, report: Report) -> int | None:
    """Returns the eos token, unless chat tuning has made that the end of a turn."""
    tokenizer = model.tokenizer
    eos = tokenizer.eos_token
    chat = ChatTemplate(model, encoder, report).example if tokenizer.chat_template else ""
    if eos and (eos in END_OF_TEXT or not (eos in chat or END_OF_TURN.search(eos))):
        return int(tokenizer.eos_token_id)

    unused = [text for text in encoder.special if text != eos and text not in chat]
    candidates = [
        *(text for text in END_OF_TEXT if text in encoder.added),
        *(
            t
            for t in unused
            if encoder.special[t] in model.stop_tokens and not END_OF_TURN.search(t)
        ),
        # As in GPT-2, a bos token that nothing starts with is what separates documents.
        *(t for t in unused if eos and t == tokenizer.bos_token and not encoder.start),
    ]
    if candidates:
        return encoder.added[candidates[0]]
    if eos is None:
        report.note(f"{model.name} has no eos token, so nothing ends a document; see --end-of-text")
        return None
    others = set(unused) - {tokenizer.bos_token, tokenizer.pad_token, tokenizer.unk_token}
    if END_OF_TURN.search(eos) or (others and not re.search("end.of.(sentence|text)", eos)):
        raise Refusal(
            f"the eos token of {model.name}, {eos}, ends a chat turn, and its end-of-text token "
            "is unknown; name the token that ends a document with --end-of-text"
        )
    return int(tokenizer.eos_token_id)


class DocumentWriter:
    def __init__(
        self,
        out: IO[bytes],
        model: Model,
        encoder: Encoder,
        options: DocumentOptions,
        report: Report,
    ) -> None:
        self._out, self._encoder, self._options, self._report = out, encoder, options, report
        if options.end_of_text is None:
            end = find_end_of_text(model, encoder, report)
        elif (end := model.tokenizer.backend_tokenizer.token_to_id(options.end_of_text)) is None:
            raise Refusal(f"--end-of-text {options.end_of_text} is not a token of {model.name}")
        self._end = [] if end is None else [end]
        self._is_wide = encoder.largest_token >= 1 << 16
        self._count = self._documents = self._empty = 0
        out.write(bytes(HEADER_BYTES))

    def add_file(self, path: Path, chunks: Iterator[str]) -> None:
        head = next(chunks, "")
        chunks = itertools.chain([head], chunks)
        before = self._documents
        if self._is_json(path, head):
            with tempfile.TemporaryFile(dir=self._options.scratch) as spool:
                for record in read_records(path, chunks, spool, self._report.skip_invalid):
                    with self._report.reading(record.where):
                        self._add(self._text_of(record))
        else:
            with self._report.reading(str(path), is_record=False):
                self._add(chunks)
        if self._documents == before:
            self._report.note(f"{path} gave no document")

    def finish(self) -> str:
        """Writes the header, and returns a summary."""
        if self._count == 0:
            raise Refusal("the input has no text")
        self._out.truncate()
        self._out.seek(0)
        magic, version = (20240801, 7) if self._is_wide else (20240520, 1)
        self._out.write(struct.pack("<3i", magic, version, self._count))
        summary = f"{self._count:,} tokens from {self._documents:,} documents"
        if self._end:
            summary += f", each ending with {self._encoder.decode(self._end)} (id {self._end[-1]})"
        return summary + (f"; {self._empty:,} empty ones left out" if self._empty else "")

    def _is_json(self, path: Path, head: str) -> bool:
        if self._options.format:
            return self._options.format == "json"
        if path.suffix.lower() in JSON_SUFFIXES:
            return True
        if LOOKS_LIKE_JSON.match(head):
            if self._options.field:
                return True
            raise Refusal(
                f"{path}, line 1, looks like JSON, but the file's name does not end with .jsonl; "
                "give --format json, or --format text to take it whole, as one document"
            )
        if path.suffix.lower() in (".csv", ".tsv"):
            self._report.note(f"{path} was read as one document, not as a table; use JSON Lines")
        elif self._options.field:
            self._report.note(f"{path} was read as plain text, to which --field does not apply")
        return False

    def _text_of(self, record: Record) -> Iterator[str]:
        fields: dict[str, Any] = record.fields()
        name = self._options.field or "text"
        if name not in fields:
            is_chat = fields.keys() & {"messages", "conversations", "instruction", "completion"}
            hint = "add --chat" if is_chat else "see --field"
            raise Refusal(f'has no "{name}", only {quote([*fields][:9])}; {hint}')
        if not isinstance(fields[name], str):
            raise Refusal(f'has a "{name}" that is not a string: {quote(fields[name])}')
        for key in fields:
            if key != name and key not in self._options.ignored_keys:
                self._report.warn(f"the key {quote(key)} is not used")
        return record.chunks(fields[name])

    def _add(self, chunks: Iterable[str]) -> None:
        dtype = numpy.dtype("<u4" if self._is_wide else "<u2")
        count = 0
        special_as_text = self._options.special_tokens == "text"
        try:
            for piece in self._encoder.encode_document(chunks, special_as_text):
                tokens = piece.tokens if count else self._encoder.start + piece.tokens
                self._out.write(numpy.array(tokens, dtype).tobytes())
                count += len(tokens)
                if self._count + count + len(self._end) >= 1 << 31:
                    raise FileRefusal(
                        "a file holds fewer than 2^31 tokens; make several, and train on them all"
                    )
        except Refusal:  # The line may be skipped.
            self._out.seek(HEADER_BYTES + self._count * dtype.itemsize)
            raise
        if count == 0:
            self._empty += 1
            return
        self._out.write(numpy.array(self._end, dtype).tobytes())
        self._count += count + len(self._end)
        self._documents += 1
