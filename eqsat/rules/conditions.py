"""Selects and negated conditions."""

from __future__ import annotations

from eqsat.rules.axes import spread
from eqsat.rules.examples import example
from eqsat.rules.guards import equals
from eqsat.rules.language import equation, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir.expr import Expr, var

_OPPOSITES = {ops.less: ops.greater_equal, ops.greater: ops.less_equal, ops.not_equal: ops.equal}
_OPPOSITES |= {ops.greater_equal: ops.less, ops.less_equal: ops.greater}
_CONDITION = var("c", (4,), "bool")


@rule(
    "where(condition, a, b)",
    exact=True,
    examples=[example(lambda c, x: ops.where(c, x, x), _CONDITION, (1,))],
)
def drop_decided_select(root: Term, condition: Term, a: Term, b: Term) -> Expr:
    """A select between equal operands, or on a condition that is the same everywhere, is one of its operands."""
    require(a.same(b) or condition.range.only is not None, "the condition varies")
    return spread(b if equals(condition, 0) else a, root.shape, root)


@equation("where(logical_not(condition), a, b)", exact=True)
def swap_negated_select(condition: Term, a: Term, b: Term) -> Expr:
    """A select on a negated condition has its operands the other way round."""
    return ops.where(condition, b, a)


@rule(
    "where(condition, inner := where(condition))",
    "where(condition, a, inner := where(condition))",
    exact=True,
    examples=[
        example(lambda c, x, y: ops.where(c, ops.where(c, x, y), -x), _CONDITION, (4,), (4,)),
        example(lambda c, x, y: ops.where(c, -x, ops.where(c, x, y)), _CONDITION, (4,), (4,)),
    ],
)
def drop_repeated_condition(root: Term, condition: Term, inner: Term) -> Expr:
    """Within one side of a select, another select on the same condition is already decided."""
    return ops.where(
        condition, *(inner.operands[i] if root.operands[i].same(inner) else root.operands[i] for i in (1, 2))
    )


@rule("logical_not(test := (less | greater | less_equal | greater_equal | not_equal)(a, b))", exact=True)
def negate_comparison(test: Term, a: Term, b: Term) -> Expr:
    """The negation of a comparison is the opposite comparison."""
    require(test.op is ops.not_equal or not (a.range.nan or b.range.nan), "a value may be NaN")
    return _OPPOSITES[test.op](a, b)
