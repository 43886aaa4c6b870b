"""Context and tensor parallelism give the result of one rank."""

import pytest
from harness import ALIGNED, TEXT, assert_fails, assert_follows_reference
from test_packing import alone, conversations, rows_file
from tiny_configs import FULL, SLIDING, config, write_config
from token_formats import npy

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


def assert_matches_one_rank(tessera, *flags, context=1, tensor=1, **inputs):
    # With the default, AdamW blows the rounding error of a gradient near zero up to a whole step.
    flags = [*flags, "--eps 1e-4"]
    mesh = f"--check-streams --context-parallel {context} --tensor-parallel {tensor}"
    metrics = tessera.train(*flags, mesh, ranks=context * tensor, **inputs)
    assert_same_curve(metrics, tessera.train(*flags, out="alone", **inputs))
    return metrics


def sharp_model(tessera, **keys):
    """Its weights are large enough for a wrong key or a wrong logit to show in the loss."""
    return write_config(tessera.folder / "model", config("mistral", initializer_range=0.3, **keys))


@pytest.mark.parametrize(("context", "tensor"), [(3, 1), (2, 2)])
def test_a_chat_mask_that_leaves_all_ranks_but_one_no_targets(tessera, context, tensor):
    """Only the last tokens count, and none in the last conversation."""
    chats = [[*range(first, first + 33)] for first in (8, 40, 70)]
    rows = [[(chat, [-100] * (33 - n) + chat[33 - n :])] for chat, n in zip(chats, (2, 1, 0))]
    inputs = {"data": tessera.write("chats.npy", alone(rows)), "context": context, "tensor": tensor}
    metrics = assert_matches_one_rank(tessera, "--steps 3 --batch 3 --micro-batch 1", **inputs)
    assert [step["target_tokens"] for step in metrics] == [3] * 3


# Chunks have four tokens. The windows end on and beside their edges, and the last layer has none.
@pytest.mark.parametrize(
    "window", [5, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in (1, 2, 4, 6, 13, 31))]
)
def test_windows_and_documents_that_cross_four_ranks_with_two_key_heads(on_each_device, window):
    model = sharp_model(on_each_device, sliding_window=window, layer_types=[SLIDING, FULL])
    data = on_each_device.write("packed.npy", rows_file(conversations()))
    assert_matches_one_rank(
        on_each_device, "--steps 2 --batch 6", context=4, model=model, data=data
    )


@pytest.mark.parametrize("tied", [False, True])
def test_a_vocabulary_and_key_heads_that_do_not_divide(tessera, tied):
    """Each of the 131 tokens is an input and a target, so those at each slice's edges are."""
    model = sharp_model(tessera, num_attention_heads=6, tie_word_embeddings=tied)
    data = tessera.write("all.npy", npy([i * 37 % 131 for i in range(5 * 32 + 1)]))
    assert_matches_one_rank(tessera, "--steps 3 --batch 5", tensor=3, model=model, data=data)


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
