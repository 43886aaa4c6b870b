"""Mixtures of experts give one result in every mode. test_experts_twins.py has their references."""

import json
import shutil
import struct

import pytest
from harness import FIXTURES, TEXT, assert_fails, curve
from test_packing import alone, conversations, rows_file
from tiny_configs import FAMILIES, FULL, SLIDING, write_config

FIELDS = ("loss", "grad_norm", "router_loss", "max_expert_load")
# A large coefficient makes the balancing loss a good part of the gradient.
SHORT = "--steps 3 --batch 5 --router-loss 0.5"


def model_of(tessera, family, **changes):
    keys = FAMILIES[family] | {"initializer_range": 0.2} | changes
    return write_config(tessera.folder / "model", keys)


def assert_same_steps(metrics, expected):
    for step, wanted in zip(metrics, expected, strict=True):
        fields = [*FIELDS, *(name for name in wanted if name.startswith("eval_"))]
        assert [step[f] for f in fields] == pytest.approx([wanted[f] for f in fields], rel=1e-5)


@pytest.mark.parametrize(
    ("family", "ranks", "flags"),
    [
        ("mixtral", 3, "--micro-batch 1 --recompute"),
        ("qwen3_moe", 2, "--micro-batch 2 --recompute=selective --offload-activations"),
        ("mixtral", 2, "--tensor-parallel 2 --offload all"),
        ("mixtral", 4, "--context-parallel 2 --micro-batch 2 --zero-stage 1"),
        ("qwen3_moe", 4, "--context-parallel 2 --tensor-parallel 2 --recompute"),
    ],
)
def test_any_mesh_gives_the_steps_of_one_rank_and_is_planned(tessera, family, ranks, flags):
    """The length needs padding to be split."""
    held_out = tessera.write("held-out.txt", TEXT.read_bytes()[:100])
    recipe = [SHORT, "--seq-len 29 --optimizer muon --check-streams --eval-data", held_out]
    model = model_of(tessera, family)
    expected = tessera.train(*recipe, model=model, out="alone")
    metrics = tessera.train(*recipe, flags, model=model, ranks=ranks)
    assert_same_steps(metrics, expected)
    plan = tessera.plan(*recipe, flags, model=model, ranks=ranks)
    assert all(metrics[-1][size] == plan[size] for size in ("peak_bytes", "reserved_bytes"))


@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe"])
def test_recompute_changes_no_bit_in_bf16_and_the_plan_is_exact(on_each_device, family):
    tessera = on_each_device
    model = model_of(tessera, family, hidden_size=32, intermediate_size=48)
    runs = []
    for out, policy in enumerate(["", "--recompute"]):
        flags = [SHORT, "--dtype bf16 --check-streams", policy]
        metrics = tessera.train(*flags, model=model, out=out)
        plan = tessera.plan(*flags, model=model)
        assert all(metrics[-1][size] == plan[size] for size in ("peak_bytes", "reserved_bytes"))
        runs.append([[step[field] for field in FIELDS] for step in metrics])
    assert runs[0] == runs[1]


@pytest.mark.parametrize("more", ["", "--optimizer muon", "--lora-rank 2"])
def test_a_run_resumes_bitwise_on_other_ranks_with_its_coefficient(tessera, more):
    flags = [SHORT, "--reproducible --micro-batch 2", more]
    model = model_of(tessera, "qwen3_moe")
    expected = tessera.train(*flags, "--steps 4", model=model, out="unbroken")
    tessera.train(*flags, "--steps 2", model=model, ranks=2)
    assert curve(tessera.resume("--steps 4", ranks=3)) == curve(expected)


def test_the_padding_of_conversations_is_not_balanced(tessera):
    model = model_of(tessera, "mixtral")
    data = tessera.write("wide.npy", alone(conversations(), 50))
    wide = tessera.train(SHORT, "--seq-len 50", model=model, data=data, out="wide")
    narrow = tessera.train(SHORT, "--context-parallel 2", model=model, data=data, ranks=2)
    assert_same_steps(narrow, wide)


def test_packing_changes_only_the_balancing_loss(tessera):
    rows, model = conversations(), model_of(tessera, "qwen3_moe")
    packed, apart = (
        tessera.train(
            "--steps 2 --router-loss 0 --batch",
            batch,
            model=model,
            data=tessera.write(f"{batch}.npy", write(rows)),
            out=batch,
        )[-1]
        for write, batch in ((rows_file, len(rows)), (alone, sum(map(len, rows))))
    )
    for field in ("loss", "grad_norm"):
        assert packed[field] == pytest.approx(apart[field], rel=1e-5)


