"""Other trainers' token files, the ways to name them, and files that change under a job."""

import gzip
import os
import re
import struct

import pytest
from harness import TEXT, Word, assert_fails, curve, wait_until
from token_formats import (
    bare,
    datatrove,
    dolma,
    litdata,
    litgpt,
    llmc,
    llmq,
    megatron,
    megatron_legacy,
    npy,
)

TOKENS = list(TEXT.read_bytes())
FIRST, SECOND = TOKENS[:3000], TOKENS[3000:]
# One step takes every sample, so a wrong token anywhere changes the loss.
WHOLE = f"--steps 1 --batch {(len(TOKENS) - 1) // 32} --no-save"


def write(tessera, files, folder="."):
    """A file whose contents are None is left out."""
    for name, contents in files.items():
        if contents is not None:
            (tessera.folder / folder / name).parent.mkdir(parents=True, exist_ok=True)
            tessera.write(f"{folder}/{name}", contents)


def reading(tessera, *paths, out="run"):
    """What tells one sequence of tokens from another: the count of samples, and their loss."""
    first, *more = map(Word, paths)
    flags = ["--data", *more] if more else []
    result = tessera.try_train(WHOLE, *flags, "--out", Word(out), data=first)
    assert result.returncode == 0, result.stderr
    return re.search(r"\S+ samples", result.stdout)[0], curve(tessera.metrics(out))


def changed(files, name, change):
    return files | {name: change(files[name])}


def two_members(data):
    text = gzip.decompress(data)
    return gzip.compress(text[:70]) + gzip.compress(text[70:])


# The first file of each has the tokens.
READ = {
    **{f"megatron {code}": megatron(TOKENS, code) for code in "BhHiq"},
    "megatron, of many sequences": megatron(TOKENS, "i", length=2),
    "megatron, with modes": megatron(TOKENS, "i", mode=0),
    "megatron, legacy": megatron_legacy(TOKENS),
    "fairseq": megatron(TOKENS, "i", fairseq=True),
    "another program's index": {"a.bin": bare(TOKENS, "H"), "a.idx": b"0 500 1000\n"},
    "llm.c beside a stale index": megatron(FIRST, "i") | {"a.bin": llmc(TOKENS)},
    "numpy beside a stale table": dolma(FIRST, "I") | {"a.npy": npy(TOKENS)},
    **{f"datatrove {code}": datatrove(TOKENS, code) for code in "HI"},
    "datatrove, without an index": datatrove(TOKENS, "I") | {"a.ds.index": None},
    "datatrove, without metadata": datatrove(TOKENS, "I") | {"a.ds.metadata": None},
    "datatrove, with no width": datatrove(TOKENS, "I")
    | {"a.ds.metadata": f"\ufeffgpt2\r\n{len(TOKENS)}\r\n"},
    "text named .ds": {"a.ds": bytes(TOKENS)},
    **{f"dolma {code}": dolma(TOKENS, code) for code in "BHIQ"},
    "dolma, of two gzip members": changed(dolma(TOKENS, "I"), "a.csv.gz", two_members),
    "llmq": {"a.bin": llmq(TOKENS)},
    **{f"litgpt {code}": {"a.bin": litgpt(TOKENS, code)} for code in "Hi"},
}


def test_each_format_gives_the_same_tokens(tessera):
    expected = reading(tessera, TEXT)
    for label, files in READ.items():
        write(tessera, files, label)
        assert reading(tessera, f"{label}/{next(iter(files))}", out=f"{label}/run") == expected, (
            label
        )


def test_tokens_beyond_16_bits_keep_their_upper_half(tessera):
    model = tessera.copy_model("llama", vocab_size=70_000)
    (model / "model.safetensors").unlink()
    tokens = [token * 560 for token in TOKENS[:65]]
    assert max(tokens) > 1 << 16
    files = {"plain.npy": npy(tokens), "q.bin": llmq(tokens), "lit.bin": litgpt(tokens, "i")}
    write(tessera, files | megatron(tokens, "i") | datatrove(tokens, "I") | dolma(tokens, "I"))
    curves = [
        curve(tessera.train("--steps 1 --batch 2 --no-save", model=model, data=name, out=number))
        for number, name in enumerate([*files, "a.bin", "a.ds", "a.npy"])
    ]
    assert curves == [curves[0]] * 6


