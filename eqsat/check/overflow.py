"""A variant of a program that shows whether its values stayed finite."""

from __future__ import annotations

import math
from dataclasses import replace

from eqsat.check.tolerance import Results
from lowering import ops
from lowering.ir import dtypes
from lowering.ir.expr import CONST, Expr
from lowering.ir.operator import Trait
from lowering.ir.program import Function, Program
from lowering.ir.types import TensorType

_SUMS_AND_PRODUCTS = (ops.add, ops.subtract, ops.multiply, ops.bias_add)


def _watched(function: Function) -> list[Expr]:
    tensors = (node for node in function.nodes if isinstance(node.type, TensorType))
    return [
        node for node in tensors if dtypes.is_float(node.dtype) and (node.operands or node in function.params)
    ]


def watching(program: Program, entry: str) -> Program:
    """The program with three results for each float value: its infinities, its numbers, and NaN if it has a NaN."""
    function, results = program.function(entry), []
    for node in _watched(function):
        size = abs(node)
        results += [
            ops.sum_(ops.cast(size > bound, "float32")) for bound in (dtypes.limits(node.dtype)[1], -1)
        ]
        results.append(ops.sum_(size))
    watcher = replace(function, result=ops.tuple_(results), kernels=())
    return replace(program, functions=tuple(watcher if f is function else f for f in program.functions))


def leaves_the_range(function: Function, seen: Results, *, assume_finite: bool) -> bool:
    """From the results of `watching`: whether a sum or product overflowed, or a promise of finite data was broken.

    Whether a sum or product overflows depends on how it is grouped, so its results then say nothing.
    """
    nodes, figures = _watched(function), [float(array.sum()) for array in seen.values()]
    infinite = {node for node, count in zip(nodes, figures[0::3], strict=True) if count}
    overflowed = [node for node in infinite - _masked(function) if infinite.isdisjoint(node.operands)]
    if not assume_finite:
        return any(
            node.op in _SUMS_AND_PRODUCTS or Trait.ACCUMULATES in node.op.traits for node in overflowed
        )
    empty = {node for node, count in zip(nodes, figures[1::3], strict=True) if not count}
    means_of_nothing = [n for n in nodes if n.op is ops.mean and n not in empty and n.operands[0] in empty]
    return bool(overflowed or means_of_nothing) or any(map(math.isnan, figures))


def _masked(function: Function) -> set[Expr]:
    """The values that take in a constant which stands for infinity. In those, infinities are ordinary."""
    masked: set[Expr] = set()
    for node in function.nodes:
        if node.op is CONST:
            if (
                dtypes.is_float(node.dtype)
                and node.attrs["value"].range.magnitude > dtypes.limits(node.dtype)[1] / 4
            ):
                masked.add(node)
        elif Trait.ACCUMULATES not in node.op.traits and not masked.isdisjoint(node.operands):
            masked.add(node)
    return masked
