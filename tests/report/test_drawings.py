"""Programs as DOT and SVG."""

from __future__ import annotations

import re
import shutil
from xml.etree import ElementTree

import pytest

import eqsat
from eqsat import ops
from lowering.errors import printable
from lowering.formats.dot import COLOURS, render_svg, write_dot
from lowering.ir.dtypes import DTYPES
from lowering.ir.program import as_program


def widths(dot: str) -> list[float]:
    return [float(width) for width in re.findall(r"penwidth=([\d.]+)", dot)]


def test_kernels_are_boxes_and_their_inner_edges_move_nothing() -> None:
    wide = ops.cast(eqsat.var("x", (64, 64), "int8"), "float32")
    result = eqsat.optimize([ops.sum(wide, axis=0), ops.sum(wide, axis=1)], cost_model="traffic")
    before, after = write_dot(result.before), write_dot(result.program)
    assert (before.count("subgraph cluster"), before.count("not stored")) == (3, 0)
    assert (after.count("subgraph cluster"), after.count("not stored")) == (2, 2)


def test_edges_are_as_wide_as_their_bytes() -> None:
    program = as_program(-ops.cast(ops.cast(eqsat.var("x", 100, "int8"), "int16"), "float32"))
    assert widths(write_dot(program)) == [3, 6, 12]
    assert widths(write_dot(program, widest=800)) == [1.5, 3, 6]


def test_each_dtype_has_a_colour_of_its_own() -> None:
    dot = write_dot(as_program([eqsat.var(dtype, 0, dtype) for dtype in DTYPES]))
    assert len({COLOURS[dtype][0] for dtype in DTYPES if COLOURS[dtype][0] in dot}) == len(DTYPES)


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
@pytest.mark.parametrize(
    "name",
    ['"]; evil [URL="x', "<b>&lt;</b>", "end\\", "\\N\\G\\l", "a\nb\0\x1b\ud800\uffff", "{a|b}--\u03c0"],
)
def test_a_name_is_drawn_as_it_is(name: str) -> None:
    program = as_program({name: -eqsat.var(name, (name,)), "constant": eqsat.const(2)})
    drawing = ElementTree.fromstring(render_svg(write_dot(program)))
    texts = {element.text for element in drawing.iterfind(".//{*}text")}
    shown = printable(name)
    assert texts == {f"@{shown}", f"%{shown}", f"float32[{shown}]", "negative", "@constant", "2", "int32[]"}