@pytest.mark.parametrize("code", "HI")
def test_a_long_table_of_documents_is_not_read_to_its_end(tessera, code):
    tokens = [2 if i % 31 == 30 else token for i, token in enumerate(TOKENS)]
    assert tokens[-1] == 2
    files = dolma(tokens, code, length=31, source="x" * 10_000)
    # Only the gzip trailer is missing, which a reader of the whole table would miss.
    write(tessera, changed(files, "a.csv.gz", lambda data: data[:-8]) | {"plain.npy": npy(tokens)})
    assert reading(tessera, "a.npy") == reading(tessera, "plain.npy", out="plain")
    write(tessera, changed(files, "a.npy", lambda data: data[:-8]))
    assert_fails(tessera.try_train("--out cut", data="a.npy"), 2, "a.npy does not match a.csv.gz")


def cut(files, name, count=4):
    return changed(files, name, lambda data: data[:-count])


def patched(files, name, offset, replacement):
    return changed(files, name, lambda d: d[:offset] + replacement + d[offset + len(replacement) :])


MEGATRON, DATATROVE, DOLMA = megatron(TOKENS, "i"), datatrove(TOKENS, "I"), dolma(TOKENS, "I")
HELLASWAG = struct.pack("<256i", 20240522, 1, 10, 900, *[0] * 252) + bare(TOKENS, "H")
REFUSED = {
    "megatron, cut": (cut(MEGATRON, "a.bin"), "does not match a.idx"),
    "megatron, index cut": (cut(MEGATRON, "a.idx"), "a.idx is cut short"),
    "megatron, index empty": (MEGATRON | {"a.idx": b""}, "a.idx is cut short"),
    "megatron, no index": (MEGATRON | {"a.idx": None}, "a.idx is missing"),
    "megatron, only the index": ({"a.idx": MEGATRON["a.idx"]}, "a.bin, are missing"),
    "megatron, other width": (patched(MEGATRON, "a.idx", 17, b"\x08"), "sequence 1"),
    "megatron, unknown dtype": (patched(MEGATRON, "a.idx", 17, b"\x63"), "dtype code 99"),
    "megatron, huge count": (patched(MEGATRON, "a.idx", 18, b"\x7f" * 8), "damaged"),
    "megatron, floats": (megatron(TOKENS, "f"), "float"),
    "megatron, version": (megatron(TOKENS, "i", version=2), "version 2"),
    "megatron, images": (megatron(TOKENS, "i", mode=1), "multimodal"),
    "megatron, cache": ({"a_train_indexmap_9ns_doc_idx.npy": npy(TOKENS)}, "order of samples"),
    "fairseq, legacy": (megatron_legacy(TOKENS, fairseq=True), "plus one"),
    "neox, labels": (
        megatron(TOKENS, "H", "a_document") | megatron(TOKENS, "i", "a_label_document"),
        "GPT-NeoX's labels",
    ),
    "datatrove, cut": (cut(DATATROVE, "a.ds"), "does not match a.ds.metadata"),
    "datatrove, empty": (datatrove([], "H"), "is empty"),
    "datatrove, alone": ({"a.ds": DATATROVE["a.ds"]}, "width is unknown"),
    "datatrove, index cut": (cut(DATATROVE, "a.ds.index", 8), "side files that do not match"),
    "datatrove, width": (DATATROVE | {"a.ds.metadata": "gpt2|3\n6262"}, "|2 or |4"),
    "datatrove, no count": (DATATROVE | {"a.ds.metadata": "gpt2|4\n"}, "count of tokens"),
    "datatrove, long metadata": (DATATROVE | {"a.ds.metadata": "x" * 70_000}, "the limit is 64"),
    "datatrove, mask cut": (DATATROVE | {"a.ds.loss": b"\1" * 99}, "its loss mask a.ds.loss"),
    "datatrove, no mask": (DATATROVE | {"a.ds.loss": bytes(TOKENS)}, "only 0 and 1"),
    "dolma, cut": (cut(DOLMA, "a.npy"), "does not match a.csv.gz"),
    "dolma, cut to half": (cut(DOLMA, "a.npy", 2 * len(TOKENS)), "seem wider"),
    "dolma, alone": (DOLMA | {"a.csv.gz": None}, "a.csv.gz is missing"),
    "dolma, table cut": (cut(DOLMA, "a.csv.gz", 20), "a.csv.gz is cut short"),
    "dolma, no gzip": (DOLMA | {"a.csv.gz": "0,6262\n"}, "not compressed with gzip"),
    "dolma, gap": (DOLMA | {"a.csv.gz": gzip.compress(b"0,5\n9,6262\n")}, "row 2"),
    "dolma, endless table": (DOLMA | {"a.csv.gz": gzip.compress(b"x" * (1 << 20)) * 4096}, "limit"),
    "open-instruct, no mask": (dolma(TOKENS, "I", "token_ids_part_0"), "labels_mask_part_0.npy"),
    "llmq, cut": ({"a.bin": llmq(TOKENS)[:-4]}, "LLMQ header"),
    "llmq, masks": ({"a.bin": llmq(TOKENS, masks=True)}, "LLMQ file with loss masks"),
    "llmq, version": ({"a.bin": llmq(TOKENS, version=3)}, "LLMQ's version 3"),
    "llmq, unfinished": ({"a.bin": b"*" * 1023 + b"\n" + bare(TOKENS, "i")}, "never written"),
    "litgpt, cut": ({"a.bin": litgpt(TOKENS, "H")[:-2]}, "litgpt header"),
    "litdata": ({"a.bin": litdata(TOKENS)}, "litgpt"),
    "llm.c, evaluation set": ({"a.bin": HELLASWAG}, "magic number 20240522"),
}


