"""Checking by evaluation that two expressions are equal: on edge values, or on every value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from eqsat.verify.values import Values
from lowering import ops
from lowering.errors import EqsatError
from lowering.evaluate import evaluate
from lowering.ir import dtypes
from lowering.ir.dtypes import Array
from lowering.ir.expr import CONST, VAR, Expr, postorder
from lowering.ir.operator import Trait
from lowering.ir.types import TensorType

_SAME_ELEMENT = (ops.broadcast_to, ops.full, ops.reshape, ops.expand_dims, ops.squeeze)
_ROUNDING_ERRORS = 32
_CANCELLATION = (
    1024  # how much larger than the result its terms may be, for their errors to count as rounding
)


def inputs_of(*roots: Expr) -> list[Expr]:
    return [node for node in postorder(roots) if node.op is VAR]


def passes_element(node: Expr) -> bool:
    """In an elementwise expression, whether the node only brings its operand into another shape."""
    return node.op in _SAME_ELEMENT and node.dtype == node.operands[0].dtype


def acts_on_elements(left: Expr, right: Expr) -> bool:
    """Whether both are functions of one element of each input, with constants that are one number each."""
    nodes = postorder([left, right])
    return all(
        node.op is VAR
        or Trait.POINTWISE in node.op.traits
        or (passes_element(node) and node in (left, right))
        or (node.op is CONST and len(set(_bits(node.attrs["value"].array()).ravel().tolist())) == 1)
        for node in nodes
    )


def _bits(array: Array) -> Array:
    return np.ascontiguousarray(array).view(f"u{array.itemsize}").reshape(array.shape)


def mismatch(have: Array, want: Array, tolerance: float | None) -> Array:
    """Where two arrays differ: in any bit but a NaN's payload, or by more than an absolute tolerance."""
    if not dtypes.is_float(want.dtype.name):
        return np.asarray(have != want)
    with np.errstate(all="ignore"):
        a, b = have.astype(np.float64), want.astype(np.float64)
        same = _bits(have) == _bits(want) if tolerance is None else (a == b) | (np.abs(a - b) <= tolerance)
    return np.asarray(~(same | (np.isnan(a) & np.isnan(b))))


def _largest(arrays: Sequence[Any]) -> float:
    sizes = (np.abs(array.astype(np.float64)) for array in arrays if isinstance(array, np.ndarray))
    return max((float(size[np.isfinite(size)].max(initial=0)) for size in sizes), default=0.0)


def _tolerance(results: Mapping[Expr, Any], left: Expr) -> float:
    floats = {n.dtype for n in results if isinstance(n.type, TensorType) and dtypes.is_float(n.dtype)}
    terms = min(_largest(list(results.values())), _CANCELLATION * max(_largest([results[left]]), 1))
    coarsest = max(floats, key=dtypes.epsilon, default="float64")
    errors = _ROUNDING_ERRORS if dtypes.width(coarsest) > 2 else _ROUNDING_ERRORS / 8
    return errors * dtypes.epsilon(coarsest) * terms + dtypes.smallest_normal(coarsest)


def _counterexample(left: Expr, right: Expr, feed: Mapping[Expr, Any], exact: bool) -> str | None:
    try:
        results = evaluate([left], feed)
    except (EqsatError, ValueError):
        return None  # these sizes do not fit the instance itself
    results = evaluate([right], results)
    want, have = results[left], results[right]
    if have.shape != want.shape:
        return f"the result has the shape {have.shape}, not {want.shape}"
    wrong = mismatch(have, want, None if exact else _tolerance(results, left))
    if not wrong.any():
        return None
    at = np.unravel_index(np.argmax(wrong), wrong.shape)
    where = [f"{x.attrs['name']} = {value[at]}" for x, value in feed.items() if value.shape == want.shape]
    return f"gives {have[at]}, not {want[at]}" + (f" where {', '.join(where)}" if where else "")


def sampled_difference(left: Expr, right: Expr, values: Values, *, exact: bool) -> str | None:
    """Rounding rules meet inf, NaN and zeros, but no finite value at the edge of overflow."""
    params = inputs_of(left, right)
    for edges, sizes in (
        (0.0, {"n": 3, "m": 3}),
        (0.05, {"n": 2, "m": 1}),
        (0.7, {"n": 1, "m": 1}),
        (0.7, {"n": 4, "m": 4}),
    ):
        if found := _counterexample(left, right, values.feed(params, sizes, edges, extreme=exact), exact):
            return found
    return None


def can_exhaust(left: Expr, right: Expr) -> bool:
    return sum(dtypes.width(x.dtype) for x in inputs_of(left, right)) <= 2


def exhaustive_difference(left: Expr, right: Expr, values: Values) -> str | None:
    """Tries every combination of input values, for expressions that act on elements."""
    params = inputs_of(left, right)
    grids = np.meshgrid(*(_every_value(x, values) for x in params), indexing="ij")
    known: dict[Expr, Any] = {x: grid.ravel() for x, grid in zip(params, grids, strict=True)}
    for node in postorder([left, right], stop=set(params)):
        if node.op is CONST:
            known[node] = node.attrs["value"].array().ravel()[:1]
        else:
            known[node] = known[node.operands[0]] if passes_element(node) else evaluate([node], known)[node]
    have, want = np.broadcast_arrays(known[right], known[left])
    if not (wrong := mismatch(have, want, None)).any():
        return None
    at = int(np.argmax(wrong))
    return f"gives {have[at]}, not {want[at]} where " + ", ".join(
        f"{x.attrs['name']} = {known[x][at]}" for x in params
    )


def _every_value(x: Expr, values: Values) -> Array:
    size, bounds = dtypes.width(x.dtype), values.range_of(x)
    every = (
        np.arange(2 if x.dtype == "bool" else 256**size).astype(f"u{size}").view(dtypes.numpy_dtype(x.dtype))
    )
    with np.errstate(all="ignore"):
        numbers = every.astype(np.float64)
    inside: Array = every[
        ((numbers >= bounds.low) & (numbers <= bounds.high)) | (np.isnan(numbers) & bounds.nan)
    ]
    return inside
