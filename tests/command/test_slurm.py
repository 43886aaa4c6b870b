"""Jobs under Slurm: imitated by its variables, or a real one in a network namespace of its own."""

import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest
from harness import MPIRUN, SOURCE, assert_fails, wait_until, words

CONFIG = """ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=16
PartitionName=all Nodes={host} Default=YES State=UP
"""


def test_tasks_that_each_find_a_world_of_one_are_refused(tessera, monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    assert_fails(tessera.try_train(), 2, "4 tasks", "--mpi=pmix")
    assert len(tessera.train("--steps 1", ranks=1)) == 1


@pytest.mark.parametrize("on_each_device", ["cuda"], indirect=True)
def test_slurm_jobs_with_hidden_gpus_or_one_core_get_a_hint(on_each_device, monkeypatch):
    def warnings(out, *settings):
        train = on_each_device.command("train", *on_each_device.flags("--steps 1 --out", out))
        first, second = (["-n 1 env", setting, *train] for setting in settings)
        core = str(min(os.sched_getaffinity(0)))
        result = on_each_device.execute(words("taskset -c", core, *MPIRUN, *first, ":", *second))
        assert result.returncode == 0, result.stderr
        return [result.stderr.count(flag) for flag in ("--gpus-per-task", "--cpus-per-task")]

    own = [f"TESSERA_EMULATOR_GPUS=1 TESSERA_EMULATOR_FIRST_GPU={gpu}" for gpu in (0, 1)]
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    assert warnings("a", *own) == [0, 0]
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert warnings("b", *own) == [1, 1]
    assert warnings("c", "", "") == [0, 1]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """The words to put before a Slurm command."""
    programs = ["munged", "slurmctld", "slurmd", "slurmstepd", "srun", "ip", "nsenter"]
    if not all(map(shutil.which, programs)) or os.geteuid() != 0:
        pytest.skip("needs root, Slurm, MUNGE and iproute2")
    folder = tmp_path_factory.mktemp("slurm")
    config = CONFIG.format(host=socket.gethostname().split(".")[0], folder=folder)
    (folder / "slurm.conf").write_text(config)
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))

    with contextlib.ExitStack() as stack:

        def start(*command):
            process = stack.enter_context(subprocess.Popen(words(*command), cwd=folder))
            stack.callback(process.terminate)
            return process

        files = [f"--{name}-file=munge.{name}" for name in ("key", "pid", "seed")]
        munge = start(
            "unshare --net munged --foreground --force --socket", folder / "munge.socket", *files
        )
        wait_until(lambda: (folder / "munge.socket").exists() or munge.poll() is not None)
        if munge.poll() is not None:
            pytest.skip("cannot start MUNGE in a network namespace")
        inside = words("nsenter --net --target", str(munge.pid), "env")
        inside += words(Path(f"SLURM_CONF={folder}/slurm.conf"))
        # Slurm's name lookups find no address on a host that has only 127.0.0.1.
        for command in ("ip link set lo up", "ip address add 127.0.0.2/8 dev lo"):
            subprocess.run(words(*inside, command), check=True)
        start(*inside, "slurmctld -D")
        start(*inside, "slurmd -D")
        wait_until(
            lambda: b"idle" in subprocess.run([*inside, "sinfo"], capture_output=True).stdout
        )
        yield inside


def srun(tessera, slurm, *command):
    return tessera.execute(words(*slurm, "srun --mpi=pmix --ntasks 3", *command), timeout=60)


def train(tessera, *flags):
    return tessera.command("train", *tessera.flags(*flags))


@pytest.mark.exhaustive
def test_srun_passes_on_success_a_refusal_and_a_stop(tessera, slurm):
    assert srun(tessera, slurm, *train(tessera, "--steps 2")).returncode == 0
    assert_fails(srun(tessera, slurm, *train(tessera)), 2, "holds a run already")
    stopped = train(tessera, "--resume --steps 1e8 --time-limit 1")
    assert srun(tessera, slurm, *stopped).returncode == 75


@pytest.mark.exhaustive
@pytest.mark.parametrize(("fault", "cause"), [("throw", "corrupt"), ("stall", "rank 1 stalled")])
def test_srun_gives_status_1_for_a_failure_and_a_timeout(tessera, slurm, fault, cause):
    assert_fails(srun(tessera, slurm, tessera.program("misbehave_test"), fault), 1, cause)


@pytest.mark.exhaustive
def test_srun_without_pmix_is_refused(tessera, slurm):
    result = srun(tessera, slurm, "--mpi=none", *train(tessera))
    assert result.returncode == 2
    assert "--mpi=pmix" in result.stderr


def ask(tessera, slurm, *command):
    path = Path(f"PATH={tessera.folder}:{os.environ['PATH']}")
    return tessera.execute(words(*slurm, path, *command)).stdout.strip()


def await_field(tessera, slurm, job, field):
    def is_shown():
        time.sleep(0.5)
        return field in ask(tessera, slurm, "scontrol show job", job)

    wait_until(is_shown, 240)


@contextlib.contextmanager
def submitted(tessera, slurm, *options):
    """Runs the manual's batch script on a tiny model, up to the step in the file `steps`."""
    script = (SOURCE / "docs/checkpoints.md").read_text().split("#!/bin/bash")[1].split("```")[0]
    lines = [line for line in script.splitlines() if "--nodes" not in line]
    tessera.write("job.sh", "\n".join(["#!/bin/bash", *lines, ""]))
    command = shlex.join(train(tessera, "--out run --resume"))
    tessera.write("tessera", f"#!/bin/sh\nexec {command} --steps $(cat steps)\n").chmod(0o755)
    tessera.write("steps", "1e8")
    job = ask(tessera, slurm, "sbatch --parsable -n 2 --cpus-per-task 2", *options, "job.sh")
    try:
        wait_until(lambda: tessera.steps_done() > 2)
        yield job
    finally:
        ask(tessera, slurm, "scancel", job)


@pytest.mark.exhaustive
def test_the_manuals_batch_script_saves_requeues_and_resumes(tessera, slurm):
    with submitted(tessera, slurm) as job:
        ask(tessera, slurm, "scontrol update TimeLimit=5", f"JobId={job}")  # So --signal is due.
        await_field(tessera, slurm, job, "Restarts=1")
        ask(tessera, slurm, "scontrol update TimeLimit=240", f"JobId={job}")
        saved = tessera.steps_done()
        tessera.write("steps", str(saved + 3))
        await_field(tessera, slurm, job, "JobState=COMPLETED")
    assert [step["step"] for step in tessera.metrics()] == list(range(1, saved + 4))
    log = (tessera.folder / f"slurm-{job}.out").read_text()
    assert f"resumed  from run/checkpoints/step-{saved}," in log


@pytest.mark.exhaustive
def test_a_job_that_reaches_its_time_limit_saves_its_last_step(tessera, slurm):
    # The later --signal replaces the script's with one that changes nothing.
    with submitted(tessera, slurm, "--time 1 --signal CONT@1") as job:
        await_field(tessera, slurm, job, "JobState=TIMEOUT")
    assert (tessera.folder / f"run/checkpoints/step-{tessera.steps_done()}").is_dir()
