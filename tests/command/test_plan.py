"""A plan is exact, and a job that cannot fit does not start."""

import itertools
import json
from pathlib import Path

import pytest
from harness import FIXTURES, TEXT, assert_fails, assert_follows_reference, pairwise

SIZES = ("peak_bytes", "reserved_bytes")
MATRIX = {
    "model": ["llama", "gpt2"],
    "ranks": [1, 2, 3, 4],
    "stage": [f"--zero-stage {stage}" for stage in range(4)],
    "dtype": ["--dtype fp32", "--dtype bf16"],
    "recompute": ["", "--recompute"],
    "offload": [f"--offload {what}" for what in ("none", "optimizer", "all")],
    "micro_batch": ["", "--micro-batch 2"],
}
# Big enough for the pool to have many segments, whose number then depends on every detail.
LARGER = {
    "llama": {"vocab_size": 3001, "hidden_size": 128, "intermediate_size": 1500},
    "gpt2": {"vocab_size": 3001, "n_embd": 129, "n_inner": 1500},
}


def larger_model(tessera, name):
    model = tessera.copy_model(name, **LARGER[name])
    (model / "model.safetensors").unlink()
    return model


def assert_exact(tessera, flags, **inputs):
    plan = tessera.plan(*flags, **inputs)
    last = tessera.train(*flags, **inputs)[-1]
    assert [last[size] for size in SIZES] == [plan[size] for size in SIZES]
    assert sum(plan["categories"].values()) == plan["peak_bytes"]


@pytest.mark.parametrize(
    "case", list(pairwise(**MATRIX)), ids=lambda case: " ".join(map(str, case))
)
def test_the_plan_equals_the_run(on_each_device, case):
    name, ranks, *flags = case
    model = (
        larger_model(on_each_device, name) if on_each_device.device == "cpu" else name + "-aligned"
    )
    held_out = on_each_device.write("held-out.txt", TEXT.read_bytes()[:600])
    flags += ["--steps 7 --batch 7 --eval-every 3 --save-every 4 --eval-data", held_out]
    assert_exact(on_each_device, flags, model=model, ranks=ranks)


@pytest.mark.parametrize("flags", ["--replicas 2", "--reproducible --micro-batch 1", "--threads 2"])
def test_it_does_in_the_other_modes_too(tessera, flags):
    assert_exact(tessera, ["--steps 4", flags], model=larger_model(tessera, "llama"), ranks=4)


def parallel_cases():
    """Pairwise by default, and every combination in the exhaustive run."""
    axes = {
        "device": ["cpu", "cuda"],
        "mesh": [(2, 1), (1, 2), (2, 2)],
        "recompute": ["", "--recompute"],
    }
    always = set(pairwise(**axes))
    for case in itertools.product(*axes.values()):
        marks = [] if case in always else pytest.mark.exhaustive
        yield pytest.param(*case, marks=marks, id=" ".join(map(str, case)))


@pytest.mark.parametrize(
    "on_each_device,mesh,recompute", list(parallel_cases()), indirect=["on_each_device"]
)
def test_it_does_under_context_and_tensor_parallelism(on_each_device, mesh, recompute):
    tessera, (context, tensor) = on_each_device, mesh
    model = larger_model(tessera, "llama") if tessera.device == "cpu" else "llama-aligned"
    held_out = tessera.write("held-out.txt", TEXT.read_bytes()[:200])
    flags = [f"--context-parallel {context} --tensor-parallel {tensor}", recompute]
    flags += ["--steps 3 --batch 5 --micro-batch 3 --eval-every 2 --eval-data", held_out]
    assert_exact(tessera, flags, model=model, ranks=context * tensor)


def test_it_needs_no_data_weights_or_gpu(tessera):
    flags = "plan --model llama3-8b --device cuda --seq-len 8192 --ranks 1024 --batch 1024"
    plan = json.loads(tessera.succeed(flags, "--json"))
    assert plan["parameters"] == 8_030_261_248
    state = plan["categories"]["optimizer_state"]
    assert state == pytest.approx(8 * plan["parameters"] / 1024, rel=0.02)
    assert plan["flops"] > 6 * 7.5e9 * 8192
    # Two gathers in bf16, but for the root and the last block, and a reduction in fp32.
    assert plan["sent_bytes"] == pytest.approx(7.7 * plan["parameters"], rel=0.01)
    assert "largest holders" in tessera.succeed(flags)


def test_fit_finds_flags_that_fit_and_spends_no_more_than_it_must(tessera):
    model = larger_model(tessera, "llama")
    roomy = tessera.plan("--fit 1GiB", model=model, ranks=2)
    assert roomy["flags"].startswith("--micro-batch 6")
    assert "--offload none" in roomy["flags"]
    assert "--recompute" not in roomy["flags"]
    tight = tessera.plan("--fit 34MiB", model=model, ranks=2)
    assert tight["ranks"] == 2
    limited = tessera.plan("--fit 1GiB --memory-limit 34MiB", model=model, ranks=2)
    assert limited["reserved_bytes"] <= 34 << 20
    last = tessera.train(tight["flags"], "--steps 3", model=model, ranks=2)[-1]
    assert last["reserved_bytes"] <= 34 << 20


