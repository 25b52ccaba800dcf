"""Checking what the definition of a user's operator claims against its NumPy reference."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from eqsat.check.rules.equality import inputs_of, sampled_difference
from eqsat.check.rules.facts import verify_facts
from eqsat.check.rules.range_rules import DRAWS, INSTANCES, verify_range_rule
from eqsat.check.rules.samplers import sample
from eqsat.check.rules.values import Values
from eqsat.check.rules.verdict import SAMPLED, Verdict, described
from lowering.errors import EqsatError, TypeCheckError
from lowering.evaluate import evaluate
from lowering.ir import dims
from lowering.ir.dims import Shape
from lowering.ir.expr import Expr
from lowering.ir.types import TensorType
from lowering.ops.custom import CustomOperator, expanded


def verify_operator(operator: Callable[..., Expr], *, seed: int = 0) -> Verdict:
    """Tries an operator's types, range, axes, linearity, order and lowering on generated operands."""
    if not isinstance(op := getattr(operator, "record", operator), CustomOperator):
        raise EqsatError(f"expected a function decorated with eqsat.operator, not {operator!r:.60}")
    count = 0
    try:
        for verdict in _verdicts(op, seed):
            count += verdict.instances[SAMPLED]
            if not verdict.passed:
                return Verdict(op.name, {SAMPLED: count}, verdict.failure)
    except EqsatError as error:
        return Verdict(op.name, {SAMPLED: count}, str(error))
    return Verdict(op.name, {SAMPLED: count})


def _verdicts(op: CustomOperator, seed: int) -> Iterator[Verdict]:
    yield _runs(op, Values(f"{seed}:{op.name}"))
    if op.bounds:
        yield verify_range_rule(op, seed)
    if op.lanes or op.linear != slice(0):
        yield verify_facts(op, seed)


def _runs(op: CustomOperator, values: Values) -> Verdict:
    """The other checks pass over an instance that does not run, so this one comes first."""

    def operand(position: int, shape: Shape, dtype: str) -> Expr:
        return values.input_within(TensorType(shape, dtype), None)

    count = 0
    for _ in range(DRAWS):
        if not dims.is_static(shape := values.shape()) or 0 in shape:
            continue
        try:
            node = sample(op, operand(0, shape, values.dtype()), values, operand)
            feed = values.feed(inputs_of(node), {}, 0)
            first, again = (evaluate([node], feed)[node].tobytes() for _ in range(2))
        except TypeCheckError:
            continue
        if first != again:
            return Verdict(op.name, {SAMPLED: count}, "the same operands give different results")
        if op.lower and (failure := sampled_difference(node, expanded(node), values, exact=False)):
            return Verdict(op.name, {SAMPLED: count}, f"{described([node], values)}: the lowering {failure}")
        if (count := count + 1) == INSTANCES:
            break
    return Verdict(op.name, {SAMPLED: count}, None if count else "no operands were found that it takes")
