"""`eqsat egraph`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from eqsat import api
from eqsat.cli import display
from eqsat.cli.flags import with_optimizer_flags
from eqsat.cli.inputs import ProgramFile, read_program
from eqsat.saturated import expect_format
from lowering import files


@with_optimizer_flags(without=("measure", "why", "max_growth"))
def egraph(
    file: ProgramFile,
    output: Annotated[
        list[Path] | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="An egglog program (.egg), a serialized e-graph (.json) or a drawing (.dot, .svg); repeatable.",
        ),
    ] = None,
    *,
    options: dict[str, Any],
) -> None:
    """Saturate a program, and write its e-graph."""
    for path in output or ():
        expect_format(path)
        files.expect_writable(path)
    with display.progress() as progress:
        saturated = api.saturate_program(*api.prepared(read_program(file, options), options), progress)
    out = display.console()
    out.print(repr(saturated).removeprefix("<Saturated ").removesuffix(">"))
    for path in output or ():
        saturated.save(path)
        out.print(f"wrote {path}")
