"""Schedules, mixtures of data, evaluation and the best checkpoint."""

import json
import math

import pytest
from harness import FIXTURES, TEXT, assert_fails, curve, saved
from token_formats import npy


@pytest.mark.parametrize(
    "flags,rates",
    [
        ("--schedule linear --warmup 2", [4, 8, 8, 6, 4, 2, 0]),
        ("--schedule linear --min-lr 2e-3", [8, 7, 6, 5, 4, 3, 2]),
        ("--schedule wsd --warmup 2 --decay-steps 4", [4, 8, 8, 6, 4, 2, 0]),
        ("--schedule wsd --decay-steps 3 --min-lr 2e-3", [8, 8, 8, 8, 6, 4, 2]),
        ("--schedule cosine --warmup 4 --min-lr 0", [2, 4, 6, 8, 8, 6, 2]),
    ],
)
def test_schedules(tessera, flags, rates):
    metrics = tessera.train("--steps 7 --lr 8e-3", flags)
    assert [step["lr"] * 1000 for step in metrics] == pytest.approx(rates)


def test_a_constant_run_resumes_into_a_decay(tessera):
    decay = "--steps 8 --schedule wsd --decay-steps 3 --min-lr 1e-4"
    tessera.train("--steps 5")
    assert curve(tessera.resume(decay)) == curve(tessera.train(decay, out="unbroken"))


