"""LoRA in every mode, and its base model. test_peft.py compares the numbers with peft's."""

import json
import shutil

import pytest
from harness import (
    ALIGNED,
    FIXTURES,
    TEXT,
    assert_fails,
    curve,
    edit_json,
    flip_bit,
    pairwise,
    read_lines,
    read_safetensors,
)

LORA = "--lora-rank 3 --lr 1e-2 --steps 4"
MODES = {
    "model": ["llama", "gpt2"],
    "mesh": [(1, 1), (3, 1), (4, 2)],
    "stage": [f"--zero-stage {stage}" for stage in range(4)],
    "offload": [f"--offload {what}" for what in ("none", "optimizer", "all")],
    "recompute": ["", "--recompute --micro-batch 2"],
    "dtype": ["fp32", "bf16"],
}


def numbers(metrics):
    return [step[field] for step in metrics for field in ("loss", "grad_norm")]


def manifest(tessera, step):
    return json.loads((tessera.folder / f"run/checkpoints/step-{step}/manifest.json").read_text())


def test_the_first_step_has_the_loss_of_the_base_and_a_gradient(tessera):
    output = tessera.try_train(LORA, ranks=3).stdout
    first = tessera.metrics()[0]
    assert first["loss"] == pytest.approx(read_lines(FIXTURES / "llama/expected.jsonl")[0]["loss"])
    assert first["grad_norm"] > 0
    weights = read_safetensors(FIXTURES / "llama/model.safetensors")
    count = sum(3 * sum(shape) for name, (_, shape, _) in weights.items() if "_proj.w" in name)
    assert f"({count} trainable)" in output
    assert tessera.plan(LORA)["trainable_parameters"] == count


@pytest.mark.parametrize("case", list(pairwise(**MODES)), ids=lambda case: " ".join(map(str, case)))
def test_every_mode_matches_one_rank_and_its_plan(tessera, case):
    model, (ranks, replicas), *flags, dtype = case
    recipe = [LORA, "--lora-dropout 0.1 --dtype", dtype]
    expected = tessera.train(*recipe, model=model, out="one")
    flags = [*recipe, *flags, "--check-streams --replicas", replicas]
    metrics = tessera.train(*flags, model=model, ranks=ranks)
    assert numbers(metrics) == pytest.approx(
        numbers(expected), rel=1e-5 if dtype == "fp32" else 1e-2
    )
    plan = tessera.plan(*flags, model=model, ranks=ranks)
    assert all(metrics[-1][size] == plan[size] for size in ("peak_bytes", "reserved_bytes"))


@pytest.mark.parametrize("on_each_device", ["cuda"], indirect=True)
@pytest.mark.parametrize("model", ["llama", *ALIGNED])
def test_the_emulated_gpu_matches_the_cpu_and_its_plan(on_each_device, model):
    flags = [LORA, "--lora-rank 8 --steps 3 --check-streams"]
    flags += {"llama": ["--lora-dropout 0.1"], "gpt2-aligned": ["--offload all"]}.get(model, [])
    metrics = on_each_device.train(*flags, model=model, ranks=2)
    assert (
        metrics[-1]["peak_bytes"] == on_each_device.plan(*flags, model=model, ranks=2)["peak_bytes"]
    )
    expected = on_each_device.train(*flags, "--device cpu", model=model, out="cpu")
    assert numbers(metrics) == pytest.approx(
        numbers(expected), rel=1e-5 if model == "llama" else 1e-2
    )


def test_adapters_behind_frozen_layers_learn_under_recompute(tessera):
    flags = [LORA, "--lora-targets layers.1.mlp.down_proj"]
    metrics = tessera.train(*flags, "--recompute --check-streams", ranks=2)
    assert numbers(metrics) == pytest.approx(numbers(tessera.train(*flags, out="one")), rel=1e-5)
    assert all(step["grad_norm"] > 0 for step in metrics)


def test_llama3_8b_fits_20_gib(tessera):
    flags = "--model llama3-8b --device cuda --lora-rank 16 --recompute --batch 1 --seq-len 2048"
    plan = json.loads(tessera.succeed("plan --json", flags))
    assert 2 * plan["parameters"] < plan["reserved_bytes"] < 20 * 2**30


def test_a_checkpoint_has_only_the_adapters_and_resumes_bitwise_anywhere(tessera):
    flags = [LORA, "--lora-dropout 0.2 --dtype bf16 --reproducible --micro-batch 2"]
    expected = tessera.train(*flags, out="unbroken")
    tessera.train(*flags, "--steps 2 --replicas 2", ranks=4)
    saved = manifest(tessera, 2)
    assert saved["version"] == 2
    assert all(".lora_" in name for name in saved["tensors"])
    assert saved["base"].keys() == read_safetensors(FIXTURES / "llama/model.safetensors").keys()
    assert curve(tessera.resume("--steps 4 --zero-stage 1", ranks=3)) == curve(expected)
    for flag in ("--lora-rank 4", "--lora-alpha 1", "--lora-targets q_proj"):
        assert_fails(tessera.run("train --resume --steps 5", flag), 2, flag.split()[0], "cannot")


