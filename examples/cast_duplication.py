"""Draws cast duplication before and after, as the README shows it. Needs Graphviz.

    python examples/cast_duplication.py docs/images/cast-duplication.svg

An int8 tensor is widened once and read by two reductions. Casting it again in each of them moves fewer bytes.
"""

from __future__ import annotations

import re
import sys
from pathlib import Path

import eqsat
from eqsat import ops
from lowering.formats.dot import largest_stored, render_svg, write_dot
from lowering.units import in_bytes

MARGIN, TITLE = 20, 44


def optimized() -> eqsat.Result:
    wide = ops.cast(eqsat.var("x", (1024, 1024), "int8"), "float32")
    return eqsat.optimize([ops.sum(wide, axis=0), ops.sum(wide, axis=1)], cost_model="traffic")


def side_by_side(drawings: dict[str, str]) -> str:
    parts, left, tallest = [], MARGIN, 0
    for title, svg in drawings.items():
        size = re.findall(r'width="(\d+)pt" height="(\d+)pt"', svg)[0]
        width, height = map(int, size)
        placed = f'x="{left}" y="{TITLE}" width="{width}" height="{height}"'
        parts.append(
            f'<text x="{left + width / 2}" y="30" text-anchor="middle" font-size="14">{title}</text>'
        )
        parts.append(re.sub(r'width="\d+pt" height="\d+pt"', placed, svg, count=1))
        left, tallest = left + width + 2 * MARGIN, max(tallest, height)
    width, height = left - MARGIN, tallest + TITLE + MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}pt" viewBox="0 0 {width} {height}" '
        'font-family="Helvetica,Arial,sans-serif">\n<rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(parts)
        + "</svg>\n"
    )


def main() -> None:
    path = Path(sys.argv[1] if len(sys.argv) > 1 else "cast-duplication.svg")
    result = optimized()
    widest = largest_stored(result.before, result.program)
    sides = [("Before", result.before, result.report.before), ("After", result.program, result.report.after)]
    drawings = {
        f"{when}: {figures.kernels} kernels move {in_bytes(figures.traffic)}": render_svg(
            write_dot(program, widest=widest)
        )
        for when, program, figures in sides
    }
    path.write_text(side_by_side(drawings), encoding="utf-8")
    print(*drawings, f"wrote {path}", sep="\n")


if __name__ == "__main__":
    main()
