"""Bad input ends every rank with one message and status 2, and leaves nothing behind."""

import pytest
from harness import TEXT, assert_fails


def assert_refused(tessera, result, *phrases):
    assert_fails(result, 2, *phrases)
    assert not (tessera.folder / "run").exists()


def test_a_missing_file(tessera):
    result = tessera.try_train("--data nowhere.txt", ranks=3)
    assert_refused(tessera, result, "nowhere.txt", "No such file")


def test_an_empty_file(tessera):
    result = tessera.try_train(data=tessera.write("empty.txt", ""), ranks=3)
    assert_refused(tessera, result, "empty.txt is empty")


def test_a_file_shorter_than_a_sample(tessera):
    result = tessera.try_train(data=tessera.write("short.txt", "a" * 32))
    assert_refused(tessera, result, "short.txt", "--seq-len")


def test_a_sequence_beyond_the_positions(tessera):
    result = tessera.try_train("--seq-len 34", model="gpt2", ranks=3)
    assert_refused(tessera, result, "--seq-len 34", "33 positions")


def test_a_weight_of_the_wrong_shape(tessera):
    result = tessera.try_train(model=tessera.copy_model("llama", intermediate_size=44), ranks=3)
    assert_refused(tessera, result, "mlp.gate_proj.weight", "[43, 28]", "[44, 28]")


def test_a_token_beyond_the_vocabulary(tessera):
    data = tessera.write("wide.txt", b"a" * 700 + b"\xc3\xa9" + b"a" * 50)
    assert_refused(tessera, tessera.try_train(data=data, ranks=2), "wide.txt", "offset 700", "131")


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"num_hidden_layers": 4}, "lack model.layers.3"),
        ({"num_hidden_layers": 2}, "has model.layers.2"),
        ({"model_type": "mamba"}, "mamba"),
        ({"hidden_act": "relu"}, "hidden_act"),
        ({"hidden_size": "28"}, "hidden_size"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2}}, "dynamic"),
        ({"layer_types": ["sliding_attention"] * 3}, "layer_types"),
        ({"quantization_config": {"bits": 4}}, "quantized"),
    ],
)
def test_a_config_that_cannot_be_honoured(tessera, changes, phrase):
    assert_refused(tessera, tessera.try_train(model=tessera.copy_model("llama", **changes)), phrase)


def test_weights_that_are_cut_short_or_in_another_format(tessera):
    model = tessera.copy_model("llama")
    weights = model / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    assert_refused(tessera, tessera.try_train(model=model), "model.safetensors", "cut short")
    for name in ("pytorch_model.bin", "model.bin", "last.ckpt", "decoder.onnx", "weights.npz"):
        weights = weights.rename(model / name)
        assert_refused(tessera, tessera.try_train(model=model), name)
    weights.rename(model / "training_args.bin")
    tessera.train("--steps 1", model=model)


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--batch 0", "--batch must be"),
        ("--lr nan", "--lr must be"),
        ("--steps 1.5", "--steps must be"),
        ("--epochs 2", "--steps or --epochs"),
        ("--dtype fp16", "fp32, bf16"),
        ("--batch-size 4", "did you mean --batch?"),
        ("--learning-rate 4", "did you mean --lr?"),
        ("--max_steps 4", "did you mean --steps?"),
        ("--output x", "did you mean --out?"),
        ("--replicas 2", "--replicas"),
        ("--reproducible", "--micro-batch"),
        ("--eval-every 2", "--eval-data"),
        ("--memory-limit lots", "512MiB"),
        ("--model huge", "tiny"),
    ],
)
def test_bad_flags(tessera, flags, phrase):
    assert_refused(tessera, tessera.try_train(flags), phrase)


def test_cuda_never_falls_back_and_auto_says_why_it_did(tessera, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert_refused(tessera, tessera.try_train("--device cuda", ranks=2), "cannot use CUDA")
    assert "not on CUDA:" in tessera.try_train("--device auto --steps 1").stdout


@pytest.mark.parametrize("on_each_device", ["cuda"], indirect=True)
def test_two_ranks_on_one_gpu(on_each_device, monkeypatch):
    monkeypatch.setenv("TESSERA_EMULATOR_GPUS", "2")
    assert_refused(on_each_device, on_each_device.try_train(ranks=3), "ranks 0 and 2", "one GPU")


def test_a_finished_run_is_never_overwritten(tessera):
    before = tessera.train("--steps 2")
    assert_fails(tessera.try_train("--eval-data", TEXT, ranks=2), 2, "--resume", "--out")
    assert tessera.metrics() == before
