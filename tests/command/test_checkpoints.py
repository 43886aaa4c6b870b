"""Saving, stopping, resuming, and what is done with damage."""

import json
import os
import random
import resource
import shutil
import signal
import struct
import subprocess
import time

import pytest
from harness import (
    FIXTURES,
    MPIRUN,
    TEXT,
    assert_fails,
    assert_follows_reference,
    curve,
    edit_json,
    flip_bit,
    ranks_of,
    read_safetensors,
    saved,
    wait_until,
    words,
)

# Shuffled, with dropout and a schedule. The text has 195 samples, so an epoch ends in step 17.
DEMANDING = "--no-shuffle=false --dropout 0.1 --schedule cosine --warmup 3 --steps 24"


def rewind(tessera, source, step, out):
    """A copy of a run, as if it had been killed before its next save."""
    shutil.copytree(tessera.folder / source, tessera.folder / out)
    for path in (tessera.folder / out / "checkpoints").iterdir():
        if int(path.name.split("-")[1]) > step:
            shutil.rmtree(path)


@pytest.mark.parametrize("mode", ["--dtype bf16", "--offload all --sync-save"])
def test_resume_in_the_second_epoch_has_the_bits_of_the_unbroken_run(on_each_device, mode):
    unbroken = on_each_device.train(DEMANDING, mode, "--save-every 9", model="gpt2", ranks=2)
    rewind(on_each_device, "run", 18, "broken")
    assert curve(on_each_device.resume(out="broken", ranks=2)) == curve(unbroken)
    assert on_each_device.weights("broken") == on_each_device.weights("run")


def test_resume_on_other_ranks_and_layouts_follows_the_reference(on_each_device):
    on_each_device.train("--steps 6 --replicas 2", ranks=2)
    on_each_device.resume("--steps 13 --zero-stage 1 --offload optimizer", ranks=3)
    assert_follows_reference(on_each_device.resume("--steps 20"), "llama")


def test_resume_on_more_ranks_gives_them_all_work(tessera):
    tessera.train("--steps 1")
    assert "micro-batch 4" in tessera.succeed("train --resume --steps 2", ranks=3)


def test_a_reproducible_run_keeps_its_bits_from_two_ranks_to_three_to_one(tessera):
    flags = "--reproducible --micro-batch 2 --dropout 0.1"
    unbroken = tessera.train(flags, model="gpt2", ranks=4, out="unbroken")
    tessera.train(flags, "--steps 6", model="gpt2", ranks=2)
    tessera.resume("--steps 13", ranks=3)
    assert_fails(tessera.run("train --resume --micro-batch 3"), 2, "--micro-batch cannot change")
    assert curve(tessera.resume("--steps 20")) == curve(unbroken)
    assert tessera.weights() == tessera.weights("unbroken")


def test_the_newest_are_kept_and_the_last_step_is_saved_unless_told_otherwise(tessera):
    tessera.train("--save-every 3 --keep 2", ranks=2)
    assert saved(tessera) == ["step-18", "step-20"]
    tessera.train("--no-save", out="none")
    assert not (tessera.folder / "none" / "checkpoints").exists()
    assert_follows_reference(tessera.resume(out="none"), "llama")


def test_resuming_a_finished_run_changes_nothing(tessera):
    before = tessera.train("--steps 3 --resume")
    assert tessera.resume() == before
    assert_fails(tessera.run("train --resume --steps 2"), 2, "step 3 already")


@pytest.mark.parametrize(
    ("blow", "target"), [(signal.SIGUSR1, "mpirun"), (signal.SIGUSR1, 1), (signal.SIGTERM, 0)]
)
def test_a_signal_saves_and_stops(on_each_device, blow, target):
    tessera = on_each_device
    with tessera.started(tessera.command("train", *tessera.flags("--steps 1e8"), ranks=2)) as job:
        wait_until(lambda: tessera.steps_done() > 1)
        os.kill(job.pid if target == "mpirun" else ranks_of(job)[target], blow)
        assert tessera.finish(job).returncode == 75
    done = tessera.steps_done()
    assert saved(tessera) == [f"step-{done}"]
    assert [step["step"] for step in tessera.resume("--steps", done + 2)] == [*range(1, done + 3)]


@pytest.mark.parametrize("limit", ["0.001", "0.001s", "0:00.001"])
def test_a_time_limit_saves_and_stops(tessera, limit):
    assert tessera.try_train("--time-limit", limit, ranks=2).returncode == 75
    assert saved(tessera) == ["step-1"]
    assert_follows_reference(tessera.resume("--time-limit 1-00:00:00"), "llama")


