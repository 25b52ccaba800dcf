"""A Program as a piece of HTML that needs no script, style sheet or network."""

from __future__ import annotations

import html
import itertools
from collections.abc import Iterator, Sequence

from lowering.errors import EqsatError, printable
from lowering.formats import dot
from lowering.ir.expr import CONST, VAR, Expr
from lowering.ir.operator import Kind
from lowering.ir.program import Function, Program

MAX_DRAWN = 120  # operators; a larger drawing is harder to read than a list
_LAYOUT_SECONDS = 10
_FRAME = "max-height:640px;overflow:auto;background:#fff;color:#222;border:1px solid #ddd;padding:8px"


def escape(value: object) -> str:
    return html.escape(printable(str(value)))


def program_html(program: Program) -> str:
    return programs_html([program], max_lines=500)[0]


def programs_html(programs: Sequence[Program], *, max_lines: int) -> list[str]:
    """Drawings to one scale if all are small and Graphviz is installed; otherwise lists of their kernels."""
    views = _drawings(programs) or [_listing(program, max_lines) for program in programs]
    return [f'<div style="{_FRAME}">{view}</div>' for view in views]


def _drawings(programs: Sequence[Program]) -> list[str]:
    if any(sum(len(f.operators) for f in program.functions) > MAX_DRAWN for program in programs):
        return []
    widest = dot.largest_stored(*programs)
    try:
        drawn = [dot.render_svg(dot.write_dot(p, widest=widest), seconds=_LAYOUT_SECONDS) for p in programs]
    except EqsatError:
        return []
    fitted = '<svg style="display:block;margin:auto;max-width:100%;height:auto"'
    return [svg.replace("<svg", fitted, 1) for svg in drawn]


def _listing(program: Program, max_lines: int) -> str:
    lines = (line for function in program.functions for line in _function_lines(function))
    shown = list(itertools.islice(lines, max_lines))
    if rest := sum(1 for _ in lines):
        shown.append(f"... and {rest:,} more lines")
    style = "margin:0;font:12px/1.6 monospace;white-space:pre-wrap;text-indent:2em hanging each-line"
    return f'<pre style="{style};background:none;color:inherit">' + "\n".join(shown) + "</pre>"


def _function_lines(function: Function) -> Iterator[str]:
    """A line for each kernel: its operators, what it reads, and the type that it stores."""
    names: dict[Expr, str] = {}
    numbers = itertools.count()
    yield f"<b>@{escape(function.name)}</b>"
    for step in function.steps:
        root = step[-1]
        if root.op is VAR or root.op is CONST:
            names[root] = dot.caption(root)
            if root.op is VAR or root is function.result:
                yield f"{escape(names[root])}: {_type(root)}"
            continue
        names[root] = f"#{next(numbers)}"
        read = dict.fromkeys(x for node in step for x in node.operands if x not in step)
        operands = ", ".join(names[x] for x in read if x.op is not CONST or x.rank)
        body = escape(", ".join(map(dot.caption, step)))
        boxed = f"[{body}]" if function.kernels and root.op.kind is not Kind.FREE else body
        yield f"{names[root]} = {boxed}({escape(operands)}): {_type(root)}"


def _type(node: Expr) -> str:
    return f'<span style="background:{dot.colours(node)[0]}">{escape(node.type)}</span>'
