"""`eqsat compare`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from eqsat import api
from eqsat.bench.workloads import named_programs
from eqsat.cli import BAD_INPUT, display
from eqsat.cli.flags import names_in, with_optimizer_flags
from eqsat.cli.inputs import read_arrays, read_program
from eqsat.measure.comparison import Comparison
from eqsat.measure.comparison.chart import CHART_FORMATS, import_matplotlib
from eqsat.measure.comparison.results import output_format
from eqsat.measure.comparison.survey import Survey, survey
from lowering import files
from lowering.ir.program import Program


@with_optimizer_flags(without=("cost_model", "why"))
def compare(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="ONNX, Relay or Python files, folders of them, or - for standard input."
        ),
    ],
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
    judge: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The model that says which plan is best. Default: the clock, or the target's.",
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
    """Show what each cost model chooses, and its regret against the best plan."""
    for path in output or ():
        if output_format(path) in CHART_FORMATS:
            import_matplotlib()
        files.expect_writable(path)
    arrays = None if inputs is None else read_arrays(inputs)
    names = cost_models and names_in(cost_models)
    keywords = options | {
        "cost_models": names or None, "cost_model": cost_model, "measure": measure, "threads": threads,
        "inputs": arrays, "judge": judge,
    }  # fmt: skip
    with display.progress() as progress:

        def compared(name: str, read: Callable[[], Program]) -> Comparison:
            return api.compared(read(), keywords, lambda message: progress(f"{name}: {message}"))

        found = named_programs(paths, partial(read_program, keywords=options))
        work = {name: partial(compared, name, read) for name, read in found.items()}
        comparison = survey(work) if len(work) > 1 or paths[0].is_dir() else work.popitem()[1]()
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
    if isinstance(comparison, Survey) and comparison.failures:
        raise typer.Exit(BAD_INPUT)
