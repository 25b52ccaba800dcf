"""Normalizations, and dropout."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lowering.errors import expect
from lowering.ir import dims, dtypes, ranges
from lowering.ir.attrs import Attribute, Attrs, flag, integer, number
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.layouts import Layout, Piece
from lowering.ir.operator import AxisMap, Kind, Operator, Trait
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType, TupleType
from lowering.ops import lanes
from lowering.ops.common import (
    Draft,
    along,
    axis_attribute_map,
    axis_in,
    common_dtype,
    expect_float,
    expect_vectors,
)
from lowering.ops.reductions import average

_TRAITS = frozenset({Trait.NORMALIZES, Trait.ACCUMULATES})
_AFFINE = {"epsilon": number(1e-5), "center": flag(True), "scale": flag(True)}
_ZERO, _ONE = Range(0, 0), Range(1, 1)
_MOST = 2**48  # elements that a machine can address
_LEAST_EPSILON = 1e-30
_WORK = {"accumulate": 2, "simple": 6}


def _norm_type(attrs: Draft, x: TensorType, *vectors: TensorType) -> TensorType:
    expect_float(x)
    common_dtype(x, *vectors)
    axis = attrs["axis"] = axis_in(attrs["axis"], x.rank)
    expect_vectors(x, axis, *vectors)
    if (groups := attrs.get("num_groups")) is not None:
        expect(groups > 0, "num_groups must be above 0")
        expect(
            dims.may_equal(x.shape[axis] // groups * groups, x.shape[axis]),
            f"the axis does not make {groups} groups",
        )
    return x


def _moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    mean = average(x, axes)
    return mean, average(np.square(x - mean), axes)


def _standardized(attrs: Attrs, x: Array, axes: tuple[int, ...]) -> Any:
    mean, variance = _moments(x, axes)
    return (x - mean) / np.sqrt(variance + attrs["epsilon"])


def _affine(attrs: Attrs, x: Any, gamma: Array, beta: Array | None = None) -> Any:
    if attrs["scale"]:
        x = x * along(gamma.astype(float), attrs["axis"], x.ndim)
    return x + along(beta.astype(float), attrs["axis"], x.ndim) if beta is not None and attrs["center"] else x


def instance_axes(axis: int, rank: int) -> tuple[int, ...]:
    """Every axis but the batch and the channels."""
    return tuple(i for i in range(1, rank) if i != axis)


def group_axes(axis: int, rank: int) -> tuple[int, ...]:
    """The axes that a group spans once `axis` is split into groups and their members."""
    return tuple(i for i in range(1 if axis else 0, rank + 1) if i != axis)


def _grouped(attrs: Attrs, x: Array) -> Any:
    axis, groups = attrs["axis"], attrs["num_groups"]
    split = x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
    return _standardized(attrs, split, group_axes(axis, x.ndim)).reshape(x.shape)


def _batch_first_map(node: Expr) -> AxisMap:
    inner = axis_attribute_map(node)

    def attrs(layout: Layout) -> Mapping[str, Any] | None:
        return (
            inner.attrs(layout) if [p for p in layout if p.axis == 0] == [layout[0]] == [Piece(0)] else None
        )

    return AxisMap(inner.operands, inner.result, attrs)


def _norm_range(node: Expr, x: Range, gamma: Range, beta: Range = _ZERO) -> Range:
    """No standardized element exceeds the root of their number, provided that no sum of squares overflows."""
    attrs, own = node.attrs, node.op.lanes and node.op.lanes(node)
    assert own is not None
    sizes = [dim for dim, label in zip(node.shape, own.operands[0], strict=True) if label < 0]
    count = min(math.prod(dim if isinstance(dim, int) else _MOST for dim in sizes), _MOST)
    greatest = dtypes.limits("float64" if node.dtype == "float64" else "float32")[1]
    gamma, beta = (gamma if attrs["scale"] else _ONE), (beta if attrs.get("center") else _ZERO)
    modest = x.magnitude < math.sqrt(greatest / 8 / max(count, 1)) and _LEAST_EPSILON < attrs["epsilon"] < 1
    if not (modest and gamma.finite and beta.finite):
        return ranges.full(node.dtype)
    # Twice the bound, since runtimes take the variance from sums that cancel.
    bound = 2 * (math.sqrt(count) * gamma.magnitude + beta.magnitude)
    return ranges.between(-bound, bound, node.dtype, nan=x.nan)


def _norm(
    name: str,
    normalize: Callable[[Attrs, Array], Any],
    attributes: Mapping[str, Attribute],
    axes: Callable[[Expr], AxisMap] = axis_attribute_map,
) -> Operator:
    def evaluate(attrs: Attrs, x: Array, *vectors: Array) -> Any:
        return _affine(attrs, normalize(attrs, x.astype(float)), *vectors)

    arity = 3 if "center" in attributes else 2
    own_lanes = lanes.along_axis if axes is axis_attribute_map else lanes.per_instance
    return Operator(
        name,
        arity,
        Kind.OPAQUE,
        _norm_type,
        evaluate,
        attributes,
        _TRAITS,
        _WORK,
        _norm_range,
        axes,
        lanes=own_lanes,
    )


layer_norm = _norm(
    "nn.layer_norm",
    lambda attrs, x: _standardized(attrs, x, (attrs["axis"],)),
    {"axis": integer(-1), **_AFFINE},
)
instance_norm = _norm(
    "nn.instance_norm",
    lambda attrs, x: _standardized(attrs, x, instance_axes(attrs["axis"], x.ndim)),
    {"axis": integer(1), **_AFFINE},
    _batch_first_map,
)
group_norm = _norm(
    "nn.group_norm", _grouped, {"num_groups": integer(), "axis": integer(1), **_AFFINE}, _batch_first_map
)
rms_norm = _norm(
    "nn.rms_norm",
    lambda attrs, x: x / np.sqrt(average(np.square(x), (attrs["axis"],)) + attrs["epsilon"]),
    {"axis": integer(-1), "epsilon": number(1e-5), "scale": flag(True)},
)


def _batch_norm_type(attrs: Draft, x: TensorType, *vectors: TensorType) -> TupleType:
    expect(0 <= attrs["momentum"] <= 1, "momentum must be from 0 to 1")
    return TupleType((_norm_type(attrs, x, *vectors), *vectors[2:]))


def _batch_norm(attrs: Attrs, x: Array, gamma: Array, beta: Array, *stored: Array) -> Any:
    axis, momentum = attrs["axis"], attrs["momentum"]
    if attrs["training"]:
        mean, variance = _moments(x.astype(float), tuple(i for i in range(x.ndim) if i != axis))
        pairs = zip(stored, (mean, variance), strict=True)
        stored = tuple(
            (1 - momentum) * old.astype(float) + momentum * batch.reshape(-1) for old, batch in pairs
        )
    else:
        mean, variance = (along(vector.astype(float), axis, x.ndim) for vector in stored)
    return _affine(
        attrs, (x.astype(float) - mean) / np.sqrt(variance + attrs["epsilon"]), gamma, beta
    ), *stored


batch_norm = Operator(
    "nn.batch_norm", 5, Kind.ANCHOR, _batch_norm_type, _batch_norm,
    {"axis": integer(1), **_AFFINE, "training": flag(False), "momentum": number(0.1)},
    work=lambda attrs, *types: _WORK if attrs["training"] else {"simple": 3, "divide": 1},
)  # fmt: skip


def _dropout_type(attrs: Draft, x: TensorType) -> TupleType:
    expect(0 <= attrs["rate"] < 1 or not attrs["training"], "rate must be at least 0 and below 1")
    expect((attrs["seed"] or 0) >= 0, "seed cannot be negative")
    return TupleType((x, x))


def _dropout(attrs: Attrs, x: Array) -> Any:
    """The second result is the mask by which the operand was multiplied."""
    if not attrs["training"]:
        return x, np.ones_like(x)
    mask = (np.random.default_rng(attrs["seed"]).random(x.shape) >= attrs["rate"]) / (1 - attrs["rate"])
    return x.astype(float) * mask, mask


def _dropout_range(node: Expr, x: Range) -> Range:
    return (
        ranges.ANYTHING
        if node.attrs["training"] or math.isinf(x.magnitude)
        else x.hull(Range(1, 1, whole=True))
    )


dropout = Operator(
    "nn.dropout", 1, Kind.OPAQUE, _dropout_type, _dropout,
    {"rate": number(0.5), "training": flag(False), "seed": integer(None)},
    work={"simple": 1}, bounds=_dropout_range, is_pure=lambda attrs: not attrs["training"],
)  # fmt: skip
