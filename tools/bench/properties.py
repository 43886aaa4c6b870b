"""What should hold on any CPU, whatever the peers do in a step."""

import json
from functools import partial

from runs import AVX2, HERE, MEDIUM, SMALL, Job, Runner, cpu_has, succeeded
from table import heading, row, spread


def report_rates(runner: Runner) -> None:
    alone = SMALL.but(ranks=1)  # Two ranks would share the memory's bandwidth, at times.
    runs = {"ours": partial(runner.rates, alone)}
    if runner.has("torch"):
        script = HERE / "torch_rates.py"
        runs["theirs"] = partial(runner.figures, alone, runner.python, script)
    results = runner.in_turn(runs)
    ours = succeeded(results["ours"])
    dry = (rates["dry_seconds_per_operation"] * 1e6 for rates in ours)
    row("Host's cost for an operation, in dry mode", spread(dry, "{:.2f} µs"))
    shares = (rates["adam_bytes_per_s"] / rates["memory_bytes_per_s"] for rates in ours)
    row("CPU Adam's bytes per second, against a streaming add's", spread(shares))
    if "theirs" not in results:
        return
    pairs = list(zip(ours, succeeded(results["theirs"])))
    row("GEMM rate, against PyTorch's", spread(a["gemm_flops"] / b["gemm_flops"] for a, b in pairs))
    adam = "adam_elements_per_s"
    for name in pairs[0][1][adam]:
        speeds = (a[adam] / b[adam][name] for a, b in pairs)
        row(f"CPU Adam's speed, against {name}'s", spread(speeds))


def report_change(
    runner: Runner, name: str, job: Job, time: str = "seconds", **changes: object
) -> None:
    runs = {"base": job, "changed": job.but(**changes)}
    results = runner.in_turn({key: partial(runner.tessera, each) for key, each in runs.items()})
    pairs = zip(*map(succeeded, results.values()))
    row(name, spread(getattr(changed, time) / getattr(base, time) for base, changed in pairs))


def report_modes(runner: Runner) -> None:
    change = partial(report_change, runner)
    job = MEDIUM.but(steps=5)
    if cpu_has("avx512_bf16"):
        change("Time in bf16, with bf16 instructions", job, dtype="bf16")
    change("Time in bf16, without bf16 instructions", job.but(environment=AVX2), dtype="bf16")
    change("Time on one thread, against two", job.but(ranks=1, threads=2), threads=1)
    change("Time on five ranks, against two, at batch 10", job.but(batch=10), ranks=5)
    change("Time with --reproducible", job, flags="--reproducible --micro-batch 2")


def report_parallelism(runner: Runner) -> None:
    alone = MEDIUM.but(batch=1, length=2048, steps=5, ranks=1)
    flags = ("--context-parallel 2", "--tensor-parallel 2")
    jobs = {"": alone} | {flag: alone.but(ranks=2, flags=flag) for flag in flags}
    results = runner.in_turn({flag: partial(runner.tessera, job) for flag, job in jobs.items()})
    heading("Two ranks on 1 x 2048", "Speed against one rank")
    for flag in flags:
        pairs = zip(succeeded(results[""]), succeeded(results[flag]))
        speeds = (one.seconds / two.seconds for one, two in pairs)
        row(flag, spread(speeds))


def report_growth(runner: Runner) -> None:
    change = partial(report_change, runner)
    deeper = runner.folder / "deeper"
    deeper.mkdir()
    config = json.loads((SMALL.model / "config.json").read_text())
    config["num_hidden_layers"] *= 10
    (deeper / "config.json").write_text(json.dumps(config))
    longer = runner.folder / "longer.txt"
    longer.write_bytes(runner.data.read_bytes() * 10)

    job = SMALL.but(steps=40)
    change("Time with ten times the layers", job, model=deeper)
    change("Whole job's time with ten times the steps", job, "total_seconds", steps=400)
    change("Whole job's time with ten times the data", job, "total_seconds", data=longer)
    peaks = [runner.plan(MEDIUM.but(length=length))["peak_bytes"] for length in (1024, 10240)]
    row("Peak with ten times the sequence length", f"{peaks[1] / peaks[0]:.2f}x")


def report_properties(runner: Runner) -> None:
    heading("Measure", "Figure")
    report_rates(runner)
    report_modes(runner)
    report_growth(runner)
