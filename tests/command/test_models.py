"""What the families do that needs no transformers to check; test_families.py has their curves."""

import json
import struct

import pytest
from harness import TEXT, assert_fails, curve
from tiny_configs import (
    FACTORS,
    FAMILIES,
    FULL,
    ORIGINAL,
    SLIDING,
    YARN,
    config,
    without,
    write_config,
)


def folder_of(tessera, keys):
    return write_config(tessera.folder / "model", keys)


@pytest.mark.parametrize(
    ("family", "changes", "phrase"),
    [
        ("llama", {"per_layer_config": {"0": {"intermediate_size": 8}}}, "per_layer_config"),
        ("llama", {"rope_scaling": "yarn"}, '"rope_scaling" is "yarn"'),
        ("llama", {"rope_scaling": without(YARN, "factor")}, "rope_scaling.factor"),
        ("llama", {"rope_theta": 1}, "rope_theta"),
        ("llama", {"head_dim": None}, 'even "head_dim", not 7'),
        ("llama", {"head_dim": None, "hidden_size": 3}, "hidden_size"),
        ("mistral", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("mistral", {"sliding_window": 0}, "sliding_window"),
        ("mistral", {"sliding_window": None, "layer_types": [SLIDING] * 2}, "sliding_window"),
        ("qwen2", {"use_sliding_window": False, "layer_types": [SLIDING] * 2}, "use_sliding"),
        ("qwen3", {"rope_parameters": {FULL: YARN}}, "rope_parameters"),
        ("gemma2", {"layer_types": [FULL]}, "a list of 2"),
        ("gemma2", {"layer_types": [FULL, "chunked_attention"]}, "chunked_attention"),
        ("gemma2", {"hidden_activation": "relu"}, "hidden_activation"),
        ("gemma2", {"attn_logit_softcapping": 0}, "attn_logit_softcapping"),
        ("gemma2", {"final_logit_softcapping": 1e7}, "final_logit_softcapping"),
        ("gemma2", {"query_pre_attn_scalar": 1e-300}, "query_pre_attn_scalar"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3_text", {"sliding_window_pattern": 0}, "sliding_window_pattern"),
        ("gemma3_text", {"rope_scaling": None, "rope_parameters": YARN}, "layer types"),
        ("gemma3_text", {"rope_scaling": {"type": "linear", "factor": 8}}, "rope_scaling.type"),
        ("gemma3_text", {"rope_scaling": YARN | {"truncate": False}}, "truncate"),
        ("gemma3_text", {ORIGINAL: 16}, ORIGINAL),
        ("phi3", {"rope_scaling": {"type": "linear", "factor": 2}}, "linear"),
        ("phi3", {"rope_scaling": {"type": "su"} | FACTORS | {"long_factor": [1]}}, "long_factor"),
        ("phi3", {"partial_rotary_factor": 0.01}, "partial_rotary_factor"),
        ("phi3", {"partial_rotary_factor": 1.5}, "partial_rotary_factor"),
        ("phi3", {"layer_types": [FULL, SLIDING]}, "layer_types"),
        ("phi3", {ORIGINAL: 1}, ORIGINAL),
        ("olmo2", {"layer_types": [FULL, SLIDING], "sliding_window": 5}, "layer_types"),
        ("smollm3", {"no_rope_layers": [1, 0]}, "no_rope_layers"),
    ],
)
def test_a_key_that_cannot_be_honoured_is_refused_by_name(tessera, family, changes, phrase):
    model = folder_of(tessera, FAMILIES[family] | changes)
    assert_fails(tessera.run("plan --model", model), 2, phrase)


def test_a_default_that_does_not_fit_is_called_a_default(tessera):
    result = tessera.run("plan --model", folder_of(tessera, config("phi3")))
    assert_fails(result, 2, '"pad_token_id" is 32000 by default')


@pytest.mark.parametrize("family", ["gemma2", "gemma3_text", "phi3", "olmo2", "smollm3"])
def test_the_plan_equals_the_run(on_each_device, family):
    model = folder_of(on_each_device, FAMILIES[family])
    flags = "--steps 3 --batch 4 --dtype bf16 --dropout 0.1"
    plan = on_each_device.plan(flags, model=model)
    last = on_each_device.train(flags, model=model)[-1]
    for size in ("peak_bytes", "reserved_bytes"):
        assert last[size] == plan[size]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_window_takes_no_more_memory_and_fewer_flops(tessera, device):
    def plan(window):
        sizes = {"hidden_size": 768, "intermediate_size": 2048, "num_hidden_layers": 12}
        heads = {"num_attention_heads": 12, "num_key_value_heads": 12, "head_dim": 64}
        model = folder_of(tessera, config("mistral", sliding_window=window, **sizes, **heads))
        flags = "plan --json --batch 1 --seq-len 16384 --device"
        return json.loads(tessera.succeed(flags, device, "--model", model))

    causal, windowed = plan(None), plan(1024)
    assert windowed["peak_bytes"] <= causal["peak_bytes"]
    assert windowed["flops"] < 0.6 * causal["flops"]


@pytest.mark.parametrize(("family", "initial"), [("gemma3_text", 0), ("olmo2", 1)])
def test_random_weights_start_with_norms_that_multiply_by_one(tessera, family, initial):
    tessera.train("--steps 1 --lr 0", model=folder_of(tessera, FAMILIES[family]))
    norms = b"".join(data for name, (_, _, data) in tessera.weights().items() if "norm" in name)
    assert set(struct.iter_unpack("<f", norms)) == {(initial,)}


def test_residual_dropout_is_applied_in_training_only_and_recomputed(tessera):
    data = tessera.write("twelve.txt", TEXT.read_bytes()[: 12 * 32 + 1])

    def train(out, probability, *flags):
        model = folder_of(tessera, FAMILIES["phi3"] | {"resid_pdrop": probability})
        return tessera.train("--steps 2 --lr 0", *flags, model=model, data=data, out=out)

    plain, dropped = train("plain", 0), train("dropped", 0.5, "--eval-data", data)
    assert dropped[0]["grad_norm"] != pytest.approx(plain[0]["grad_norm"], rel=1e-2)
    assert dropped[-1]["eval_loss"] == pytest.approx(plain[0]["loss"], rel=1e-6)
    assert curve(train("recomputed", 0.5, "--recompute")) == curve(dropped)
    assert curve(train("overridden", 0.5, "--dropout 0")) == curve(plain)


def test_a_model_folder_wins_only_over_a_later_preset(tessera):
    def parameters(name):
        return json.loads(tessera.succeed("plan --json --model", name))["parameters"]

    for name in ("tiny", "gemma3-1b"):
        write_config(tessera.folder / name, FAMILIES["olmo2"])
    assert parameters("gemma3-1b") == parameters("./tiny") != parameters("tiny")
