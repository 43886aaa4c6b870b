"""Llama, Qwen2 and GPT-2 in plain PyTorch, written for torch.compile. They have no dropout."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

# With rows of logits that are not aligned, cuBLAS falls back to much slower kernels.
VOCABULARY_MULTIPLE = 128
# The tokens whose logits are computed at a time.
LOSS_CHUNK = 16384


@dataclass(frozen=True)
class Architecture:
    family: str
    vocabulary: int
    layers: int
    width: int
    mlp_width: int
    heads: int
    key_heads: int
    head_size: int
    norm_epsilon: float
    tied: bool
    positions: int = 0  # Learned ones, for a model without RoPE.
    rope_theta: float = 0


def read_architecture(config: dict[str, Any]) -> Architecture:
    """From the contents of a Hugging Face config.json."""
    family = config["model_type"]
    if family == "gpt2":
        return Architecture(
            family,
            config["vocab_size"],
            layers=config["n_layer"],
            width=config["n_embd"],
            mlp_width=config.get("n_inner") or 4 * config["n_embd"],
            heads=config["n_head"],
            key_heads=config["n_head"],
            head_size=config["n_embd"] // config["n_head"],
            norm_epsilon=config.get("layer_norm_epsilon", 1e-5),
            tied=config.get("tie_word_embeddings", True),
            positions=config["n_positions"],
        )
    if family not in ("llama", "qwen2"):
        raise ValueError(f"the model must be llama, qwen2 or gpt2, not {family}")
    rope = config.get("rope_parameters") or config
    if config.get("rope_scaling") or rope.get("rope_type", "default") != "default":
        raise ValueError("scaled RoPE is not supported")
    heads = config["num_attention_heads"]
    return Architecture(
        family,
        config["vocab_size"],
        layers=config["num_hidden_layers"],
        width=config["hidden_size"],
        mlp_width=config["intermediate_size"],
        heads=heads,
        key_heads=config.get("num_key_value_heads") or heads,
        head_size=config.get("head_dim") or config["hidden_size"] // heads,
        norm_epsilon=config.get("rms_norm_eps", 1e-6),
        tied=config.get("tie_word_embeddings", False),
        rope_theta=rope.get("rope_theta", 10000),
    )


def make_norm(shape: Architecture) -> Any:
    kind = nn.LayerNorm if shape.family == "gpt2" else nn.RMSNorm
    return kind(shape.width, eps=shape.norm_epsilon)


def causal_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Operands are [batch, length, heads, head size]; the result has its heads joined."""
    # Flash attention serves the CPU, and shapes that cuDNN refuses.
    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION], set_priority=True):
        mixed = functional.scaled_dot_product_attention(
            query.transpose(1, 2),
            key.transpose(1, 2),
            value.transpose(1, 2),
            is_causal=True,
            enable_gqa=True,
        )
    return mixed.transpose(1, 2).flatten(start_dim=2)


def rope_table(shape: Architecture, length: int) -> Tensor:
    """Cosines and sines, as [2, length, 1, head size]."""
    frequencies = shape.rope_theta ** -(torch.arange(0, shape.head_size, 2) / shape.head_size)
    angles = torch.outer(torch.arange(length), frequencies).repeat(1, 2).unsqueeze(1)
    return torch.stack([angles.cos(), angles.sin()])


def apply_rope(heads: Tensor, table: Tensor) -> Tensor:
    wide = heads.float()
    first, second = wide.chunk(2, dim=-1)
    return (wide * table[0] + torch.cat([-second, first], dim=-1) * table[1]).type_as(heads)


