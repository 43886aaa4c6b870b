"""Writes that fail, and input at and past the limits."""

import json
import os
import resource
import subprocess

import pytest
from harness import FIXTURES, assert_fails, saved


def run_with(tessera, *arguments, stdout=subprocess.DEVNULL, setup=None):
    options = {"cwd": tessera.folder, "stderr": subprocess.PIPE, "text": True, "timeout": 120}
    return subprocess.run(tessera.command(*arguments), stdout=stdout, preexec_fn=setup, **options)


def limited(kind, size):
    return lambda: resource.setrlimit(kind, (size, size))


@pytest.mark.parametrize("size", [10, 200, 4000])
def test_a_limit_on_file_sizes_gives_status_1_and_leaves_no_partial_file(tessera, size):
    tessera.train("--steps 20")
    for command in (["train", *tessera.flags("--out new")], ["export run out"], ["report run"]):
        result = run_with(tessera, *command, setup=limited(resource.RLIMIT_FSIZE, size))
        assert_fails(result, 1, "File too large")
    assert not list(tessera.folder.rglob("*partial"))


def test_output_that_cannot_be_written_gives_status_1_but_does_not_end_training(tessera):
    commands = [["train", *tessera.flags()], ["plan --json", *tessera.flags()], ["inspect run"]]
    with open("/dev/full", "w") as full:
        for command in (*commands, ["--help"]):
            assert_fails(run_with(tessera, *command, stdout=full), 1, "standard output")
    assert saved(tessera) == ["step-20"]
    assert_fails(run_with(tessera, "inspect run", setup=lambda: os.close(1)), 1, "standard output")


def test_a_job_without_standard_files_writes_its_log_into_no_other(tessera):
    result = run_with(tessera, "train", *tessera.flags(), setup=lambda: os.closerange(0, 3))
    assert result.returncode == 0
    assert len(tessera.metrics()) == 20
    assert len((tessera.folder / "run/lock").read_text().splitlines()) == 2


def test_a_trace_that_cannot_be_written_does_not_end_training(tessera):
    (tessera.folder / "run/trace.json").mkdir(parents=True)
    result = tessera.try_train("--profile", ranks=2)
    assert result.returncode == 0
    assert "trace.json" in result.stderr
    assert "trace.json" not in result.stdout
    assert saved(tessera) == ["step-20"]


def test_plan_refuses_the_epochs_that_train_refuses(tessera):
    flags = ["--model", FIXTURES / "llama", "--epochs 1e12"]
    for command in ("plan", "train"):
        result = tessera.run(command, *flags, "--data", FIXTURES / "text.txt")
        assert_fails(result, 2, "more than a billion steps")
    tessera.succeed("plan", *flags)  # Without data, it cannot tell.


TOML = {
    "dots": ("a" + ".a" * 200_000 + " = 1", "limit of 4000"),
    "quoted dots": ('x = """"""""\n[' + '\'#\'."\\"".' * 100_000 + "a]", ""),
    "most dots": ("a" + ".a" * 4000 + " = 1", "unknown key"),
    "values": ("data = [" + "{}," * 5_000_000 + "]", "limit of 1000000"),
    "most values": ("data = [" + "{}," * 999_000 + "]", "single string"),
    "long key": ("a" * 16_000_000 + " = 1", "unknown key"),
    "dots in text": ("# ." * 9000 + "\nnone = '" + "." * 9000 + "'", "unknown key"),
}


@pytest.mark.parametrize("name", TOML)
def test_a_config_file_cannot_exhaust_the_stack_or_the_memory(tessera, name):
    text, phrase = TOML[name]
    tessera.write("flags.toml", text)
    result = run_with(
        tessera, "plan --config flags.toml", setup=limited(resource.RLIMIT_AS, 1 << 30)
    )
    assert_fails(result, 2, "flags.toml", phrase)
    assert len(result.stderr) < 1000


@pytest.mark.parametrize("item", ["{}", '""'])
def test_nor_can_json(tessera, item):
    model = tessera.copy_model("llama")
    config = json.dumps(json.loads((model / "config.json").read_text()))

    def train(items):
        (model / "config.json").write_text(f'{config[:-1]}, "x": [{f"{item}," * items}0]}}')
        flags = tessera.flags("--steps 1", model=model)
        return run_with(tessera, "train", *flags, setup=limited(resource.RLIMIT_AS, 1 << 30))

    assert_fails(train(5_000_000), 2, "config.json", "limit of 2000000")
    assert train(999_000 if item == "{}" else 1_999_000).returncode == 0