def test_fit_finds_the_fewest_ranks(tessera):
    flags = "plan --json --model llama3-8b --device cuda --seq-len 2048 --offload none --fit"
    ranks = json.loads(tessera.succeed(flags, "24GiB"))["ranks"]
    assert ranks > 1
    assert json.loads(tessera.succeed(flags, "24GiB --ranks", ranks - 1))["ranks"] == ranks
    assert_fails(tessera.run(flags, "3GiB"), 2, "no setting fits")


def test_train_takes_the_largest_micro_batch_that_fits(tessera):
    model = larger_model(tessera, "llama")
    flags = ["--steps 2 --batch 48 --memory-limit 64MiB"]
    assert_exact(tessera, flags, model=model, ranks=2)
    assert "micro-batch = 24" not in (tessera.folder / "run/config.toml").read_text()
    refused = tessera.try_train(*flags, "--micro-batch 24 --out other", model=model, ranks=2)
    assert_fails(refused, 2, "does not fit", "64.0 MiB", "activations", "--recompute")
    assert not (tessera.folder / "other").exists()


def test_a_job_beyond_the_host_is_refused(tessera):
    flags = "train --model llama3-8b --device cpu --seq-len 4096 --batch 8192 --micro-batch 4096"
    assert_fails(tessera.run(flags, "--data", TEXT, ranks=2), 2, "on a host with 2 ranks")


@pytest.mark.parametrize("on_each_device", ["cuda"], indirect=True)
def test_a_job_beyond_the_gpu_is_refused(on_each_device, monkeypatch):
    monkeypatch.setenv("TESSERA_EMULATOR_MEMORY_MIB", "64")
    assert_fails(on_each_device.try_train("--reserve 63MiB"), 2, "its GPU has room for 1.0 MiB")
    assert_follows_reference(on_each_device.train("--reserve 16MiB"), "llama")


def test_running_out_of_memory_leaves_a_snapshot_for_the_report(on_each_device):
    model = larger_model(on_each_device, "llama")
    result = on_each_device.try_train(
        "--no-plan --memory-limit 36MiB --batch 48", model=model, ranks=2
    )
    assert_fails(
        result, 1, "out of memory", "largest holders", "--micro-batch", "out-of-memory-rank"
    )
    on_each_device.succeed("report run")
    page = (on_each_device.folder / "run/report.html").read_text()
    assert "Out of memory on rank" in page
    assert "model.layers.0" in page


@pytest.mark.exhaustive
def test_memory_is_flat_over_two_thousand_steps(tessera):
    flags = ["--steps 2000 --save-every 100 --eval-every 100 --eval-data", FIXTURES / "text.txt"]
    metrics = tessera.train(*flags, ranks=2)
    assert [metrics[-1][size] for size in SIZES] == [metrics[1][size] for size in SIZES]
    assert metrics[-1]["max_rss_bytes"] - metrics[400]["max_rss_bytes"] < 1 << 20


@pytest.mark.parametrize("mode", ["", "--dtype bf16", "--zero-stage 1", "--offload optimizer"])
def test_the_pool_reserves_little_more_than_its_peak(tessera, mode):
    for ranks, length in ((1, 256), (2, 64), (4, 256), (4, 1024)):
        flags = ["--ranks", ranks, "--batch", 4 * ranks, "--seq-len", length, mode]
        plan = json.loads(tessera.succeed("plan --json --model gpt2-124m --device cpu", *flags))
        assert plan["reserved_bytes"] < 1.1 * plan["peak_bytes"]


def test_a_plan_takes_epochs_of_data_that_it_cannot_see(tessera):
    plans = [tessera.succeed("plan --json --model tiny", flag) for flag in ("--epochs 3", "")]
    assert len({json.loads(plan)["peak_bytes"] for plan in plans}) == 1


@pytest.mark.exhaustive
def test_a_real_model_takes_little_beside_its_pool_also_to_save_and_to_load(tessera):
    def last(*flags, out):
        sizes = "--batch 4 --seq-len 64 --steps 2"
        return tessera.train(sizes, *flags, model=Path("gpt2-124m"), out=out, ranks=2)[-1]

    plain = last("--no-save", out="plain")
    assert plain["reserved_bytes"] < 1.1 * plain["peak_bytes"]
    assert plain["max_rss_bytes"] < plain["reserved_bytes"] + (100 << 20)
    bound = plain["max_rss_bytes"] + (64 << 20)
    assert last("--save-every 1 --keep 1 --sync-save", out="run")["max_rss_bytes"] < bound
    assert tessera.resume("--steps 3 --no-save", ranks=2)[-1]["max_rss_bytes"] < bound
    masters_and_moments = 3 * 4 * 124_439_808 // 2
    background = last("--save-every 1 --no-save", out="background")
    assert background["max_rss_bytes"] < bound + masters_and_moments
