"""Taking the greatest and the least before a function with one valley, which then has few elements to go through."""

from __future__ import annotations

import math
from collections.abc import Callable

from eqsat.rules.examples import Bounded, example
from eqsat.rules.gelu import GELU_PATTERNS, gelu_in, spelled_gelu
from eqsat.rules.guards import selected_axes
from eqsat.rules.language import require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir.expr import Expr
from lowering.ir.operator import Trait

_GREATEST = "(max | pools)"
_IMAGE = (2, 3, 4, 6)


def _at_both_ends(root: Term, x: Term, function: Callable[[Expr], Expr]) -> Expr:
    axes = selected_axes(root)
    require(x.shape == root.operands[0].shape, "the function broadcasts its operand")
    whole = Trait.POOLS not in root.op.traits or all(root.shape[axis] == 1 for axis in axes)
    require(whole and "pool_size" not in root.attrs, "there is no pool that takes the least of a window")
    # A gate turns -inf into NaN, which a runtime's pool skips and its maximum passes on.
    require(x.range.low > -math.inf, "an element can be -inf")
    keepdims = root.rank == x.rank
    return ops.maximum(function(ops.max_(x, axes, keepdims)), function(ops.min_(x, axes, keepdims)))


@rule(
    f"{_GREATEST}(node := (gelu | hard_swish | abs)(x))",
    f"{_GREATEST}(node := multiply(x, gate := (sigmoid | hard_sigmoid)(x)))",
    exact=False,
    examples=[
        example(lambda x: ops.global_max_pool2d(ops.gelu(x)), Bounded(*_IMAGE)),
        example(lambda x: ops.max_(x * ops.sigmoid(x), [1]), Bounded(*_IMAGE)),
        example(lambda x: ops.max_(x * ops.hard_sigmoid(x), [3]), Bounded(*_IMAGE)),
    ],
)
def select_before_valley(root: Term, node: Term, x: Term) -> Expr:
    """A function with a single minimum is greatest at the least or at the greatest of its operands."""
    if node.op is not ops.multiply:
        return _at_both_ends(root, x, node.rebuilt)
    other = next(y for y in node.operands if not y.same(x))
    gate = next(g for g in other.producers(ops.sigmoid, ops.hard_sigmoid) if g.operands[0].same(x))
    require(0 < gate.attrs.get("alpha", 1) < math.inf, "the gate does not rise")
    return _at_both_ends(root, x, lambda y: y * gate.rebuilt(y))


@rule(
    *(f"{_GREATEST}(node := {pattern})" for pattern in GELU_PATTERNS),
    exact=False,
    examples=[
        example(lambda x: ops.max_(spelled_gelu(x, "tanh"), [1]), Bounded(*_IMAGE)),
        example(lambda x: ops.max_(x * (ops.erf(x * 0.5**0.5) + 1), [3], keepdims=True), Bounded(*_IMAGE)),
    ],
)
def select_before_spelled_gelu(
    root: Term, node: Term, factor: Term, gate: Term, curve: Term, argument: Term
) -> Expr:
    """A spelled-out GELU is greatest at the least or at the greatest of its operands."""
    x, form, scale = gelu_in(node, factor, gate, curve, argument)
    require(scale > 0, "the GELU is negated")
    return _at_both_ends(root, x, lambda y: spelled_gelu(y, form, scale))
