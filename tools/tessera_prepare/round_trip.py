"""Compares a text with what its tokens decode to."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from .report import Loss, Report, quote


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Returns a pattern with one group, which matches the longest of these that it can."""
    choices = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    return re.compile(f"({choices or '(?!)'})")


def shared_length(a: str, b: str) -> int:
    """Returns the length of the prefix that two texts have in common."""
    return next((i for i, (x, y) in enumerate(zip(a, b)) if x != y), min(len(a), len(b)))


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _report_change(text: str, decoded: str, report: Report) -> None:
    begin = max(shared_length(text, decoded) - 10, 0)
    before, after = (quote(version[begin : begin + 30]) for version in (text, decoded))
    report.lose(Loss.TOKENIZER, f"is changed by the tokenizer: {before} decodes to {after}")


def check_round_trip(text: str, decoded: str, added: dict[str, Any], report: Report) -> None:
    """`added` has the added tokens among the text's, by their content."""
    # Tokenizers treat the stretches between added tokens as separate texts.
    pattern = any_of(added)
    expected, actual = pattern.split(text), pattern.split(decoded)
    if expected[1::2] != actual[1::2]:
        _report_change(text, decoded, report)
        return
    for i in range(0, len(expected), 2):
        kept = expected[i]
        if actual[i] in (kept, " " + kept):  # SentencePiece's prefix.
            continue
        if i > 0 and added[expected[i - 1]].rstrip:
            kept = kept.lstrip()
        if i + 1 < len(expected) and added[expected[i + 1]].lstrip:
            kept = kept.rstrip()
        # A text's own first space may serve as that prefix, which the decoder removes.
        forms = [kept, " " + kept, kept if i > 0 else kept.removeprefix(" ")]
        if actual[i] in forms:
            report.warn("the tokenizer drops white space at a text's start or beside a token")
        elif _composed(actual[i]) in map(_composed, forms):
            report.warn("the tokenizer normalizes Unicode to an equivalent form (NFC)")
        else:
            _report_change(expected[i], actual[i], report)
