"""Tables and progress on the terminal."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table

from eqsat.report import CLEAN_UP, ORIGINAL, Measured, Report
from eqsat.units import in_bytes, in_time

_QUIET_SECONDS = 2.0  # a log gets a line of progress at most this often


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


def print_summary(report: Report, out: Console) -> None:
    def row(title: str, name: str, show: Callable[[float], str]) -> list[str]:
        before, after = (getattr(figures, name) for figures in (report.before, report.after))
        return [title, show(before), show(after), f"{after / before - 1:+.1%}" if before else ""]

    rows = [
        row("operators", "operators", "{:,}".format),
        row("kernels", "kernels", "{:,}".format),
        row("traffic", "traffic", in_bytes),
        row("modelled time", "modelled_ns", in_time),
    ]
    if report.cost_model == "onnxruntime":
        rows[-1] = row("modelled time", "cost", in_time)
    elif report.cost_model not in ("traffic", "roofline"):
        rows.append(row(f"{report.cost_model} cost", "cost", "{:,.0f}".format))
    rows.append(["gap to the bound", "", "unknown" if report.gap is None else f"{report.gap:.2%}", ""])
    out.print(table(["", "before", "after", "change"], rows))
    out.print(f"cost model: {report.cost_model}; the bound is over the candidate kernels")
    if report.rules:
        out.print(
            "rules: "
            + ", ".join(f"{r.name} x{r.count}{'' if r.exact else ' (rounding)'}" for r in report.rules)
        )
    if report.duplicates:
        saved = in_bytes(sum(duplicate.bytes_saved for duplicate in report.duplicates))
        out.print(f"values recomputed in several kernels: {len(report.duplicates)}, saving {saved}")
    if report.budget_exhausted:
        out.print(f"the budget of {report.budget_exhausted} ran out; this is the best program found so far")
    if report.measured:
        _print_measured(report.measured, out)
    for warning in report.warnings:
        console(stderr=True).print(f"warning: {warning}")


def _print_measured(measured: Measured, out: Console) -> None:
    rows = [
        [each.name, in_time(each.median_ns), f"{each.speedup:.2f}x", f"{each.low:.2f} to {each.high:.2f}"]
        for each in measured.candidates
    ]
    out.print(table(["measured", "latency", "speedup", "95% interval"], rows))
    out.print(f"threads: {measured.threads}; noise in the A/A control: {measured.noise:.1%}")
    kept = {CLEAN_UP: "the plain clean-up", ORIGINAL: "the model as it was read"}.get(
        measured.chosen, f"the extraction {measured.chosen!r}"
    )
    out.print(f"kept {kept}" if measured.faster else f"nothing beats the original beyond noise; kept {kept}")
