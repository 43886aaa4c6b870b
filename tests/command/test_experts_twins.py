"""The balancing loss, Muon and LoRA on mixtures of experts follow their twins in PyTorch."""

import pytest
from harness import TEXT, assert_fails
from test_families import Auto, models, torch_peer  # noqa: F401
from test_hub import torch, transformers
from test_peft import assert_follows_peft

COEFFICIENT = 0.3


def load(folder):
    return Auto.from_pretrained(folder, dtype=torch.float64, attn_implementation="eager")


def assert_follows(metrics, steps, fields, tolerance=1e-5):
    for ours, theirs in zip(metrics, steps, strict=True):
        for field in fields:
            assert ours[field] == pytest.approx(theirs[field], rel=tolerance), field


@pytest.mark.parametrize("name", ["mixtral", "qwen3_moe"])
def test_the_balancing_loss_of_each_sequence_and_layer(tessera, models, name):  # noqa: F811
    balance = transformers.models.mixtral.modeling_mixtral.load_balancing_loss_func
    model, figures = load(models(name)), []
    experts, k = model.config.num_local_experts, model.config.num_experts_per_tok

    def compute_loss(inputs, targets):
        output = model(input_ids=inputs, use_cache=False, output_router_logits=True)
        logits = torch.stack(output.router_logits).unflatten(1, inputs.shape)
        mean = torch.stack([balance((each,), experts, k) for each in logits.flatten(0, 1)]).mean()
        counts = torch.nn.functional.one_hot(logits.topk(k).indices, experts).sum((2, 3))
        load = counts.amax((0, 2)).double().mean() * experts / (k * inputs.shape[1])
        figures.append({"router_loss": mean.item(), "max_expert_load": load.item()})
        return torch_peer.mean_loss(output.logits, targets) + COEFFICIENT * mean

    def make_step(model, recipe):
        return torch_peer.optimizer_step(model, recipe, compute_loss)

    steps = list(torch_peer.train(model, TEXT.read_bytes(), torch_peer.Recipe(steps=8), make_step))
    metrics = tessera.train("--steps 8 --router-loss", COEFFICIENT, model=models(name), ranks=3)
    assert_follows(metrics, steps, ["loss", "grad_norm"])
    assert_follows(metrics, figures, figures[0])


def test_experts_in_one_tensor_are_refused_with_the_remedy(tessera, models):  # noqa: F811
    load(models("mixtral")).float().save_pretrained(
        tessera.folder / "fused", save_original_format=False
    )
    assert_fails(tessera.try_train(model=tessera.folder / "fused"), 2, "save_original_format=True")


def hub_matrices(name, tensor):
    """Views of a parameter, or of its gradient, as the hub's files have them."""
    if tensor.ndim == 2:
        return [tensor]
    return [part for each in tensor for part in each.chunk(2 if "gate_up" in name else 1)]


def muon_step(model, recipe):
    weights = dict(model.named_parameters())
    in_blocks = {name: w for name, w in weights.items() if w.ndim > 1 and ".layers." in name}
    matrices = {name: hub_matrices(name, weight.detach()) for name, weight in in_blocks.items()}
    rest = [w for name, w in weights.items() if name not in in_blocks]
    optimizers = [
        torch.optim.Muon(
            [matrix for each in matrices.values() for matrix in each],
            recipe.lr,
            0.1,
            adjust_lr_fn="match_rms_adamw",
        ),
        torch.optim.AdamW(
            [{"params": [w], "weight_decay": 0.1 * (w.ndim > 1)} for w in rest],
            recipe.lr,
            (0.9, 0.95),
        ),
    ]

    def step(inputs, targets):
        model.zero_grad()
        loss = torch_peer.mean_loss(model(input_ids=inputs, use_cache=False).logits, targets)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        for name, weight in in_blocks.items():
            for matrix, gradient in zip(matrices[name], hub_matrices(name, weight.grad)):
                matrix.grad = gradient
        for optimizer in optimizers:
            optimizer.step()
        return loss.detach(), norm

    return step


@pytest.mark.parametrize("name", ["mixtral", "qwen3_moe"])
def test_muon_takes_each_experts_matrices_alone(tessera, models, monkeypatch, name):  # noqa: F811
    folder = models(name)
    # torch.optim.Muon rounds to bf16 for its Newton-Schulz steps. Here they stay in float64.
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    steps = torch_peer.train(load(folder), TEXT.read_bytes(), torch_peer.Recipe(steps=8), muon_step)
    metrics = tessera.train("--steps 8 --optimizer muon --check-streams", model=folder, ranks=3)
    assert_follows(metrics, steps, ["loss", "grad_norm"])


@pytest.mark.parametrize("name", ["mixtral", "qwen3_moe"])
def test_lora_on_the_router_follows_peft(tessera, models, name):  # noqa: F811
    assert_follows_peft(tessera, models(name), "--lora-rank 2 --lora-targets v_proj gate", ranks=2)
