"""Programs and arrays that the command line names."""

from __future__ import annotations

import sys
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from eqsat import api
from eqsat.rules import builtin_rules
from eqsat.rules.language import Rule
from eqsat.user_code import definitions
from lowering import files
from lowering.errors import EqsatError
from lowering.formats.relay import read_relay
from lowering.ir.dtypes import Array
from lowering.ir.program import Program
from lowering.limits import MAX_RUN_BYTES

STANDARD_STREAM = "-"
ProgramFile = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help="An ONNX model, Relay text, - for standard input, or Python that defines `program`.",
    ),
]


RuleFiles = Annotated[
    list[Path] | None,
    typer.Option("--rules", metavar="FILE.py", help="Load a file's operators and rules; repeatable."),
]


def read_program(path: Path, keywords: Mapping[str, Any] | None = None) -> Program:
    if str(path) == STANDARD_STREAM:
        if sys.stdin is None:
            raise EqsatError("cannot read <stdin>: it is closed")
        with files.os_errors("read", "<stdin>"):
            return read_relay(files.read_stream(sys.stdin.buffer, "<stdin>"), "<stdin>")
    if path.suffix == ".py":
        from eqsat.bench.workloads import named_programs

        first, *others = (found := named_programs([path])).values()
        if others:
            raise EqsatError(f"{path} defines {len(found)} programs, and this command takes one")
        return first()
    return api.load_for(path, keywords or {})


def read_rules(paths: Iterable[Path]) -> list[Rule]:
    """Every rule that the files define or import. Running them also makes their operators known."""
    found = (value for path in paths for value in definitions(path, "rules").values())
    built_in = builtin_rules().values()
    return list(dict.fromkeys(value for value in found if isinstance(value, Rule) and value not in built_in))


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        with files.os_errors("read", path), path.open("rb") as stream, np.load(stream) as archive:
            # A small archive can unpack to any size.
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_RUN_BYTES:
                raise EqsatError(f"{path} unpacks to more than the limit of {MAX_RUN_BYTES >> 30} GiB")
            return dict(archive)
    except EqsatError:
        raise
    except (ValueError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise EqsatError(f"{path} is not an .npz file of arrays named after the inputs") from None
