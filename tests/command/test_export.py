"""`tessera export`: the folder that it writes, its dtype and its shards."""

import json
import random
import shutil
import struct
from array import array

import pytest
from harness import FIXTURES, TEXT, assert_fails, edit_json, read_safetensors


def write_safetensors(path, tensors):
    header, end = {}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + len(data)]}
        end += len(data)
    text = json.dumps(header).encode()
    body = b"".join(data for _, _, data in tensors.values())
    path.write_bytes(len(text).to_bytes(8, "little") + text + body)


def halves(floats):
    return struct.pack(f"<{len(floats) // 4}e", *array("f", floats))


def truncated(floats):
    return array("H", floats)[1::2].tobytes()


def test_export_gives_back_the_weights_and_the_tokenizers_files(tessera):
    model = tessera.copy_model("gpt2", torch_dtype="float16")
    (model / "tokenizer.json").write_text('{"version": "1.0"}')
    data = tessera.write("tokens.bin", array("H", [*TEXT.read_bytes()]).tobytes())
    tessera.train("--steps 1 --lr 0", model=model, data=data, ranks=3)
    shutil.rmtree(model)
    assert tessera.weights() == read_safetensors(FIXTURES / "gpt2/model.safetensors")

    tessera.succeed("export run/checkpoints/step-1 out --dtype bf16")
    out = tessera.folder / "out"
    assert (out / "tokenizer.json").read_text() == '{"version": "1.0"}'
    assert json.loads((out / "config.json").read_text())["torch_dtype"] == "bfloat16"
    again = tessera.train("--steps 1", model=out, data=data, out="again")
    assert again[0]["loss"] == pytest.approx(tessera.metrics()[0]["loss"], rel=2e-3)
    assert_fails(tessera.run("export run out"), 2, "exists already")


def test_export_fills_an_empty_folder_without_replacing_it(tessera):
    tessera.train("--steps 1")
    out = tessera.folder / "out"
    (out / ".tessera-partial").mkdir(parents=True)
    before = out.stat().st_ino
    tessera.succeed("export run out")
    assert out.stat().st_ino == before
    assert sorted(path.name for path in out.iterdir()) == ["config.json", "model.safetensors"]


@pytest.mark.parametrize("key", ["dtype", "torch_dtype", None])
@pytest.mark.parametrize(
    ("name", "stored", "convert"),
    [("float32", "F32", bytes), ("bfloat16", "BF16", truncated), ("float16", "F16", halves)],
)
def test_auto_keeps_the_dtype_of_the_source(tessera, key, name, stored, convert):
    model = tessera.copy_model("llama", dtype=None, torch_dtype=None)
    if key:
        edit_json(model / "config.json", **{key: name})
    tensors = read_safetensors(model / "model.safetensors")
    tensors = {k: (stored, shape, convert(data)) for k, (_, shape, data) in tensors.items()}
    write_safetensors(model / "model.safetensors", tensors)
    tessera.train("--steps 1 --lr 0", model=model)
    shutil.rmtree(model)
    tessera.succeed("export run out --dtype auto")
    assert read_safetensors(tessera.folder / "out/model.safetensors") == tensors
    assert json.loads((tessera.folder / "out/config.json").read_text())["dtype"] == name


def test_fp16_is_rounded_to_nearest_even_and_never_overflows(tessera):
    model = tessera.copy_model("llama")
    tensors = read_safetensors(model / "model.safetensors")
    name = "model.embed_tokens.weight"
    _, shape, data = tensors[name]
    draw = random.Random(0)
    edges = [0.0, -0.0, 2**-25, 3 * 2**-25, 2**-14 - 2**-26, 1 + 2**-11, 1 + 3 * 2**-11, 65519.0]
    others = [draw.uniform(-1, 1) * 2 ** draw.randint(-27, 15) for _ in range(len(data) // 4)]
    values = array("f", [*edges, *others[len(edges) :]])
    for out, first in (("run", 0.0), ("large", 65520.0)):
        values[0] = first
        write_safetensors(
            model / "model.safetensors", tensors | {name: ("F32", shape, bytes(values))}
        )
        tessera.train("--steps 1 --lr 0", model=model, out=out)
    assert tessera.weights(dtype="fp16")[name][2] == halves(tessera.weights()[name][2])
    assert_fails(tessera.run("export large out --dtype fp16"), 2, name, "range of fp16")
    assert not list(tessera.folder.glob("out*"))


@pytest.mark.parametrize("limit", [1, 30_000])
def test_shards_are_indexed_and_stay_within_their_size(tessera, limit):
    tessera.train("--steps 1", ranks=3)
    tessera.succeed("export run out --dtype bf16 --max-shard-size", limit)
    out = tessera.folder / "out"
    index = json.loads((out / "model.safetensors.index.json").read_text())
    shards = {path.name: read_safetensors(path) for path in sorted(out.glob("*.safetensors"))}
    count = len(shards)
    assert [*shards] == [f"model-{i + 1:05}-of-{count:05}.safetensors" for i in range(count)]
    assert index["weight_map"] == {name: file for file, shard in shards.items() for name in shard}
    whole = tessera.weights(dtype="bf16")
    assert {name: shards[file][name] for name, file in index["weight_map"].items()} == whole
    sizes = [[len(data) for _, _, data in shard.values()] for shard in shards.values()]
    assert all(sum(shard) <= limit or len(shard) == 1 for shard in sizes)
    assert limit == 1 or count < len(whole)
    assert index["metadata"]["total_size"] == sum(map(sum, sizes))
    tessera.train("--steps 1 --lr 0", model=out, out="again")
    assert tessera.weights("again", dtype="bf16") == whole


def test_weights_that_fit_one_shard_get_no_index(tessera):
    tessera.train("--steps 1")
    tessera.succeed("export run out --max-shard-size 5GB")
    files = sorted(path.name for path in (tessera.folder / "out").iterdir())
    assert files == ["config.json", "model.safetensors"]
    assert_fails(tessera.run("export run none --max-shard-size 0"), 2, "--max-shard-size")


def test_a_config_does_not_name_code_that_the_export_lacks(tessera):
    model = tessera.copy_model("llama", auto_map={"AutoConfig": "configuration.Config"})
    tessera.train("--steps 1", model=model)
    tessera.succeed("export run tuned")
    assert "auto_map" not in json.loads((tessera.folder / "tuned/config.json").read_text())
