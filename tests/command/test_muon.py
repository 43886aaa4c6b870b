"""--optimizer muon follows torch.optim.Muon in float64, in every mode."""

import json

import pytest
from harness import FIXTURES, assert_fails, curve, pairwise, read_lines

MUON = "--optimizer muon --check-streams"
MODES = {
    "model": ["llama", "gpt2"],
    "mesh": [(1, 1), (3, 1), (4, 2)],
    "stage": ["--zero-stage 0", "--zero-stage 1", "--zero-stage 3"],
    "offload": [f"--offload {what}" for what in ("none", "optimizer", "all")],
}


def assert_follows(metrics, model, tolerance=1e-4):
    for ours, theirs in zip(metrics, read_lines(FIXTURES / model / "muon.jsonl"), strict=True):
        assert {field: ours[field] for field in theirs} == pytest.approx(theirs, rel=tolerance)


def assert_follows_and_is_planned(tessera, flags, **options):
    metrics = tessera.train(MUON, *flags, **options)
    assert_follows(metrics, options["model"])
    plan = tessera.plan(MUON, *flags, **options)
    assert all(metrics[-1][size] == plan[size] for size in ("peak_bytes", "reserved_bytes"))


@pytest.mark.parametrize("case", list(pairwise(**MODES)), ids=lambda case: " ".join(map(str, case)))
def test_every_mode(tessera, case):
    model, (ranks, replicas), *flags = case
    assert_follows_and_is_planned(
        tessera, [*flags, "--replicas", replicas], model=model, ranks=ranks
    )


def test_five_ranks_that_accumulate_gradients(tessera):
    assert_follows_and_is_planned(
        tessera, ["--micro-batch 1 --zero-stage 2"], model="llama", ranks=5
    )


@pytest.mark.parametrize("on_each_device", ["cuda"], indirect=True)
@pytest.mark.parametrize("model,flags", [("llama", ""), ("gpt2", "--offload all")])
def test_the_emulated_gpu(on_each_device, model, flags):
    assert_follows_and_is_planned(on_each_device, [flags], model=model, ranks=2)


def test_bf16_stays_near(tessera):
    assert_follows(tessera.train(MUON, "--dtype bf16", ranks=2), "llama", tolerance=2e-2)


@pytest.mark.parametrize("more", ["", "--lora-rank 2 --dtype bf16"])
def test_a_run_resumes_bitwise_on_other_ranks(tessera, more):
    flags = [MUON, "--reproducible --micro-batch 2", more]
    expected = tessera.train(*flags, "--steps 6", out="unbroken")
    tessera.train(*flags, "--steps 3 --replicas 2", ranks=4)
    assert curve(tessera.resume("--steps 6 --offload optimizer", ranks=3)) == curve(expected)
    assert_fails(tessera.run("train --resume --optimizer adamw"), 2, "--optimizer cannot change")


def test_two_ranks_share_the_work(tessera):
    def flops(ranks):
        plan = ["plan --json --model llama-32m --device cpu --ranks", ranks]
        muon, adamw = (json.loads(tessera.succeed(*plan, more)) for more in (MUON, ""))
        return muon["flops"] - adamw["flops"]

    assert flops(2) == pytest.approx(flops(1) / 2, rel=0.02)
