"""A map of positions and a map of channels commute, so each can come where its operand is smaller."""

from __future__ import annotations

from itertools import accumulate

import numpy as np

from eqsat.rules.arithmetic import require_modest_shifts, require_regroupable
from eqsat.rules.conv_parts import (
    CONV,
    channel_constant,
    channel_vector,
    has_channels_first,
    is_per_channel,
    kernel_of,
    require_pointwise,
    with_kernel,
)
from eqsat.rules.examples import Weights, example
from eqsat.rules.guards import as_float64, constant, require_finite
from eqsat.rules.language import require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.expr import Expr
from lowering.ir.operator import Trait
from lowering.ops.pooling import windows_reach_data
from lowering.ops.reshapes import reshaped

_SPATIAL = "(pools | resamples | mean)"
_IMAGE = (2, 3, 4, 6)
_MIX = Weights(2, 3, 1, 1)


def _require_spatial_average(node: Term) -> None:
    """Each channel of the result must be the same weighted sum of that channel's positions."""
    require_regroupable(node)
    x = node.operands[0]
    if node.op is ops.mean:
        require(min(node.attrs["axis"], default=0) >= 2, "it averages images or channels")
    else:
        require(
            has_channels_first(node) and Trait.SELECTS not in node.op.traits, "it is no average of positions"
        )
        require(node.attrs.get("coordinate_transformation_mode") != "tf_crop_and_resize", "it crops")
        require(Trait.POOLS not in node.op.traits or windows_reach_data(node), "a result can be padding")
    if "pool_size" not in node.attrs and Trait.RESAMPLES not in node.op.traits:
        # The mean of nothing is NaN in every channel, and so is a product with that.
        require(0 not in x.shape, "an axis is empty")
    if "cubic" in node.attrs.get("method", ""):  # weights of both signs make NaN of an inf
        require_finite(x)


def _on(node: Term, x: Expr, **attrs: object) -> Expr:
    return node.rebuilt(x, *node.operands[1:], **attrs)


@rule(
    f"{_SPATIAL}(conv := {CONV}(x, const()))",
    exact=False,
    examples=[
        example(lambda x, w: ops.avg_pool2d(ops.conv2d(x, w), 2, 2, padding=1), _IMAGE, _MIX),
        example(lambda x, w: ops.mean(ops.conv2d(x, w), [2, 3]), _IMAGE, _MIX),
        example(lambda x, w: ops.interpolate(ops.conv2d(x, w), (2, 4), method="linear"), _IMAGE, _MIX),
    ],
)
def average_before_pointwise_conv(root: Term, conv: Term, x: Term) -> Expr:
    """An average pool, a mean or a resize can come before a 1x1 convolution."""
    _require_spatial_average(root)
    require_pointwise(conv)
    pooled = _on(root, x, keepdims=True) if root.op is ops.mean else _on(root, x)
    return reshaped(_on(conv, pooled), root.shape)


@rule(
    f"{CONV}(node := {_SPATIAL}(x), const())",
    exact=False,
    examples=[
        example(lambda x, w: ops.conv2d(ops.avg_pool2d(x, 3, padding=1), w), _IMAGE, _MIX),
        example(lambda x, w: ops.conv2d(ops.interpolate(x, (9, 7), method="linear"), w), _IMAGE, _MIX),
    ],
)
def pointwise_conv_before_average(root: Term, node: Term, x: Term) -> Expr:
    """A 1x1 convolution can come before a resize or an average pool."""
    _require_spatial_average(node)
    require_pointwise(root)
    require(x.rank == node.rank, "the mean drops axes")
    return _on(node, _on(root, x))


def _require_commutes(node: Term, change: Term, c: Term) -> None:
    _require_spatial_average(node)
    require(
        is_per_channel(c, node.operands[0].rank) and c.range.finite, "the constant varies within a channel"
    )
    require(
        all(x.shape == change.shape for x in change.operands if not x.same(c)), "the constant adds channels"
    )
    if change.op is ops.add:
        require(
            not (node.attrs.get("count_include_pad") and any(node.attrs["padding"])), "padding is not shifted"
        )
        require_modest_shifts(as_float64(c))


@rule(
    f"{_SPATIAL}(shifted := add(x, c := const()))",
    exact=False,
    examples=[
        example(lambda x, b: ops.avg_pool2d(x + b, 2, padding=1), _IMAGE, Weights(3, 1, 1)),
        example(lambda x, b: ops.mean(x + b, [2, 3]), _IMAGE, Weights(3, 1, 1)),
    ],
)
def average_before_shift(root: Term, shifted: Term, x: Term, c: Term) -> Expr:
    """A shift of each channel can come after an average, in place of before it."""
    _require_commutes(root, shifted, c)
    return _on(root, x) + channel_constant(c.array(), root)


