"""Scales and shifts: folding them into constant weights, and moving them to where they can fold."""

from __future__ import annotations

import numpy as np

from eqsat.rules.arithmetic import (
    require_modest_factors,
    require_modest_shifts,
    require_regroupable,
)
from eqsat.rules.examples import Weights, example
from eqsat.rules.guards import as_float64, computed, full_rank
from eqsat.rules.language import require, rule
from eqsat.rules.weights import Linear
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dtypes, layouts
from lowering.ir.expr import Expr
from lowering.ir.operator import Trait
from lowering.ops.pooling import windows_reach_data

LINEAR = "(convolves | dense | matmul)"


def _require_no_broadcast(x: Term, result: Term) -> None:
    require(x.shape == result.shape, "the constant broadcasts the data")


def _scaled_outputs(root: Term, linear: Term, scale: Term) -> Expr:
    _require_no_broadcast(linear, root)
    weights = Linear.of(linear)
    return weights.scaled(linear.operands[0], outputs=weights.outputs.vector(scale))


@rule(f"multiply(linear := {LINEAR}(x, const()), scale := const())", exact=False)
def fold_scale_after_weights(root: Term, linear: Term, scale: Term) -> Expr:
    """A scale of each output channel of a convolution or a product can fold into its weights."""
    return _scaled_outputs(root, linear, scale)


@rule(f"multiply(add(linear := {LINEAR}(x, const()), bias := const()), scale := const())", exact=False)
def fold_scale_after_bias(root: Term, linear: Term, bias: Term, scale: Term) -> Expr:
    """A scale after a bias folds into the weights and the bias."""
    result = _scaled_outputs(root, linear, scale) + bias * scale
    require(np.all(np.isfinite(computed(bias * scale))), "the scaled bias is not finite")
    return result


@rule(f"{LINEAR}(scaled := multiply(x, scale := const()), const())", exact=False)
def fold_scale_before_weights(root: Term, scaled: Term, x: Term, scale: Term) -> Expr:
    """A scale of each input channel of a convolution or a product can fold into its weights."""
    _require_no_broadcast(x, scaled)
    weights = Linear.of(root)
    return weights.scaled(x, inputs=weights.inputs.vector(scale))


def sees_no_padding(node: Term) -> bool:
    return "output_padding" not in node.attrs and not any(node.attrs.get("padding", ()))


@rule(f"{LINEAR}(shifted := add(x, shift := const()), w := const())", exact=False)
def fold_shift_before_weights(root: Term, shifted: Term, x: Term, shift: Term, w: Term) -> Expr:
    """A shift of each input channel becomes a bias, unless part of the window reads zero padding."""
    _require_no_broadcast(x, shifted)
    require(sees_no_padding(root), "padding is not shifted")
    linear = Linear.of(root)
    shifts = linear.inputs.vector(shift)
    bias = np.einsum("goi,gi->go", linear.weights().sum(3, np.float64), shifts.reshape(linear.groups, -1))
    require_modest_shifts(*(term * (1 if dtypes.width(root.dtype) > 2 else 64) for term in (shifts, bias)))
    return root.rebuilt(x, w) + linear.outputs.operand(bias.reshape(-1), root.dtype)


@rule(f"{LINEAR}(shifted := add(multiply(x, scale := const()), shift := const()), const())", exact=False)
def fold_scale_past_shift(root: Term, shifted: Term, x: Term, scale: Term, shift: Term) -> Expr:
    """`a * x + b` is `a * (x + b / a)`, so the scale folds even where padding stops the shift."""
    _require_no_broadcast(x, shifted)
    require_regroupable(root)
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
    return node.rebuilt(x * scale)


@rule(f"{_HOMOGENEOUS}(scaled := multiply(x, scale := const()))", exact=False)
def scale_after_activation(root: Term, scaled: Term, x: Term, scale: Term) -> Expr:
    """A positive scale commutes with relu and pooling, and so can reach the weights after them."""
    _require_no_broadcast(x, scaled)
    _require_commutes(root, x, scale)
    return root.rebuilt(x) * scale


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
def scale_both_paths(root: Term, a: Term, b: Term, scale: Term) -> Expr:
    """A scale of a sum scales each path, which pays where both have weights to fold it into."""
    require_regroupable(root)
    require_modest_factors(as_float64(scale))
    require(not np.any(scale.array() == 0), "a scale is 0")
    return a * scale + b * scale