@pytest.mark.parametrize("label", REFUSED)
def test_a_file_that_would_be_misread_is_refused_by_name(tessera, label):
    files, phrase = REFUSED[label]
    write(tessera, files)
    name = next(iter(files))
    assert_fails(tessera.try_train(data=name), 2, name, phrase)


def test_conversations_beyond_the_longest_sample_are_refused(tessera):
    path = tessera.write("a.npy", npy([], "|u1", shape=(1, 2, 1 << 30)))
    os.truncate(path, path.stat().st_size + (2 << 30))
    assert_fails(tessera.run("train --model tiny --data a.npy"), 2, "a.npy", "the limit is")


def test_every_way_to_name_the_files_gives_each_token_once(tessera):
    expected = reading(tessera, TEXT)
    write(tessera, megatron(FIRST, "i", "a") | megatron(SECOND, "H", "b"), "m[1]")
    write(tessera, {"a/cache/order.npy": npy(FIRST), "._a.bin": b"\0\5"}, "m[1]")
    write(tessera, datatrove(FIRST, "H", "000_x") | datatrove(SECOND, "I", "001_x"), "d")
    write(tessera, datatrove([], "H", "002_x"), "d")
    write(tessera, {"x.ds.metadata": f"gpt2|2\n{len(TOKENS)}"}, "d")
    write(tessera, dolma(FIRST, "I", "part-0") | dolma(SECOND, "H", "part-1"), "o")
    ways = [
        ["m[1]/a", "m[1]/b"],
        ["m[1]/a.idx", "m[1]/b.idx"],
        ["m[1]/a.idx", "./m[1]/a.bin", "m[1]/b.bin", "m[1]/b.idx"],
        ["d/000_x.ds.index", "d/000_x.ds.metadata", "d/001_x"],
        ["o/part-0.csv.gz", "o/part-1.npy"],
        *([folder + ending] for folder in ("m[1]", "d", "o") for ending in ("", "/*")),
    ]
    for number, paths in enumerate(ways):
        assert reading(tessera, *paths, out=str(number)) == expected, paths
    twice = reading(tessera, TEXT, TEXT, out="twice")
    assert reading(tessera, "m[1]/a", "m[1]/b", "m[1]/a", "m[1]/b", out="again") == twice


@pytest.mark.parametrize(
    ("names", "path", "phrase"),
    [
        (["d/train.bin", "d/val.bin"], "d", "training and validation"),
        (["d/web_train_01.bin", "d/web_val_00.bin"], "d", "training and validation"),
        (["d/a.bin", "d/b.npy"], "d", "two kinds of file"),
        (["d/a.txt", "d/more/a.bin"], "d", "no .bin, .ds or .npy"),
        (["a.bin", "a.npy"], "a", "may mean"),
        (["a.bin"], "*.ds", "cannot open *.ds"),
        (["a"], "[a,b]", "cannot open [a,b]"),
    ],
)
def test_a_name_that_could_mean_other_data_is_refused(tessera, names, path, phrase):
    write(tessera, dict.fromkeys(names, llmc(TOKENS)))
    assert_fails(tessera.try_train(data=path), 2, phrase)


