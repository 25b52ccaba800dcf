"""Normalizations, and dropout."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eqsat.targets.native.folds import averaged, for_reuse
from eqsat.targets.native.numerics import register_dtype
from eqsat.targets.native.tensors import Element, Tensor, along, cast, filled, mapped, replaced, reshaped
from eqsat.targets.native.values import intrinsic
from eqsat.targets.native.workspace import Workspace
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ops.norms import group_axes, instance_axes


def _mean_square(space: Workspace, x: Tensor, axes: Sequence[int]) -> Tensor:
    return averaged(space, mapped("float64", lambda value: value * value, cast(x, "float64")), axes)


def _inverse_deviation(node: Expr, variance: Tensor) -> Tensor:
    epsilon = node.attrs["epsilon"]
    return mapped("float64", lambda value: 1 / intrinsic("sqrt", value + epsilon), cast(variance, "float64"))


def _scaled_down(space: Workspace, node: Expr, x: Tensor, axes: Sequence[int]) -> Tensor:
    factor = for_reuse(space, _inverse_deviation(node, _mean_square(space, x, axes)), axes)
    return mapped("float64", operator.mul, cast(x, "float64"), factor)


def _standardized(space: Workspace, node: Expr, x: Tensor, axes: Sequence[int]) -> Tensor:
    mean = for_reuse(space, averaged(space, x, axes), axes)
    return _scaled_down(space, node, mapped("float64", operator.sub, cast(x, "float64"), mean), axes)


def _affine(node: Expr, x: Tensor, gamma: Tensor, beta: Tensor | None = None) -> Tensor:
    x = cast(x, register_dtype(gamma.dtype))
    for flag, vector, function in (("scale", gamma, operator.mul), ("center", beta, operator.add)):
        if vector is not None and node.attrs[flag]:
            x = mapped(x.dtype, function, x, along(vector, node.attrs["axis"], x.rank))
    return x


def _norm(
    normalize: Callable[..., Tensor], axes: Callable[[int, int], Sequence[int]]
) -> Callable[..., Element]:
    return lambda space, node, x, *vectors: _affine(
        node, normalize(space, node, x, axes(node.attrs["axis"], x.rank)), *vectors
    )


def _group_norm(space: Workspace, node: Expr, x: Tensor, *vectors: Tensor) -> Element:
    axis, groups = node.attrs["axis"], node.attrs["num_groups"]
    split, axes = (
        reshaped(x, replaced(x.shape, axis, groups, x.shape[axis] // groups)),
        group_axes(axis, x.rank),
    )
    # A group is no row of the result, so its statistics are always computed ahead.
    centered = mapped(
        "float64", operator.sub, cast(split, "float64"), space.stage(averaged(space, split, axes))
    )
    factor = space.stage(_inverse_deviation(node, _mean_square(space, centered, axes)))
    return _affine(node, reshaped(mapped("float64", operator.mul, centered, factor), x.shape), *vectors)


def _batch_norm(
    space: Workspace, node: Expr, x: Tensor, gamma: Tensor, beta: Tensor, *stored: Tensor
) -> tuple[Element, ...]:
    axis, momentum, training = node.attrs["axis"], node.attrs["momentum"], node.attrs["training"]
    dtype = "float64" if training else register_dtype(x.dtype)
    mean, variance = (along(vector, axis, x.rank) for vector in stored)
    others = [i for i in range(x.rank) if i != axis]
    if training:
        mean = space.stage(averaged(space, x, others))
    centered = mapped(dtype, operator.sub, cast(x, dtype), mean)
    if training:
        variance = space.stage(_mean_square(space, centered, others))
        stored = tuple(
            mapped(
                dtype,
                lambda a, b: a * (1 - momentum) + b * momentum,
                cast(old, dtype),
                reshaped(new, old.shape),
            )
            for old, new in zip(stored, (mean, variance), strict=True)
        )
    factor = space.stage(cast(_inverse_deviation(node, variance), dtype))
    return _affine(node, mapped(dtype, operator.mul, centered, factor), gamma, beta), *stored


def _dropout(space: Workspace, node: Expr, x: Tensor) -> tuple[Element, Element]:
    """NumPy draws the mask, so that a seed gives the same one as in the reference."""
    if not node.attrs["training"]:
        return x, filled(x.shape, x.dtype, 1)
    rate, seed, shape = node.attrs["rate"], node.attrs["seed"], x.shape

    def draw() -> Array:
        return np.asarray(np.random.default_rng(seed).random(shape) >= rate)

    mask = mapped("float64", lambda kept: kept.to("float64") / (1 - rate), space.drawn(shape, "bool", draw))
    return mapped("float64", operator.mul, cast(x, "float64"), mask), mask


ROWS: dict[str, Callable[..., Any]] = {
    "nn.layer_norm": _norm(_standardized, lambda axis, rank: [axis]),
    "nn.instance_norm": _norm(_standardized, instance_axes),
    "nn.rms_norm": _norm(_scaled_down, lambda axis, rank: [axis]),
    "nn.group_norm": _group_norm,
    "nn.batch_norm": _batch_norm,
    "nn.dropout": _dropout,
}
