"""LoRA follows the curve that peft gives in float64, and both exports load there."""

import pytest
from harness import FIXTURES, TEXT
from test_families import Auto, models, torch_peer  # noqa: F401
from test_hub import loss_in_transformers, samples, torch
from tiny_configs import FAMILIES
from tiny_tokenizers import require

peft = require("peft")


def load(base, adapter):
    model = Auto.from_pretrained(base, dtype=torch.float64, attn_implementation="eager")
    return peft.PeftModel.from_pretrained(model, adapter, is_trainable=True)


def assert_follows_peft(tessera, base, flags, ranks):
    tessera.train(flags, "--steps 1 --lr 0", model=base, out="start")
    tessera.succeed("export start initial --adapter")
    metrics = tessera.train(flags, model=base, ranks=ranks)
    steps = torch_peer.train(
        load(base, tessera.folder / "initial"), TEXT.read_bytes(), torch_peer.Recipe()
    )
    for ours, theirs in zip(metrics, steps, strict=True):
        for field in ("loss", "grad_norm"):
            assert ours[field] == pytest.approx(theirs[field], rel=1e-5)

    tessera.succeed("export run merged")
    tessera.succeed("export run adapter --adapter")
    rows = samples(TEXT.read_bytes(), 0, (TEXT.stat().st_size - 1) // 32, 32)
    batch = torch.tensor([rows[i % len(rows)] for i in range(20 * 12, 21 * 12)])
    expected = pytest.approx(tessera.resume("--steps 21")[-1]["loss"], rel=1e-5)
    assert loss_in_transformers(tessera.folder / "merged", batch) == expected
    for model in (
        load(base, tessera.folder / "adapter"),
        Auto.from_pretrained(tessera.folder / "adapter", attn_implementation="eager"),
    ):
        logits = model.eval()(input_ids=batch[:, :-1]).logits
        assert torch_peer.mean_loss(logits, batch[:, 1:]).item() == expected


@pytest.mark.parametrize(
    "name,flags",
    [
        ("llama", "--lora-rank 4"),
        ("gpt2", "--lora-rank 3 --lora-alpha 5"),
        ("qwen2", "--lora-rank 2 --lora-targets q_proj v_proj 0.mlp.up_proj"),
    ],
)
def test_the_fixtures_on_three_ranks(tessera, name, flags):
    assert_follows_peft(tessera, FIXTURES / name, flags, ranks=3)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family(tessera, models, name):  # noqa: F811
    assert_follows_peft(tessera, models(name), "--lora-rank 5", ranks=None)
