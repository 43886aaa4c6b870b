#!/usr/bin/env python3
"""Tessera's training recipe in PyTorch: the peer on the CPU, and the oracle for test fixtures.

Under mpirun it shards with FSDP2, unless --sharding says otherwise. It takes the samples in order
at a constant learning rate, and writes metrics.jsonl as `tessera train` does.
"""

import argparse
import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

RANK = int(os.getenv("OMPI_COMM_WORLD_RANK", "0"))
RANKS = int(os.getenv("OMPI_COMM_WORLD_SIZE", "1"))

# Takes this rank's inputs and targets; returns its loss and the global gradient norm.
Step = Callable[[torch.Tensor, torch.Tensor], tuple[torch.Tensor, Any]]


@dataclass
class Recipe:
    steps: int = 20
    batch: int = 12
    seq_len: int = 32
    lr: float = 1e-3
    dtype: str = "fp32"
    device: str = "cpu"
    sharding: str = "none"  # Or fsdp2, zero2, zero3.
    compile: bool = False
    lora_rank: int = 0  # With peft, on every linear layer of the blocks.


def mean_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    wide = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return torch.nn.functional.cross_entropy(wide.flatten(end_dim=1), targets.flatten())


def decay_groups(model: Any) -> list[dict[str, Any]]:
    trained = [p for p in model.parameters() if p.requires_grad]
    return [
        {"params": [p for p in trained if (p.ndim > 1) == matrix], "weight_decay": decay}
        for matrix, decay in ((True, 0.1), (False, 0.0))
    ]


def adamw(model: Any, recipe: Recipe) -> Any:
    return torch.optim.AdamW(decay_groups(model), recipe.lr, (0.9, 0.95), fused=True)


def optimizer_step(
    model: Any,
    recipe: Recipe,
    compute_loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    foreach: bool | None = None,
) -> Step:
    """Forward, backward, clipping and AdamW, for a model that is already sharded if it will be."""
    optimizer = adamw(model, recipe)

    def step(inputs: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, Any]:
        loss = compute_loss(inputs, targets)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=foreach)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach(), norm.full_tensor() if recipe.sharding == "fsdp2" else norm

    return step


