"""Writes samples as the rows of a .npy file, one in each or packed."""

import bisect
import struct
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

import numpy
from numpy.typing import NDArray

HEADER_BYTES = 1024
IGNORED = -100


@dataclass(frozen=True)
class Sample:
    """One conversation, without padding. Its first token is never a target."""

    tokens: list[int]
    is_target: list[bool]
    is_truncated: bool

    def with_labels(self) -> NDArray[numpy.int32]:
        return numpy.array([self.tokens, numpy.where(self.is_target, self.tokens, IGNORED)], "<i4")


def _write_header(out: IO[bytes], shape: tuple[int, int, int]) -> None:
    header = repr({"descr": "<i4", "fortran_order": False, "shape": shape})
    out.seek(0)
    out.write(b"\x93NUMPY\1\0" + struct.pack("<H", HEADER_BYTES - 10))
    out.write(header.ljust(HEADER_BYTES - 11).encode() + b"\n")


def _padding(length: int) -> NDArray[numpy.int32]:
    return numpy.array([[0], [IGNORED]], "<i4").repeat(length, axis=1)


def best_fit(lengths: Sequence[int], capacity: int) -> list[list[int]]:
    """Returns the items of each bin. The longest goes first, each to the fullest bin it fits."""
    bins: list[list[int]] = []
    with_room: defaultdict[int, list[list[int]]] = defaultdict(list)
    rooms: list[int] = []  # Sorted; those that some bin has.
    for item in sorted(range(len(lengths)), key=lambda item: -lengths[item]):
        place = bisect.bisect_left(rooms, lengths[item])
        if place < len(rooms):
            room = rooms[place]
            items = with_room[room].pop()
            if not with_room[room]:
                del rooms[place]
        else:
            room, items = capacity, []
            bins.append(items)
        items.append(item)
        room -= lengths[item]
        if not with_room[room]:
            bisect.insort(rooms, room)
        with_room[room].append(items)
    # In the order of the input again, as far as that can be, and not by length.
    return sorted(map(sorted, bins))


class RowWriter:
    """Writes int32 [rows, 2, length]: a sample's tokens, and its labels."""

    def __init__(self, out: IO[bytes], length: int) -> None:
        self._out, self._length = out, length
        self.rows = 0
        out.write(bytes(HEADER_BYTES))

    def add(self, sample: Sample) -> None:
        parts = [sample.with_labels(), _padding(self._length - len(sample.tokens))]
        self._out.write(numpy.hstack(parts).tobytes())
        self.rows += 1

    def finish(self) -> None:
        _write_header(self._out, (self.rows, 2, self._length))


class PackingWriter:
    """Writes int32 [rows, 3, length]: the tokens, labels and positions of whole samples.

    The samples wait in `scratch` until all their lengths are known.
    """

    def __init__(self, out: IO[bytes], length: int, scratch: IO[bytes]) -> None:
        self._out, self._length, self._scratch = out, length, scratch
        self._offsets, self._lengths = array("q"), array("q")
        self.rows = 0

    def add(self, sample: Sample) -> None:
        self._offsets.append(self._scratch.tell())
        self._lengths.append(len(sample.tokens))
        self._scratch.write(sample.with_labels().tobytes())

    def finish(self) -> None:
        rows = best_fit(self._lengths, self._length)
        self.rows = len(rows)
        _write_header(self._out, (self.rows, 3, self._length))
        for samples in rows:
            parts = [*map(self._read, samples)]
            parts.append(_padding(self._length - sum(part.shape[1] for part in parts)))
            positions = [numpy.arange(part.shape[1], dtype="<i4") for part in parts]
            self._out.write(numpy.hstack(parts).tobytes() + numpy.hstack(positions).tobytes())

    def _read(self, sample: int) -> NDArray[numpy.int32]:
        self._scratch.seek(self._offsets[sample])
        return numpy.frombuffer(self._scratch.read(8 * self._lengths[sample]), "<i4").reshape(2, -1)
