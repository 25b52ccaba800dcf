"""Maxima, their positions and thresholds see through operators that keep the order of values."""

from __future__ import annotations

import math

import numpy as np

from eqsat.rules.arithmetic import MODEST_SHIFT, require_modest_factors, require_regroupable
from eqsat.rules.axes import shaped
from eqsat.rules.examples import Bounded, Weights, example
from eqsat.rules.guards import constant, full_rank, require_finite, selected_axes
from eqsat.rules.language import Declined, present, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir.expr import Expr
from lowering.ir.facts import Order

_OPPOSITES = {
    ops.max_: ops.min_,
    ops.argmax: ops.argmin,
    ops.less: ops.greater,
    ops.less_equal: ops.greater_equal,
}
_OPPOSITES |= {b: a for a, b in _OPPOSITES.items()}
_IMAGE = (2, 3, 4, 6)


def _order(node: Term, axes: tuple[int, ...]) -> tuple[Order, Term]:
    """How the node keeps the order along some axes, and of which operand."""
    order = present(
        node.op.order and node.op.order(node, *(x.range for x in node.operands)), "the order is not kept"
    )
    x = node.operands[order.operand]
    require(order.along is None or axes == (order.along,), "the order is kept along another axis")
    others = (full_rank(y.shape, x.rank) for at, y in enumerate(node.operands) if at != order.operand)
    require(
        all(shape[axis] == 1 for shape in others for axis in axes), "another operand varies along the axes"
    )
    require(x.range.low >= order.least, "a value that is not selected can give NaN")
    return order, x


def _on(node: Term, order: Order, selected: Expr, dropped: tuple[int, ...] = ()) -> Expr:
    """The node on what is selected from its operand, which may lack some axes."""

    def fitted(y: Term) -> Expr:
        kept = tuple(dim for axis, dim in enumerate(full_rank(y.shape, node.rank)) if axis not in dropped)
        return shaped(y, kept, node) if dropped and y.rank else y

    operands = (selected if at == order.operand else fitted(y) for at, y in enumerate(node.operands))
    return node.rebuilt(*operands, **({"type": selected.type} if node.op is ops.foreign else {}))


@rule(
    "(max | min | pools)(node := ordered())",
    exact=False,
    examples=[
        example(lambda x: ops.max_pool2d(ops.sigmoid(x), 2, 2, padding=1), _IMAGE),
        example(lambda x: ops.min_(ops.leaky_relu(x), [1]), _IMAGE),
        example(lambda x, b: ops.global_max_pool2d(x + b), _IMAGE, Weights(3, 1, 1)),
        example(lambda x, b: ops.max_(b - x, [2, 3]), _IMAGE, Weights(3, 1, 1)),
    ],
)
def select_before_rising(root: Term, node: Term) -> Expr:
    """A minimum or a maximum can be taken before a function that never falls, or never rises."""
    axes = selected_axes(root)
    order, x = _order(node, axes)
    require(order.along is None, "a result depends on the elements that are not selected")
    op = present(_OPPOSITES.get(root.op), "no pool takes the least of a window") if order.falls else root.op
    return _on(node, order, op(x, **root.attrs), axes if root.rank < x.rank else ())


def _ranked(node: Term, axes: tuple[int, ...]) -> tuple[Order, Term]:
    require_regroupable(node)
    order, x = _order(node, axes)
    require(order.strict, "unequal values can become equal")
    require_finite(node, x)
    for other in (y for at, y in enumerate(node.operands) if at != order.operand):
        # A mask's -1e9 swallows what it is added to. A row's own maximum, which is subtracted, does not.
        shifts = node.op is ops.add or (node.op is ops.subtract and other.is_constant)
        require(not shifts or other.range.magnitude <= MODEST_SHIFT, "a large shift can make values equal")
        if node.op in (ops.multiply, ops.divide):
            require_modest_factors(np.array([other.range.low, other.range.high]))
    return order, x


@rule(
    "arg_reduce(node := ordered())",
    exact=False,
    examples=[
        example(lambda x: ops.argmax(ops.softmax(x, 1), 1), Bounded(*_IMAGE)),
        example(lambda x: ops.argmin(x * -0.5, [2, 3], keepdims=True), Bounded(*_IMAGE)),
    ],
)
def rank_before_rising(root: Term, node: Term) -> Expr:
    """A function that always rises does not change which element is the greatest."""
    order, x = _ranked(node, root.attrs["axis"])
    return (_OPPOSITES[root.op] if order.falls else root.op)(x, **root.attrs)


@rule(
    "field(top := top_k(node := ordered()))",
    exact=False,
    examples=[
        example(lambda x: ops.top_k(ops.exp(x), 2)[0], Bounded(3, 5)),
        example(lambda x: ops.top_k(ops.log_softmax(x, 0), 2, 0)[1], Bounded(3, 5)),
        example(lambda x: ops.top_k(-x, 3, largest=False)[0], Bounded(3, 5)),
    ],
)
def top_k_before_rising(root: Term, top: Term, node: Term) -> Expr:
    """The greatest few elements can be chosen before a function that keeps their order."""
    order, x = _ranked(node, (top.attrs["axis"],))
    found = top.rebuilt(x, largest=top.attrs["largest"] != order.falls)
    if root.attrs["index"]:
        return found[1]
    require(order.along is None, "a result depends on the elements that are not selected")
    return _on(node, order, found[0])


_COMPARISON = "(less | less_equal | greater | greater_equal)"


@rule(
    f"{_COMPARISON}(node := ordered(), bound := const())",
    f"{_COMPARISON}(bound := const(), node := ordered())",
    exact=False,
    examples=[
        example(lambda x: ops.sigmoid(x) > 0.3, (9, 9)),
        example(lambda x: ops.less_equal(1.5, ops.sqrt(abs(x))), (9, 9)),
        example(lambda x: 2 - x < 0.7, (9, 9)),
    ],
)
def compare_before_rising(root: Term, node: Term, bound: Term) -> Expr:
    """A threshold on a rising function is another threshold on its operand."""
    require_regroupable(node)
    order, x = _order(node, tuple(range(node.rank)))
    inverse = present(order.inverse, "the function has no known inverse")
    number = present(bound.range.only, "the threshold is not one number")
    try:
        before = inverse(number)
    except (ValueError, OverflowError):
        raise Declined("the function never reaches the threshold") from None
    require(math.isfinite(before) and abs(number) <= MODEST_SHIFT**2, "the threshold is extreme")
    require_modest_factors(np.array([before, number]))
    threshold = constant(np.full([1] * bound.rank, before), x.dtype)
    op = _OPPOSITES[root.op] if order.falls else root.op
    return op(x, threshold) if root.operands[0].same(node) else op(threshold, x)
