"""Whatever does not reach the tokens as it was written is refused, or counted and reported."""

import contextlib
import enum
import json
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

MOST_ALIKE = 20  # Of warnings that differ only in what they quote from the data.


class Refusal(Exception):
    """The input cannot be used. Report.reading() says where."""


class FileRefusal(Refusal):
    """It says where itself, and skipping a line is no way around it."""


class Loss(enum.Enum):
    """What is refused unless --allow names it."""

    TOKENIZER = "tokenizer-changes"
    TEMPLATE = "template-changes"
    REASONING = "dropped-reasoning"


def quote(value: object) -> str:
    """Returns a value from the data, short enough for a message."""
    text = json.dumps(value[:80] if isinstance(value, str) else value, ensure_ascii=False)
    return (text if len(text) <= 60 else text[:57] + "...").encode(errors="replace").decode()


@dataclass
class _Tally:
    first: str
    last: str
    count: int = 1


class Report:
    """Counts each kind of warning once for each document or conversation that has it."""

    def __init__(self, allowed: Collection[Loss], skip_invalid: bool) -> None:
        self._allowed = allowed
        self.skip_invalid = skip_invalid
        self._notes: list[str] = []
        self._tallies: dict[str, _Tally] = {}
        self._alike: Counter[str] = Counter()
        self._where = ""
        self.skipped = 0
        self.first_skipped = ""

    @contextlib.contextmanager
    def reading(self, where: str, is_record: bool = True) -> Iterator[None]:
        """Puts `where` on the warnings and the refusal of one document or conversation."""
        self._where = where
        try:
            yield
        except FileRefusal:
            raise
        except Refusal as refusal:
            if not (is_record and self.skip_invalid):
                raise Refusal(f"{where}, {refusal}") from refusal
            self.skipped += 1
            self.first_skipped = self.first_skipped or f"{where}, {refusal}"

    def note(self, message: str) -> None:
        """Warns of something that concerns the model or a whole file."""
        if message not in self._notes:
            self._notes.append(message)

    def warn(self, message: str) -> None:
        if message not in self._tallies:
            kind = message.partition('"')[0]
            self._alike[kind] += 1
            message = message if self._alike[kind] <= MOST_ALIKE else f"more of: {kind}..."
        tally = self._tallies.setdefault(message, _Tally(self._where, self._where))
        tally.count += tally.last != self._where
        tally.last = self._where

    def lose(self, loss: Loss, cause: str, advice: str = "") -> None:
        if loss not in self._allowed:
            raise Refusal(f"{cause}; {advice}--allow {loss.value} accepts this")
        self.warn(f"text was lost under --allow {loss.value}")

    def warnings(self) -> Iterator[str]:
        yield from self._notes
        for message, tally in self._tallies.items():
            yield f"{message} ({tally.count:,} in all; first in {tally.first})"
        if self.skipped:
            yield f"{self.skipped:,} invalid lines were skipped; first: {self.first_skipped}"
