"""Reads a UTF-8 file a chunk at a time."""

import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from .report import FileRefusal

CHUNK = 1 << 16  # Characters.
NOT_TEXT = re.compile("[\0\udc80-\udcff]")
UNREADABLE = {
    b"\x1f\x8b": "compressed with gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"\x04\x22\x4d\x18": "compressed with lz4",
    **{b"BZh%d1AY" % level: "compressed with bzip2" for level in range(1, 10)},
    b"PK\x03\x04": "a zip archive",
    b"PAR1": "a Parquet file",
    b"ARROW1": "an Arrow file",
    b"\xff\xff\xff\xff": "an Arrow file",
    b"%PDF-": "a PDF file",
    b"version https://git-lfs": "only a Git LFS pointer",
    b"\xff\xfe": "in UTF-16",
    b"\xfe\xff": "in UTF-16",
}


def read_chunks(path: Path, progress: Callable[[int], object]) -> Iterator[str]:
    """Yields the text as it is, line endings included, less a byte-order mark."""
    with path.open("rb") as file:
        for signature, what in UNREADABLE.items():
            if file.peek(32).startswith(signature):
                raise FileRefusal(f"{path} is {what}; give plain UTF-8 text or JSON Lines")
        # Bad bytes come through as surrogates, so that the message can name their line.
        text = io.TextIOWrapper(file, "utf-8", errors="surrogateescape", newline="")
        line = 1
        chunk = text.read(CHUNK).removeprefix("\ufeff")
        while chunk:
            if bad := NOT_TEXT.search(chunk):
                line += chunk.count("\n", 0, bad.start())
                byte = ord(bad[0]) & 0xFF
                raise FileRefusal(
                    f"{path}, line {line}, is not UTF-8 text: it has the byte {byte:#04x}"
                )
            line += chunk.count("\n")
            progress(len(chunk.encode()))
            yield chunk
            chunk = text.read(CHUNK)