@pytest.mark.parametrize("kills", [5, pytest.param(40, marks=pytest.mark.exhaustive)])
def test_a_job_that_is_killed_at_random_moments_loses_nothing(tessera, kills):
    flags = [DEMANDING, "--steps", 60 * kills, "--batch 4 --reproducible --micro-batch 2"]
    unbroken = tessera.train(*flags, out="unbroken")
    dice = random.Random(kills)
    for round_ in range(kills):
        save = "--resume --save-every 1 --keep 1 --sync-save=" + dice.choice(["true", "false"])
        command = tessera.command("train", *tessera.flags(*flags, save), ranks=2 + round_ % 2)
        before = tessera.steps_done()
        with tessera.started(command) as job:
            wait_until(lambda: tessera.steps_done() > before + 1)  # noqa: B023
            ranks = ranks_of(job)
            time.sleep(dice.random() / 30)
            for pid in ranks:
                os.kill(pid, signal.SIGKILL)
            assert "damaged" not in tessera.finish(job).stderr
    assert curve(tessera.resume("--save-every 0")) == curve(unbroken)
    assert saved(tessera) == [f"step-{60 * kills}"]


DAMAGE = {
    "flipped tensor": lambda path: flip_bit(path / "rank-00001.safetensors", -5),
    "flipped header": lambda path: flip_bit(path / "rank-00000.safetensors", 20),
    "flipped manifest": lambda path: flip_bit(path / "manifest.json", 500),
    "flipped config": lambda path: flip_bit(path / "config.json", 9),
    "truncated": lambda path: os.truncate(path / "rank-00001.safetensors", 1000),
    "oversized": lambda path: os.truncate(path / "rank-00001.safetensors", 1 << 40),
    "oversized manifest": lambda path: os.truncate(path / "manifest.json", 1 << 40),
    "missing": lambda path: (path / "rank-00000.safetensors").unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_named_and_set_aside(tessera, damage):
    tessera.train("--steps 10 --save-every 5 --keep 2", ranks=2)
    assert "all checksums match" in tessera.succeed("inspect run --verify")
    DAMAGE[damage](tessera.folder / "run/checkpoints/step-10")
    assert_fails(tessera.run("inspect run --verify"), 2, "step-10/")
    assert_fails(tessera.run("export run out"), 2, "step-10/")
    assert not list(tessera.folder.glob("out*"))
    result = tessera.run("train --resume --steps 20", ranks=3)
    assert "step-10.damaged" in result.stderr
    assert_follows_reference(tessera.metrics(), "llama")
    assert saved(tessera) == ["step-10.damaged", "step-15", "step-20"]


def test_a_run_whose_checkpoints_are_all_damaged_is_refused_and_left_alone(tessera):
    before = tessera.train("--steps 4 --save-every 2")
    for path in tessera.folder.glob("run/checkpoints/*/rank-00000.safetensors"):
        flip_bit(path, -1)
    assert_fails(
        tessera.run("train --resume", ranks=2), 2, "every checkpoint", "step-2/", "step-4/"
    )
    assert saved(tessera) == ["step-2", "step-4"]
    assert tessera.metrics() == before


def test_what_has_changed_is_refused_by_name_and_what_has_moved_is_not(tessera):
    model = tessera.copy_model("llama")
    data = tessera.write("mine.txt", TEXT.read_bytes())
    tessera.train("--steps 2", model=model, data=data)
    for flag in ("--batch 6", "--seq-len 16", "--seed 1"):
        assert_fails(tessera.run("train --resume", flag), 2, flag.split()[0] + " cannot change")
    for path in (data, model / "model.safetensors"):
        flip_bit(path, -100)
        assert_fails(tessera.run("train --resume", ranks=2), 2, f"{path.name} has changed")
        flip_bit(path, -100)
    edit_json(model / "config.json", rms_norm_eps=0.1)
    assert_fails(tessera.run("train --resume"), 2, "config.json has changed")
    assert_follows_reference(
        tessera.resume("--steps 20 --model", FIXTURES / "llama", "--data", TEXT), "llama"
    )


def test_two_jobs_cannot_share_a_folder(tessera):
    with tessera.started(tessera.command("train", *tessera.flags("--steps 1e8"))):
        wait_until(lambda: tessera.steps_done() > 0)
        assert_fails(tessera.run("train --resume", ranks=2), 2, "in use by another job")


def test_ranks_that_see_different_folders_are_refused(tessera):
    (tessera.folder / "elsewhere").mkdir()
    job = tessera.command("train", *tessera.flags())
    result = tessera.execute(words(*MPIRUN, "-n 1", *job, ": -n 1 -wdir elsewhere", *job))
    assert_fails(result, 2, "rank 1", "--out")


@pytest.mark.parametrize(
    ("limit", "file"), [(20_000, "rank-00000.safetensors"), (2_000, "metrics.jsonl")]
)
def test_a_write_that_fails_ends_the_job_and_harms_nothing(tessera, limit, file):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    tessera.train("--steps 3")
    command = tessera.command("train --resume --steps 20 --save-every 15")
    options = {"cwd": tessera.folder, "capture_output": True, "text": True}
    assert_fails(subprocess.run(command, preexec_fn=fill_the_disk, **options), 1, file)
    assert saved(tessera) == ["step-3"]
    assert_follows_reference(tessera.resume(), "llama")


def test_a_run_of_format_version_1_opens_whole(tessera):
    """Every release must pass this with the files as they are."""
    shutil.copytree(FIXTURES / "run-v1", tessera.folder / "run")
    assert "format version 1" in tessera.succeed("inspect run --verify")
    assert tessera.weights().keys() == read_safetensors(FIXTURES / "gpt2/model.safetensors").keys()
    metrics = tessera.resume("--steps 20 --model", FIXTURES / "gpt2", "--data", TEXT, ranks=3)
    assert_follows_reference(metrics, "gpt2")


def test_a_checkpoint_that_is_sharded_along_dimension_1_opens_whole(tessera):
    """Two ranks saved 0, 1, ... 23. Every release must pass this with the files as they are."""
    assert "format version 2" in tessera.succeed("inspect --verify", FIXTURES / "columns-v2")
    expected = ("F32", [2, 3, 4], struct.pack("<24f", *range(24)))
    assert tessera.weights(FIXTURES / "columns-v2") == {"cube": expected}


def test_a_checkpoint_of_tensor_parallel_slices_opens_whole(tessera):
    """Two shards times two tensor-parallel ranks saved 0, 1, ... 44, in uneven slices of three
    ranges each. Every release must pass this with the files as they are."""
    assert "format version 3" in tessera.succeed("inspect --verify", FIXTURES / "slices-v3")
    values = struct.pack("<45f", *range(45))
    expected = {"by_rows": ("F32", [9, 5], values), "by_columns": ("F32", [5, 9], values)}
    assert tessera.weights(FIXTURES / "slices-v3") == expected


def test_checkpoints_that_are_out_of_reach_do_not_restart_the_run(tessera):
    before = tessera.train("--steps 2")
    checkpoints = tessera.folder / "run/checkpoints"
    shutil.rmtree(checkpoints)
    checkpoints.symlink_to(tessera.folder / "not-mounted")
    assert_fails(tessera.run("train --resume", ranks=2), 2, "cannot list", "run/checkpoints")
    assert tessera.metrics() == before


def test_a_checkpoint_under_another_steps_name_is_refused(tessera):
    before = tessera.train("--steps 2")
    shutil.copytree(
        tessera.folder / "run/checkpoints/step-2", tessera.folder / "run/checkpoints/step-9"
    )
    assert_fails(tessera.run("train --resume --steps 12", ranks=2), 2, "step-9 holds step 2")
    assert tessera.metrics() == before


def test_a_later_job_sheds_the_time_limit_and_the_snapshot_of_the_last(tessera):
    tessera.write("limit.toml", "time-limit = 03:50:00")
    last = tessera.train("--steps 2 --config limit.toml")[-1]
    assert "time-limit = 13800" in (tessera.folder / "run/config.toml").read_text()
    assert json.loads(tessera.succeed("plan --json --resume"))["peak_bytes"] == last["peak_bytes"]
    snapshot = tessera.write("run/out-of-memory-rank-0.json", "{}")
    tessera.resume("--steps 3 --time-limit none")
    assert "time-limit" not in (tessera.folder / "run/config.toml").read_text()
    assert not snapshot.exists()


def test_a_run_outlives_the_reader_of_its_log(tessera):
    with tessera.started(tessera.command("train", *tessera.flags())) as job:
        job.stdout.close()
        assert job.wait(60) == 0
