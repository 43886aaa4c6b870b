#!/usr/bin/env python3
"""Turns text or chats into a token file for `tessera train`. See docs/prepare-tokens.md."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Once installed, this file is the __main__.py of a zip application that holds the package.
    sys.path.insert(0, str(Path(__file__).resolve().parent))
    # transformers would import PyTorch, which takes seconds and up to a gigabyte, for nothing.
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    try:
        from tessera_prepare import command
    except ImportError as missing:
        if missing.name == "tessera_prepare":
            sys.exit(f"{missing}; copy that folder too, or the installed tessera-prepare-tokens")
        sys.exit(f"{missing}; run: pip install transformers jinja2")

    # As an exception, a signal lets the partial output be removed.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    sys.exit(command.run(sys.argv[1:]))


if __name__ == "__main__":
    main()