@pytest.mark.parametrize("name", ["[a,b]", "[]", "a,b [1].txt", "*"])
def test_a_name_with_brackets_commas_or_stars_is_one_file(tessera, name):
    expected = curve(tessera.train("--steps 2", out="plain"))
    write(tessera, {name: bytes(TOKENS), "a": bytes(FIRST), "b": bytes(SECOND)})
    tessera.train("--steps 1", Word(f"--eval-data={name}"), data=Word(name))
    assert curve(tessera.resume("--steps 2")) == expected


def test_a_resumed_run_keeps_the_files_that_its_folder_had(tessera):
    expected = curve(tessera.train("--steps 4", out="plain"))
    write(tessera, megatron(FIRST, "i", "a") | megatron(SECOND, "H", "b"), "d")
    tessera.train("--steps 2", data="d")
    write(tessera, megatron(FIRST, "i", "c"), "d")
    assert_fails(tessera.run("train --resume --steps 4 --data d"), 2, "did not have", "c.bin")
    assert curve(tessera.resume("--steps 4", ranks=1)) == expected


MASK = [int(i % 50 >= 20) for i in range(len(TOKENS))]
MASKED = {
    "datatrove": DATATROVE | {"a.ds.loss": bytes(MASK)},
    "open-instruct": dolma(TOKENS, "I", "token_ids_part_0")
    | {"labels_mask_part_0.npy": bytes(MASK)},
    "olmo": {"input_ids.npy": bare(TOKENS, "H"), "label_mask.npy": bytes(MASK)},
}


@pytest.mark.parametrize("label", MASKED)
def test_a_loss_mask_gives_the_loss_of_the_same_labels_in_conversations(tessera, label):
    labels = [token if counts else -100 for token, counts in zip(TOKENS, MASK)]
    starts = range(0, len(TOKENS) - 32, 32)
    rows = [value for i in starts for value in TOKENS[i : i + 33] + labels[i : i + 33]]
    write(tessera, {"chats.npy": npy(rows, shape=(len(starts), 2, 33))})
    write(tessera, MASKED[label], "d")
    assert reading(tessera, "d/*") == reading(tessera, "chats.npy", out="chats")


def test_a_numpy_array_has_no_loss_mask(tessera):
    write(tessera, {"input_ids.npy": npy(TOKENS), "label_mask.npy": npy(MASK, "|u1")})
    assert reading(tessera, "input_ids.npy") == reading(tessera, TEXT, out="plain")


def test_a_step_without_targets_does_no_harm(tessera):
    write(tessera, DATATROVE | {"a.ds.loss": bytes(i > 400 for i in range(len(TOKENS)))})
    first, second = tessera.train("--steps 2", data="a.ds")
    assert (first["loss"], first["grad_norm"]) == (0, 0)
    assert 0 < second["loss"] < 10


def test_a_run_does_not_resume_with_another_loss_mask(tessera):
    write(tessera, MASKED["datatrove"])
    tessera.train("--steps 1", data="a.ds")
    for change in (lambda path: path.write_bytes(bytes(MASK[::-1])), os.unlink):
        change(tessera.folder / "a.ds.loss")
        assert_fails(tessera.run("train --resume --steps 2"), 2, "a.ds has changed", "loss mask")
    write(tessera, MASKED["datatrove"])
    assert len(tessera.resume("--steps 2")) == 2


def test_a_job_saves_and_stops_when_its_data_is_replaced_and_resumes_once_it_is_back(tessera):
    """tests/runtime/changed_data_test.cc has the other ways in which a file changes."""
    write(tessera, {"a.txt": bytes(TOKENS), "new": bytes(TOKENS[::-1])})
    flags = tessera.flags("--steps 1e8", data="a.txt")
    with tessera.started(tessera.command("train", *flags)) as job:
        wait_until(lambda: tessera.steps_done() > 1)
        (tessera.folder / "new").replace(tessera.folder / "a.txt")
        result = tessera.finish(job)
    step = tessera.metrics()[-1]["step"]
    assert_fails(result, 1, "a.txt has changed since this job opened it", f"saved at step {step}.")
    write(tessera, {"a.txt": bytes(TOKENS)})
    resumed = tessera.resume("--steps", step + 2)
    assert curve(resumed) == curve(tessera.train("--steps", step + 2, out="unbroken"))
