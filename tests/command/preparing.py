"""Runs prepare_tokens.py within the test's process, so transformers is imported only once."""

import contextlib
import importlib
import io
import itertools
import json
import sys
from dataclasses import dataclass
from pathlib import Path

from tiny_tokenizers import PREPARE, byte_level, numpy, save

sys.path.append(str(PREPARE.parent))
command = importlib.import_module("tessera_prepare.command")


def json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@dataclass
class Result:
    status: int
    output: str
    errors: str
    out: Path
    core: object

    def tokens(self):
        assert self.status == 0, self.errors
        magic, _, count = numpy.fromfile(self.out, "<i4", 3)
        tokens = numpy.fromfile(self.out, "<u2" if magic == 20240520 else "<u4", offset=1024)
        assert len(tokens) == count
        return tokens.tolist()

    def text(self):
        return self.core.decode(self.tokens(), skip_special_tokens=False)

    def rows(self):
        assert self.status == 0, self.errors
        return numpy.load(self.out)

    def masked(self, row=0):
        """A row's text without its padding, and with its targets in [[ ]]."""
        tokens, labels = self.rows()[row]
        assert ((labels == tokens) | (labels == -100)).all()
        pairs = [*zip(tokens.tolist(), labels >= 0)]
        while pairs[-1] == (0, False):
            pairs.pop()
        text = ""
        for is_target, run in itertools.groupby(pairs, key=lambda pair: pair[1]):
            part = self.core.decode([token for token, _ in run], skip_special_tokens=False)
            text += f"[[{part}]]" if is_target else part
        return text

    def assert_refused(self, *phrases):
        assert self.status == 2, self.output
        assert not [*self.out.parent.glob(self.out.name + "*")]
        for phrase in phrases:
            assert phrase in self.errors.partition("prepare_tokens: error: ")[2], self.errors


class Preparer:
    """A model's folder with a tokenizer. `stop` is its generation config's eos_token_id."""

    def __init__(self, folder, core=None, stop=2, **settings):
        self.folder, self.core = folder, core or byte_level()
        self.model = save(self.core, folder / "model", **settings)
        (self.model / "generation_config.json").write_text(json.dumps({"eos_token_id": stop}))

    def run(self, contents, flags="", name="in.jsonl"):
        path = self.folder / name
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        out = self.folder / ("out.npy" if "--chat" in flags else "out.bin")
        out.unlink(missing_ok=True)
        output, errors = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
            arguments = ["--model", self.model, "--out", out, *flags.split(), path]
            status = command.run([*map(str, arguments)])
        return Result(status, output.getvalue(), errors.getvalue(), out, self.core)

    def chat(self, *lines, flags=""):
        """A list stands for a line with these "messages"."""
        records = [{"messages": line} if isinstance(line, list) else line for line in lines]
        return self.run(json_lines(*records), f"--chat --seq-len 400 {flags}")
