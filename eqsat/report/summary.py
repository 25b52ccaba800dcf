"""A report's headline figures, as the terminal and the page both show them."""

from __future__ import annotations

from collections.abc import Callable

from eqsat.report.record import ORIGINAL, Measured, Report
from eqsat.targets import TARGETS
from lowering.errors import printable
from lowering.units import in_bytes, in_full, in_time

_UNITS = {"traffic": in_bytes} | {target.model_name: in_time for target in TARGETS if target.model_name}


def cost_unit(report: Report) -> Callable[[float], str]:
    return _UNITS.get(report.cost_model, "{:,.6g}".format)


def figure_rows(report: Report) -> list[list[str]]:
    """A title, then before, after and the change."""

    def row(title: str, name: str, show: Callable[[float], str]) -> list[str]:
        before, after = (getattr(figures, name) for figures in (report.before, report.after))
        return [title, show(before), show(after), f"{after / before - 1:+.1%}" if before else ""]

    rows = [
        row("operators", "operators", in_full),
        row("kernels", "kernels", in_full),
        row("traffic", "traffic", in_bytes),
        row("modelled time", "cost" if cost_unit(report) is in_time else "modelled_ns", in_time),
    ]
    if report.cost_model not in _UNITS:
        rows.append(row(f"{report.cost_model} cost", "cost", in_full))
    return [*rows, ["gap to the bound", "", "no bound" if report.gap is None else f"{report.gap:.2%}", ""]]


def caption(report: Report) -> str:
    bound = "" if report.gap is None else "; the bound is over the candidate kernels"
    target = report.target and f"target: {report.target}; "
    return f"{target}cost model: {report.cost_model}{bound}"


def latency_rows(measured: Measured) -> list[list[str]]:
    """A candidate, its latency, and its speedup over the original with the 95% interval."""
    return [
        [each.name, in_time(each.median_ns), f"{each.speedup:.2f}x", f"{each.low:.2f} to {each.high:.2f}"]
        for each in measured.candidates
    ]


def verdict(measured: Measured) -> list[str]:
    kept = "the model as it was read" if measured.chosen == ORIGINAL else f"the result {measured.chosen!r}"
    lines = [f"Kept {kept}. Threads: {measured.threads}. Noise in the A/A control: {measured.noise:.1%}."]
    if (regions := measured.regions) and regions.changed:
        kinds = {
            "timed": regions.timed,
            "known from earlier runs": regions.cached,
            "not timed": regions.untimed,
        }
        counts = ", ".join(f"{count} {name}" for name, count in kinds.items() if count)
        lines.append(
            f"Changed regions: {regions.changed}, of which {regions.restored} were taken back. Distinct ones: {counts}."
        )
    return lines


WHY_HEADER = ("rule", "outcome", "where", "why")


def why_rows(report: Report) -> list[list[str]]:
    rows = []
    for trace in report.why:
        outcome = trace.outcome + (f" x{trace.count}" if trace.count > 1 else "")
        if trace.extra_cost is not None:
            outcome += f" by {cost_unit(report)(trace.extra_cost)}" if trace.extra_cost else " on a tie"
        place = trace.place if trace.function in ("", "main") else f"@{trace.function}: {trace.place}"
        rows.append([trace.rule, outcome, printable(place), printable(trace.reason)])
    return rows
