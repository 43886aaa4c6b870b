#!/usr/bin/env python3
"""Runs Tessera and its peers in turn on the same cores or GPUs, and prints Markdown tables.

Build with tools/test.sh first. The peers need a Python with PyTorch and transformers, and DeepSpeed
is measured if it is there too. Nothing else should be running.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from runs import HERE, PRESETS, Failure, Job, Result, Runner

SMALL = Job(PRESETS / "llama-1m", batch=8, length=64, steps=100)
MEDIUM = Job(PRESETS / "llama-32m", batch=4, length=512, steps=7)
WIDE = Job(PRESETS / "gpt2-124m", batch=4, length=64, steps=7)
AVX2 = "DNNL_MAX_CPU_ISA=AVX2"


def cpu_has(feature: str) -> bool:
    return feature in Path("/proc/cpuinfo").read_text().split()


def succeeded(outcome: Result | Failure) -> Result:
    if isinstance(outcome, Failure):
        raise outcome
    return outcome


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


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def compare(runner: Runner, jobs: list[Job], quick: bool) -> None:
    rate = max(runner.rates(jobs[0])["gemm_flops"] for _ in range(runner.rounds))
    print(f"{jobs[0].ranks} ranks on {runner.device}; GEMM rate {rate / 1e9:,.0f} GFLOP/s a rank")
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

    def size(result: Result) -> int:
        return result.rss_bytes if runner.device == "cpu" else result.peak_bytes

    for job in jobs:
        workload = f"{job.model.name}, {job.batch} x {job.length}"
        limit = runner.plan(job)["flops"] / rate
        own = {"Tessera": partial(runner.tessera, job)}
        # PyTorch's BLAS may go no further on such a CPU.
        if runner.device == "cpu" and not quick and cpu_has("avx512f"):
            own["Tessera, products on AVX2"] = partial(runner.tessera, job.but(environment=AVX2))
        theirs = {name: partial(runner.peer, each) for name, each in peers(runner, job, quick)}
        results = runner.in_turn(own | theirs)
        ours = succeeded(results["Tessera"])
        for name, result in results.items():
            if isinstance(result, Failure):
                row(workload, name, result, *[""] * 5)
                continue
            ratios = [f"{result.seconds / ours.seconds:.2f}x", f"{size(ours) / size(result):.2f}x"]
            row(
                workload,
                name,
                f"{result.seconds * 1000:,.1f} ms",
                f"{job.batch * job.length / result.seconds:,.0f}",
                f"{limit / result.seconds:.0%}",
                f"{size(result) / 2**20:,.0f} MiB",
                *(["", ""] if name in own else ratios),
            )


def properties(runner: Runner) -> None:
    """What should hold on any CPU."""
    heading("Measure", "Figure")
    alone = SMALL.but(ranks=1)  # Two ranks would share the memory's bandwidth, at times.
    rates = runner.rates(alone)
    row(
        "Host's cost for an operation, in dry mode",
        f"{rates['dry_seconds_per_operation'] * 1e6:.2f} µs",
    )
    row(
        "CPU Adam, of the memory bandwidth",
        f"{rates['adam_bytes_per_s'] / rates['memory_bytes_per_s']:.0%}",
    )
    if runner.has("torch"):
        theirs = json.loads(runner.launch(alone, runner.python, HERE / "torch_rates.py"))
        row("GEMM rate, against PyTorch's", f"{rates['gemm_flops'] / theirs['gemm_flops']:.2f}x")
        for name, rate in theirs["adam_elements_per_s"].items():
            row(
                f"CPU Adam's speed, against {name}'s", f"{rates['adam_elements_per_s'] / rate:.2f}x"
            )

    def ratio(name: str, job: Job, **changes: object) -> None:
        job = job.but(steps=min(job.steps, 5) if job.model != SMALL.model else job.steps)
        runs = {"base": job, "changed": job.but(**changes)}
        results = runner.in_turn({key: partial(runner.tessera, each) for key, each in runs.items()})
        base, changed = map(succeeded, results.values())
        row(name, f"{changed.seconds / base.seconds:.2f}x")

    if cpu_has("avx512_bf16"):
        ratio("Time in bf16, with bf16 instructions", MEDIUM, dtype="bf16")
    ratio("Time in bf16, without bf16 instructions", MEDIUM.but(environment=AVX2), dtype="bf16")
    ratio("Time on one thread, against two", MEDIUM.but(ranks=1, threads=2), threads=1)
    ratio("Time on five ranks, against two, at batch 10", MEDIUM.but(batch=10), ranks=5)
    ratio("Time with --reproducible", MEDIUM, flags="--reproducible --micro-batch 2")

    deeper = runner.folder / "deeper"
    deeper.mkdir()
    config = json.loads((SMALL.model / "config.json").read_text())
    config["num_hidden_layers"] *= 10
    (deeper / "config.json").write_text(json.dumps(config))
    ratio("Time with ten times the layers", SMALL.but(steps=40), model=deeper)
    totals = [runner.tessera(SMALL.but(steps=steps)).total_seconds for steps in (60, 600)]
    row("Whole job's time with ten times the steps", f"{totals[1] / totals[0]:.2f}x")
    runner.data.write_bytes(runner.data.read_bytes() * 10)
    row(
        "Whole job's time with ten times the data",
        f"{runner.tessera(SMALL.but(steps=60)).total_seconds / totals[0]:.2f}x",
    )
    peaks = [runner.plan(MEDIUM.but(length=length))["peak_bytes"] for length in (1024, 10240)]
    row("Peak with ten times the sequence length", f"{peaks[1] / peaks[0]:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--ranks", type=int, help="2 on the CPU, 1 on CUDA")
    parser.add_argument("--python", default=sys.executable, help="the one that has the peers")
    parser.add_argument("--bin", type=Path, default=HERE.parents[1] / "build" / "bin")
    parser.add_argument("--only", help='a workload\'s name, or "properties"')
    parser.add_argument("--quick", action="store_true", help="compiled FSDP2 is the only peer")
    parser.add_argument("--rounds", type=int, default=1, help="of each job; the fastest counts")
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
                properties(runner)
        except Failure as failure:
            sys.exit(f"benchmark: a job {'ran ' if 'time' in str(failure) else ''}{failure}")


if __name__ == "__main__":
    main()
