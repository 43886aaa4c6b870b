"""Selective recompute, --recompute-blocks and --offload-activations."""

import json

import pytest
from harness import TEXT, assert_fails, curve, pairwise
from tiny_configs import FAMILIES, write_config

GIB = 1 << 30
POLICIES = [
    "--recompute=selective",
    "--offload-activations",
    "--recompute=selective --offload-activations",
    "--recompute-blocks 1 --offload-activations",
]
MODES = {
    "policy": POLICIES,
    "model": ["llama", "gpt2-aligned"],
    "sharding": ["--zero-stage 1", "--zero-stage 2 --offload optimizer", "--offload all"],
    "extra": ["--dropout 0.1 --document-end 32", "--lora-rank 2 --lora-dropout 0.1"],
}


def results(metrics):
    return curve(metrics), metrics[-1].get("eval_loss")


@pytest.mark.parametrize("case", list(pairwise(**MODES)), ids=" ".join)
def test_no_bit_changes_and_the_plan_is_exact(on_each_device, case):
    tessera, (policy, model, *flags) = on_each_device, case
    held_out = tessera.write("held-out.txt", TEXT.read_bytes()[:200])
    # The second rank's second micro-batch is a padding sample.
    flags += ["--steps 3 --batch 5 --micro-batch 2 --eval-every 2 --eval-data", held_out]
    expected = tessera.train(*flags, model=model, ranks=2, out="plain")
    metrics = tessera.train(*flags, policy, "--check-streams", model=model, ranks=2)
    assert results(metrics) == results(expected)
    plan = tessera.plan(*flags, policy, model=model, ranks=2)
    for size in ("peak_bytes", "reserved_bytes"):
        assert metrics[-1][size] == plan[size]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_keeps_its_bits_in_less_memory(tessera, family):
    model = write_config(tessera.folder / "model", FAMILIES[family])
    expected = tessera.train("--steps 2", model=model, out="plain")
    for out, policy in enumerate(["--recompute", *POLICIES]):
        metrics = tessera.train("--steps 2 --check-streams", policy, model=model, out=out)
        assert curve(metrics) == curve(expected), policy
        assert metrics[-1]["peak_bytes"] < expected[-1]["peak_bytes"], policy


def test_llama3_8b_on_eight_gpus(tessera):
    def plan(flags=""):
        job = "--model llama3-8b --device cuda --ranks 8 --batch 16 --seq-len 8192"
        return json.loads(tessera.succeed("plan --json", job, flags))

    plain, selective, full = plan(), plan("--recompute=selective"), plan("--recompute")
    assert selective["reserved_bytes"] < 61 * GIB
    assert selective["flops"] < 1.08 * plain["flops"]

    def attention(each):
        return each["kernels"]["AttentionForward"]["flops"]

    # A replay has the GEMMs of q, k, v, o, gate and up, and not that of down.
    replay = 2 * 16384 * 4096 * (6144 + 4096 + 2 * 14336) + attention(plain) / 32
    assert full["flops"] == plain["flops"] + 32 * replay
    assert plan("--recompute-blocks 5")["flops"] == plain["flops"] + 5 * replay
    assert plan("--recompute-blocks 99")["flops"] == full["flops"]

    offloaded = plan("--offload-activations")
    assert offloaded["flops"] == plain["flops"]
    assert offloaded["reserved_bytes"] < 0.45 * plain["reserved_bytes"]
    assert offloaded["pinned_bytes"] < 1.01 * plain["categories"]["activations"]
    assert plan("--recompute --offload-activations")["peak_bytes"] < full["peak_bytes"] - 3 * GIB


def test_fit_prefers_selective_and_prints_what_was_given(tessera):
    def flags(more):
        job = "--model llama3-8b --device cuda --ranks 8 --batch 8 --seq-len 16384 --zero-stage 3"
        return json.loads(tessera.succeed("plan --json", job, more))["flags"].split("none")[1]

    assert flags("--fit 70GiB") == " --recompute=selective"
    assert flags("--fit 40GiB") == " --recompute"
    assert flags("--fit 70GiB --recompute-blocks 16") == " --recompute --recompute-blocks 16"
    assert flags("--fit 40GiB --offload-activations") == " --offload-activations"


def test_the_flags_are_stored_only_if_used_and_may_change_on_resume(tessera):
    def stored():
        lines = (tessera.folder / "run/config.toml").read_text().splitlines()
        return [line for line in lines if line.startswith(("recompute", "offload-"))]

    tessera.train("--steps 1")
    assert stored() == ["recompute = false"]
    tessera.resume("--steps 2 --recompute-blocks 1")
    assert stored() == ["recompute = true", "recompute-blocks = 1"]
    everything = ['recompute = "selective"', "recompute-blocks = 1", "offload-activations = true"]
    for flags in ("--steps 3 --recompute=selective --offload-activations", "--steps 4"):
        tessera.resume(flags)
        assert stored() == everything
    metrics = tessera.resume("--steps 5 --recompute=false --offload-activations=false")
    assert stored() == ["recompute = false"]
    assert curve(metrics) == curve(tessera.train("--steps 5", out="unbroken"))


def test_a_config_file_and_bad_values(tessera):
    config = tessera.write("job.toml", "recompute = true\n")
    assert tessera.plan("--config", config)["flags"].endswith("none --recompute")
    assert_fails(tessera.try_train("--recompute=some"), 2, "true, false or selective")
    assert_fails(tessera.try_train("--recompute-blocks -1"), 2, "--recompute-blocks", "from 0")
