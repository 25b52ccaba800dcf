"""Reductions, and the softmax family."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lowering.errors import expect
from lowering.ir import dims, dtypes, layouts, ranges
from lowering.ir.attrs import Attribute, Attrs, flag, integer, integers
from lowering.ir.dtypes import Array, widened
from lowering.ir.expr import Expr
from lowering.ir.layouts import Layout
from lowering.ir.operator import AxisMap, Kind, Operator, Trait, Work
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType, elements
from lowering.ops import lanes, orders, pointwise_ranges
from lowering.ops.common import (
    Draft,
    averaged,
    axes_in,
    axis_attribute_map,
    axis_in,
    common_dtype,
    expect_float,
    labels,
)


def reduced_count(node: Expr) -> dims.Dim:
    return dims.product(node.operands[0].shape[axis] for axis in node.attrs["axis"])


def _reduction_map(node: Expr) -> AxisMap:
    reduced, every = node.attrs["axis"], labels(node.operands[0])

    def attrs(layout: Layout) -> Mapping[str, Any] | None:
        axes = [i for i, piece in enumerate(layout) if piece.axis in reduced]
        if Trait.INDEXES in node.op.traits and [layout[i] for i in axes] != list(map(layouts.Piece, reduced)):
            return None  # an index counts the reduced axes in their order
        return {"axis": axes}

    others = tuple(axis for axis in every if axis not in reduced)
    operands = tuple(every if x.rank == len(every) else others for x in node.operands)
    return AxisMap(operands, every if node.attrs["keepdims"] else others, attrs)


def _reduction(
    name: str,
    function: Callable[..., Any],
    *traits: Trait,
    rule: Callable[..., Range] | None = None,
    accepts: tuple[str, ...] = dtypes.DTYPES,
    arity: int = 1,
    extra: Mapping[str, Attribute] | None = None,
) -> Operator:
    """The record of `function(*arrays, axes, **extra)`, which keeps the reduced axes."""

    def infer(attrs: Draft, x: TensorType, *others: TensorType) -> TensorType:
        expect(common_dtype(x, *others) in accepts, f"does not take {x.dtype}")
        if attrs["axis"] is None or not (attrs["axis"] or attrs["exclude"]):
            axes = tuple(range(x.rank))  # as in Relay, an empty list means every axis
        elif not attrs["axis"]:
            axes = ()  # the canonical form of excluding every axis
        else:
            named = axes_in(attrs["axis"], x.rank)
            axes = tuple(axis for axis in range(x.rank) if (axis in named) != attrs["exclude"])
        attrs.update(axis=axes, exclude=not axes and x.rank > 0)
        if {Trait.SELECTS, Trait.INDEXES} & set(traits):
            expect(all(x.shape[axis] != 0 for axis in axes), "cannot choose among no elements")
        kept = tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape))
        dropped = tuple(dim for axis, dim in enumerate(x.shape) if axis not in axes)
        for other in others:
            fits = (
                len(s) == other.rank and all(map(dims.may_equal, s, other.shape)) for s in (kept, dropped)
            )
            expect(any(fits), f"the mean must have the shape {kept}")
        return TensorType(
            kept if attrs["keepdims"] else dropped, "int32" if Trait.INDEXES in traits else x.dtype
        )

    def evaluate(attrs: Attrs, *arrays: Array) -> Any:
        result = function(*map(widened, arrays), attrs["axis"], **{key: attrs[key] for key in extra or {}})
        return result if attrs["keepdims"] else np.squeeze(result, attrs["axis"])

    def work(attrs: Attrs, result: TensorType, x: TensorType, *others: TensorType) -> Work:
        return {"accumulate": elements(x) / max(elements(result), 1)}

    attributes = {"axis": integers(None), "keepdims": flag(False), "exclude": flag(False), **(extra or {})}
    return Operator(
        name,
        arity,
        Kind.REDUCE,
        infer,
        evaluate,
        attributes,
        frozenset(traits),
        work,
        rule,
        _reduction_map,
        lanes=lanes.reduction if arity == 1 else None,
        linear=slice(int(function in (total, average))),
    )


def total(x: Array, axes: tuple[int, ...]) -> Any:
    """Floats are summed in float64, so that the order hardly matters; integers wrap in their own dtype."""
    return np.sum(x, axes, np.float64 if x.dtype.kind == "f" else x.dtype, keepdims=True)


def quotient(sums: Array, counts: Any) -> Any:
    """A sum over a count; integers divide towards zero."""
    if sums.dtype.kind == "f":
        return sums / counts
    wide = sums if sums.dtype == np.uint64 else sums.astype(np.int64)
    counts = np.asarray(counts).astype(wide.dtype)
    return (wide - np.fmod(wide, counts)) // counts


def average(x: Array, axes: tuple[int, ...]) -> Any:
    return quotient(np.asarray(total(x, axes)), math.prod(x.shape[axis] for axis in axes))


def _variance(x: Array, center: Array, axes: tuple[int, ...], unbiased: bool) -> Any:
    center = center.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    return total(np.square(x - center), axes) / (math.prod(x.shape[axis] for axis in axes) - unbiased)


def of_nothing(greatest: bool, dtype: str) -> dtypes.Number:
    """The maximum, or the minimum, of no elements. A max-pool pads with it."""
    everything = ranges.full(dtype)
    return everything.low if greatest else everything.high


def may_reduce_nothing(node: Expr) -> bool:
    return not all(dims.never_negative(node.operands[0].shape[axis] - 1) for axis in node.attrs["axis"])


def _extreme_range(node: Expr, x: Range) -> Range:
    empty = of_nothing(node.op is max_, node.dtype)
    return x.hull(Range(empty, empty, whole=True)) if may_reduce_nothing(node) else x


def extreme(function: Any, x: Array, axes: tuple[int, ...]) -> Any:
    """A maximum or a minimum in which -0.0 is below 0.0, so that the order of the elements never matters."""
    result = function.reduce(x, axes, keepdims=True, initial=of_nothing(function is np.maximum, x.dtype.name))
    if x.dtype.kind != "f" or not np.any(result == 0):
        return result
    preferred = np.signbit(x) if function is np.minimum else ~np.signbit(x)
    found = np.any((x == 0) & preferred, axes, keepdims=True)
    return np.where(
        result == 0, np.where(found == (function is np.minimum), -0.0, 0.0).astype(x.dtype), result
    )


def _index(function: Any) -> Callable[..., Any]:
    def evaluate(x: Array, axes: tuple[int, ...], select_last_index: bool) -> Any:
        kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        count = math.prod(x.shape[axis] for axis in axes)
        rows = np.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim)).reshape(math.prod(kept), count)
        return (count - 1 - function(rows[:, ::-1], 1) if select_last_index else function(rows, 1)).reshape(
            kept
        )

    return evaluate


def _sum_range(node: Expr, x: Range) -> Range:
    count = reduced_count(node)
    if dtypes.is_float(node.dtype):
        return pointwise_ranges.total(node, x, count)
    return (
        ranges.between(x.low * count, x.high * count, node.dtype)
        if isinstance(count, int)
        else ranges.full(node.dtype)
    )


def _index_range(node: Expr, x: Range) -> Range:
    count = reduced_count(node)
    return ranges.between(0, count - 1 if isinstance(count, int) else dtypes.limits("int32")[1], "int32")


_NUMBERS = (*dtypes.INTEGERS, *dtypes.FLOATS)
_LAST = {"select_last_index": flag(False)}
sum_ = _reduction("sum", total, Trait.ACCUMULATES, Trait.CONTRACTS, rule=_sum_range, accepts=_NUMBERS)
mean = _reduction(
    "mean",
    average,
    Trait.ACCUMULATES,
    rule=lambda node, x: averaged(node, x, reduced_count(node)),
    accepts=_NUMBERS,
)
prod = _reduction(
    "prod", lambda x, axes: np.prod(x, axes, np.float64 if x.dtype.kind == "f" else x.dtype, keepdims=True),
    Trait.ACCUMULATES, accepts=_NUMBERS,
)  # fmt: skip
variance = _reduction(
    "variance", _variance, Trait.ACCUMULATES, accepts=dtypes.FLOATS, arity=2, extra={"unbiased": flag(False)}
)
max_ = _reduction("max", lambda x, axes: extreme(np.maximum, x, axes), Trait.SELECTS, rule=_extreme_range)
min_ = _reduction("min", lambda x, axes: extreme(np.minimum, x, axes), Trait.SELECTS, rule=_extreme_range)
all_ = _reduction("all", lambda x, axes: np.all(x, axes, keepdims=True), accepts=("bool",))
any_ = _reduction("any", lambda x, axes: np.any(x, axes, keepdims=True), accepts=("bool",))
argmax = _reduction("argmax", _index(np.argmax), Trait.INDEXES, rule=_index_range, extra=_LAST)
argmin = _reduction("argmin", _index(np.argmin), Trait.INDEXES, rule=_index_range, extra=_LAST)


def _softmax_type(attrs: Draft, x: TensorType) -> TensorType:
    expect_float(x)
    attrs["axis"] = axis_in(attrs["axis"], x.rank)
    return x


def _log_softmax(attrs: Attrs, x: Array) -> Any:
    shifted = x.astype(np.float64) - np.max(widened(x), attrs["axis"], keepdims=True, initial=-np.inf)
    return shifted - np.log(total(np.exp(shifted), (attrs["axis"],)))


def _least_logarithm(node: Expr, x: Range) -> float:
    """Of a softmax's results, with room for the rounding of the difference and of the sum."""
    if x.magnitude == math.inf:
        return -math.inf
    count = node.shape[node.attrs["axis"]]
    count = max(count, 1) if isinstance(count, int) else pointwise_ranges.MAX_SIZE
    error = dtypes.epsilon(node.dtype) * 8
    others = math.log(count - 1) + (x.high - x.low) * (1 + error) if count > 1 else -math.inf
    return -float(np.logaddexp(0, others)) - math.log1p(min(count * error, 2) + error)


def _softmax_range(node: Expr, x: Range) -> Range:
    """Runtimes give 0 for results that are near the least that the dtype holds."""
    least = math.exp(_least_logarithm(node, x))
    low = least if least > 1000 * dtypes.smallest_normal(node.dtype) else 0
    return ranges.between(low, 1 + pointwise_ranges.library_error(node.dtype), node.dtype, nan=not x.finite)


def _log_softmax_range(node: Expr, x: Range) -> Range:
    low = _least_logarithm(node, x) * (1 + 8 * dtypes.epsilon(node.dtype))
    return ranges.between(low, pointwise_ranges.library_error(node.dtype), node.dtype, nan=not x.finite)


softmax = Operator(
    "nn.softmax", 1, Kind.ANCHOR, _softmax_type, lambda attrs, x: np.exp(_log_softmax(attrs, x)),
    {"axis": integer(-1)}, frozenset({Trait.ACCUMULATES}), {"exp": 1, "accumulate": 2, "divide": 1},
    _softmax_range, axis_attribute_map, lanes=lanes.along_axis, order=orders.along_axis,
)  # fmt: skip
log_softmax = replace(softmax, name="nn.log_softmax", evaluate=_log_softmax, bounds=_log_softmax_range)
