"""Scales and shifts: folding them into constant weights, and moving them to where they can fold."""

from __future__ import annotations

import numpy as np

from eqsat.rules.arithmetic import (
    MAX_GROUPINGS,
    require_modest_factors,
    require_modest_shifts,
    require_regroupable,
)
from eqsat.rules.examples import Weights, example
from eqsat.rules.guards import as_float64, computed, equals, full_rank, require_room
from eqsat.rules.language import require, rule
from eqsat.rules.weights import Linear
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dtypes, layouts
from lowering.ir.expr import Expr
from lowering.ir.operator import Trait
from lowering.ops.pooling import windows_reach_data

LINEAR = "(convolves | dense | matmul)"
MAX_WEIGHTINGS = 4  # each is a copy of the weights if it is picked


def _require_no_broadcast(x: Term, result: Term) -> None:
    require(x.shape == result.shape, "the constant broadcasts the data")


def _require_scales(scale: Term) -> None:
    require(not equals(scale, 1), "the scale is 1")


def _require_furthest(x: Term) -> None:
    """Each folding is a copy of the weights, so a scale is first combined with the scales before it."""
    forms = (node.operands for node in x.producers(ops.multiply, ops.divide))
    further = (
        a for pair in forms for a, b in (pair, pair[::-1]) if b.is_constant and b.range.only is not None
    )
    require(not any(not a.same(x) for a in further) or _is_shared(x), "an earlier scale can join it")


def _is_shared(x: Term) -> bool:
    return sum(user.is_input for user in x.users(Trait.POINTWISE, Trait.ACCUMULATES, Trait.MOVES)) > 1


def _scaled_outputs(root: Term, linear: Term, scale: Term) -> Expr:
    _require_no_broadcast(linear, root)
    _require_scales(scale)
    require_room(root, linear.op, limit=MAX_WEIGHTINGS)
    weights = Linear.of(linear)
    return weights.scaled(linear.operands[0], outputs=weights.outputs.vector(scale))


@rule(f"multiply(linear := {LINEAR}(x, const()), scale := const())", exact=False)
def fold_scale_after_weights(root: Term, linear: Term, scale: Term) -> Expr:
    """A scale of each output channel is a scale of its weights."""
    return _scaled_outputs(root, linear, scale)


@rule(f"multiply(add(linear := {LINEAR}(x, const()), bias := const()), scale := const())", exact=False)
def fold_scale_after_bias(root: Term, linear: Term, bias: Term, scale: Term) -> Expr:
    """A scale after a bias folds into the weights and the bias."""
    require_room(root, ops.add, limit=MAX_GROUPINGS)
    result = _scaled_outputs(root, linear, scale) + bias * scale
    require(np.all(np.isfinite(computed(bias * scale))), "the scaled bias is not finite")
    return result


@rule(f"{LINEAR}(scaled := multiply(x, scale := const()), const())", exact=False)
def fold_scale_before_weights(root: Term, scaled: Term, x: Term, scale: Term) -> Expr:
    """A scale of each input channel is a scale of its weights."""
    _require_no_broadcast(x, scaled)
    _require_scales(scale)
    _require_furthest(x)
    require_room(root, root.op, limit=MAX_WEIGHTINGS)
    weights = Linear.of(root)
    return weights.scaled(x, inputs=weights.inputs.vector(scale))


def _sees_no_padding(node: Term) -> bool:
    return "output_padding" not in node.attrs and not any(node.attrs.get("padding", ()))


@rule(f"{LINEAR}(shifted := add(x, shift := const()), w := const())", exact=False)
def fold_shift_before_weights(root: Term, shifted: Term, x: Term, shift: Term, w: Term) -> Expr:
    """A shift of each input channel is a bias, unless zero padding keeps it from some of the window."""
    _require_no_broadcast(x, shifted)
    require(_sees_no_padding(root), "padding is not shifted")
    require_room(root, ops.add, limit=MAX_WEIGHTINGS)
    linear = Linear.of(root)
    shifts = linear.inputs.vector(shift)
    bias = np.einsum("goi,gi->go", linear.weights().sum(3, np.float64), shifts.reshape(linear.groups, -1))
    require_modest_shifts(*(term * (1 if dtypes.width(root.dtype) > 2 else 64) for term in (shifts, bias)))
    return root.rebuilt(x, w) + linear.outputs.operand(bias.reshape(-1), root.dtype)


