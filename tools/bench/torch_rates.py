#!/usr/bin/env python3
"""Prints, as JSON, the rates of the peers' own kernels on one thread."""

import importlib.util
import json
import time
from collections.abc import Callable
from typing import Any

import torch

ELEMENTS = 64 << 20


def best_seconds(body: Callable[[], object]) -> float:
    seconds = []
    for _ in range(8):
        start = time.perf_counter()
        body()
        seconds.append(time.perf_counter() - start)
    return min(seconds[1:])


def adam_rate(optimizer_type: Any, **options: Any) -> float:
    weight = torch.rand(ELEMENTS, requires_grad=True)
    weight.grad = torch.rand(ELEMENTS)
    return ELEMENTS / best_seconds(optimizer_type([weight], **options).step)


def main() -> None:
    torch.set_num_threads(1)
    adam = {"PyTorch": adam_rate(torch.optim.AdamW, fused=True)}
    if importlib.util.find_spec("deepspeed"):
        import deepspeed

        adam["DeepSpeed"] = adam_rate(deepspeed.ops.adam.DeepSpeedCPUAdam)
    matrix = torch.rand(1536, 1536)
    gemm = 2 * 1536**3 / best_seconds(lambda: matrix @ matrix.T)
    print(json.dumps({"adam_elements_per_s": adam, "gemm_flops": gemm}))


if __name__ == "__main__":
    main()
