"""prepare_tokens.py as a process: installed, interrupted, and in how much memory."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import wait_until, words
from preparing import Preparer, json_lines
from tiny_tokenizers import CHATML, PREPARE

PYTHON = Path(sys.executable)
# A child's peak starts at its parent's, so a small process starts the one that is measured.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)"
)


def peak_mebibytes(folder, contents, flags):
    (folder / "in.jsonl").write_text(contents)
    command = [PYTHON, "-c", MEASURE, *words(PYTHON, PREPARE, "--model model in.jsonl", flags)]
    return int(subprocess.check_output(command, cwd=folder).split()[-1])


def test_the_installed_script_runs_alone_wherever_it_is_copied(tessera, prefix):
    expected = Preparer(tessera.folder).run("Hello.", name="a.txt").out.read_bytes()
    copy = Path(shutil.copy(prefix / "bin" / "tessera-prepare-tokens", tessera.folder / "copy.py"))
    path = f"PATH={PYTHON.parent}:/usr/bin:/bin"
    result = tessera.execute(["env", path, *words(copy, "--model model --out copy.bin a.txt")])
    assert (result.returncode, result.stderr) == (0, "")
    assert (tessera.folder / "copy.bin").read_bytes() == expected


def test_a_signal_leaves_no_file(tessera):
    Preparer(tessera.folder)
    tessera.write("a.txt", "Many words. " * 2_000_000)
    with tessera.started(words(PYTHON, PREPARE, "--model model --out a.bin a.txt")) as process:
        wait_until(lambda: [*tessera.folder.glob("a.bin*")])
        process.send_signal(signal.SIGTERM)
        assert tessera.finish(process).returncode == 128 + signal.SIGTERM
    assert not [*tessera.folder.glob("a.bin*")]


def test_memory_does_not_grow_with_a_document(tmp_path):
    Preparer(tmp_path)
    short, long = (
        peak_mebibytes(tmp_path, json_lines({"text": "Many words. " * n}), f"--out {n}.bin")
        for n in (20_000, 120_000)
    )
    assert long < short + 32


@pytest.mark.exhaustive
def test_the_largest_conversations_take_less_than_a_gibibyte(tmp_path):
    Preparer(tmp_path, chat_template=CHATML + "{{ tools | tojson(indent=4) }}")
    deep = ["😀", *[[0]] * 24_900]
    for _ in range(58):
        deep = [deep]
    turns = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]
    lines = json_lines(
        {"messages": turns * 8000},
        {"messages": [turns[0], turns[1] | {"content": "😀" + "a " * 2_000_000}]},
        {"messages": turns, "more": [[]] * 1_000_000},
        {"messages": turns, "tools": [{"name": "deep", "parameters": deep}]},
    )
    assert peak_mebibytes(tmp_path, lines, "--chat --seq-len 1048576 --out a.npy") < 1024
