#!/usr/bin/env python3
"""Prints rank 0's device time by kernel in one step of a `tessera train --profile` run.

Times come from the run's trace.json. FLOPs and bytes come from `tessera plan` with the run's flags.
Shares are of the sum over all streams, which exceeds the step's time when streams overlap.
"""

import argparse
import json
import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from table import heading, row


@dataclass(frozen=True)
class StepTimes:
    step: int
    microseconds: dict[str, list[float]]  # Of each launch, by kernel.


def read_trace(folder: Path) -> Any:
    return json.loads((folder / "trace.json").read_text())


def last_whole_step(trace: Any) -> StepTimes:
    steps: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for event in trace["traceEvents"]:
        if event["ph"] == "X" and event["pid"] == 0:
            steps[event["args"]["step"]][event["cat"]].append(event["dur"])
    whole = sorted(steps)[: -1 if trace["otherData"]["cut_short"] else None]
    if not whole:
        raise ValueError("the trace does not hold a whole step")
    return StepTimes(whole[-1], dict(steps[whole[-1]]))


def rate(amount: float, microseconds: float, unit: float) -> str:
    if not amount or not microseconds:
        return ""
    value = amount / (microseconds * 1e-6) / unit
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def print_kernel_times(title: str, times: StepTimes, plan: Any) -> None:
    print(f"\n{title}: device time by kernel in step {times.step}")
    heading("Kernel", "Time", "Share", "Launches", "TFLOP/s", "GB/s")
    totals = {name: sum(launches) for name, launches in times.microseconds.items()}
    whole = sum(totals.values())
    unplanned = []
    for name, total in sorted(totals.items(), key=lambda item: -item[1]):
        launches = len(times.microseconds[name])
        work = plan.get("kernels", {}).get(name, {})
        if work.get("launches") == launches:
            moved = work["read_bytes"] + work["written_bytes"]
            rates = [rate(work["flops"], total, 1e12), rate(moved, total, 1e9)]
        else:
            rates = ["", ""]
            unplanned.append(name)
        row(name, f"{total / 1000:,.2f} ms", f"{total / (whole or 1):.1%}", f"{launches:,}", *rates)
    launches = sum(map(len, times.microseconds.values()))
    row("All", f"{whole / 1000:,.2f} ms", "100.0%", f"{launches:,}", "", "")
    if unplanned:
        print(f"\nNo rates where the plan's launches differ from the run's: {', '.join(unplanned)}")


def main() -> None:
    built = Path(__file__).resolve().parents[2] / "build" / "bin" / "tessera"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the run's folder")
    parser.add_argument(
        "--tessera",
        default=built if built.exists() else shutil.which("tessera"),
        help="the program that trained (this tree's build, or else the one on the PATH)",
    )
    parser.add_argument("--ranks", type=int, help="of the run, if it had more than the trace shows")
    flags = parser.parse_args()
    if not (flags.run / "trace.json").exists():
        parser.error(f"{flags.run} has no trace.json; train with --profile")
    if not flags.tessera:
        parser.error("tessera was not found; name it with --tessera")
    try:
        trace = read_trace(flags.run)
        times = last_whole_step(trace)
        ranks = flags.ranks or len({event["pid"] for event in trace["traceEvents"]})
        command = [flags.tessera, "plan", "--json", "--ranks", str(ranks)]
        plan = subprocess.check_output([*command, "--config", flags.run / "config.toml"])
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"kernel_times: {flags.run}: {error}")
    print_kernel_times(str(flags.run), times, json.loads(plan))


if __name__ == "__main__":
    main()
