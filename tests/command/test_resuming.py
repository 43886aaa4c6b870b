"""Whatever a run accepted it can resume from, with the flags and files that it started with."""

import json
import os
import shutil
from array import array

import pytest
from harness import TEXT, Word, assert_fails, curve, flip_bit, read_safetensors


@pytest.mark.parametrize("name", ["[a,b]", "[]", 'a "b"\\\t\n#.txt', "é中'"])
def test_any_name_in_utf8_is_opened_and_resumed(tessera, name):
    tessera.write(name, TEXT.read_bytes())
    out = Word("out" + name)
    tessera.train("--steps 1 --eval-data", Word(name), data=Word(name), out=out)
    assert len(tessera.resume("--steps 2", out=out)) == 2


def test_a_run_that_could_not_be_resumed_is_refused_before_it_starts(tessera):
    path = tessera.write(os.fsdecode(b"caf\xe9.txt"), TEXT.read_bytes())
    assert_fails(tessera.try_train(data=path), 2, "--data", "not UTF-8")
    assert_fails(tessera.try_train("--out", "/".join(["a" * 200] * 20)), 2, "--out is too long")
    assert os.listdir(tessera.folder) == [path.name]


@pytest.mark.parametrize(("flags", "asked"), [("", 12), ("--micro-batch 6", 6)])
def test_the_micro_batch_and_the_replicas_follow_the_ranks_both_ways(tessera, flags, asked):
    def config():
        return (tessera.folder / "run/config.toml").read_text()

    tessera.train("--steps 1 --replicas 2", flags, ranks=2)
    assert "micro-batch 4" in tessera.succeed("train --resume --steps 2", ranks=3)
    assert "replicas = 1" in config()
    assert f"--micro-batch {asked} " in tessera.succeed("plan --resume")
    assert f"micro-batch {asked}\n" in tessera.succeed("train --resume --steps 3")
    tessera.resume("--steps 4", ranks=2)
    assert "replicas = 2" in config()

    tessera.write("run/config.toml", config().replace("micro-batch = 6", "micro-batch = 2"))
    assert "micro-batch 2\n" in tessera.succeed("train --resume --steps 5")


def test_reproducible_holds_with_the_default_threads(tessera):
    flags = ["train --model tiny --device cpu --batch 4 --micro-batch 2 --steps 3 --data", TEXT]
    for out, ranks in (("one", None), ("two", 2)):
        tessera.succeed(*flags, "--reproducible --out", out, ranks=ranks)
    assert curve(tessera.metrics("one")) == curve(tessera.metrics("two"))
    assert tessera.weights("one") == tessera.weights("two")


def test_a_resumed_run_keeps_the_tokenizer_that_it_started_with(tessera):
    model = tessera.copy_model("llama")
    (model / "tokenizer.json").write_text("{}")
    data = tessera.write("tokens.bin", array("H", [*TEXT.read_bytes()]).tobytes())
    tessera.train("--steps 1", model=model, data=data)
    (model / "tokenizer.json").rename(model / "vocab.json")
    result = tessera.run("train --resume --steps 2", ranks=2)
    assert "tokenizer.json, vocab.json" in result.stderr
    tessera.succeed("export run out")
    assert sorted(os.listdir(tessera.folder / "out"))[1:] == ["model.safetensors", "tokenizer.json"]


def test_a_single_file_wins_over_an_index_but_not_in_a_run_that_began_with_the_shards(tessera):
    model = tessera.copy_model("llama")
    names = read_safetensors(model / "model.safetensors")
    (model / "model.safetensors").rename(model / "shard.safetensors")
    index = {"weight_map": dict.fromkeys(names, "shard.safetensors")}
    (model / "model.safetensors.index.json").write_text(json.dumps(index))
    tessera.train("--steps 10", model=model)
    tessera.succeed("export run tuned")
    shutil.copy(tessera.folder / "tuned/model.safetensors", model)

    result = tessera.try_train("--steps 1 --out new", model=model, ranks=2)
    assert result.stderr.count("both model.safetensors and model.safetensors.index.json") == 1
    tuned = tessera.train("--steps 1", model=tessera.folder / "tuned", out="plain", ranks=2)
    assert curve(tessera.metrics("new")) == curve(tuned)
    for steps in (11, 12):
        assert len(tessera.resume("--steps", steps, ranks=2)) == steps
    flip_bit(model / "shard.safetensors", -1)
    assert_fails(tessera.run("train --resume"), 2, "shard.safetensors has changed")
    tessera.resume("--steps 2", out="new")


def test_a_step_that_becomes_the_last_is_evaluated(tessera):
    flags = ["--eval-data", TEXT]
    assert tessera.try_train(*flags, "--time-limit 0.001").returncode == 75
    steps = ["--steps", len(tessera.metrics())]
    expected = tessera.train(*flags, *steps, out="unbroken")
    metrics = tessera.resume(*steps)
    assert curve(metrics) == curve(expected)
    assert metrics[-1]["eval_loss"] == expected[-1]["eval_loss"]
