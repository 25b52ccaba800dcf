"""The reference meaning of one node, and of its range. Folding, checks and the NumPy back end share it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lowering.errors import EqsatError
from lowering.ir import dtypes, ranges
from lowering.ir.expr import Expr, postorder
from lowering.ir.operator import Trait
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType, TupleType, Type, leaves


def evaluate_node(node: Expr, operands: Sequence[Any]) -> Any:
    """The node's value, an array or a tuple of values, from those of its operands."""
    if node.op.evaluate is None:
        raise EqsatError(
            f"cannot evaluate {node.attrs.get('name', node.op.name)}: eqsat only passes it through"
        )
    with np.errstate(all="ignore"):
        return _as_type(node.op.evaluate(node.attrs, *operands), node.type)


def _as_type(value: Any, type: Type) -> Any:
    """Contiguous, because NumPy's functions round differently on strided arrays."""
    if isinstance(type, TupleType):
        return tuple(map(_as_type, value, type.fields))
    return (
        np.asarray(dtypes.convert(np.asarray(value), type.dtype), order="C")
        if isinstance(type, TensorType)
        else value
    )


def evaluate(roots: Sequence[Expr], known: Mapping[Expr, Any]) -> dict[Expr, Any]:
    """The value of every node under the roots, given those of the inputs."""
    values = dict(known)
    for node in postorder(roots, stop=known):
        values[node] = evaluate_node(node, [values[operand] for operand in node.operands])
    return values


def node_range(node: Expr, operands: Sequence[Range], *, finite: bool = False) -> Range:
    """The node's range from those of its operands. A tuple's range covers all of its fields."""
    if not isinstance(node.type, TensorType):
        known = node.op.bounds is not None and all(isinstance(leaf, TensorType) for leaf in leaves(node.type))
        result = node.op.bounds(node, *operands) if known and node.op.bounds else ranges.ANYTHING
        return ranges.finite_part(result, "float64") if finite and all(x.finite for x in operands) else result
    result = ranges.full(node.dtype)
    if node.op.bounds is not None:
        result = result.intersection(node.op.bounds(node, *operands))
    return _promised(node, operands, result) if finite and node.op.name != "const" else result


def _promised(node: Expr, operands: Sequence[Range], values: Range) -> Range:
    """No inf or NaN arises by itself. A constant's, such as a mask's -inf, is carried on until a product or a norm."""
    promised = ranges.finite_part(values, node.dtype)
    multiplies = Trait.ACCUMULATES in node.op.traits and len(operands) > 1
    if multiplies or all(x.finite for x in operands):
        return promised
    for position, x in enumerate(operands):
        exceptions = [Range(bound, bound, x.nan) for bound in (x.low, x.high) if math.isinf(bound)]
        for exception in exceptions or [x] * x.nan:
            carried = node_range(node, [*operands[:position], exception, *operands[position + 1 :]])
            low, high = (
                b if math.isinf(b) else own
                for b, own in ((carried.low, promised.low), (carried.high, promised.high))
            )
            promised = replace(
                promised,
                low=min(low, promised.low),
                high=max(high, promised.high),
                nan=promised.nan or carried.nan,
            )
    return values.intersection(promised)
