"""Markdown tables of figures that were taken in several rounds."""

import statistics
from collections.abc import Iterable


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def spread(figures: Iterable[float], form: str = "{:.2f}x") -> str:
    """The median, with the least and the greatest."""
    values = sorted(figures)
    median, least, greatest = map(form.format, (statistics.median(values), values[0], values[-1]))
    return median if least == greatest else f"{median} ({least} to {greatest})"
