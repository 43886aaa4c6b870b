"""Each family follows the curve that transformers gives in float64 with eager attention."""

import functools
import itertools
import json
import shutil
import sys

import pytest
from harness import FIXTURES, SOURCE, TEXT, assert_follows_reference
from test_hub import loss_in_transformers, samples, torch, transformers
from tiny_configs import FAMILIES, VARIANTS, write_config

sys.path.insert(0, str(SOURCE / "tools" / "bench"))
import torch_peer

Auto = transformers.AutoModelForCausalLM
PRESETS = sorted((SOURCE / "models" / "presets").iterdir())
# The fixture's three heads cannot be split over eight ranks.
GPT2 = json.loads((FIXTURES / "gpt2/config.json").read_text()) | {"n_embd": 28, "n_head": 4}
# The context- and tensor-parallel ranks among eight. The rest are data-parallel.
MESHES = {"context": (4, 1), "tensor": (1, 4), "both": (2, 2)}


def make_model(folder, keys):
    """Writes a model like a fixture, and under "saved" the same as transformers 5 spells it."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = Auto.from_config(transformers.AutoConfig.from_pretrained(write_config(folder, keys)))
    with torch.no_grad():  # Small weights, and norms at their initial values, would hide mistakes.
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder / "saved")
    shutil.copy(folder / "saved" / "model.safetensors", folder)
    model = Auto.from_pretrained(folder, dtype=torch.float64, attn_implementation="eager")
    steps = torch_peer.train(model, TEXT.read_bytes(), torch_peer.Recipe())
    (folder / "expected.jsonl").write_text("".join(json.dumps(step) + "\n" for step in steps))
    return folder


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    configs = FAMILIES | VARIANTS | {"gpt2": GPT2}
    return functools.cache(lambda name: make_model(tmp_path_factory.mktemp(name), configs[name]))


@pytest.mark.parametrize("name", FAMILIES | VARIANTS)
def test_one_rank(tessera, models, name):
    assert_follows_reference(tessera.train(model=models(name)), models(name))


@pytest.mark.parametrize("name", FAMILIES)
def test_three_ranks_with_the_new_keys_and_their_export(tessera, models, name):
    metrics = tessera.train("--check-streams", model=models(name) / "saved", ranks=3)
    assert_follows_reference(metrics, models(name))
    tessera.succeed("export run tuned")
    text = TEXT.read_bytes()
    count = (len(text) - 1) // 32
    rows = samples(text, 0, count, 32)
    batch = [rows[i % count] for i in range(20 * 12, 21 * 12)]
    expected = loss_in_transformers(tessera.folder / "tuned", batch)
    assert tessera.resume("--steps 21")[-1]["loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("on_each_device", ["cuda"], indirect=True)
@pytest.mark.parametrize(
    "name", [*FAMILIES, *(pytest.param(name, marks=pytest.mark.exhaustive) for name in VARIANTS)]
)
def test_the_emulated_gpu(on_each_device, models, name):
    metrics = on_each_device.train("--check-streams", model=models(name))
    assert_follows_reference(metrics, models(name))


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
@pytest.mark.parametrize("name", FAMILIES)
def test_three_ranks_that_recompute(on_each_device, models, name, dtype):
    flags = "--check-streams --recompute --micro-batch 3 --dtype"
    metrics = on_each_device.train(flags, dtype, model=models(name), ranks=3)
    assert_follows_reference(metrics, models(name), dtype)


@pytest.mark.parametrize("name", FAMILIES)
def test_context_and_tensor_parallelism(tessera, models, name):
    flags = "--check-streams --context-parallel 2 --tensor-parallel 2"
    assert_follows_reference(tessera.train(flags, model=models(name), ranks=4), models(name))


def eight_rank_cases():
    always = {("cpu", "gemma2", "context"), ("cpu", "olmo2", "tensor"), ("cuda", "qwen2", "both")}
    for case in itertools.product(["cpu", "cuda"], [*FAMILIES, "gpt2"], MESHES):
        yield pytest.param(*case, marks=[] if case in always else pytest.mark.exhaustive)


@pytest.mark.parametrize(
    "on_each_device,name,mesh", list(eight_rank_cases()), indirect=["on_each_device"]
)
def test_each_kind_of_parallelism_and_both_on_eight_ranks(on_each_device, models, name, mesh):
    context, tensor = MESHES[mesh]
    tensor = min(tensor, 2) if name == "phi3" else tensor  # It has two heads.
    flags = f"--check-streams --context-parallel {context} --tensor-parallel {tensor}"
    assert_follows_reference(on_each_device.train(flags, model=models(name), ranks=8), models(name))


@pytest.mark.parametrize("preset", PRESETS, ids=lambda folder: folder.name)
def test_a_preset_has_as_many_parameters_as_in_transformers(tessera, preset):
    with torch.device("meta"):
        model = Auto.from_config(transformers.AutoConfig.from_pretrained(preset))
    plan = json.loads(tessera.succeed("plan --json --device cuda --model", preset.name))
    assert plan["parameters"] == model.num_parameters()
