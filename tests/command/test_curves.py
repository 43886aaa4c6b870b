"""Every way to run gives the curve that PyTorch gives in float64."""

import itertools

import pytest
from harness import ALIGNED, TEXT, assert_follows_reference, curve, pairwise

MODES = {
    "stage": [f"--zero-stage {stage}" for stage in range(4)],
    "replicas": ["--replicas 1", "--replicas 2"],
    "offload": [f"--offload {what}" for what in ("none", "optimizer", "all")],
    "recompute": ["", "--recompute"],
    "micro_batch": ["", "--micro-batch 2"],
}


@pytest.mark.parametrize(
    ("model", "ranks", "dtype", "micro_batch"),
    list(pairwise(m=["llama", "gpt2"], r=[1, 2, 3, 5], d=["fp32", "bf16"], b=[12, 1])),
)
def test_any_number_of_ranks(tessera, model, ranks, dtype, micro_batch):
    flags = ["--dtype", dtype] + ["--micro-batch 1"] * (micro_batch == 1)
    assert_follows_reference(tessera.train(*flags, model=model, ranks=ranks), model, dtype)


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
@pytest.mark.parametrize("model", ["llama", "gpt2", *ALIGNED])
def test_three_ranks(on_each_device, model, dtype):
    metrics = on_each_device.train("--check-streams --dtype", dtype, model=model, ranks=3)
    assert_follows_reference(metrics, model, dtype)


@pytest.mark.parametrize("model", ["llama3", "qwen2", "qwen3"])
def test_other_families_and_file_layouts(on_each_device, model):
    assert_follows_reference(on_each_device.train(model=model, ranks=2), model)


@pytest.mark.parametrize(
    "mode", list(pairwise(**MODES, model=["llama", "gpt2", *ALIGNED])), ids=" ".join
)
def test_modes_in_pairs(on_each_device, mode):
    *flags, model = mode
    metrics = on_each_device.train("--check-streams", *flags, model=model, ranks=4)
    assert_follows_reference(metrics, model)


@pytest.mark.exhaustive
@pytest.mark.parametrize("mode", list(itertools.product(*MODES.values())), ids=" ".join)
def test_all_modes_in_bf16(tessera, mode):
    metrics = tessera.train("--check-streams --dtype bf16", *mode, ranks=4)
    assert_follows_reference(metrics, "llama", "bf16")


def test_running_twice_gives_the_same_bits(on_each_device):
    flags = "--steps 4 --dropout 0.1 --micro-batch 2"
    first = on_each_device.train(flags, model="gpt2", ranks=3)
    assert curve(on_each_device.train(flags, model="gpt2", ranks=3, out="again")) == curve(first)
    other = on_each_device.train(flags, "--seed 1", model="gpt2", ranks=3, out="other")
    assert curve(other) != curve(first)


def test_reproducible_has_the_same_bits_on_any_number_of_ranks(on_each_device):
    flags = ["--steps 5 --batch 11 --micro-batch 2 --reproducible --dropout 0.1 --eval-data", TEXT]
    runs = [on_each_device.train(*flags, model="gpt2", ranks=n, out=f"on{n}") for n in (1, 2, 3, 4)]
    for ranks, run in enumerate(runs[1:], 2):
        assert on_each_device.weights(f"on{ranks}") == on_each_device.weights("on1")
        assert curve(run) == curve(runs[0])
        assert run[-1]["eval_loss"] == runs[0][-1]["eval_loss"]


@pytest.mark.parametrize("model", ALIGNED)
def test_joined_and_padded_weights_have_the_same_bits_wherever_they_are_cut(on_each_device, model):
    flags = "--steps 3 --batch 7 --micro-batch 2 --reproducible"
    runs = [on_each_device.train(flags, model=model, ranks=n, out=f"on{n}") for n in (1, 2, 3)]
    assert curve(runs[0]) == curve(runs[1]) == curve(runs[2])
    assert on_each_device.weights("on1") == on_each_device.weights("on3")


def test_evaluation_is_the_mean_over_all_samples_without_dropout(on_each_device):
    data = on_each_device.write("twelve.txt", TEXT.read_bytes()[: 12 * 32 + 1])
    flags = ["--steps 3 --eval-every 2 --micro-batch 5 --eval-data", data]
    metrics = on_each_device.train(*flags, model="gpt2", data=data, ranks=2)
    assert ["eval_loss" in step for step in metrics] == [False, True, True]
    assert metrics[1]["eval_loss"] == pytest.approx(metrics[2]["loss"], rel=1e-6)
    still = on_each_device.train(*flags, "--lr 0 --dropout 0.5", model="gpt2", data=data, out="0")
    assert still[-1]["eval_loss"] == pytest.approx(metrics[0]["loss"], rel=1e-6)