def test_a_run_of_format_version_2_opens_whole(tessera):
    """Every release must pass this with the files as they are."""
    shutil.copytree(FIXTURES / "run-v2", tessera.folder / "run")
    model = ["--model", FIXTURES / "gpt2"]
    assert "format version 2" in tessera.succeed("inspect run --verify")
    tessera.succeed("export run adapter --adapter", *model)
    tessera.succeed("export run merged", *model)
    metrics = tessera.resume("--steps 6", *model, "--data", TEXT, ranks=3)
    expected = read_lines(FIXTURES / "run-v2/later.jsonl")
    assert numbers(metrics[3:]) == pytest.approx(numbers(expected), rel=1e-5)


def commands_that_need_the_base(*flags):
    names = ["train --resume --steps 5", "export run merged", "export run adapter --adapter"]
    return [[name, *flags] for name in names] + [["eval run", *flags, "--data", TEXT]]


def test_a_base_that_has_moved_is_refused_until_its_new_place_is_given(tessera):
    model = tessera.copy_model("llama")
    tessera.train(LORA, model=model)
    moved = model.rename(tessera.folder / "moved")
    for command in commands_that_need_the_base():
        assert_fails(tessera.run(*command), 2, model)
    for command in commands_that_need_the_base("--model moved"):
        tessera.succeed(*command)
    config = json.loads((tessera.folder / "adapter/adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == str(moved)
    assert_fails(tessera.run("eval adapter --data", TEXT), 2, "is a peft adapter")


@pytest.mark.parametrize("change", ["a bit", "removed", "config"])
def test_a_base_that_has_changed_is_refused_by_its_file(tessera, change):
    model = tessera.copy_model("llama")
    tessera.train(LORA, model=model, ranks=2)
    file = model / ("config.json" if change == "config" else "model.safetensors")
    if change == "a bit":
        flip_bit(file, -4)
    elif change == "removed":
        file.unlink()
    else:
        edit_json(file, rms_norm_eps=0.1)
    for command in commands_that_need_the_base():
        assert_fails(tessera.run(*command), 2, file)
    assert sorted(path.name for path in tessera.folder.iterdir()) == ["llama", "run"]


def test_one_changed_bit_of_a_large_base_is_noticed(tessera):
    """A resume compares only samples of the file itself."""
    tessera.succeed(
        "train --model llama-32m --steps 1 --batch 1 --seq-len 2 --lora-rank 1 --out first --data",
        TEXT,
    )
    tessera.succeed("export first model")
    tessera.train(LORA, "--steps 1 --batch 1 --seq-len 2", model=tessera.folder / "model")
    file = tessera.folder / "model/model.safetensors"
    flip_bit(file, 2 * 2**16)
    assert_fails(tessera.run("train --resume --steps 2"), 2, file, "the adapters were trained on")


@pytest.mark.parametrize("model", ["llama", "gpt2", "tiny"])
def test_the_merged_export_is_the_model_that_was_trained(tessera, model):
    source = ["--model tiny --seed 5"] if model == "tiny" else ["--model", FIXTURES / model]
    loss = tessera.train(LORA, *source, "--eval-data", TEXT, ranks=2)[-1]["eval_loss"]
    tessera.succeed("export run merged --max-shard-size 30KB")
    for folder in ("run", "merged"):
        figures = json.loads(tessera.succeed("eval --json --seq-len 32", folder, "--data", TEXT))
        assert figures["loss"] == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize(
    "flags,phrase",
    [
        ("--lora-alpha 4", "--lora-alpha needs --lora-rank"),
        ("--lora-targets q_proj", "--lora-targets needs --lora-rank"),
        ("--lora-rank 0", "--lora-rank must be"),
        ("--lora-rank 2 --lora-dropout 1", "--lora-dropout must be"),
        ("--lora-rank 2 --lora-targets q_proj,proj", '"proj" is none'),
        ("--lora-rank 2 --lora-targets lm_head", "down_proj gate_proj k_proj"),
    ],
)
def test_bad_flags_are_refused(tessera, flags, phrase):
    assert_fails(tessera.try_train(flags), 2, phrase)
    assert not (tessera.folder / "run").exists()


def test_a_full_run_has_no_adapter_and_stays_in_version_1(tessera):
    tessera.train("--steps 1")
    assert manifest(tessera, 1)["version"] == 1
    assert_fails(tessera.run("export run out --adapter"), 2, "--adapter is for a LoRA run")
    assert_fails(tessera.run("train --resume --steps 2 --lora-rank 2"), 2, "--lora-rank cannot")