class LlamaBlock(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.head_size = shape.head_size
        queries, keys = shape.heads * shape.head_size, shape.key_heads * shape.head_size
        biased = shape.family == "qwen2"
        self.input_layernorm = make_norm(shape)
        self.q_proj = nn.Linear(shape.width, queries, bias=biased)
        self.k_proj = nn.Linear(shape.width, keys, bias=biased)
        self.v_proj = nn.Linear(shape.width, keys, bias=biased)
        self.o_proj = nn.Linear(queries, shape.width, bias=False)
        self.post_attention_layernorm = make_norm(shape)
        self.gate_proj = nn.Linear(shape.width, shape.mlp_width, bias=False)
        self.up_proj = nn.Linear(shape.width, shape.mlp_width, bias=False)
        self.down_proj = nn.Linear(shape.mlp_width, shape.width, bias=False)

    def forward(self, hidden: Tensor, rope: Tensor) -> Tensor:
        normed = self.input_layernorm(hidden)
        by_head = (*hidden.shape[:2], -1, self.head_size)
        query = apply_rope(self.q_proj(normed).view(by_head), rope)
        key = apply_rope(self.k_proj(normed).view(by_head), rope)
        value = self.v_proj(normed).view(by_head)
        hidden = hidden + self.o_proj(causal_attention(query, key, value))
        normed = self.post_attention_layernorm(hidden)
        gated = functional.silu(self.gate_proj(normed)) * self.up_proj(normed)
        return hidden + self.down_proj(gated)


class Gpt2Block(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.heads = shape.heads
        self.ln_1 = make_norm(shape)
        self.c_attn = nn.Linear(shape.width, 3 * shape.width)
        self.attn_proj = nn.Linear(shape.width, shape.width)
        self.ln_2 = make_norm(shape)
        self.c_fc = nn.Linear(shape.width, shape.mlp_width)
        self.mlp_proj = nn.Linear(shape.mlp_width, shape.width)

    def forward(self, hidden: Tensor) -> Tensor:
        joined = self.c_attn(self.ln_1(hidden)).view(*hidden.shape[:2], 3 * self.heads, -1)
        hidden = hidden + self.attn_proj(causal_attention(*joined.chunk(3, dim=2)))
        activated = functional.gelu(self.c_fc(self.ln_2(hidden)), approximate="tanh")
        return hidden + self.mlp_proj(activated)


class ChunkLoss(nn.Module):
    """The output GEMM and the summed cross entropy, together so that they compile as one graph."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.vocabulary = vocabulary

    def forward(self, hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
        logits = functional.linear(hidden, weight).float()
        if len(weight) > self.vocabulary:  # The padding must get no probability.
            padding = torch.arange(len(weight), device=logits.device) >= self.vocabulary
            logits = logits.masked_fill(padding, -1e9)
        return functional.cross_entropy(logits, targets, reduction="sum")


class LanguageModel(nn.Module):
    """Maps inputs and targets, both [batch, length], to the mean loss."""

    def __init__(self, shape: Architecture, length: int) -> None:
        super().__init__()
        learned = shape.family == "gpt2"
        if learned and length > shape.positions:
            raise ValueError(f"the model has only {shape.positions} positions")
        rows = shape.vocabulary + -shape.vocabulary % VOCABULARY_MULTIPLE
        self.tokens = nn.Embedding(rows, shape.width)
        self.positions = nn.Embedding(shape.positions, shape.width) if learned else None
        self.register_buffer("rope", None if learned else rope_table(shape, length), False)
        block = Gpt2Block if learned else LlamaBlock
        self.blocks = nn.ModuleList([block(shape) for _ in range(shape.layers)])
        self.norm = make_norm(shape)
        self.output = None if shape.tied else nn.Linear(shape.width, rows, bias=False)
        self.chunk_loss = ChunkLoss(shape.vocabulary)
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)
            elif parameter.ndim == 2:
                nn.init.normal_(parameter, std=0.02)

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        hidden = self.tokens(inputs)
        if self.positions is not None:
            hidden = hidden + self.positions.weight[: inputs.shape[1]]
        for block in self.blocks:
            hidden = block(hidden) if self.rope is None else block(hidden, self.rope)
        weight = (self.tokens if self.output is None else self.output).weight
        rows = self.norm(hidden).flatten(end_dim=1)
        sums = [
            self.chunk_loss(chunk, weight, wanted)
            for chunk, wanted in zip(rows.split(LOSS_CHUNK), targets.flatten().split(LOSS_CHUNK))
        ]
        return torch.stack(sums).sum() / targets.numel()
