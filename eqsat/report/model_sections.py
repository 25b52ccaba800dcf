"""The parts of an ONNX model's report, each as HTML, in ONNX's names."""

from __future__ import annotations

from eqsat.report import wording
from eqsat.report.markup import Markup, bar, folded, note, table, with_code
from eqsat.report.record import Answer, Change, OperatorTime, Report
from eqsat.report.sketches import sketch
from lowering.formats.html import escape
from lowering.units import in_time

_CHARTED = 10
_OPEN_CHANGES, _MOST_CHANGES = 6, 40


def opening(report: Report, answer: Answer) -> str:
    remarks = (note(text, "warning") for text in (*wording.remarks(report), *report.warnings))
    return (
        note(wording.headline(report), "headline") + note(wording.sizes(answer), "plain") + "".join(remarks)
    )


def parts(report: Report, answer: Answer) -> list[tuple[str, str]]:
    found = {
        "Time by operator": _time_chart(answer),
        "Changes": _changes(report, answer),
        "Costliest nodes": _costliest(answer),
    }
    return [(title, body) for title, body in found.items() if body]


def _time_chart(answer: Answer) -> str:
    charted, rest = list(answer.operators[:_CHARTED]), answer.operators[_CHARTED:]
    if rest:
        times = sum(each.before_ns for each in rest), sum(each.after_ns for each in rest)
        charted.append(OperatorTime(rest[0].operator if len(rest) == 1 else f"{len(rest)} others", *times))
    longest = max((max(each.before_ns, each.after_ns) for each in charted), default=0)
    if not longest:
        return ""

    def one(ns: float, kind: str) -> str:
        label = in_time(ns) if ns else "none"
        return f'<div><i class="{kind}" style="width:{70 * ns / longest:.1f}%"></i>{label}</div>'

    rows = (
        f"<b>{escape(each.operator)}</b><div>{one(each.before_ns, 'before')}{one(each.after_ns, 'after')}</div>"
        for each in charted
    )
    legend = (
        f'<p class="note"><i class="before key"></i>before, {in_time(answer.before_ns)}'
        f'<i class="after key"></i>after, {in_time(answer.after_ns)}</p>'
    )
    method = "Predicted times. A fused kernel counts for its main operator; eqsat profile measures them."
    return f'{legend}<div class="times">{"".join(rows)}</div>{note(method)}'


def _changes(report: Report, answer: Answer) -> str:
    if not answer.changes:
        return note(
            "No node was rewritten. Reading a model only removes shape arithmetic, dead nodes and the like."
        )
    cards = [_change(change, share, report) for change, share in wording.shares(answer)[:_MOST_CHANGES]]
    rest, beyond = cards[_OPEN_CHANGES:], len(answer.changes) - len(cards)
    more = "".join(rest) + note(f"The last {beyond:,} are only in the JSON report.") * bool(beyond)
    return "".join(cards[:_OPEN_CHANGES]) + folded(f"{len(rest) + beyond:,} smaller changes", more) * bool(
        rest
    )


def _change(change: Change, share: float, report: Report) -> str:
    old, new = wording.operator_counts(change.before), wording.operator_counts(change.after)
    gain = (
        f"Saves {in_time(change.saved_ns)}, {share:.0%} of the predicted gain."
        if change.saved_ns >= 1
        else "No gain is predicted for it alone."
    )
    places = f" It is made in {change.count:,} places, of which this one gains most." * (change.count > 1)
    known = {rule.name: rule.reason for rule in report.rules}
    reasons = (
        f'<li>{with_code(known[name])} <code class="note">{escape(name)}</code></li>'
        for name in change.rules[:3]
        if name in known
    )
    heading = escape(wording.title(change)).replace("-&gt;", "\N{RIGHTWARDS ARROW}")
    count = f' <span class="count">\N{MULTIPLICATION SIGN}{change.count:,}</span>' * (change.count > 1)
    return (
        f'<section class="change"><h3>{heading}{count}</h3>{note(gain + places, "plain")}<ul>{"".join(reasons)}</ul>'
        f'<div class="pair"><div><b>Before</b>{sketch(change.before, old - new, "removed")}</div>'
        f"<div><b>After</b>{sketch(change.after, new - old, 'added')}</div></div></section>"
    )


def _costliest(answer: Answer) -> str:
    most = max((each.ns for each in answer.costliest), default=0)
    rows = [
        [
            Markup(f'<span class="name">{escape(each.name)}</span>'),
            ", ".join(each.operators),
            each.type,
            in_time(each.ns),
            f"{each.ns / (answer.after_ns or 1):.1%}",
            bar(each.ns, most),
        ]
        for each in answer.costliest
    ]
    intro = note("The kernels of the result that are predicted to take longest.")
    return intro + table(["node", "operators", "result", ">time", ">share", ""], rows) if rows else ""