def test_the_default_coefficient_and_the_plain_evaluation_loss(tessera):
    data = tessera.write("twelve.txt", TEXT.read_bytes()[: 12 * 32 + 1])

    def coefficient(model, out, *flags):
        flags = ["--steps 1 --lr 0", *flags, "--eval-data", data]
        step = tessera.train(*flags, model=model, data=data, out=out)[0]
        return pytest.approx((step["loss"] - step["eval_loss"]) / step["router_loss"], abs=1e-5)

    model = model_of(tessera, "mixtral", router_aux_loss_coef=0.25)
    assert coefficient(model, "random") == 0.25
    tessera.succeed("export random weights")
    assert coefficient(tessera.folder / "weights", "loaded") == 0
    assert coefficient(tessera.folder / "weights", "given", "--router-loss 2") == 2
    shutil.copy(tessera.folder / "weights/model.safetensors", model)
    model_of(tessera, "mixtral", output_router_logits=True)
    assert coefficient(model, "asked") == 0.001
    evaluated = json.loads(tessera.succeed("eval given --json"))
    assert evaluated["loss"] == pytest.approx(tessera.metrics("given")[0]["eval_loss"], rel=1e-6)


def test_a_dense_model_has_no_router_loss(tessera):
    assert_fails(tessera.try_train("--router-loss 0.1"), 2, "--router-loss", "has no experts")
    assert "router_loss" not in tessera.train("--steps 1")[0]


def test_exports_have_a_tensor_for_each_expert_and_load_again(tessera):
    tessera.train("--steps 1", model=model_of(tessera, "mixtral"), ranks=2)
    weights = tessera.weights()
    assert weights["model.layers.1.block_sparse_moe.experts.4.w2.weight"][1] == [28, 43]
    tessera.succeed("export run shards --max-shard-size 20KB")
    for out, more in enumerate(["", "--lora-rank 2"]):
        tessera.train("--steps 1 --lr 0", more, model=tessera.folder / "shards", ranks=3, out=out)
        assert tessera.weights(out) == weights


def test_a_missing_expert_is_named(tessera):
    tessera.train("--steps 1", model=model_of(tessera, "mixtral"))
    tessera.succeed("export run model-again")
    weights = tessera.folder / "model-again/model.safetensors"
    weights.write_bytes(weights.read_bytes().replace(b"experts.3.w3", b"experts.7.w3"))
    result = tessera.try_train("--out other", model=weights.parent)
    assert_fails(result, 2, "lack model.layers.0.block_sparse_moe.experts.3.w3.weight")


def test_a_checkpoint_with_stacks_of_matrices_opens_whole(tessera):
    """Three ranks saved 0, 1, ... 17. Every release must pass this with the files as they are."""
    assert "format version 4" in tessera.succeed("inspect --verify", FIXTURES / "stacks-v4")
    assert tessera.weights(FIXTURES / "stacks-v4") == {
        f"experts.{i}.up.weight": ("F32", [3, 3], struct.pack("<9f", *range(9 * i, 9 * i + 9)))
        for i in range(2)
    }


@pytest.mark.parametrize(
    ("family", "changes", "flags", "phrase"),
    [
        ("mixtral", {"router_jitter_noise": 0.01}, "", "router_jitter_noise"),
        ("mixtral", {"num_experts_per_tok": 6}, "", "num_experts_per_tok"),
        ("mixtral", {"num_local_experts": 0}, "", "num_local_experts"),
        ("mixtral", {"num_experts": 4}, "", '"num_experts" and "num_local_experts"'),
        ("mixtral", {"layer_types": [FULL, SLIDING]}, "", "layer_types"),
        ("qwen3_moe", {"mlp_only_layers": [0.5]}, "", "mlp_only_layers"),
        ("qwen3_moe", {"decoder_sparse_step": 0}, "", "decoder_sparse_step"),
        ("mixtral", {}, "--lora-rank 2 --lora-targets q_proj w2", '"w2" names routed experts'),
        ("qwen3_moe", {}, "--lora-rank 2 --lora-targets up_proj", "mlp.experts.0.up_proj"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(tessera, family, changes, flags, phrase):
    model = model_of(tessera, family, **changes)
    assert_fails(tessera.run("plan --model", model, flags), 2, phrase)


def test_flops_follow_the_active_parameters(tessera):
    def plan(**changes):
        return tessera.plan(model=model_of(tessera, "mixtral", **changes))

    sparse, dense = plan(), plan(model_type="mistral", intermediate_size=2 * 43)
    routers = 2 * 5 * 28
    assert sparse["active_parameters"] == dense["parameters"] + routers
    assert sparse["flops"] == pytest.approx(dense["flops"] + 6 * routers * 12 * 32, rel=1e-3)


def test_qwen3_30b_fits_sixteen_gpus(tessera):
    job = "--model qwen3-30b-a3b --device cuda --ranks 16 --batch 16 --seq-len 4096"
    plan = json.loads(tessera.succeed("plan --json", job))
    assert plan["reserved_bytes"] + plan["reserve_bytes"] < 80 << 30
    assert round(plan["active_parameters"] / 1e8) == 34
