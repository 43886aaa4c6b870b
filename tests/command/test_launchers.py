"""Jobs that are not one mpirun on one host."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import MPIRUN, assert_follows_reference, wait_until, words

# Enters a host's network namespace, with a host name and a /dev/shm of its own.
REMOTE_SHELL = """#!/bin/sh
host=$1; shift
exec ip netns exec "$host" unshare --uts --mount sh -c \
  "hostname $host && mount -t tmpfs none /dev/shm && $*"
"""


@pytest.mark.parametrize("on_each_device", ["cuda"], indirect=True)
@pytest.mark.parametrize("threads", [1, 2])
def test_the_cpu_optimizer_runs_on_the_gpus_numa_node_if_it_fits(on_each_device, threads):
    """A made-up sysfs gives the GPU's node a single core."""
    tessera, cores = on_each_device, os.sched_getaffinity(0)
    if len(cores) < 2 or tessera.execute(words("unshare --mount true")).returncode != 0:
        pytest.skip("needs two cores, and root for a mount namespace")
    script = f"""mount -t tmpfs none /sys
        mkdir -p /sys/bus/pci/devices/0000:1a:00.0 /sys/devices/system/node/node0
        echo 0 > /sys/bus/pci/devices/0000:1a:00.0/numa_node
        echo {max(cores)} > /sys/devices/system/node/node0/cpulist
        exec "$@"
    """
    flags = tessera.flags("--steps 1e8 --offload optimizer --threads", str(threads))
    shell = words("unshare --mount sh -e", tessera.write("sysfs.sh", script))
    with tessera.started([*shell, *tessera.command("train", *flags)]) as job:
        wait_until(tessera.steps_done)
        tasks = Path(f"/proc/{job.pid}/task").iterdir()
        workers = [int(task.name) for task in tasks if (task / "comm").read_text() == "host\n"]
        assert workers
        for worker in workers:
            assert os.sched_getaffinity(worker) == ({max(cores)} if threads == 1 else cores)
        assert os.sched_getaffinity(job.pid) == cores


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
