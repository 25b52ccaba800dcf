"""Taking the greatest or the least before an elementwise function, which then has fewer elements to go through."""

from __future__ import annotations

import math
from collections.abc import Callable

from eqsat.rules.examples import Bounded, Weights, example
from eqsat.rules.gelu import GELU_PATTERNS, gelu_in, spelled_gelu
from eqsat.rules.guards import full_rank, picks_an_element
from eqsat.rules.language import require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dtypes
from lowering.ir.expr import Expr
from lowering.ir.operator import Trait
from lowering.ops.common import layout_of

_SELECTION = "(max | min | pools)"
_GREATEST = "(max | pools)"
_RISING = "(relu | clip | leaky_relu | hard_sigmoid | sigmoid | tanh | erf | exp | sqrt | log)"
_IMAGE = (2, 3, 4, 6)


def _selected_axes(root: Term) -> tuple[int, ...]:
    """Those of the operand along which the greatest or the least is taken."""
    require(Trait.SELECTS in root.op.traits and dtypes.is_float(root.dtype), "no selection among floats")
    picks_an_element.require(root)
    if Trait.POOLS not in root.op.traits:
        return tuple(root.attrs["axis"])
    layout = layout_of(root.attrs, "layout", root.op.layout_attributes["layout"])
    return tuple(i for i, piece in enumerate(layout) if piece.axis >= 2)


@rule(
    f"{_SELECTION}(node := {_RISING}(x))",
    exact=False,
    examples=[
        example(lambda x: ops.max_pool2d(ops.sigmoid(x), 2, 2, padding=1), _IMAGE),
        example(lambda x: ops.min_(ops.leaky_relu(x), [1]), _IMAGE),
    ],
)
def select_before_rising(root: Term, node: Term, x: Term) -> Expr:
    """A function that never falls keeps the order of its operands, so the selection can come first."""
    _selected_axes(root)
    require(0 < node.attrs.get("alpha", 1) < math.inf, "the slope is not positive")
    require(
        node.op not in (ops.sqrt, ops.log) or x.range.low >= 0, "a value that is not selected can give NaN"
    )
    return node.rebuilt(root.rebuilt(x))


@rule(
    f"{_SELECTION}(total := add(x, shift := const()))",
    exact=False,
    examples=[
        example(lambda x, b: ops.global_max_pool2d(x + b), _IMAGE, Weights(3, 1, 1)),
        example(lambda x, b: ops.max_(x + b, [2, 3]), _IMAGE, Weights()),
    ],
)
def select_before_shift(root: Term, total: Term, x: Term, shift: Term) -> Expr:
    """A shift that is the same over each window keeps the order within it."""
    axes, shape = _selected_axes(root), full_rank(shift.shape, x.rank)
    require(x.shape == total.shape and shift.range.finite, "the shift broadcasts the data, or is not finite")
    require(all(shape[axis] == 1 for axis in axes), "the shift varies within a window")
    if root.rank == x.rank or not shift.rank:
        return root.rebuilt(x) + shift
    return root.rebuilt(x) + ops.reshape(shift, [dim for i, dim in enumerate(shape) if i not in axes])


def _at_both_ends(root: Term, x: Term, function: Callable[[Expr], Expr]) -> Expr:
    axes = _selected_axes(root)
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
    require(gate.attrs.get("alpha", 1) > 0, "the gate does not rise")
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
