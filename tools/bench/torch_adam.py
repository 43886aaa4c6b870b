#!/usr/bin/env python3
"""Prints, as JSON, the elements a second of PyTorch's fused AdamW and DeepSpeed's, on one thread."""

import importlib.util
import json
import os
import time
from typing import Any

import torch

ELEMENTS = 64 << 20


def rate_of(optimizer_type: Any, **options: Any) -> float:
    weight = torch.rand(ELEMENTS, requires_grad=True)
    weight.grad = torch.rand(ELEMENTS)
    optimizer = optimizer_type([weight], **options)
    seconds = []
    for _ in range(8):
        start = time.perf_counter()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    return ELEMENTS / min(seconds[1:])


def main() -> None:
    torch.set_num_threads(1)
    rates = {"PyTorch": rate_of(torch.optim.AdamW, fused=True)}
    if importlib.util.find_spec("deepspeed"):
        import deepspeed

        rates["DeepSpeed"] = rate_of(deepspeed.ops.adam.DeepSpeedCPUAdam)
    if os.getenv("OMPI_COMM_WORLD_RANK", "0") == "0":
        print(json.dumps(rates))


if __name__ == "__main__":
    main()
