#!/usr/bin/env python3
"""Runs Tessera and its peers in turn on the same cores or GPUs, and prints Markdown tables.

Build with tools/test.sh first. The peers need a Python with PyTorch and transformers, and DeepSpeed
is measured if it is there too. Nothing else should be running.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from properties import report_properties
from runs import (
    AVX2,
    HERE,
    MEDIUM,
    PRESETS,
    SMALL,
    WIDE,
    Failure,
    Job,
    Result,
    Runner,
    cpu_has,
    succeeded,
)
from table import heading, row, spread


def workloads(device: str, ranks: int) -> list[Job]:
    if device == "cpu":
        return [job.but(ranks=ranks) for job in (SMALL, MEDIUM, WIDE)]
    model = PRESETS / "qwen2.5-1.5b"  # 8,192 tokens on each GPU leave PyTorch room for its logits.
    return [Job(model, ranks * 8192 // n, n, 10, ranks, "bf16") for n in (1024, 4096)]


def peers(runner: Runner, job: Job, quick: bool) -> Iterator[tuple[str, Job]]:
    if not (runner.has("torch") and runner.has("transformers")):
        return
    yield "FSDP2, compiled", job.but(flags="--compile")
    if quick:
        return
    yield "FSDP2, eager", job
    if runner.has("deepspeed"):
        for stage in (3, 2):
            yield f"DeepSpeed ZeRO-{stage}", job.but(flags=f"--sharding zero{stage}")
    if runner.device == "cpu":
        yield "PyTorch, unsharded", job.but(ranks=1, threads=job.ranks, flags="--sharding none")


def compare(runner: Runner, jobs: list[Job], quick: bool) -> None:
    rates = [runner.rates(jobs[0])["gemm_flops"] for _ in range(runner.rounds)]
    shown = spread((rate / 1e9 for rate in rates), "{:,.0f}")
    print(f"{jobs[0].ranks} ranks on {runner.device}; GEMM rate {shown} GFLOP/s a rank")
    memory = "Peak RSS" if runner.device == "cpu" else "Peak memory"
    heading(
        "Workload",
        "Runtime",
        "Step",
        "Tokens/s",
        "Of the limit",
        memory,
        "Tessera's speed",
        "Its memory",
    )

    def size(results: list[Result]) -> int:
        return max(r.rss_bytes if runner.device == "cpu" else r.peak_bytes for r in results)

    for job in jobs:
        workload = f"{job.model.name}, {job.batch} x {job.length}"
        limit = runner.plan(job)["flops"] / max(rates)
        own = {"Tessera": partial(runner.tessera, job)}
        # PyTorch's BLAS may go no further on such a CPU.
        if runner.device == "cpu" and not quick and cpu_has("avx512f"):
            own["Tessera, products on AVX2"] = partial(runner.tessera, job.but(environment=AVX2))
        theirs = {name: partial(runner.peer, each) for name, each in peers(runner, job, quick)}
        outcomes = runner.in_turn(own | theirs)
        ours = succeeded(outcomes["Tessera"])
        for name, results in outcomes.items():
            if isinstance(results, Failure):
                row(workload, name, results, *[""] * 5)
                continue
            seconds = statistics.median(result.seconds for result in results)
            speed = spread(b.seconds / a.seconds for a, b in zip(ours, results))
            row(
                workload,
                name,
                f"{seconds * 1000:,.1f} ms",
                f"{job.batch * job.length / seconds:,.0f}",
                f"{limit / seconds:.0%}",
                f"{size(results) / 2**20:,.0f} MiB",
                *(["", ""] if name in own else [speed, f"{size(ours) / size(results):.2f}x"]),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--ranks", type=int, help="2 on the CPU, 1 on CUDA")
    parser.add_argument("--python", default=sys.executable, help="the one that has the peers")
    parser.add_argument("--bin", type=Path, default=HERE.parents[1] / "build" / "bin")
    parser.add_argument("--only", help='a workload\'s name, or "properties"')
    parser.add_argument("--quick", action="store_true", help="compiled FSDP2 is the only peer")
    parser.add_argument("--rounds", type=int, default=1, help="of each job; the median counts")
    parser.add_argument("--seconds", type=float, default=7200, help="in which to finish")
    flags = parser.parse_args()
    if not (flags.bin / "tessera-rates").exists():
        parser.error(f"{flags.bin} has no tessera-rates; run tools/test.sh first")
    jobs = workloads(flags.device, flags.ranks or (2 if flags.device == "cpu" else 1))
    jobs = [job for job in jobs if flags.only in (None, job.model.name)]
    if not jobs and flags.only != "properties":
        parser.error(f"there is no workload {flags.only} on {flags.device}")
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(
            flags.bin.resolve(),
            flags.python,
            flags.device,
            Path(folder),
            time.monotonic() + flags.seconds,
            max(1, flags.rounds),
        )
        try:
            if jobs:
                compare(runner, jobs, flags.quick)
            if flags.device == "cpu" and not flags.quick and flags.only in (None, "properties"):
                report_properties(runner)
        except Failure as failure:
            sys.exit(f"benchmark: a job {'ran ' if 'time' in str(failure) else ''}{failure}")


if __name__ == "__main__":
    main()