@rule(f"{LINEAR}(shifted := add(multiply(x, scale := const()), shift := const()), const())", exact=False)
def fold_scale_past_shift(root: Term, shifted: Term, x: Term, scale: Term, shift: Term) -> Expr:
    """`a * x + b` is `a * (x + b / a)`, so the scale folds even where padding stops the shift."""
    _require_no_broadcast(x, shifted)
    require(not _sees_no_padding(root), "the shift can fold too")
    _require_scales(scale)
    _require_furthest(x)
    require_regroupable(root)
    require_room(root, root.op, limit=MAX_WEIGHTINGS)
    linear = Linear.of(root)
    factors = linear.inputs.vector(scale)
    linear.inputs.vector(shift)
    require(np.all(factors != 0), "a scale is 0")
    require_modest_factors(factors)
    require_modest_shifts(as_float64(shift) / as_float64(scale))
    return linear.scaled(x + shift / scale, inputs=factors)


def _require_commutes(node: Term, x: Term, scale: Term) -> None:
    """The operator must treat each channel alike, and a choice among values must not depend on the scale."""
    require_regroupable(node)
    require(scale.rank <= x.rank, "the constant adds axes")
    require_modest_factors(as_float64(scale))
    require(scale.range.finite and not np.any(scale.array() == 0), "a scale is 0 or not finite")
    require(scale.range.low > 0 or Trait.AVERAGES in node.op.traits, "a scale is not positive")
    if "layout" in node.attrs:
        require(windows_reach_data(node) and not node.attrs["out_layout"], "a result can be padding")
        pieces = layouts.parse(node.attrs["layout"], node.op.layout_attributes["layout"])
        extents = zip(full_rank(scale.shape, x.rank), pieces, strict=True)
        require(all(dim == 1 for dim, piece in extents if piece.axis >= 2), "the scale varies over space")


_HOMOGENEOUS = "(relu | leaky_relu | pools)"


@rule(f"multiply(node := {_HOMOGENEOUS}(x), scale := const())", exact=False)
def scale_before_activation(root: Term, node: Term, x: Term, scale: Term) -> Expr:
    """A positive scale commutes with relu and pooling, and so can reach the weights before them."""
    _require_no_broadcast(node, root)
    _require_commutes(node, x, scale)
    require_room(root, node.op, limit=MAX_GROUPINGS // 2)
    return node.rebuilt(x * scale)


@rule(f"{_HOMOGENEOUS}(scaled := multiply(x, scale := const()))", exact=False)
def scale_after_activation(root: Term, scaled: Term, x: Term, scale: Term) -> Expr:
    """A positive scale commutes with relu and pooling, and so can reach the weights after them."""
    _require_no_broadcast(x, scaled)
    _require_commutes(root, x, scale)
    require_room(root, ops.multiply, limit=MAX_GROUPINGS // 2)
    return root.rebuilt(x) * scale


def _takes_scale(x: Term, depth: int = 3) -> bool:
    """Whether a scale of this value has constant weights to fold into."""
    for node in x.producers(Trait.CONVOLVES, ops.dense, ops.matmul, ops.add, ops.relu):
        if node.op not in (ops.add, ops.relu):
            if node.operands[1].is_constant:
                return True
        elif depth and all(y.is_constant or _takes_scale(y, depth - 1) for y in node.operands):
            return True
    return False


@rule(
    "multiply(total := add(a, b), scale := const())",
    exact=False,
    examples=[
        example(
            lambda x, v, w: (ops.relu(ops.dense(x, v)) + ops.dense(x, w)) * 0.3,
            (2, 3), Weights(4, 3), Weights(4, 3),
        )
    ],
)  # fmt: skip
def scale_both_paths(root: Term, total: Term, a: Term, b: Term, scale: Term) -> Expr:
    """A scale of a sum scales each path, which pays where both have weights to fold it into."""
    require_regroupable(root)
    require(a.shape == b.shape == root.shape and a.same(total.operands[0]), "the paths differ in shape")
    require_room(root, ops.add, limit=MAX_GROUPINGS // 2)
    require(_takes_scale(a) and _takes_scale(b), "a path has no constant weights")
    require_modest_factors(as_float64(scale))
    return a * scale + b * scale
