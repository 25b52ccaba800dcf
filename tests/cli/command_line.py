"""Running the command line: in this process, or in one of its own where signals or limits matter."""

from __future__ import annotations

import io
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from eqsat.cli import main

CLIPPED = """def @main(%x: Tensor[(4, 8), uint8]) {
  clip(transpose(cast(%x, dtype="float32")), a_min=0f, a_max=255f)
}
"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def command(*arguments: object, stdin: bytes = b"") -> Outcome:
    """An exception that would be a traceback fails the test."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    given = io.TextIOWrapper(io.BytesIO(stdin))
    with redirect_stdout(out), redirect_stderr(err), mock.patch("sys.stdin", given):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = int(exit.code or 0)
    return Outcome(status, out.getvalue(), err.getvalue())


def process(prelude: str, *arguments: object, **streams: Any) -> subprocess.Popen[str]:
    """`prelude` is Python that runs once eqsat is imported, before the command."""
    script = f"import eqsat.cli\n{prelude}\neqsat.cli.main()"
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    return subprocess.Popen([sys.executable, "-c", script, *map(str, arguments)], encoding="utf-8", **streams)


def finished(child: subprocess.Popen[str]) -> Outcome:
    try:
        out, err = child.communicate(timeout=120)
    finally:
        child.kill()
    return Outcome(child.returncode, out, err)


def saved(folder: Path, text: str = CLIPPED, name: str = "in.relay") -> Path:
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name
