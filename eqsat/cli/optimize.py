"""`eqsat optimize`."""

from __future__ import annotations

import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from eqsat import api
from eqsat.check import SECONDS
from eqsat.cli import display
from eqsat.cli.flags import with_optimizer_flags
from eqsat.cli.inputs import STANDARD_STREAM, ProgramFile, read_arrays, read_program
from eqsat.cli.verify import CheckTime, report_verdict
from eqsat.report.files import report_text
from eqsat.search.run import Run
from lowering import files
from lowering.errors import EqsatError
from lowering.external_data import is_data_name
from lowering.formats import onnx
from lowering.formats.relay import write_relay
from lowering.ir.program import Program


@with_optimizer_flags()
def optimize(
    file: ProgramFile,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Default: Relay text on standard output; for ONNX, nothing.",
        ),
    ] = None,
    fused: Annotated[
        bool, typer.Option("--fused", help="Write each kernel as a Primitive function.")
    ] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the report, as .json or .html.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Run both programs; if they differ, write nothing.")
    ] = False,
    inputs: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="Check on these inputs.")] = None,
    check_time: CheckTime = SECONDS,
    verbose: display.Verbose = False,
    *,
    options: dict[str, Any],
) -> None:
    """Optimize a program."""
    target = None if str(output) == STANDARD_STREAM else output
    written = [path for path in (target, report) if path is not None]
    if len(set(map(os.path.realpath, written))) < len(written):
        raise EqsatError(f"the program and the report cannot both go to {target}")
    for path in written:
        files.expect_writable(path)
    if report is not None and os.path.realpath(report) == os.path.realpath(file):
        raise EqsatError(f"the report would replace the input, {file}")
    arrays = None if inputs is None else read_arrays(inputs)
    with display.progress() as progress:
        started = time.monotonic()
        program, checked = api.prepared(read_program(file, options), options)
        _expect_room(program, target, report, fused=fused)
        run = Run(program, checked, progress, started)
        checks = check or arrays is not None
        result = api.checked_result(run, arrays, check_time) if checks else api.optimize_program(run)
    prints_program = target is None and (output is not None or not onnx.is_onnx(program))
    out = display.console(stderr=prints_program)
    display.print_summary(result.report, out, verbose=verbose)
    if result.verdict is not None:
        report_verdict(result.verdict, "check passed", "check failed; nothing was written", out)
    with ExitStack() as pending:
        if report is not None:  # written first and put in place last, so that a failure changes neither file
            stream = pending.enter_context(files.replacing(report))
            stream.write(report_text(result, report).encode())
            stream.flush()
        if target is not None:
            api.save(result.program, target, fused=fused)
    if prints_program:
        sys.stdout.write(write_relay(result.program, fused=fused))
    for path in written:
        out.print(f"wrote {path}")
    if target is None and not prints_program:
        out.print("The result was not written. Name a file for it with -o.")


def _expect_room(program: Program, target: Path | None, report: Path | None, *, fused: bool) -> None:
    """What can be said of the outputs' names once the input is known."""
    is_model = target is not None and api.saves_as_onnx(program, target, fused=fused)
    if report is not None:
        files.expect_writable(report, onnx.source_file(program))
        if target is not None and is_model and is_data_name(files.destination(report), target):
            raise EqsatError(
                f"the report cannot go to {report}, a name that is kept for the weights of {target}"
            )
