"""Checking what an operator's record says of its lanes, its linearity and its order against its reference."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from eqsat.check.rules.samplers import can_sample, sample
from eqsat.check.rules.values import Values
from eqsat.check.rules.verdict import SAMPLED, Verdict, described
from eqsat.rules.axes import elastic_runs, part, regrouped
from eqsat.rules.language import Declined
from eqsat.rules.selections import selected, through_lanes
from lowering import ops
from lowering.errors import EqsatError, TypeCheckError
from lowering.evaluate import evaluate, evaluate_node, node_range
from lowering.ir import dims, dtypes
from lowering.ir.dims import Shape
from lowering.ir.dtypes import Array
from lowering.ir.expr import CONST, VAR, Expr, postorder
from lowering.ir.operator import Operator
from lowering.ir.types import TensorType

INSTANCES = 25
DRAWS = 3000

# Each yields, for every claim that the record makes of a call, what it is and whether it holds.
Check = Callable[[Expr, dict[Expr, Any], Values], Iterator[tuple[str, bool]]]


def operators_with_facts() -> list[Operator]:
    return [op for op in ops.OPERATORS.values() if _checks(op) and can_sample(op)]


def _checks(op: Operator) -> list[Check]:
    stated = {_lanes: op.lanes, _linearity: range(2)[op.linear], _order: op.order}
    return [check for check, fact in stated.items() if fact]


def verify_facts(op: Operator, seed: int = 0) -> Verdict:
    values, name, counts = Values(f"{seed}:{op.name}"), f"facts of {op.name}", Counter[Check]()

    def operand(position: int, shape: Shape, dtype: str) -> Expr:
        if position and dtypes.is_float(dtype) and dims.is_static(shape) and values.chance(0.4):
            return values.constant(shape, dtype)
        return values.input_within(TensorType(shape, dtype), None)

    for _ in range(DRAWS):
        if not (pending := [check for check in _checks(op) if counts[check] < INSTANCES]):
            break
        shape, dtype = values.shape(), values.pick(("float32", "float32", values.dtype()))
        if not dims.is_static(shape) or 0 in shape or dtype in ("float16", "bfloat16"):
            continue
        try:
            node = sample(op, operand(0, shape, dtype), values, operand)
            known = evaluate([node], values.feed([x for x in postorder([node]) if x.op is VAR], {}, 0))
        except (EqsatError, ValueError):
            continue
        if not isinstance(node.type, TensorType) or not all(map(_is_modest, known.values())):
            continue
        for check in pending:
            claims = list(check(node, known, values))
            counts[check] += bool(claims)
            if failure := next((claim for claim, holds in claims if not holds), None):
                return Verdict(name, {SAMPLED: counts.total()}, f"{described([node], values)}: {failure}")
    return Verdict(name, {SAMPLED: counts.total()}, None if +counts else "no instance was found")


def _is_modest(value: Array) -> bool:
    return not dtypes.is_float(value.dtype.name) or bool(np.all(np.abs(value) < 1e4))


def _close(a: Any, b: Any) -> bool:
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    return a.shape == b.shape and np.allclose(a, b, 1e-3, 1e-4 * np.abs(b).max(initial=1))


def _lanes(node: Expr, known: dict[Expr, Any], values: Values) -> Iterator[tuple[str, bool]]:
    if not node.op.lanes or (lanes := node.op.lanes(node)) is None or 0 in node.shape:
        return
    for axis in (axis for axis in range(node.rank) if axis in lanes):
        extent = dims.fixed(node.shape[axis])
        picks = {axis: slice(values.integer(0, extent - 1), extent, values.integer(1, 2))}
        claim = f"a part of axis {axis} is not computed from the parts that its lanes name"
        try:
            sides = selected(node, picks), through_lanes(node, picks)
        except Declined:
            continue
        except TypeCheckError:
            yield claim, False
        else:
            yield claim, _close(*map(evaluate(sides, known).get, sides))
    for run in elastic_runs(node):
        with suppress(Declined):
            merged = regrouped(node, {run: (dims.product(part(node.shape, run)),)})
            result = evaluate([merged], known)[merged]
            yield f"the axes {list(run)} cannot be merged", _close(result.ravel(), known[node].ravel())


def _linearity(node: Expr, known: dict[Expr, Any], values: Values) -> Iterator[tuple[str, bool]]:
    arrays = [known[x] for x in node.operands]
    for at in range(len(arrays))[node.op.linear]:
        if node.dtype == node.operands[at].dtype and dtypes.is_float(node.dtype):
            other = np.asarray(values.arrays.uniform(-4, 4, arrays[at].shape), arrays[at].dtype)
            alone, both = (
                evaluate_node(node, [*arrays[:at], x, *arrays[at + 1 :]])
                for x in (other, np.asarray(arrays[at] - 2 * other))
            )
            yield f"it is not linear in operand {at}", _close(both, known[node] - 2 * alone)


def _order(node: Expr, known: dict[Expr, Any], values: Values) -> Iterator[tuple[str, bool]]:
    bounds = [node_range(x, []) if x.op is CONST else values.range_of(x) for x in node.operands]
    if not node.op.order or (order := node.op.order(node, *bounds)) is None:
        return
    arrays, at = [known[x] for x in node.operands], order.operand
    low = np.asarray(np.maximum(arrays[at], order.least), arrays[at].dtype)
    high = np.asarray(low + values.arrays.uniform(0.1, 3, low.shape), low.dtype)
    first, second = (evaluate_node(node, [*arrays[:at], x, *arrays[at + 1 :]]) for x in (low, high))
    if order.along is None:
        rise = second.astype(np.float64) - first
    else:
        rise = np.diff(
            np.take_along_axis(second, np.argsort(high, order.along), order.along), axis=order.along
        )
    rise = -rise if order.falls else rise
    yield "it does not keep the order", bool(np.all(rise >= 0))
    if order.strict and order.along is None and np.all((np.abs(first) > 1e-3) | (first == 0)):
        yield "unequal values become equal", bool(np.all(rise[np.abs(high) < 2] > 0))
    if order.inverse is not None:
        central = (np.abs(high) < 3) & (np.abs(second) > 1e-3) & (np.abs(second) < 100)
        found = np.array([order.inverse(float(y)) for y in second[central]])
        yield "its inverse is wrong", bool(np.allclose(found, high[central], 1e-2, 1e-2))
