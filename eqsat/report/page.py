"""Results as HTML: a page for a browser, and a fragment for a notebook. Neither runs or loads anything."""

from __future__ import annotations

from eqsat.report import model_sections, sections
from eqsat.report.markup import PAGE_STYLE, STYLE, folded
from eqsat.report.record import Report
from lowering.ir.program import Program

# Of each program. A notebook keeps its outputs in its own file, so it gets fewer.
_PAGE_LINES, _NOTEBOOK_LINES = 20_000, 300


def result_html(report: Report, before: Program, after: Program) -> str:
    """The figures and both programs, with the rest of the report folded away."""
    details = "".join(folded(title, body) for title, body in sections.details(report))
    if answer := report.answer:
        own = "".join(folded(title, body) for title, body in model_sections.parts(report, answer))
        return f'<div class="eqsat"><style>{STYLE}</style>{model_sections.opening(report, answer)}{own}{details}</div>'
    programs = sections.programs(before, after, _NOTEBOOK_LINES)
    return f'<div class="eqsat"><style>{STYLE}</style>{sections.summary(report)}{programs}{details}</div>'


def result_page(report: Report, before: Program, after: Program) -> str:
    return _page(report, "" if report.answer else sections.programs(before, after, _PAGE_LINES))


def report_page(report: Report) -> str:
    """A stored report has no programs to draw."""
    return _page(report, "")


def _page(report: Report, programs: str) -> str:
    parts = ([("Before and after", programs)] if programs else []) + sections.details(report)
    opening = sections.summary(report)
    if answer := report.answer:
        opening, parts = model_sections.opening(report, answer), model_sections.parts(report, answer) + parts
    links = " ".join(f'<a href="#part{i}">{title}</a>' for i, (title, _) in enumerate(parts))
    body = "\n".join(f'<h2 id="part{i}">{title}</h2>\n{content}' for i, (title, content) in enumerate(parts))
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>eqsat report</title>
<style>{PAGE_STYLE}{STYLE}</style>
</head>
<body class="eqsat">
<h1>eqsat report</h1>
{opening}
<nav>{links}</nav>
{body}
</body>
</html>
"""
