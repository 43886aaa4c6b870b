"""Lays tokens out as other trainers do. A function of several files returns them by name."""

import csv
import gzip
import io
import itertools
import struct
from array import array

NUMPY_CODES = {"|u1": "B", "<u2": "H", "<i4": "i", "<u4": "I", "<i8": "q", "<f4": "f", ">u2": "H"}
MEGATRON_CODES = {"B": 1, "h": 3, "i": 4, "q": 5, "f": 7, "H": 8}


def bare(tokens, code):
    return array(code, tokens).tobytes()


def documents(tokens, length=500):
    """The start and the end of each."""
    return list(itertools.pairwise([*range(0, len(tokens), length), len(tokens)]))


def llmc(tokens, magic=20240520, version=1, code="H"):
    return struct.pack("<256i", magic, version, len(tokens), *[0] * 253) + bare(tokens, code)


def npy(values, descr="<i4", shape=None, fortran=False):
    header = repr({"descr": descr, "fortran_order": fortran, "shape": shape or (len(values),)})
    start = b"\x93NUMPY\1\0" + struct.pack("<H", len(header) + 1) + header.encode() + b"\n"
    return start + bare(values, NUMPY_CODES[descr])


def llmq(tokens, version=2, masks=False):
    header = b"BIN.TOK\n" + struct.pack("<5i", version, 4, len(tokens), max(tokens) + 1, masks)
    return header.ljust(1023, b"*") + b"\n" + bare(tokens, "i") + bytes(masks * len(tokens) // 8)


def litgpt(tokens, code):
    header = struct.pack("<7sQBQ", b"LITPKDS", 1, MEGATRON_CODES[code], len(tokens))
    return header + bare(tokens, code)


def litdata(tokens):
    ends = [12, 12 + 2 * len(tokens)]
    return bare([1, *ends], "I") + bare(tokens, "H")


def megatron(tokens, code, name="a", version=1, mode=None, fairseq=False, length=500):
    spans = documents(tokens, length)
    index = struct.pack("<9sQBQ", b"MMIDIDX", version, MEGATRON_CODES[code], len(spans))
    index += b"" if fairseq else struct.pack("<Q", len(spans) + 1)
    index += bare([end - start for start, end in spans], "i")
    index += bare([start * array(code).itemsize for start, _ in spans], "q")
    index += b"" if fairseq else bare(range(len(spans) + 1), "q")
    index += b"" if mode is None else bytes([mode] * len(spans))
    return {f"{name}.bin": bare(tokens, code), f"{name}.idx": index}


def megatron_legacy(tokens, fairseq=False):
    """One sequence of int32."""
    index = struct.pack("<8s5Q", b"TNTIDX", 1, 4, 4, 1, 1)
    index += b"" if fairseq else struct.pack("<Q", 2)
    index += bare([0, 1, 0, len(tokens), len(tokens)] + ([] if fairseq else [0, 1]), "q")
    return {"a.bin": bare(tokens, "i"), "a.idx": index}


def datatrove(tokens, code, name="a"):
    return {
        f"{name}.ds": bare(tokens, code),
        f"{name}.ds.index": bare([end for _, end in documents(tokens)], "Q"),
        f"{name}.ds.metadata": f"org/name|{array(code).itemsize}\n{len(tokens)}\n6.26 kT".encode(),
    }


def dolma(tokens, code, name="a", length=500, source="a.jsonl.gz"):
    table = io.StringIO()
    csv.writer(table).writerows(
        (start, end, 'an "id",\nof two lines', source, 1)
        for start, end in documents(tokens, length)
    )
    return {
        f"{name}.npy": bare(tokens, code),
        f"{name}.csv.gz": gzip.compress(table.getvalue().encode()),
    }