def torch_step(model: Any, recipe: Recipe) -> Step:
    blocks = [m for m in model.modules() if type(m).__name__ in model._no_split_modules]
    criterion = torch.compile(mean_loss) if recipe.compile else mean_loss
    if recipe.compile:
        for block in blocks:
            block.compile()
    if recipe.sharding == "fsdp2":
        policy = MixedPrecisionPolicy(
            torch.bfloat16 if recipe.dtype == "bf16" else None, reduce_dtype=torch.float32
        )
        mesh = dist.init_device_mesh(recipe.device, (RANKS,))
        for module in (*blocks, model):
            fully_shard(module, mesh=mesh, mp_policy=policy)

    def compute_loss(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return criterion(model(input_ids=inputs, use_cache=False).logits, targets)

    return optimizer_step(model, recipe, compute_loss)


def deepspeed_step(model: Any, recipe: Recipe) -> Step:
    import deepspeed

    bucket = 10_000_000
    config = {
        "train_batch_size": recipe.batch,
        "gradient_clipping": 1.0,
        "bf16": {"enabled": recipe.dtype == "bf16"},
        "zero_optimization": {
            "stage": int(recipe.sharding[-1]),
            "reduce_bucket_size": bucket,
            "allgather_bucket_size": bucket,
            "stage3_prefetch_bucket_size": bucket,
        },
    }
    engine = deepspeed.initialize(model=model, optimizer=adamw(model, recipe), config=config)[0]

    def step(inputs: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, Any]:
        loss = mean_loss(engine(input_ids=inputs, use_cache=False).logits, targets)
        engine.backward(loss)
        engine.step()
        return loss.detach(), engine.get_global_grad_norm()

    return step


def transformers_model(folder: Path, recipe: Recipe) -> Any:
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    if recipe.lora_rank == 0:
        return model
    import peft

    rank = recipe.lora_rank
    lora = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    return peft.inject_adapter_in_model(lora, model)


def transformers_step(model: Any, recipe: Recipe) -> Step:
    return (deepspeed_step if recipe.sharding.startswith("zero") else torch_step)(model, recipe)


def peak_rss_bytes() -> int:
    words = Path("/proc/self/status").read_text().split()
    return int(words[words.index("VmHWM:") + 1]) * 1024


def train(
    model: Any,
    text: bytes,
    recipe: Recipe,
    make_step: Callable[[Any, Recipe], Step] = transformers_step,
) -> Iterator[dict[str, float]]:
    """Yields each step's metrics."""
    tokens = torch.frombuffer(bytearray(text), dtype=torch.uint8).long()
    samples = tokens.unfold(0, recipe.seq_len + 1, recipe.seq_len)
    model.to(recipe.device).train()
    step = make_step(model, recipe)
    for number in range(recipe.steps):
        start = time.perf_counter()
        chosen = (number * recipe.batch + torch.arange(recipe.batch)) % len(samples)
        own = samples[chosen.chunk(RANKS)[RANK]].to(recipe.device)
        loss, norm = step(own[:, :-1], own[:, 1:])
        if RANKS > 1:
            dist.all_reduce(loss)
        metrics = {"step": number + 1, "loss": float(loss) / RANKS, "grad_norm": float(norm)}
        metrics |= {"step_s": time.perf_counter() - start, "max_rss_bytes": peak_rss_bytes()}
        if recipe.device == "cuda":
            metrics["peak_bytes"] = torch.cuda.max_memory_allocated()
            metrics["reserved_bytes"] = torch.cuda.max_memory_reserved()
        yield metrics


@contextlib.contextmanager
def process_group(recipe: Recipe, folder: Path) -> Iterator[None]:
    local_rank = os.getenv("OMPI_COMM_WORLD_LOCAL_RANK", "0")
    os.environ |= {"RANK": str(RANK), "WORLD_SIZE": str(RANKS), "LOCAL_RANK": local_rank}
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if recipe.device == "cuda":
        torch.cuda.set_device(int(local_rank))
    backend = "nccl" if recipe.device == "cuda" else "gloo"
    dist.init_process_group(
        backend, (folder / "store").resolve().as_uri(), rank=RANK, world_size=RANKS
    )
    yield
    dist.destroy_process_group()


def run_command(
    description: str,
    make_model: Callable[[Path, Recipe], Any],
    make_step: Callable[[Any, Recipe], Step],
    shardings: tuple[str, ...],
) -> None:
    """A peer's main function: reads the flags, trains from random weights, and writes metrics."""
    parser = argparse.ArgumentParser(description=description)
    for name in ("model", "data", "out"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=1)
    for field in fields(Recipe):
        flag = "--" + field.name.replace("_", "-")
        if field.default is False:
            parser.add_argument(flag, action="store_true")
        else:
            parser.add_argument(flag, type=type(field.default), default=field.default)
    parser.set_defaults(sharding="fsdp2" if "OMPI_COMM_WORLD_SIZE" in os.environ else "none")
    flags = parser.parse_args()
    recipe = Recipe(**{field.name: getattr(flags, field.name) for field in fields(Recipe)})
    if recipe.sharding not in shardings:
        parser.error(f"--sharding must be one of {', '.join(shardings)}")
    if recipe.batch % RANKS != 0:
        parser.error("the number of ranks must divide --batch")
    if recipe.dtype != "fp32" and recipe.sharding == "none":
        parser.error("bf16 needs --sharding")

    torch.set_num_threads(flags.threads)
    torch.manual_seed(0)
    flags.out.mkdir(parents=True, exist_ok=True)
    alone = recipe.sharding == "none"
    with contextlib.nullcontext() if alone else process_group(recipe, flags.out):
        # Only now is each rank on its own GPU.
        with torch.device(recipe.device):
            model = make_model(flags.model, recipe)
        steps = list(train(model, flags.data.read_bytes(), recipe, make_step))
    if RANK == 0:
        (flags.out / "metrics.jsonl").write_text("".join(json.dumps(step) + "\n" for step in steps))


if __name__ == "__main__":
    run_command(__doc__, transformers_model, transformers_step, ("none", "fsdp2", "zero2", "zero3"))
