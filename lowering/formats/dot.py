"""A Program as a Graphviz drawing: kernels as boxes, edges as wide as their bytes, dtypes by colour."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Iterator

from lowering import ops
from lowering.errors import EqsatError, printable
from lowering.ir.expr import CONST, VAR, Expr
from lowering.ir.operator import Kind
from lowering.ir.program import Function, Program
from lowering.ir.types import TensorType, byte_size
from lowering.sizing import typical

# A fill and a line for each dtype. Integers are cool and floats warm.
COLOURS = {
    "bool": ("#ececec", "#8a8a8a"),
    "int8": ("#d5f0d0", "#3f9b46"),
    "uint8": ("#e6f2bd", "#7f9c1c"),
    "int16": ("#c9efe8", "#1f9a8a"),
    "uint16": ("#cdeff7", "#2a9db8"),
    "int32": ("#cfe0fa", "#3b76cf"),
    "uint32": ("#d5d7fa", "#5a60d0"),
    "int64": ("#e2d2f7", "#8250c4"),
    "uint64": ("#efd2f3", "#a846b5"),
    "float16": ("#fdf1b8", "#c9a400"),
    "bfloat16": ("#f0dfc4", "#a67c3d"),
    "float32": ("#ffd9b8", "#e8792b"),
    "float64": ("#fbcaca", "#d14343"),
}
_NO_DTYPE = ("#ffffff", "#8a8a8a")
_WIDEST_POINTS = 12
_LABEL_CHARACTERS = 60
_PREAMBLE = """digraph program {
  graph [fontname=Helvetica, fontsize=12, ranksep=0.5, outputorder=edgesfirst, tooltip=" "];
  node [fontname=Helvetica, fontsize=11, shape=box, style="rounded,filled", height=0.4, margin="0.12,0.05"];
  edge [arrowhead=none, tailport=s, headport=n];"""


def quoted(*lines: str) -> str:
    """Graphviz reads both backslash escapes and HTML entities in a string."""
    short = (line if len(line) <= _LABEL_CHARACTERS else line[:_LABEL_CHARACTERS] + "..." for line in lines)
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in short) + '"'


def _is_scalar_constant(node: Expr) -> bool:
    return node.op is CONST and not node.rank


def caption(node: Expr) -> str:
    """What a node is, with the scalar constants that it reads."""
    if node.op is VAR:
        return f"%{node.attrs['name']}"
    if node.op is ops.call:
        return f"@{node.attrs['function']}"
    if node.op is ops.field:
        return f"field {node.attrs['index']}"
    if _is_scalar_constant(node):
        return str(node.attrs["value"].array()[()])
    scalars = ", ".join(caption(operand) for operand in node.operands if _is_scalar_constant(operand))
    return f"{node.attrs.get('name', node.op.name)} {scalars}".rstrip()


def colours(node: Expr) -> tuple[str, str]:
    return COLOURS[node.dtype] if isinstance(node.type, TensorType) else _NO_DTYPE


def largest_stored(*programs: Program) -> int:
    """The bytes of the largest tensor in memory. Drawings that share it have edges of one scale."""
    roots = (step[-1] for program in programs for f in program.functions for step in f.steps)
    return max(
        (byte_size(typical(root.type)) for root in roots if isinstance(root.type, TensorType)), default=0
    )


def write_dot(program: Program, *, widest: int | None = None) -> str:
    """An edge of `widest` bytes gets the full width. One inside a kernel moves none, and is dashed."""
    scale = max(largest_stored(program) if widest is None else widest, 1)
    lines = [_PREAMBLE]
    for index, function in enumerate(program.functions):
        body = [f"  {line}" for line in _function_lines(function, f"f{index}", scale)]
        if len(program.functions) > 1:
            title = f'label={quoted("@" + function.name)}; color="#c8c8c8";'
            body = [f"  subgraph cluster_f{index} {{ {title}", *body, "  }"]
        lines += body
    return "\n".join([*lines, "}\n"])


def _function_lines(function: Function, prefix: str, scale: int) -> Iterator[str]:
    drawn = [node for node in function.nodes if not _is_scalar_constant(node) or node is function.result]
    ids = {node: f"{prefix}n{i}" for i, node in enumerate(drawn)}
    for node, name in ids.items():
        fill, line = colours(node)
        label = quoted(caption(node), str(node.type))
        outline = ", style=filled" if node.op.kind is Kind.FREE else ""
        outline += ", peripheries=2" if node is function.result else ""
        yield f'{name} [label={label}, tooltip={label}, fillcolor="{fill}", color="{line}"{outline}];'
    for index, kernel in enumerate(function.kernels):
        style = 'label=""; style=filled; fillcolor="#f5f5f5"; color="#555555"; tooltip="kernel";'
        yield f"subgraph cluster_{prefix}k{index} {{ {style} {'; '.join(ids[node] for node in kernel)}; }}"
    unstored = {node for kernel in function.kernels for node in kernel[:-1]}
    for node, name in ids.items():
        for operand in dict.fromkeys(x for x in node.operands if x in ids):
            size = byte_size(typical((node if node.op is ops.field else operand).type))
            width = min(max(_WIDEST_POINTS * size / scale, 0.7), _WIDEST_POINTS)
            stored = f'penwidth={width:.2f}, tooltip="{size:,} bytes"'
            style = 'style=dashed, tooltip="not stored"' if operand in unstored else stored
            yield f'{ids[operand]} -> {name} [color="{colours(operand)[1]}", {style}];'


def render_svg(dot: str, *, seconds: float | None = None) -> str:
    """The drawing as one `<svg>` element, laid out by Graphviz."""
    if (command := shutil.which("dot")) is None:
        raise EqsatError(
            "SVG needs Graphviz, and its `dot` is not on the path; install it, or write a .dot file"
        )
    try:
        done = subprocess.run(
            [command, "-Tsvg"], input=dot, capture_output=True, encoding="utf-8", timeout=seconds, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EqsatError(f"Graphviz failed: {error}") from None
    if done.returncode or "<svg" not in done.stdout:
        raise EqsatError(f"Graphviz failed: {done.stderr.strip()[-300:]}")
    return done.stdout[done.stdout.index("<svg") :]
