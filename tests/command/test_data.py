"""Tokens in every format, and files that only look like them."""

import bz2
import gzip
import json
import lzma
import os
import pickle
import struct
from array import array

import pytest
from harness import (
    FIXTURES,
    TEXT,
    assert_fails,
    assert_follows_reference,
    curve,
    read_safetensors,
    wait_until,
)
from token_formats import llmc, npy

TOKENS = list(TEXT.read_bytes())
FORMATS = {
    "gpt2.bin": llmc(TOKENS),
    "llama3.bin": llmc(TOKENS, 20240801, 7, "I"),
    "nano.bin": array("H", TOKENS).tobytes(),
    "rows.npy": npy(TOKENS, shape=(1, len(TOKENS))),
    **{f"{descr[1:]}.npy": npy(TOKENS, descr) for descr in ("|u1", "<u2", "<u4", "<i8")},
}


def test_the_same_tokens_give_the_same_bits_in_every_format_and_in_many_files(tessera):
    expected = curve(tessera.train())
    for name, contents in FORMATS.items():
        assert (
            curve(tessera.train(data=tessera.write(name, contents), out=name + "-run")) == expected
        )
    parts = [tessera.write(f"{i}.bin", llmc(TOKENS[i : i + 5])) for i in range(5, len(TOKENS), 5)]
    first = tessera.write("first.txt", bytes(TOKENS[:5]))
    assert curve(tessera.train("--data", *parts, data=first, out="many")) == expected


