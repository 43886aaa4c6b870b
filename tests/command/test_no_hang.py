"""However a rank goes wrong, the job ends and says why."""

import os
import signal
from pathlib import Path

import pytest
from harness import MPIRUN, assert_fails, ranks_of, wait_until, words

FAULTS = {
    "other-group": ["disagree on collective", "all-gather of left", "rank 1: all-gather of right"],
    "other-model": ["ranks 0 and 1 disagree on the model", "right.weight fp32[4, 4]", "[5, 4]"],
    "throw": ["rank 1: the sample is corrupt"],
    "leave": ["disagree on collective", "the end of the program"],
    "stall": ["rank 1 stalled"],
    "stall-with-locks": ["rank 1 stalled"],
}
IN_CUDA = "stalled inside CUDA or NCCL"


def test_a_job_without_a_fault_succeeds(on_each_device):
    assert on_each_device.run(program="misbehave_test", ranks=3).returncode == 0


@pytest.mark.parametrize("fault", FAULTS)
def test_a_rank_that_misbehaves_is_named(on_each_device, fault):
    command = on_each_device.command(fault, program="misbehave_test", ranks=3)
    assert_fails(on_each_device.execute(command, timeout=60), 1, *FAULTS[fault])


def test_a_stalled_job_ends_though_nobody_reads_its_output(tessera):
    command = tessera.command("stall-with-full-pipes", program="misbehave_test", ranks=2)
    assert tessera.execute(command, timeout=60).returncode == 1


def test_a_job_ends_though_every_watchdog_is_blocked_in_mpi(tessera):
    command = tessera.command("stall-in-mpi", program="misbehave_test", ranks=2)
    assert_fails(tessera.execute(command, timeout=60), 1, "blocked inside MPI")


@pytest.mark.parametrize("on_each_device", ["cuda"], indirect=True)
@pytest.mark.parametrize(
    ("faults", "phrases"),
    [
        (["stuck-driver", "stuck-driver"], [IN_CUDA]),
        (["", "stuck-driver"], [f"rank 1 {IN_CUDA}"]),
        (["stuck-event-query", "stuck-event-query"], [IN_CUDA, "answer a query"]),
        (["stuck-event-wait", "stuck-event-wait"], [IN_CUDA, "finish its queued work"]),
        (["stuck-nccl-query", "stuck-nccl-query"], [IN_CUDA, "answer a query"]),
        (["stuck-nccl-group", "stuck-nccl-group"], ["stalled", "in collective"]),
        (["stuck-nccl-destroy", "stuck-nccl-destroy"], [IN_CUDA, "disconnect"]),
        (["stuck-driver"], [f"rank 0 {IN_CUDA}", "finish its queued work"]),
    ],
    ids=lambda words: "+".join(words).replace(" ", "-")[:40],
)
def test_a_call_that_never_returns_ends_the_job(on_each_device, faults, phrases):
    """Each rank has its own fault. A single rank runs without a launcher."""
    steps = 1 if "stuck-nccl-destroy" in faults else 1000
    train = on_each_device.command("train", *on_each_device.flags("--timeout 3 --steps", steps))
    ranks = [words(f"env TESSERA_EMULATOR_FAULTS={fault}", *train) for fault in faults]
    command = ranks[0] if len(ranks) == 1 else [*MPIRUN, "-n 1", *ranks[0], ": -n 1", *ranks[1]]
    assert_fails(on_each_device.execute(words(*command), timeout=60), 1, *phrases)


def test_ranks_with_other_flags_are_refused(tessera):
    first, second = (tessera.command("train", *tessera.flags("--lr", lr)) for lr in (0.25, 0.5))
    result = tessera.execute(words(*MPIRUN, "-n 1", *first, ": -n 1", *second))
    assert_fails(result, 2, "rank 0: lr = 0.25", "rank 1: lr = 0.5")


@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_rank_that_dies_or_freezes_ends_the_job(tessera, victim, blow):
    command = tessera.command("train", *tessera.flags("--steps 1e8 --timeout 2"), ranks=3)
    with tessera.started(command) as job:
        wait_until(lambda: tessera.steps_done() > 2)
        ranks = ranks_of(job)
        os.kill(ranks[victim], blow)
        result = tessera.finish(job)
    if blow == signal.SIGSTOP:
        assert_fails(result, 1, f"rank {victim} stalled")
    assert result.returncode != 0

    def has_ended(pid):
        try:
            return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
        except OSError:
            return True

    wait_until(lambda: all(map(has_ended, ranks)), 10)
