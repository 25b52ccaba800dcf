"""The parts of a report, each as HTML."""

from __future__ import annotations

import itertools
import json
from collections import Counter
from collections.abc import Sequence

from eqsat.report.markup import bar, line_chart, note, table, with_code
from eqsat.report.record import Report
from eqsat.report.summary import WHY_HEADER, caption, cost_unit, figure_rows, latency_rows, verdict, why_rows
from lowering.formats.html import programs_html
from lowering.ir.program import Program
from lowering.units import in_bytes, in_full, in_time


def summary(report: Report) -> str:
    warnings = list(report.warnings)
    if report.budget_exhausted:
        warnings.append(f"The budget of {report.budget_exhausted} ran out; this is the best program found.")
    return (
        table(["", ">before", ">after", ">change"], figure_rows(report))
        + note(caption(report))
        + "".join(note(warning, "warning") for warning in warnings)
    )


def programs(before: Program, after: Program, max_lines: int) -> str:
    views = programs_html([before, after], max_lines=max_lines)
    legend = (
        "A box is a kernel, an edge is as wide as the bytes that it moves, and colours are dtypes."
        if "<svg" in views[0]
        else "A line in brackets is a kernel: its operators, what it reads, and the type that it stores."
    )
    return note(
        legend
    ) + '<div class="pair"><div><b>Before</b>{}</div><div><b>After</b>{}</div></div>'.format(*views)


def details(report: Report) -> list[tuple[str, str]]:
    """Each part that has something to say, with its title."""
    of_kernels = {
        "Recomputed values": _duplicates,
        "Operator counts": _operator_counts,
        "Remaining traffic": _traffic,
        "Costliest kernels": _kernels,
    }
    parts = {
        "Measured latency": _measured,
        "Rules": _rules,
        "Where rules matched": _why,
        "Promises": _promises,
        **({} if report.answer else of_kernels),  # they have the optimizer's names for operators
        "E-graph growth": _growth,
        "Time spent": _seconds,
    }
    return [(title, body) for title, part in parts.items() if (body := part(report))]


def _why(report: Report) -> str:
    return table(WHY_HEADER, why_rows(report)) if report.why else ""


def _rules(report: Report) -> str:
    if not report.rules:
        return note("The chosen program rests on no rewrite.")
    rows = [
        [r.name, in_full(r.count), "exact" if r.exact else "changes rounding", with_code(r.reason)]
        for r in report.rules
    ]
    rounding = ", ".join(rule.name for rule in report.rules if not rule.exact)
    effect = f"These can change rounding: {rounding}." if rounding else "None of them changes rounding."
    return note(f"The rules behind the chosen program. {effect}") + table(
        ["rule", ">uses", "kind", "why"], rows
    )


def _promises(report: Report) -> str:
    rows = [[name, json.dumps(value, ensure_ascii=False)] for name, value in report.promises.items()]
    intro = note("The result equals the input only while these hold.")
    return intro + table(["promise", "value"], rows) if rows else ""


def _duplicates(report: Report) -> str:
    ordered = sorted(report.duplicates, key=lambda each: -each.bytes_saved)
    rows = [[f"@{d.function}", d.operator, d.type, d.copies, in_bytes(d.bytes_saved)] for d in ordered]
    intro = note("Each is computed in several kernels. The saving is against storing it once and reading it.")
    return intro + table(["function", "operator", "type", ">copies", ">saved"], rows) if rows else ""


def _operator_counts(report: Report) -> str:
    before, after = Counter(report.before.operator_counts), Counter(report.after.operator_counts)
    names = sorted({*before, *after}, key=lambda n: (-abs(after[n] - before[n]), -after[n], n))
    rows = [
        [
            n,
            in_full(before[n]),
            in_full(after[n]),
            f"{after[n] - before[n]:+,}" if after[n] != before[n] else "",
        ]
        for n in names
    ]
    return table(["operator", ">before", ">after", ">change"], rows) if rows else ""


def _chain(operators: Sequence[str]) -> str:
    runs = [(name, len(list(run))) for name, run in itertools.groupby(operators)]
    shown = ", ".join(name if count == 1 else f"{name} x{count}" for name, count in runs[:16])
    return shown if len(runs) <= 16 else f"{shown}, ... ({len(operators)} operators)"


def _traffic(report: Report) -> str:
    counts: Counter[tuple[str, ...]] = Counter()
    traffic: Counter[tuple[str, ...]] = Counter()
    for kernel in report.kernels:
        if kernel.traffic:
            counts[kernel.operators] += 1
            traffic[kernel.operators] += kernel.traffic
    total, most = traffic.total(), max(traffic.values(), default=0)
    rows = [
        [
            _chain(operators),
            in_full(counts[operators]),
            in_bytes(size),
            f"{size / total:.1%}",
            bar(size, most),
        ]
        for operators, size in traffic.most_common()
    ]
    intro = note("Kernels with the same operators are counted together.")
    return intro + table(["operators", ">kernels", ">traffic", ">share", ""], rows) if rows else ""


def _kernels(report: Report) -> str:
    show = cost_unit(report)
    most = max((kernel.cost for kernel in report.kernels), default=0)
    rows = [
        [
            f"@{k.function}",
            _chain(k.operators),
            k.type,
            n,
            in_bytes(k.traffic),
            show(k.cost),
            bar(k.cost, most),
        ]
        for k, n in Counter(report.kernels).items()
    ]
    header = ["function", "operators", "result", ">kernels", ">traffic each", ">cost each", ""]
    return table(header, rows) if rows else ""


def _measured(report: Report) -> str:
    if report.measured is None:
        return ""
    header = ["candidate", ">median", ">speedup over the original", ">95% interval"]
    return table(header, latency_rows(report.measured)) + "".join(map(note, verdict(report.measured)))


def _growth(report: Report) -> str:
    parts = []
    for search in (search for search in report.searches if search.growth):
        ending = "saturated" if search.stopped == "saturated" else f"the budget of {search.stopped} ran out"
        sizes = f"from {search.growth[0]:,} to {search.growth[-1]:,} nodes, with {search.classes:,} e-classes"
        parts += [note(f"@{search.function}: {sizes}; {ending}."), line_chart(search.growth, "iteration")]
    return "".join(parts)


def _seconds(report: Report) -> str:
    most = max(report.seconds.values(), default=0)
    rows = [[phase, in_time(1e9 * seconds), bar(seconds, most)] for phase, seconds in report.seconds.items()]
    return table(["phase", ">time", ""], rows) if rows else ""
