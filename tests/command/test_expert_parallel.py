"""Expert parallelism gives the result of one rank, in memory that the routing does not change."""

import json

import pytest
from harness import TEXT, assert_fails, curve
from test_experts import SHORT, assert_same_steps, model_of

SIZES = ("peak_bytes", "reserved_bytes")


def assert_as_planned(metrics, plan):
    assert [metrics[-1][size] for size in SIZES] == [plan[size] for size in SIZES]


@pytest.mark.parametrize(
    ("family", "ranks", "flags"),
    [
        ("mixtral", 3, "--expert-parallel 3 --micro-batch 1 --recompute"),
        ("qwen3_moe", 4, "--expert-parallel 2 --recompute=selective --offload-activations"),
        ("mixtral", 4, "--expert-parallel 2 --replicas 2 --offload all"),
        ("qwen3_moe", 4, "--expert-parallel 4 --context-parallel 2 --zero-stage 1"),
        ("mixtral", 4, "--expert-parallel 2 --tensor-parallel 2 --zero-stage 0 --lora-rank 2"),
    ],
)
def test_other_features_give_the_steps_of_one_rank(tessera, family, ranks, flags):
    """Neither the experts nor the samples divide evenly, and some ranks run out of samples."""
    held_out = tessera.write("held-out.txt", TEXT.read_bytes()[:100])
    lora = "--lora-rank 2" if "lora" in flags else ""
    recipe = [SHORT, "--seq-len 29 --optimizer muon --check-streams --eval-data", held_out]
    model = model_of(tessera, family)
    expected = tessera.train(*recipe, lora, model=model, out="alone")
    metrics = tessera.train(*recipe, flags, model=model, ranks=ranks)
    assert_same_steps(metrics, expected)
    assert_as_planned(metrics, tessera.plan(*recipe, flags, model=model, ranks=ranks))


@pytest.mark.parametrize("more", ["", "--lora-rank 2 --recompute"])
def test_all_tokens_at_one_expert_cost_rounds_and_no_memory(on_each_device, more):
    tessera = on_each_device
    inputs = {
        "model": model_of(tessera, "qwen3_moe", num_experts_per_tok=1, norm_topk_prob=False),
        "data": tessera.write("alike.txt", "a" * 500),
    }
    recipe = [SHORT, "--batch 8 --check-streams", more]
    expected = tessera.train(*recipe, out="alone", **inputs)
    assert expected[0]["max_expert_load"] == pytest.approx(7)

    recipe.append("--expert-parallel 4")
    metrics = tessera.train(*recipe, "--profile", ranks=4, **inputs)
    plan = tessera.plan(*recipe, ranks=4, **inputs)
    assert_same_steps(metrics, expected)
    assert_as_planned(metrics, plan)
    assert metrics[0]["expert_rounds"] >= 3
    events = json.loads((tessera.folder / "run/trace.json").read_text())["traceEvents"]
    sent = [e for e in events if e.get("cat") == "uneven all-to-all" and e["pid"] == 0]
    in_a_step = sum(event["args"]["step"] == 2 for event in sent)
    assert in_a_step > 2 * plan["kernels"]["uneven all-to-all"]["launches"]


def test_a_run_resumes_and_evaluates_on_other_meshes(tessera):
    flags = [SHORT, "--steps 6 --optimizer muon --schedule constant"]
    model = model_of(tessera, "mixtral")
    expected = tessera.train(*flags, model=model, out="unbroken")
    tessera.train(*flags, "--steps 2 --expert-parallel 2", model=model, ranks=4)
    tessera.resume("--steps 3", ranks=3)  # Two does not divide three.
    tessera.resume("--steps 4 --expert-parallel 3", ranks=3)
    assert_same_steps(tessera.resume("--steps 6 --context-parallel 2", ranks=2), expected)

    data = tessera.write("held-out.txt", TEXT.read_bytes()[:200])
    losses = [
        json.loads(tessera.succeed("eval run --json --data", data, mesh, ranks=2))["loss"]
        for mesh in ("", "--expert-parallel 2 --tensor-parallel 2")
    ]
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)


def test_reproducible_runs_have_the_same_bits_for_one_degree(tessera):
    flags = [SHORT, "--reproducible --micro-batch 1 --expert-parallel 2"]
    model = model_of(tessera, "qwen3_moe")
    two, four = (tessera.train(*flags, model=model, ranks=n, out=n) for n in (2, 4))
    assert curve(two) == curve(four)


@pytest.mark.parametrize(
    ("family", "ranks", "flags", "phrase"),
    [
        ("mixtral", 3, "--expert-parallel 2", "must divide the number of ranks"),
        ("mixtral", 4, "--expert-parallel 4 --replicas 2", "in each of the --replicas"),
        ("mixtral", 6, "--expert-parallel 6", "more than the 5 experts"),
        ("llama", 2, "--expert-parallel 2", "needs a model with experts"),
    ],
)
def test_a_mesh_that_cannot_work_is_refused(tessera, family, ranks, flags, phrase):
    result = tessera.run("plan --model", model_of(tessera, family), "--ranks", ranks, flags)
    assert_fails(result, 2, "--expert-parallel", phrase)


def test_qwen3_30b_sends_less_for_the_same_flops(tessera):
    job = "plan --json --model qwen3-30b-a3b --device cuda --ranks 16 --batch 16 --seq-len 4096"
    gathered, placed = (json.loads(tessera.succeed(job, f"--expert-parallel {n}")) for n in (1, 16))
    assert placed["reserved_bytes"] + placed["reserve_bytes"] < 80 << 30
    assert placed["sent_bytes"] < gathered["sent_bytes"] / 4
    assert placed["flops"] == gathered["flops"]