@rule(
    "(add | multiply)(node := (pools | resamples)(x), c := const())",
    exact=False,
    examples=[
        example(lambda x, b: ops.interpolate(x, (9, 7), method="linear") + b, _IMAGE, Weights(3, 1, 1)),
        example(lambda x, b: ops.avg_pool2d(x, 2) * b, _IMAGE, Weights(3, 1, 1)),
    ],
)
def affine_before_average(root: Term, node: Term, x: Term, c: Term) -> Expr:
    """A shift or a scale of each channel can come before a resize or an average pool."""
    _require_commutes(node, root, c)
    return _on(node, root.rebuilt(x, c))


@rule(
    "add(one := resamples(a), other := resamples(b))",
    exact=False,
    examples=[
        example(
            lambda a, b: ops.add(*(ops.interpolate(x, (5, 7), method="linear") for x in (a, b))),
            _IMAGE,
            _IMAGE,
        )
    ],
)
def add_before_resize(one: Term, other: Term, a: Term, b: Term) -> Expr:
    """Images that are resized alike can be added first."""
    _require_spatial_average(one)
    _require_spatial_average(other)
    require(
        one.head == other.head and (a.shape, one.shape) == (b.shape, other.shape),
        "they are resized differently",
    )
    return _on(one, a + b)


@rule(
    f"{CONV}(joined := concatenate(), const())",
    exact=False,
    examples=[
        example(
            lambda a, b, c, w: ops.conv2d(ops.concatenate([b, ops.interpolate(a, (4, 6)), c], 1), w),
            (2, 1, 2, 2), _IMAGE, _IMAGE, Weights(2, 7, 1, 1),
        )
    ],
)  # fmt: skip
def convolve_resized_parts_apart(root: Term, joined: Term) -> Expr:
    """A convolution of joined channels is a sum, in which each part that was resized has a term of its own."""
    kernel, parts = kernel_of(root), joined.operands
    require(
        joined.attrs["axis"] == 1 and root.attrs["groups"] == 1, "it is no join of channels, or has groups"
    )
    ends = list(accumulate(dims.fixed(x.shape[1]) for x in parts))
    resized = [i for i, x in enumerate(parts) if x.producers(Trait.RESAMPLES)]
    require(resized and all(x.shape[1] for x in parts), "no part was resized")

    def term(chosen: list[int]) -> Expr:
        index = tuple(c for i in chosen for c in range(ends[i] - dims.fixed(parts[i].shape[1]), ends[i]))
        data = ops.concatenate([parts[i] for i in chosen], 1) if chosen[1:] else parts[chosen[0]]
        return with_kernel(
            root, data, kernel.then(np.take, (kernel.shape[0], len(index), *kernel.shape[2:]), index, 1)
        )

    rest = [i for i in range(len(parts)) if i not in resized]
    first, *others = (term(chosen) for chosen in (*([i] for i in resized), rest) if chosen)
    return sum(others, first)


@rule(
    "pointwise(..., joined := concatenate())",
    exact=True,
    examples=[
        example(lambda a, b, c: ops.concatenate([a, b], 1) * c, _IMAGE, (2, 1, 4, 6), Weights(4, 1, 1)),
        example(lambda a, b: ops.relu(ops.concatenate([a, b], 1)), _IMAGE, _IMAGE),
    ],
)
def compute_before_joining_channels(root: Term, joined: Term) -> Expr:
    """An activation, a scale or a shift of joined channels can be done on each part, in the kernel that makes it."""
    require(
        joined.attrs["axis"] == 1 and joined.shape == root.shape, "it is no join of the result's channels"
    )
    others = [x for x in root.operands if not x.same(joined)]
    require(
        all(x.is_constant and is_per_channel(x, root.rank) for x in others),
        "an operand varies within a channel",
    )
    ends = list(accumulate(dims.fixed(x.shape[1]) for x in joined.operands))

    def operand(x: Term, part: Term, end: int) -> Expr:
        if x.same(joined) or x.array().size == 1:
            return part if x.same(joined) else x
        vector = channel_vector(x, ends[-1])[end - dims.fixed(part.shape[1]) : end]
        return constant(vector.reshape(-1, *[1] * (root.rank - 2)), x.dtype)

    pairs = zip(joined.operands, ends, strict=True)
    return ops.concatenate([root.rebuilt(*(operand(x, *pair) for x in root.operands)) for pair in pairs], 1)
