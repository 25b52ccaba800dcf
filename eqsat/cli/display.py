"""Tables and progress on the terminal."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from eqsat.report import summary, wording
from eqsat.report.record import Report
from lowering.units import in_bytes

_QUIET_SECONDS = 2.0  # a log gets a line of progress at most this often
Verbose = Annotated[
    bool,
    typer.Option(
        "--verbose", "-v", help="ONNX: also print the rules that were used, and the search's figures."
    ),
]


def console(*, stderr: bool = False) -> Console:
    """Names from a program are printed as they are, never read as markup."""
    result = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not result.is_terminal:
        result.width = 200
    return result


def table(header: Sequence[str], rows: Sequence[Sequence[str]], *, numeric: bool = True) -> Table:
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for i, title in enumerate(header):
        result.add_column(title, justify="right" if numeric and i else "left", no_wrap=not i)
    for row in rows:
        result.add_row(*row)
    return result


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    errors = console(stderr=True)
    if errors.is_terminal:
        with errors.status("reading") as status:
            yield status.update
        return
    last = time.monotonic()

    def log(message: str) -> None:
        nonlocal last
        if time.monotonic() - last >= _QUIET_SECONDS:
            last = time.monotonic()
            errors.print(message)

    yield log


def print_summary(report: Report, out: Console, *, verbose: bool = False) -> None:
    """An ONNX model's begins with the answer, and has the optimizer's own figures only if `verbose`."""
    if report.answer is not None:
        out.print(
            "\n".join([wording.headline(report), *wording.main_changes(report), wording.sizes(report.answer)])
        )
    if report.answer is None or verbose:
        _print_figures(report, out)
    if report.measured:
        if report.answer is None or verbose:
            out.print(
                table(
                    ["measured", "latency", "speedup", "95% interval"], summary.latency_rows(report.measured)
                )
            )
        out.print("\n".join(summary.verdict(report.measured)))
    if report.why:
        out.print(table(summary.WHY_HEADER, summary.why_rows(report), numeric=False))
    if report.answer is not None:
        for remark in wording.remarks(report):
            out.print(remark)
    elif report.budget_exhausted:
        out.print(f"the budget of {report.budget_exhausted} ran out; this is the best program found so far")
    for warning in report.warnings:
        console(stderr=True).print(f"warning: {warning}")


def _print_figures(report: Report, out: Console) -> None:
    out.print(table(["", "before", "after", "change"], summary.figure_rows(report)))
    out.print(summary.caption(report))
    if report.rules:
        out.print(
            "rules: "
            + ", ".join(f"{r.name} x{r.count}{'' if r.exact else ' (rounding)'}" for r in report.rules)
        )
    if report.duplicates:
        saved = in_bytes(sum(duplicate.bytes_saved for duplicate in report.duplicates))
        out.print(f"values recomputed in several kernels: {len(report.duplicates)}, saving {saved}")
