"""Splits JSON Lines, or a JSON array, into objects without holding the file or a long string.

The json module parses each object. Parsers that stream still return each string whole, so the
scanner here finds where objects and strings end, and moves long strings to a temporary file.
"""

import json
import re
import secrets
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from .report import Refusal, quote

LARGEST_RECORD = 4 << 20  # Characters. Parsed, the worst of them takes 25 bytes for each.
LONGEST_STRING = 1 << 18  # That is kept in memory, where there is a spool.
DEEPEST = 64
TOO_LARGE = f"is above the limit of {LARGEST_RECORD:,} characters"

SPACE = re.compile(r"[\s\ufeff]*")  # Files that were joined have several byte-order marks.
SPACE_IN_ARRAY = re.compile(r"[\s,]*")
OUTSIDE_STRINGS = re.compile(r'[^"{}\[\]]*')
# It never stops within an escape or a surrogate pair, so each match can be decoded alone.
INSIDE_STRING = re.compile(
    r"""(?: [^"\\\0-\x1f]+
          | \\["\\/bfnrt]
          | \\u (?![dD][89abAB]) [0-9a-fA-F]{4}
          | \\u [0-9a-fA-F]{4} (?: \\u [0-9a-fA-F]{4} | (?= [^\\] | \\[^u] ) )
        )*""",
    re.VERBOSE,
)
LONGEST_ESCAPE = len(r"\ud83d\ude00")


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise Refusal(f"has the key {quote(key)} twice")
    return result


def walk(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yields a JSON value and each one within it, with the keys and indices that lead there."""
    yield path, value
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(item, (*path, key))


def parse_embedded(text: str, what: str) -> Any:
    """Parses JSON that a data set keeps in a string, under the same rules as the line itself."""
    try:
        value = json.loads(text, object_pairs_hook=_without_duplicates)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"has {what} in a string that is not JSON: {error}") from error
    if any(len(path) > DEEPEST for path, _ in walk(value)):
        raise Refusal(f"has {what} nested more than {DEEPEST} deep")
    return value


@dataclass
class Record:
    """One object of a file. It is valid until the next one is read."""

    where: str
    spool: IO[bytes] | None
    may_be_skipped: bool  # If so, it is read to its end even when it is too large.
    size: int = 0
    parts: list[str] = field(default_factory=list)
    # By the placeholder that stands in for it, where each long string lies in the spool.
    spooled: dict[str, tuple[int, int]] = field(default_factory=dict)

    def add(self, text: str) -> None:
        self.size += len(text)
        if text and self.size <= LARGEST_RECORD:
            self.parts.append(text)
        elif text and not self.may_be_skipped:
            raise Refusal(f"{self.where}, {TOO_LARGE}")

    def add_string(self, parts: Iterator[str]) -> None:
        held, size = [], 0
        self.add('"')
        for part in parts:
            if self.spool is None:
                self.add(part)
                continue
            held.append(part)
            size += len(part)
            if size > LONGEST_STRING:
                begin = self.spool.tell()
                for source in (held, parts):
                    self.spool.writelines(f'"{text}"\n'.encode() for text in source)
                held = [secrets.token_hex(16)]
                self.spooled[held[0]] = (begin, self.spool.tell())
        self.add("".join(held) + '"')

    def fields(self) -> dict[str, Any]:
        if self.size > LARGEST_RECORD:
            raise Refusal(TOO_LARGE)
        try:
            return dict(json.loads("".join(self.parts), object_pairs_hook=_without_duplicates))
        except ValueError as error:
            raise Refusal(f"is not valid JSON: {getattr(error, 'msg', error)}") from error

    def chunks(self, value: str) -> Iterator[str]:
        """Yields the text of a string among the fields."""
        if self.spool is None or value not in self.spooled:
            yield value
            return
        begin, end = self.spooled[value]
        self.spool.seek(begin)
        while self.spool.tell() < end:
            yield json.loads(self.spool.readline())


class _Scanner:
    def __init__(self, path: Path, chunks: Iterator[str]) -> None:
        self._path = path
        self._chunks = chunks
        self._text = ""
        self._position = 0
        self.line = 1

    def refusal(self, cause: str, line: int | None = None) -> Refusal:
        return Refusal(f"{self._path}, line {line or self.line}, {cause}")

    def peek(self, count: int = 1) -> str:
        while len(self._text) - self._position < count and (chunk := next(self._chunks, "")):
            self._text, self._position = self._text[self._position :] + chunk, 0
        return self._text[self._position : self._position + count]

    def take(self) -> str:
        character = self.peek()
        self._position += len(character)
        return character

    def run_of(self, pattern: re.Pattern[str]) -> Iterator[str]:
        while self.peek(LONGEST_ESCAPE):
            match = pattern.match(self._text, self._position)
            if not match or not match[0]:
                return
            self._position = match.end()
            self.line += match[0].count("\n")
            yield match[0]

    def read_object(self, record: Record) -> None:
        first_line, depth = self.line, 0
        while character := self.take():
            if character == '"':
                record.add_string(self.run_of(INSIDE_STRING))
                if self.peek() != '"':
                    place = quote(self.peek(LONGEST_ESCAPE)) if self.peek() else "the file's end"
                    raise self.refusal(f"is not valid JSON: a string breaks off at {place}")
                self.take()
            else:
                record.add(character)
                depth += 1 if character in "{[" else -1
                if depth == 0:
                    return
                if depth > DEEPEST:
                    cause = f"has an object that is not closed, or nests more than {DEEPEST} deep"
                    raise self.refusal(cause, first_line)
            for text in self.run_of(OUTSIDE_STRINGS):
                record.add(text)
        raise self.refusal("is not valid JSON: its object is not closed", first_line)


def read_records(
    path: Path, chunks: Iterator[str], spool: IO[bytes] | None, skip_invalid: bool
) -> Iterator[Record]:
    """Yields each object. With a spool, long strings do not count towards the limit on its size."""
    scanner = _Scanner(path, chunks)
    in_array = False
    previous_line = on_line = 0
    while True:
        for _ in scanner.run_of(SPACE_IN_ARRAY if in_array else SPACE):
            pass
        if scanner.peek() == "{":
            on_line = on_line + 1 if scanner.line == previous_line else 1
            previous_line = scanner.line
            where = f"{path}, line {scanner.line}" + (f", object {on_line}" if on_line > 1 else "")
            if spool is not None and spool.tell():
                spool.seek(0)
            record = Record(where, spool, skip_invalid)
            scanner.read_object(record)
            yield record
        elif scanner.peek() == ("]" if in_array else "["):
            scanner.take()
            in_array = not in_array
        elif scanner.peek():
            raise scanner.refusal(f"is not a JSON object: {quote(scanner.peek(40))}")
        elif in_array:
            raise scanner.refusal("is not valid JSON: the file ends within its array")
        else:
            return
