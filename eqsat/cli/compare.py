"""`eqsat compare`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from eqsat import api
from eqsat.cli import display
from eqsat.cli.flags import with_optimizer_flags
from eqsat.cli.inputs import ProgramFile, read_arrays, read_program
from eqsat.measure.comparison import compare_program
from eqsat.measure.comparison.chart import CHART_FORMATS, import_matplotlib
from eqsat.measure.comparison.results import output_format
from eqsat.search.run import Run
from lowering import files


@with_optimizer_flags(without=("cost_model", "why"))
def compare(
    file: ProgramFile,
    cost_models: Annotated[
        list[str] | None,
        typer.Option(
            "--cost-models",
            metavar="NAME,...",
            help="The models to compare: names, file.py:Class or module:Class. Default: every built-in one.",
        ),
    ] = None,
    cost_model: Annotated[str | None, typer.Option(metavar="NAME", help="Add this model to them.")] = None,
    measure: Annotated[
        bool, typer.Option("--measure", help="Time each plan: natively, or in ONNX Runtime for ONNX.")
    ] = False,
    threads: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Plan for this many threads, and measure on them. Default: measure on one."
        ),
    ] = None,
    inputs: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="Measure on these inputs.")] = None,
    output: Annotated[
        list[Path] | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write .json, .csv or a chart (.svg, .png, .pdf); repeatable.",
        ),
    ] = None,
    *,
    options: dict[str, Any],
) -> None:
    """Saturate once, and show what each cost model chooses."""
    for path in output or ():
        if output_format(path) in CHART_FORMATS:
            import_matplotlib()
        files.expect_writable(path)
    arrays = None if inputs is None else read_arrays(inputs)
    names = cost_models and [name.strip() for item in cost_models for name in item.split(",")]
    with display.progress() as progress:
        run = Run(
            *api.prepared(
                read_program(file, options), options | {"cost_model": cost_model, "threads": threads}
            ),
            progress,
        )
        comparison = compare_program(run, names or None, measure=measure, inputs=arrays)
    out = display.console()
    for header, rows in comparison.tables():
        out.print(display.table(header, rows))
        out.print()
    out.print("\n".join(comparison.notes()))
    for warning in comparison.warnings:
        display.console(stderr=True).print(f"warning: {warning}")
    for path in output or ():
        comparison.save(path)
        out.print(f"wrote {path}")
