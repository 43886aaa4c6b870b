#!/usr/bin/env python3
"""FSDP2 as torchtitan tunes it: the peer in the CUDA benchmark.

It has its own model code, with cuDNN attention, a padded vocabulary and the loss in chunks, and
needs no transformers. --compile compiles each block and the loss. The flags, the recipe and
metrics.jsonl are those of torch_peer.py.
"""

import json
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch_peer import RANKS, Recipe, Step, optimizer_step, run_command
from tuned_model import LanguageModel, read_architecture


def make_model(folder: Path, recipe: Recipe) -> LanguageModel:
    config = json.loads((folder / "config.json").read_text())
    return LanguageModel(read_architecture(config), recipe.seq_len)


def shard(model: LanguageModel, recipe: Recipe) -> None:
    policy = MixedPrecisionPolicy(
        param_dtype=torch.bfloat16 if recipe.dtype == "bf16" else None,
        reduce_dtype=torch.float32,
        cast_forward_inputs=False,  # The RoPE table stays in fp32.
    )
    options: dict[str, Any] = {
        "mesh": dist.init_device_mesh(recipe.device, (RANKS,)),
        "mp_policy": policy,
    }
    for block in model.blocks:
        # On one rank, resharding would only repeat the cast to bf16 in backward.
        fully_shard(block, reshard_after_forward=RANKS > 1, **options)
    fully_shard(model, reshard_after_forward=False, **options)


def make_step(model: LanguageModel, recipe: Recipe) -> Step:
    if recipe.compile:
        for module in (*model.blocks, model.chunk_loss):
            module.compile(dynamic=False)
    if recipe.sharding == "fsdp2":
        shard(model, recipe)
    return optimizer_step(model, recipe, model, foreach=True)


if __name__ == "__main__":
    run_command(__doc__, make_model, make_step, shardings=("none", "fsdp2"))
