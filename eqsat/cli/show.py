"""`eqsat show`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from eqsat.cli import display
from eqsat.cli.inputs import STANDARD_STREAM, read_program
from eqsat.report.files import is_page, read_report
from eqsat.report.page import report_page
from lowering import files
from lowering.errors import EqsatError
from lowering.formats.dot import render_svg, write_dot


def show(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="A .relay or .onnx file, - for Relay text on standard input, or a .json report.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .dot or .svg file; for a report, .html. Default: DOT or a table on standard output.",
        ),
    ] = None,
    verbose: display.Verbose = False,
) -> None:
    """Draw a program: kernels as boxes, edges as wide as their bytes, dtypes by colour."""
    target = None if str(output) == STANDARD_STREAM else output
    if file.suffix.lower() == ".json":
        _show_report(file, target, verbose=verbose)
    elif target is None:
        sys.stdout.write(write_dot(read_program(file)))
    elif target.suffix.lower() in (".dot", ".gv", ".svg"):
        dot = write_dot(read_program(file))
        files.write_text(target, render_svg(dot) if target.suffix.lower() == ".svg" else dot)
    else:
        raise EqsatError(f"cannot write {target}: a drawing's name ends in .dot or .svg")


def _show_report(file: Path, target: Path | None, *, verbose: bool) -> None:
    if target is None:
        display.print_summary(read_report(file), display.console(), verbose=verbose)
    elif is_page(target):
        files.write_text(target, report_page(read_report(file)))
    else:
        raise EqsatError(f"cannot write {target}: a report's page has a name that ends in .html")
