"""Jobs that are not one mpirun on one host."""

import os
import shutil
import subprocess

import pytest
from harness import MPIRUN, assert_fails, assert_follows_reference, words

# Enters a host's network namespace, with a host name and a /dev/shm of its own.
REMOTE_SHELL = """#!/bin/sh
host=$1; shift
exec ip netns exec "$host" unshare --uts --mount sh -c \
  "hostname $host && mount -t tmpfs none /dev/shm && $*"
"""


def test_tasks_that_each_find_a_world_of_one_are_refused(tessera, monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    assert_fails(tessera.try_train(), 2, "4 tasks", "--mpi=pmix")
    assert len(tessera.train("--steps 1", ranks=1)) == 1


@pytest.fixture
def hosts():
    """Two network namespaces, joined by one link and by nothing else."""
    names = [f"tessera{os.getpid()}{letter}" for letter in "ab"]

    def ip(command):
        return subprocess.run(["ip", *command.split()], capture_output=True).returncode == 0

    if not shutil.which("ip") or not ip(f"netns add {names[0]}"):
        pytest.skip("network namespaces need root and iproute2")
    try:
        assert ip(f"netns add {names[1]}")
        assert ip(f"-n {names[0]} link add link0 type veth peer name link0 netns {names[1]}")
        for number, name in enumerate(names, 1):
            assert ip(f"-n {name} address add 10.77.0.{number}/24 dev link0")
            assert ip(f"-n {name} link set link0 up")
            assert ip(f"-n {name} link set lo up")
        yield names
    finally:
        for name in names:
            ip(f"netns delete {name}")


def test_a_job_across_two_hosts_follows_the_reference(tessera, hosts):
    shell = tessera.write("remote-shell", REMOTE_SHELL)
    shell.chmod(0o755)
    network = "--mca btl tcp,self --mca btl_tcp_if_include link0 --mca oob_tcp_if_include link0"
    launcher = [
        *MPIRUN,
        network,
        "--mca plm_rsh_agent",
        shell,
        f"-H {hosts[0]}:2,{hosts[1]}:1 -n 3",
    ]

    def across_hosts(*command):
        result = tessera.execute(words(shell, hosts[0], *launcher, *command))
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert set(across_hosts("hostname").split()) == set(hosts)
    across_hosts(*tessera.command("train", *tessera.flags("--steps 8")))
    across_hosts(*tessera.command("train --resume --steps 20"))
    assert_follows_reference(tessera.metrics(), "llama")
