"""Context and tensor parallelism give the result of one rank."""

import pytest
from harness import ALIGNED, TEXT, assert_fails, assert_follows_reference

CONTEXT = "--context-parallel 2"
TENSOR = "--tensor-parallel 2"


def train_with_both(tessera, *flags, model):
    tensor = 3 if model == "gpt2" else 2  # It has three heads.
    mesh = f"--check-streams {CONTEXT} --tensor-parallel {tensor}"
    return tessera.train(*flags, mesh, model=model, ranks=2 * tensor)


def assert_same_curve(metrics, expected):
    assert len(metrics) == len(expected)
    for step, wanted in zip(metrics, expected):
        for field in {"loss", "grad_norm", "eval_loss"} & set(wanted):
            assert step[field] == pytest.approx(wanted[field], rel=1e-5), field


@pytest.mark.parametrize("model", ["llama", "gpt2", *ALIGNED])
def test_both_kinds_follow_the_reference(on_each_device, model):
    assert_follows_reference(train_with_both(on_each_device, model=model), model)


@pytest.mark.parametrize(
    "flags",
    [
        "--dropout 0.1 --recompute",
        "--document-end 32 --recompute=selective",
        "--lora-rank 4 --lora-dropout 0.1",
        "--optimizer muon --offload optimizer",
    ],
)
@pytest.mark.parametrize("model", ["llama", "gpt2"])
def test_other_features_with_a_length_that_needs_padding(tessera, model, flags):
    data = tessera.write("short.txt", TEXT.read_bytes()[:200])
    flags = [flags, "--steps 3 --batch 3 --micro-batch 2 --seq-len 29 --eval-data", data]
    expected = tessera.train(*flags, model=model, out="alone")
    assert_same_curve(train_with_both(tessera, *flags, model=model), expected)


def test_a_replica_that_runs_out_of_samples(tessera):
    flags = "--steps 3 --batch 3 --micro-batch 1"
    metrics = tessera.train(flags, "--check-streams --replicas 2", TENSOR, ranks=4)
    assert_same_curve(metrics, tessera.train(flags, out="alone"))


def test_a_run_resumes_on_another_mesh(tessera):
    tessera.train("--steps 10", TENSOR, ranks=2)
    assert_follows_reference(tessera.resume("--steps 20", CONTEXT, ranks=2), "llama")


@pytest.mark.parametrize(
    ("flags", "ranks", "phrase"),
    [(CONTEXT, 3, "must divide the number of ranks"), ("--tensor-parallel 7", 7, "query heads")],
)
def test_a_mesh_that_cannot_work_is_refused(tessera, flags, ranks, phrase):
    result = tessera.run("plan --ranks", ranks, *tessera.flags(flags))
    assert_fails(result, 2, flags, phrase)
