"""Tables, bars and a line chart. Every string is escaped on its way in, unless it is `Markup` already."""

from __future__ import annotations

import re
from collections.abc import Sequence

from lowering.formats.html import escape

OPEN_ROWS, MAX_ROWS = 15, 500

# Scoped to one class, and with no colour for text, so that it suits a notebook of either theme.
STYLE = """
.eqsat { font: 14px/1.45 system-ui, sans-serif }
.eqsat table { border-collapse: collapse; margin: 8px 0; display: block; overflow-x: auto }
.eqsat th, .eqsat td { padding: 3px 16px 3px 0; border-bottom: 1px solid #8884; text-align: left }
.eqsat td { vertical-align: top; overflow-wrap: break-word; max-width: 44em }
.eqsat .number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.eqsat .bar { display: inline-block; height: 9px; background: #3b76cf }
.eqsat .note { opacity: .75; margin: 4px 0 }
.eqsat .warning { border-left: 4px solid #e8792b; padding-left: 8px }
.eqsat .pair { display: flex; flex-wrap: wrap; gap: 16px; margin: 8px 0 }
.eqsat .pair > div { flex: 1 1 360px; min-width: 0 }
.eqsat summary { cursor: pointer; margin: 4px 0 }
.eqsat .chart { max-width: 100%; font-size: 12px; fill: currentColor }
.eqsat .headline { font-size: 20px; line-height: 1.3; font-weight: 600; margin: 12px 0 6px }
.eqsat p, .eqsat h3, .eqsat .name, .eqsat .times b { overflow-wrap: anywhere }
.eqsat .plain, .eqsat .change ul { margin: 4px 0 }
.eqsat .times { display: grid; grid-template-columns: fit-content(40%) 1fr; gap: 6px 12px; align-items: center }
.eqsat .times div { font-size: 12px; line-height: 14px; white-space: nowrap }
.eqsat .before, .eqsat .after { display: inline-block; height: 10px; margin-right: 6px; background: #a0a6b0 }
.eqsat .after { background: #3b76cf }
.eqsat .key { width: 10px } .eqsat .after.key { margin-left: 16px }
.eqsat .change { border: 1px solid #8886; border-radius: 6px; padding: 10px 14px; margin: 12px 0 }
.eqsat .change h3 { font-size: 15px; margin: 0 }
.eqsat .count { background: #8883; border-radius: 9px; padding: 1px 8px; font-weight: normal; white-space: nowrap }
.eqsat .sketch { display: block; max-width: 100%; font: 10px ui-monospace, monospace; fill: currentColor }
.eqsat .sketch .operator { font: 600 12px system-ui, sans-serif }
.eqsat .sketch path { fill: none; stroke: #888; stroke-width: 1.3; stroke-linejoin: round }
.eqsat .sketch rect { fill: #8882; stroke: #888 }
.eqsat .sketch .value rect { fill: none; stroke-dasharray: 3 3 }
.eqsat .sketch .removed rect { fill: #e8792b33; stroke: #e8792b }
.eqsat .sketch .added rect { fill: #3b76cf33; stroke: #3b76cf }
"""
PAGE_STYLE = """
body { max-width: 1200px; margin: 24px auto; padding: 0 16px; color: #222; background: #fff }
h1 { font-size: 24px; margin: 0 0 4px } h2 { font-size: 18px; margin: 28px 0 4px }
nav { margin-top: 12px } nav a { margin-right: 12px; color: #2a5db0; display: inline-block }
"""


class Markup(str):
    """HTML, as opposed to text."""


def _cell(tag: str, content: object, numeric: bool) -> str:
    opening = f'<{tag} class="number">' if numeric else f"<{tag}>"
    return f"{opening}{content if isinstance(content, Markup) else escape(content)}</{tag}>"


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """A title that starts with `>` marks a column of numbers. Rows past the first few are folded away."""
    numeric = [title.startswith(">") for title in header]
    head = "".join(_cell("th", title.removeprefix(">"), n) for title, n in zip(header, numeric, strict=True))

    def part(some: Sequence[Sequence[object]]) -> str:
        cells = ("".join(_cell("td", x, n) for x, n in zip(row, numeric, strict=True)) for row in some)
        return f"<table><tr>{head}</tr>\n" + "".join(f"<tr>{row}</tr>\n" for row in cells) + "</table>"

    if len(rows) <= OPEN_ROWS:
        return part(rows)
    rest = part(rows[OPEN_ROWS:MAX_ROWS])
    if len(rows) > MAX_ROWS:
        rest += note(f"The last {len(rows) - MAX_ROWS:,} are only in the JSON report.")
    return part(rows[:OPEN_ROWS]) + folded(f"{len(rows) - OPEN_ROWS:,} more", rest)


def folded(title: str, body: str) -> str:
    return f"<details><summary>{escape(title)}</summary>{body}</details>"


def note(text: str, kind: str = "note") -> str:
    return f'<p class="{kind}">{escape(text)}</p>'


def with_code(text: str) -> Markup:
    """Text in which backticks mark code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text)))


def bar(value: float, longest: float) -> Markup:
    return Markup(f'<span class="bar" style="width:{120 * value / longest if longest else 0:.0f}px"></span>')


def line_chart(values: Sequence[int], x_title: str) -> str:
    """The values over their positions, from zero up."""
    left, top, width, height = 64, 10, 480, 130
    highest, last, bottom = max(*values, 1), max(len(values) - 1, 1), top + height
    points = [(left + width * i / last, bottom - height * value / highest) for i, value in enumerate(values)]
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    labels = [
        (left - 6, top + 4, "end", f"{highest:,}"),
        (left - 6, bottom + 4, "end", "0"),
        (left, bottom + 16, "middle", "0"),
        (left + width / 2, bottom + 16, "middle", x_title),
        (left + width, bottom + 16, "middle", f"{last:,}"),
    ]
    return (
        f'<svg class="chart" role="img" width="570" viewBox="0 0 570 {bottom + 24}">'
        f'<path d="M{left},{top}V{bottom}h{width}" fill="none" stroke="#888"/>'
        f'<polyline points="{path}" fill="none" stroke="#3b76cf" stroke-width="2"/>'
        f'<circle cx="{points[-1][0]:.1f}" cy="{points[-1][1]:.1f}" r="3" fill="#3b76cf"/>'
        + "".join(
            f'<text x="{x}" y="{y}" text-anchor="{at}">{escape(text)}</text>' for x, y, at, text in labels
        )
        + "</svg>"
    )
