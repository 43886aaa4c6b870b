"""What a run writes and shows."""

import fcntl
import math
import os
import pty
import struct
import subprocess
import termios

import pytest
from harness import TEXT, assert_fails, curve

FIELDS = {"step", "loss", "grad_norm", "lr", "step_s", "tokens_per_s"}
MEMORY_FIELDS = {"peak_bytes", "reserved_bytes", "max_rss_bytes"}


def test_the_tiny_preset_learns(tessera):
    result = tessera.run("train --model tiny --steps 150 --seq-len 32 --data", TEXT, ranks=2)
    assert result.returncode == 0, result.stderr
    metrics = tessera.metrics()
    assert set(metrics[0]) == FIELDS | MEMORY_FIELDS | {"target_tokens"}
    assert metrics[0]["loss"] == pytest.approx(math.log(256), rel=0.05)
    assert metrics[-1]["loss"] < 2
    assert metrics[-1]["tokens_per_s"] * metrics[-1]["step_s"] == pytest.approx(16 * 32)
    assert "step 150/150" in result.stdout
    assert "\033" not in result.stdout


def test_the_rate_warms_up_and_follows_a_cosine(tessera):
    rates = [step["lr"] for step in tessera.train("--steps 6 --schedule cosine --warmup 2 --lr 1")]
    falling = [0.55 + 0.45 * math.cos(math.pi * i / 4) for i in range(4)]
    assert rates == pytest.approx([0.5, 1, *falling])


def test_each_shuffled_epoch_has_every_sample_once_in_an_order_of_its_own(tessera):
    data = tessera.write("seven.txt", TEXT.read_bytes()[: 7 * 32 + 1])
    flags = [
        word for word in tessera.flags("--batch 1 --lr 0", data=data) if word != "--no-shuffle"
    ]
    flags[flags.index("--steps") : flags.index("--steps") + 2] = ["--epochs", "2"]
    assert tessera.run("train", *flags).returncode == 0
    losses = [step["loss"] for step in tessera.metrics()]
    assert len(set(losses)) == 7
    assert sorted(losses[:7]) == sorted(losses[7:])
    assert losses[:7] != losses[7:]


def test_the_saved_config_repeats_the_run(tessera):
    first = tessera.train("--steps 3 --seed 5 --dropout 0.1 --weight-decay 0.01", model="gpt2")
    assert tessera.run("train --config run/config.toml --out again").returncode == 0
    assert curve(tessera.metrics("again")) == curve(first)


def test_a_config_file_may_be_as_people_save_it_and_flags_win(tessera):
    text = "\ufeff# Mine\r\n\r\nweight_decay = 3e-1  # strong\r\nclip = 0.5\r\nsteps = 9\r\n"
    from_file = tessera.train("--steps 3 --config", tessera.write("mine.toml", text))
    from_flags = tessera.train("--steps 3 --weight-decay 0.3 --clip 0.5", out="flags")
    assert curve(from_file) == curve(from_flags)
    typo = tessera.write("typo.toml", "\nwarmpu = 3\n")
    assert_fails(tessera.try_train("--config", typo), 2, "typo.toml, line 2", "mean warmup?")


def test_a_run_of_non_finite_steps_stops_the_job(tessera):
    result = tessera.try_train("--lr 1e30 --steps 100", ranks=2)
    assert_fails(result, 1, "not finite")
    assert "skipped" in result.stdout
    assert [step.get("skipped") for step in tessera.metrics()[-10:]] == [True] * 10


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_terminal_gets_a_bar(tessera, ranks):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    command = tessera.command("train", *tessera.flags(), ranks=ranks)
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run(command, cwd=tessera.folder, stdout=terminal, env=environment, check=True)
    os.set_blocking(screen, False)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert "=] 20/20" in shown
    assert "\033[K" in shown
