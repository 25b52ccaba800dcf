"""What a program does with its inputs, which says what values are valid and which are worth trying."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from lowering import ops
from lowering.formats.onnx.origin import Source
from lowering.ir import dtypes
from lowering.ir.dims import Dim
from lowering.ir.expr import CONST, Expr
from lowering.ir.operator import Trait
from lowering.ir.program import Program
from lowering.ir.types import TensorType, elements

_COMPARISONS = (ops.equal, ops.not_equal, ops.less, ops.less_equal, ops.greater, ops.greater_equal)
_THRESHOLDS = (*_COMPARISONS, ops.minimum, ops.maximum, ops.clip)
MEASURES = ("shape_of", "ndarray_size", "Shape", "Size")
# The operands whose values say how much an operator computes.
_EXTENTS = {
    **dict.fromkeys(("Range", "ConstantOfShape", "HannWindow", "HammingWindow"), slice(None)),
    **dict.fromkeys(("Expand", "Tile", "Resize", "Upsample", "CenterCropPad", "DFT"), slice(1, None)),
    **dict.fromkeys(("Pad", "OneHot", "AffineGrid", "Col2Im"), slice(1, 2)),
    "Loop": slice(1),
}
_LONGEST_LIST = 8  # elements of a constant that is a parameter, not a weight


@dataclass(frozen=True)
class Uses:
    """By the inputs' names."""

    extents: dict[str, list[Dim]]  # of the axes that each indexes
    cases: dict[str, list[int]]  # the values of a lone integer or bool that choose a branch
    set_sizes: set[str]  # those whose values decide how large a later tensor is, or how long a loop runs


def name_of(node: Expr) -> str:
    """A node that passes through goes by its ONNX name."""
    return str(node.attrs["name"]) if node.op in (ops.foreign, ops.opaque) else node.op.name


def uses_of(program: Program, entry: str) -> Uses:
    nodes, passed = _walk(program, entry)
    inputs = {param: name for name, param in program.function(entry).inputs.items()}
    sources, uses = dict(inputs), Uses({}, {}, set())
    for node in nodes:
        first = passed.get(node, next(iter(node.operands), None))
        if first in sources and (node in passed or _keeps_values(node)):
            sources[node] = sources[first]
        if (indexed := _indexed(node)) is not None and node.operands[1] in sources:
            uses.extents.setdefault(sources[node.operands[1]], []).append(indexed)

    def reached(roots: Iterable[Expr]) -> list[Expr]:
        found = dict.fromkeys(roots)
        pending = list(found)
        while pending:
            node = pending.pop()
            for x in [passed[node]] if node in passed else () if name_of(node) in MEASURES else node.operands:
                if x not in found:
                    found[x] = None
                    pending.append(x)
        return list(found)

    extents = (x for node in nodes for x in node.operands[_EXTENTS.get(name_of(node), slice(0))])
    uses.set_sizes.update(inputs[node] for node in reached(extents) if node in inputs)
    for node in reached(node.operands[0] for node in nodes if name_of(node) == "If"):
        if node in inputs and _is_lone(node) and node.dtype == "bool":
            uses.cases[inputs[node]] = [0, 1]
        elif node.op is ops.equal and _is_lone(node):
            for x, other in (node.operands, node.operands[::-1]):
                if x in sources and other.op is CONST and dtypes.is_integer(x.dtype):
                    uses.cases.setdefault(sources[x], []).append(other.attrs["value"].array().item())
    return uses


def _walk(program: Program, entry: str) -> tuple[list[Expr], dict[Expr, Expr]]:
    """The nodes of a function and of all that it runs, and the value that each of their parameters is passed."""
    names, nodes = [entry], []
    passed: dict[Expr, Expr] = {}
    for name in names:
        for node in program.function(name).nodes:
            nodes.append(node)
            for callee, arguments in _callees(node):
                params = program.function(callee).params
                passed |= dict(zip(reversed(params), reversed(arguments), strict=False))
                names += [] if callee in names else [callee]
    return nodes, passed


def _callees(node: Expr) -> Iterator[tuple[str, tuple[Expr, ...]]]:
    """With the values of their last parameters."""
    if node.op is ops.call:
        yield node.attrs["function"], node.operands
    elif isinstance(source := node.attrs.get("source"), Source):
        end = len(node.operands)
        for body in reversed(source.bodies):
            yield body.function, node.operands[end - body.captures : end]
            end -= body.captures


def _keeps_values(node: Expr) -> bool:
    moves = name_of(node) in ("cast", "Reshape", "Slice", "Expand", "Squeeze", "Unsqueeze")
    return moves or Trait.MOVES in node.op.traits


def _indexed(node: Expr) -> Dim | None:
    if name_of(node) not in ("take", "gather_elements", "GatherElements", "ScatterElements"):
        return None
    table = node.operands[0].type
    axis = _attributes(node).get("axis", 0)
    return table.shape[axis] if isinstance(table, TensorType) and isinstance(axis, int) else None


def _is_lone(node: Expr) -> bool:
    return isinstance(node.type, TensorType) and all(dim == 1 for dim in node.shape)


def _attributes(node: Expr) -> dict[str, Any]:
    if not isinstance(source := node.attrs.get("source"), Source):
        return dict(node.attrs)
    from onnx import NodeProto, helper  # only a program that was read from ONNX has such a node

    return {a.name: helper.get_attribute_value(a) for a in NodeProto.FromString(source.node).attribute}


def telling_numbers(original: Program, candidate: Program) -> list[float]:
    """The programs' own constants, at which their behaviour may change: thresholds first, then those of one only."""
    first, second = _numbers(original), _numbers(candidate)
    is_threshold = {number: first.get(number) or second.get(number) for number in first | second}
    return sorted(is_threshold, key=lambda n: (not is_threshold[n], n in first and n in second))


def _numbers(program: Program) -> dict[float, bool]:
    """With whether something is compared with each."""
    found: dict[float, bool] = {}
    for node in (node for function in program.functions for node in function.nodes if node.operands):
        constants = [x.attrs["value"] for x in node.operands if x.op is CONST]
        lists = [c.array().reshape(-1).tolist() for c in constants if elements(c.type) <= _LONGEST_LIST]
        for value in (*lists, *_attributes(node).values()):
            for number in value if isinstance(value, list | tuple) else [value]:
                if isinstance(number, int | float) and math.isfinite(number):
                    found[float(number)] = found.get(number, False) or node.op in _THRESHOLDS
    return found
