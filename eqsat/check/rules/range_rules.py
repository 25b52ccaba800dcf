"""Checking that no operator's result leaves its computed range."""

from __future__ import annotations

import itertools

from eqsat.check.rules.equality import inputs_of
from eqsat.check.rules.instances import leaf
from eqsat.check.rules.samplers import can_sample, sample
from eqsat.check.rules.values import Values
from eqsat.check.rules.verdict import SAMPLED, Verdict, described
from lowering import ops
from lowering.errors import EqsatError, TypeCheckError
from lowering.evaluate import evaluate, node_range
from lowering.ir import dims
from lowering.ir.dims import Shape
from lowering.ir.expr import VAR, Expr, postorder
from lowering.ir.operator import Kind, Operator
from lowering.ir.ranges import Range

INSTANCES = 60
DRAWS = 4000


def operators_with_ranges() -> list[Operator]:
    return [op for op in ops.OPERATORS.values() if op.bounds and op.kind is not Kind.FREE and can_sample(op)]


def verify_range_rule(op: Operator, seed: int = 0) -> Verdict:
    values, name, count = Values(f"{seed}:{op.name}"), f"range of {op.name}", 0

    def operand(position: int, shape: Shape, dtype: str) -> Expr:
        fixed = dims.is_static(shape) and values.chance(0.4)
        return values.constant(shape, dtype) if fixed else leaf(values, shape, dtype)

    for _ in range(DRAWS):
        try:
            node = sample(op, operand(0, values.shape(), values.dtype()), values, operand)
        except TypeCheckError:
            continue
        if failure := _escape(node, values):
            return Verdict(name, {SAMPLED: count}, f"{described([node], values)}: {failure}")
        if (count := count + 1) == INSTANCES:
            break
    return Verdict(name, {SAMPLED: count}, None if count else "no instance was found")


def _escape(root: Expr, values: Values) -> str | None:
    bounds: dict[Expr, Range] = {}
    for node in postorder([root]):
        bounds[node] = (
            values.range_of(node) if node.op is VAR else node_range(node, [bounds[x] for x in node.operands])
        )
    for sizes, edges in itertools.product(values.sizes(root), (0.0, 0.5, 1.0)):
        try:
            result = evaluate([root], values.feed(inputs_of(root), sizes, edges))[root]
        except (EqsatError, ValueError):
            continue  # these sizes do not fit the instance
        if not all(map(bounds[root].holds, result if isinstance(result, tuple) else [result])):
            return f"a result lies outside {bounds[root]}"
    return None