@pytest.mark.parametrize(
    "flags,phrase",
    [
        ("--min-lr 1e-4", "--min-lr needs"),
        ("--schedule linear --min-lr 1", "above --lr"),
        ("--decay-steps 3", "needs --schedule wsd"),
        ("--schedule wsd --decay-steps 21", "exceed"),
        ("--keep-best", "needs --eval-data"),
        ("--eval-at-start", "needs --eval-data"),
        ("--data-weights 1 2", "one weight for each"),
        ("--data-weights 0", "all 0"),
        ("--data-weights=-1", "--data-weights must be"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(tessera, flags, phrase):
    assert_fails(tessera.try_train(flags), 2, phrase)


def with_targets(tessera, count, rows):
    """A file whose rows each have `count` targets, by which a step shows its mixture."""
    values = []
    for row in range(rows):
        values += [row % 99] * 33 + [-1] * (33 - count) + [row % 99] * count
    return tessera.write(f"{count}.npy", npy(values, shape=(rows, 2, 33)))


def test_data_weights_give_each_file_its_share_whatever_its_size(tessera):
    files = [with_targets(tessera, *each) for each in ((1, 3), (30, 500), (7, 9))]
    flags = ["--no-shuffle=false --batch 8 --data", *files[1:], "--data-weights 3 1 0"]
    metrics = tessera.train(*flags, "--steps 5", data=files[0])
    assert [step["target_tokens"] for step in metrics] == [6 * 1 + 2 * 30] * 5


def test_a_mixture_resumes_on_other_ranks(tessera):
    flags = ["--no-shuffle=false --reproducible --micro-batch 2 --data", FIXTURES / "chats.npy"]
    flags += ["--data-weights 0.7,0.3"]
    expected = tessera.train(*flags, "--steps 6", out="unbroken")
    tessera.train(*flags, "--steps 3", ranks=2)
    assert curve(tessera.resume("--steps 6", ranks=3)) == curve(expected)
    assert curve(tessera.train(*flags, "--steps 6 --seed 1", out="other")) != curve(expected)
    assert_fails(tessera.run("train --resume --data-weights 1 1"), 2, "--data-weights cannot")


def evaluate(tessera, *arguments, **options):
    return json.loads(
        tessera.succeed(
            "eval --json --device", tessera.device, "--dtype fp32", *arguments, **options
        )
    )


def test_eval_takes_a_folder_a_run_and_a_checkpoint(on_each_device):
    tessera, data = on_each_device, FIXTURES / "chats.npy"
    model = tessera.copy_model("llama")
    flags = ["--steps 2 --save-every 1 --eval-every 1 --eval-at-start --eval-data", data]
    metrics = tessera.train(*flags, model=model)
    assert [step["step"] for step in metrics] == [0, 1, 2]
    assert metrics[-1]["peak_bytes"] == tessera.plan(*flags, model=model)["peak_bytes"]
    figures = [evaluate(tessera, model, "--data", data)]
    model.rename(tessera.folder / "gone")
    figures += [evaluate(tessera, "run/checkpoints/step-1", "--data", data, ranks=3)]
    figures += [evaluate(tessera, "run")]
    for step, each in zip(metrics, figures):
        assert each["loss"] == pytest.approx(step["eval_loss"], rel=1e-5)
        assert each["perplexity"] == pytest.approx(math.exp(each["loss"]))


def test_eval_names_what_it_lacks(tessera):
    tessera.train("--steps 1")
    assert_fails(tessera.run("eval run"), 2, "give --data")
    assert_fails(tessera.run("eval nowhere --data", TEXT), 2, "nowhere")
    assert "perplexity" in tessera.succeed("eval run --data", TEXT)


def test_eval_at_start_changes_no_step_and_is_made_once(tessera):
    tessera.train("--steps 2 --eval-at-start --eval-data", TEXT)
    metrics = tessera.resume("--steps 4")
    assert curve(metrics[1:]) == curve(tessera.train("--steps 4", out="plain"))
    tessera.succeed("report run")


def test_the_best_checkpoint_outlives_pruning_and_a_resume(tessera):
    """The model learns bytes that the evaluation has, and then only their one order."""
    data = tessera.write("train.txt", "abcdefgh" * 50)
    other = tessera.write("eval.txt", "hgfedcba" * 20)
    flags = ["--lr 1e-2 --keep 1 --keep-best --eval-every 1 --save-every 5 --eval-data", other]
    tessera.train(*flags, "--steps 15", data=data)
    best = min(tessera.resume("--steps 25", ranks=2), key=lambda step: step["eval_loss"])
    assert best["step"] < 15
    assert set(saved(tessera)) == {f"step-{best['step']}", "step-25"}
    assert f"step-{best['step']} " in tessera.succeed("export run best --best")
    figures = evaluate(tessera, "best --seq-len 32 --data", other)
    assert figures["loss"] == pytest.approx(best["eval_loss"], rel=1e-5)
    assert tessera.metrics()[-1]["eval_loss"] > best["eval_loss"]


def test_best_needs_an_evaluation(tessera):
    tessera.train("--steps 1")
    assert_fails(tessera.run("export run out --best"), 2, "--best needs")


def test_losses_on_other_data_are_not_compared(tessera):
    tessera.train("--steps 1 --keep-best --eval-data", TEXT)
    copy, other = tessera.write("copy.txt", TEXT.read_bytes()), FIXTURES / "chats.npy"
    tessera.resume("--steps 2 --eval-data", copy)
    assert_fails(tessera.run("train --resume --eval-data", other), 2, "cannot compare")
    tessera.resume("--steps 3 --keep-best=false --eval-data", other)


def test_a_best_checkpoint_that_is_worse_than_the_start_is_pointed_out(tessera):
    flags = "--steps 2 --eval-every 1 --lr 10 --keep-best --eval-at-start --eval-data"
    data = tessera.write("gone.txt", TEXT.read_bytes())
    best = min(step["eval_loss"] for step in tessera.train(flags, TEXT, data=data)[1:])
    data.unlink()
    result = tessera.run("eval run --best --json")
    assert json.loads(result.stdout)["loss"] == pytest.approx(best, rel=1e-5)
    assert "lower eval_loss before training" in result.stderr


def test_a_decay_that_starts_before_the_checkpoint_is_pointed_out(tessera):
    tessera.train("--steps 18")
    assert "--decay-steps 2 " in tessera.run("train --resume --steps 20 --schedule wsd").stderr


@pytest.mark.parametrize("flag", ["--model tiny", "--eval-data other.txt", "--data-weights 1"])
def test_eval_ignores_no_flag(tessera, flag):
    assert_fails(tessera.run("eval", FIXTURES / "llama", "--data", TEXT, flag), 2, flag.split()[0])
