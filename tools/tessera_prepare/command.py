"""Turns text or JSON Lines into a token file for `tessera train`, with a model's own tokenizer.

A text file is one document, and so is each line of a .jsonl file. Each document ends with the
end-of-text token. With --chat, each line is a conversation that becomes one sample,
or with --pack a part of one.

Needs: pip install transformers jinja2
"""

import argparse
import io
import os
import sys
import tempfile
from pathlib import Path
from typing import IO

from tqdm import tqdm

from .chats import ChatWriter
from .conversation import ChatOptions
from .documents import DocumentOptions, DocumentWriter
from .encoder import Encoder
from .model import Model, load_model
from .report import Loss, Refusal, Report
from .rows import PackingWriter, RowWriter
from .text_file import read_chunks

LONGEST_SEQUENCE = 1 << 20


def _role(text: str) -> tuple[str, str]:
    name, _, role = text.rpartition("=")
    if not name or not role:
        raise argparse.ArgumentTypeError("it takes NAME=ROLE, such as teacher=assistant")
    return name, role


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("files", type=Path, nargs="+", metavar="FILE")
    add("--model", required=True, help="a Hugging Face folder, or a name on the hub")
    add("--out", type=Path, required=True, help="a .bin, or with --chat a .npy")
    add("--chat", action="store_true", help='each line has "messages", or is ShareGPT or Alpaca')
    add("--pack", action="store_true", help="fill each chat sample with whole conversations")
    add("--seq-len", type=int, default=1024, help="of a chat sample (1024)")
    add("--field", help='of each JSON line ("text", or with --chat "messages")')

    add = parser.add_argument_group("for input that is refused, or warned of").add_argument
    add("--format", choices=["text", "json"], help="of the files, whatever their names")
    add("--end-of-text", metavar="TOKEN", help="the token that ends each document")
    add(
        "--special-tokens",
        choices=["text", "token"],
        help="what a special token that the data spells becomes (token, but text if it would "
        "begin or end a chat's turn)",
    )
    add(
        "--role",
        type=_role,
        action="append",
        default=[],
        metavar="NAME=ROLE",
        help="read the role NAME as ROLE; repeatable",
    )
    add(
        "--ignore-key",
        action="append",
        default=[],
        metavar="KEY",
        help="leave out this key of a line or a turn; repeatable",
    )
    add(
        "--allow",
        choices=[loss.value for loss in Loss],
        action="append",
        default=[],
        help="accept this loss of text, and count it; repeatable",
    )
    add("--skip-invalid", action="store_true", help="leave out refused lines, and count them")
    return parser


def _check(flags: argparse.Namespace) -> None:
    suffix = ".npy" if flags.chat else ".bin"
    if flags.out.suffix != suffix:
        raise Refusal(f"--out must end with {suffix}")
    if not flags.out.parent.is_dir():
        raise Refusal(f"--out is in {flags.out.parent}, which is not a folder")
    if flags.out.exists():
        raise Refusal(f"{flags.out} exists already")
    if not 1 <= flags.seq_len <= LONGEST_SEQUENCE:
        raise Refusal(f"--seq-len must be at least 1 and at most {LONGEST_SEQUENCE}")
    if flags.chat and (flags.format == "text" or flags.end_of_text):
        raise Refusal("--format text and --end-of-text are for documents, not for --chat")
    if flags.role and not flags.chat:
        raise Refusal("--role needs --chat")
    if flags.pack and not flags.chat:
        raise Refusal("--pack needs --chat; to keep documents apart, train with --document-end")


def _writer(
    out: IO[bytes], scratch: IO[bytes], model: Model, flags: argparse.Namespace, report: Report
) -> ChatWriter | DocumentWriter:
    encoder = Encoder(model.tokenizer, report)
    if flags.chat:
        chat_options = ChatOptions(
            seq_len=flags.seq_len,
            field=flags.field,
            roles=dict(flags.role),
            special_tokens=flags.special_tokens,
            ignored_keys=flags.ignore_key,
        )
        length = flags.seq_len + 1
        rows = PackingWriter(out, length, scratch) if flags.pack else RowWriter(out, length)
        return ChatWriter(rows, model, encoder, chat_options, report)
    options = DocumentOptions(
        format=flags.format,
        field=flags.field,
        end_of_text=flags.end_of_text,
        special_tokens=flags.special_tokens,
        ignored_keys=flags.ignore_key,
        scratch=flags.out.parent,
    )
    return DocumentWriter(out, model, encoder, options, report)


def _prepare(flags: argparse.Namespace, report: Report) -> str:
    _check(flags)
    total = sum(path.stat().st_size for path in flags.files)
    model = load_model(flags.model, report)
    partial = flags.out.with_name(f"{flags.out.name}.{os.getpid()}.partial")
    try:
        with (
            partial.open("wb") as out,
            tempfile.TemporaryFile(dir=flags.out.parent) as scratch,
            tqdm(total=total, unit="B", unit_scale=True, disable=None) as bar,
        ):
            writer = _writer(out, scratch, model, flags, report)
            for path in flags.files:
                writer.add_file(path, read_chunks(path, bar.update))
            summary = writer.finish()
        partial.rename(flags.out)
    finally:
        partial.unlink(missing_ok=True)
    skipped = f"; {report.skipped:,} invalid lines skipped" if report.skipped else ""
    line = f"{flags.out}: {summary}{skipped}"
    if isinstance(writer, ChatWriter):
        return f"{writer.preview}{line}\n{writer.describe_padding()}"
    return line


def run(arguments: list[str]) -> int:
    """Returns the exit status."""
    flags = _parser().parse_args(arguments)
    report = Report([Loss(name) for name in flags.allow], flags.skip_invalid)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    failure = None
    try:
        print(_prepare(flags, report), flush=True)
    except (Refusal, OSError) as error:
        failure = error
    for warning in report.warnings():  # They may explain a failure too.
        print(f"prepare_tokens: warning: {warning}", file=sys.stderr)
    if failure:
        print(f"prepare_tokens: error: {failure}", file=sys.stderr)
    return 2 if failure else 0
