"""Packed documents have the loss and the gradients that they have alone."""

import itertools
import random

import pytest
from harness import assert_fails, curve
from token_formats import npy

LENGTH = 32
ROWS = [[9, 12, 12], [33], [2, 2, 20], [5, 17, 3, 4], [30], [16, 16]]
END = 7


def conversations():
    """Tokens and labels, by row."""
    rng = random.Random(0)

    def one(length):
        tokens = rng.choices(range(8, 100), k=length)
        return tokens, [-100] * (length // 2) + tokens[length // 2 :]

    return [[one(length) for length in row] for row in ROWS]


def rows_file(rows, length=LENGTH, packed=True):
    values = []
    for row in rows:
        room = length + 1 - sum(len(tokens) for tokens, _ in row)
        parts = [*row, ([0] * room, [-100] * room)]
        values += [token for tokens, _ in parts for token in tokens]
        values += [label for _, labels in parts for label in labels]
        values += [i for tokens, _ in parts for i in range(len(tokens)) if packed]
    return npy(values, shape=(len(rows), 2 + packed, length + 1))


def alone(rows, length=LENGTH):
    return rows_file([[each] for row in rows for each in row], length, packed=False)


def assert_same_steps(ours, theirs, tolerance=1e-5):
    for field in ("loss", "grad_norm", "target_tokens"):
        expected = [step[field] for step in theirs]
        assert [step[field] for step in ours] == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize(
    "model,flags",
    [("llama", ""), ("gpt2", "--lora-rank 2"), ("qwen3", "--recompute"), ("llama-aligned", "")],
)
def test_a_packed_batch_is_its_conversations_alone(on_each_device, model, flags):
    tessera, rows = on_each_device, conversations()
    packed = tessera.write("packed.npy", rows_file(rows))
    flags = [flags, "--steps 3 --check-streams --batch"]
    metrics = tessera.train(*flags, len(rows), model=model, data=packed, ranks=2)
    plan = tessera.plan(*flags, len(rows), model=model, data=packed, ranks=2)
    assert metrics[-1]["peak_bytes"] == plan["peak_bytes"]
    data = tessera.write("alone.npy", alone(rows))
    expected = tessera.train(*flags, sum(map(len, rows)), model=model, data=data, out="alone")
    assert_same_steps(metrics, expected, 1e-2 if "aligned" in model else 1e-5)
    assert metrics[0]["target_tokens"] == sum(n - n // 2 for row in ROWS for n in row)


def test_a_conversations_last_token_predicts_nothing_whatever_the_labels_say(tessera):
    rows = conversations()
    eager = [[(tokens, tokens[:1] + labels[1:]) for tokens, labels in row] for row in rows]
    runs = [
        tessera.train("--steps 2", data=tessera.write(f"{name}.npy", rows_file(each)), out=name)
        for name, each in (("masked", rows), ("eager", eager))
    ]
    assert curve(runs[0]) == curve(runs[1])


@pytest.mark.parametrize("model", ["llama", "gpt2"])
def test_a_document_ends_with_its_token_whose_target_is_kept(tessera, model):
    tokens = random.Random(1).choices(range(8, 100), k=2 * LENGTH + 1)
    for place in (0, 9, 10, 31, 50):
        tokens[place] = END
    stream = tessera.write("stream.npy", npy(tokens))
    metrics = tessera.train("--steps 3 --batch 2 --document-end", END, model=model, data=stream)
    cuts = [0, 1, 10, 11, 32, 51, 64]
    pieces = [tokens[begin : end + 1] for begin, end in itertools.pairwise(cuts)]
    data = tessera.write("alone.npy", alone([[(piece, piece) for piece in pieces]]))
    assert_same_steps(
        metrics, tessera.train("--steps 3 --batch 6", model=model, data=data, out="2")
    )
    assert_fails(tessera.run("train --resume --document-end 8"), 2, "--document-end cannot change")


def test_a_document_end_that_cannot_be_right_is_named(tessera):
    assert_fails(tessera.try_train("--document-end 5000"), 2, "--document-end 5000", "vocabulary")
    assert "--document-end 1 is none of" in tessera.try_train("--steps 1 --document-end 1").stderr


@pytest.mark.parametrize("write", [rows_file, alone])
def test_seq_len_may_cut_padding_and_nothing_else(tessera, write):
    data = tessera.write("wide.npy", write(conversations(), 50))
    wide = tessera.train("--steps 2 --seq-len 50", data=data, out="wide")
    assert_same_steps(tessera.train("--steps 2", data=data), wide)
    assert_fails(tessera.try_train("--seq-len 20 --out no", data=data), 2, "at least 32")


def test_packed_and_padded_files_go_together(tessera):
    rows = conversations()
    both = [tessera.write("a.npy", rows_file(rows[:3])), tessera.write("b.npy", alone(rows[3:]))]
    metrics = tessera.train("--steps 2 --batch 10 --data", both[1], data=both[0])
    data = tessera.write("all.npy", rows_file(rows))
    assert_same_steps(metrics, tessera.train("--steps 2 --batch 6", data=data, out="all"))


def test_an_attention_mask_is_not_taken_for_positions(tessera):
    data = tessera.write("mask.npy", npy([5] * 8 + [1] * 4, shape=(1, 3, 4)))
    assert_fails(tessera.try_train(data=data), 2, "mask.npy", "positions count up from 0")