BAD = {
    "a.txt.gz": (gzip.compress(bytes(TOKENS)), "gzip"),
    "gzip.bin": (gzip.compress(bytes(TOKENS)), "gzip"),
    "bz2.txt": (bz2.compress(bytes(TOKENS)), "bzip2"),
    "xz.txt": (lzma.compress(bytes(TOKENS)), "xz"),
    "table.txt": (b"PAR1\x15\x04" + bytes(99), "Parquet"),
    "utf16.txt": (TEXT.read_text().encode("utf-16"), "UTF-16"),
    "unmarked.txt": (TEXT.read_text().encode("utf-16-be"), "UTF-16"),
    "tokens.dat": (array("I", TOKENS).tobytes(), ".bin"),
    "short.bin": (llmc(TOKENS)[:-2], "cut short"),
    "header.bin": (llmc(TOKENS)[:500], "cut short"),
    "long.bin": (llmc(TOKENS) + b"ab", "damaged"),
    "version.bin": (llmc(TOKENS, version=2), "version 2"),
    "magic.bin": (llmc(TOKENS, magic=20240521), "unknown magic"),
    "none.bin": (llmc([]), "empty"),
    "odd.bin": (array("H", TOKENS).tobytes()[:-1], "odd size"),
    "wide.bin": (array("I", TOKENS).tobytes(), "32- or 64-bit"),
    "beyond.bin": (llmc([1] * 70 + [131] * 30), "token 131 at offset 70 (byte 1164)"),
    "short.npy": (npy(TOKENS)[:-1], "cut short"),
    "floats.npy": (npy(TOKENS, "<f4"), "<f4"),
    "big-endian.npy": (npy(TOKENS, ">u2"), "little-endian"),
    "columns.npy": (npy(TOKENS[:200], shape=(2, 100), fortran=True), "row-major"),
    "huge.npy": (npy(TOKENS, shape=(1 << 40, 1 << 40)), "shape"),
    "header.npy": (b"\x93NUMPY\2\0\xff\xff\xff\x7f" + bytes(99), "64 KiB"),
    "text.npy": (bytes(TOKENS), "signature"),
    "chats.npy": (npy([1] * 19 + [131], shape=(2, 2, 5)), "token 131"),
    "padded.bin": (struct.pack("<1024I", *([*range(5, 45)] + [0] * 216) * 4), "32- or 64-bit"),
    "brief.bin": (struct.pack("<40I", *range(5, 45)), "32- or 64-bit"),
    "prose.bin": (b"Plain words.\n" * 100, "holds text"),
    "pickle.bin": (pickle.dumps([*range(999)], protocol=4), "pickle"),
    "tensors.bin": ((FIXTURES / "llama/model.safetensors").read_bytes(), "safetensors"),
    "random.tokens": (bytes(range(1, 256)) * 16, "is not text"),
    "negative.npy": (npy([-1] * 99), "token -1"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_file_that_would_be_misread_is_named(tessera, name):
    contents, phrase = BAD[name]
    assert_fails(tessera.try_train(data=tessera.write(name, contents)), 2, name, phrase)


def test_text_may_have_any_line_ending_and_language(tessera):
    data = tessera.write("any.txt", "\ufeff안녕\r\n世界\rdünya\n".encode() * 20)
    tessera.succeed("train --model tiny --steps 1 --seq-len 16 --data", data)


def test_raw_text_is_refused_for_a_model_with_a_tokenizer(tessera):
    model = tessera.copy_model("llama")
    (model / "tokenizer.json").write_text("{}")
    assert_fails(
        tessera.try_train(model=model), 2, "raw text", f"prepare_tokens.py --model {model}"
    )


def test_a_sparse_file_over_four_gib_costs_no_more_than_a_small_one(tessera):
    """tests/runtime/data_test.cc reads such a file's end."""
    path = tessera.write("sparse.bin", array("H", TOKENS).tobytes())
    os.truncate(path, 5 << 30)
    metrics = tessera.train("--steps 3", data=path)
    assert curve(metrics) == curve(tessera.train("--steps 3", out="small"))
    assert metrics[-1]["max_rss_bytes"] < 1.5 * tessera.metrics("small")[-1]["max_rss_bytes"]


def test_only_the_targets_of_conversations_count(on_each_device):
    expected = json.loads((FIXTURES / "chats.json").read_text())
    for ranks, length in ((1, 24), (3, 32)):
        flags = ["--steps 4 --batch 5 --seq-len", length]
        metrics = on_each_device.train(*flags, data=FIXTURES / "chats.npy", ranks=ranks, out=ranks)
        assert [step["loss"] for step in metrics] == pytest.approx(expected, rel=1e-5)
    cut = on_each_device.try_train("--seq-len 16", data=FIXTURES / "chats.npy")
    assert_fails(cut, 2, "--seq-len 24")
    assert_fails(on_each_device.try_train("--data", FIXTURES / "chats.npy"), 2, "cannot mix")


def test_a_folder_of_links_into_a_cache_with_a_config_as_people_save_it(tessera):
    model = tessera.folder / "snapshot"
    model.mkdir()
    for path in (FIXTURES / "llama3").glob("model*"):
        (model / path.name).symlink_to(path)
    (model / "stale.safetensors").write_bytes(b"The index does not list this.")
    config = json.loads((FIXTURES / "llama3/config.json").read_text())
    config["rope_scaling"] = config.pop("rope_parameters")  # As older versions wrote it.
    config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
    text = "\ufeff\r\n" + json.dumps(config, indent=1).replace("\n", "\r\n")
    (model / "config.json").write_bytes(text.encode())
    assert_follows_reference(tessera.train(model=model), "llama3")


def rewrite_weights(model, change):
    header, body = {}, b""
    for name, (dtype, shape, data) in change(read_safetensors(model / "model.safetensors")).items():
        header[name] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [len(body), len(body) + len(data)],
        }
        body += data
    text = json.dumps(header).encode()
    (model / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + body)


def renamed(old, new):
    return lambda tensors: {name.replace(old, new): value for name, value in tensors.items()}


LAYOUTS = {
    "no prefix": renamed("transformer.", ""),
    "wrapped": renamed("transformer.", "module._orig_mod.transformer."),
    "only the head": renamed("transformer.wte", "lm_head"),
    "strays": lambda tensors: (
        tensors
        | {
            "lm_head.weight": tensors["transformer.wte.weight"],
            "h.0.attn.bias": ("BOOL", [1], b"1"),
        }
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_weights_as_other_programs_name_them(tessera, layout):
    model = tessera.copy_model("gpt2")
    rewrite_weights(model, LAYOUTS[layout])
    assert_follows_reference(tessera.train(model=model), "gpt2")


def test_a_head_that_the_config_would_drop_is_refused(tessera):
    model = tessera.copy_model("llama", tie_word_embeddings=True)
    assert_fails(tessera.try_train(model=model), 2, "lm_head.weight", "tie_word_embeddings")

    def differ_in_the_last_value(tensors):
        dtype, shape, data = tensors["model.embed_tokens.weight"]
        return tensors | {"lm_head.weight": (dtype, shape, data[:-4] + bytes(4))}

    rewrite_weights(model, differ_in_the_last_value)
    assert_fails(tessera.try_train(model=model, ranks=3), 2, "rank 2", "lm_head.weight")


def test_rope_keys_win_over_each_other_as_in_transformers(tessera):
    rope = json.loads((FIXTURES / "llama3/config.json").read_text())["rope_parameters"]
    key = "original_max_position_embeddings"
    changes = {"rope_scaling": {}, "rope_parameters": rope | {key: 999}, key: rope[key]}
    model = tessera.copy_model("llama3", initializer_range=0.0, **changes)
    assert_follows_reference(tessera.train(model=model), "llama3")


def test_named_chat_templates_reach_the_export(tessera):
    model = tessera.copy_model("llama")
    (model / "additional_chat_templates").mkdir()
    tessera.write("llama/additional_chat_templates/tool_use.jinja", "{{ tools }}")
    tessera.train("--steps 1", model=model)
    tessera.succeed("export run out")
    assert (
        tessera.folder / "out/additional_chat_templates/tool_use.jinja"
    ).read_text() == "{{ tools }}"


def test_gpt2_takes_the_other_families_names_as_transformers_does(tessera):
    heads = json.loads((FIXTURES / "gpt2/config.json").read_text())["n_head"]
    model = tessera.copy_model("gpt2", n_head=1, num_attention_heads=heads)
    assert_follows_reference(tessera.train(model=model), "gpt2")


@pytest.mark.parametrize("victim", ["train.txt", "eval.txt"])
def test_data_that_fails_under_way_loses_no_step(on_each_device, victim):
    tessera = on_each_device
    data = tessera.write("train.txt", bytes(TOKENS))
    tessera.write("eval.txt", bytes(TOKENS[:99]))
    flags = tessera.flags("--steps 1e8 --eval-data eval.txt --eval-every 3", data=data)
    with tessera.started(tessera.command("train", *flags, ranks=2)) as job:
        wait_until(lambda: tessera.steps_done() > 1)
        os.truncate(tessera.folder / victim, 80)  # Not every rank reads beyond that at once.
        result = tessera.finish(job)
    step = tessera.metrics()[-1]["step"]
    assert_fails(result, 1, victim, f"saved at step {step}.")
    assert (tessera.folder / f"run/checkpoints/step-{step}/manifest.json").exists()
