"""Whether a difference is only rounding, judged for each element by what rounding can do to that element."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from lowering import ops
from lowering.evaluate import evaluate_node
from lowering.ir import dtypes
from lowering.ir.dtypes import Array, Number
from lowering.ir.expr import CONST, VAR, Expr, postorder
from lowering.ir.types import TensorType

_ROUNDING_ERRORS = 32
_CANCELLATION = 1024  # how much larger than a result its terms may be, for their errors to count as rounding
_HEADROOM = 16
_NUDGED_RUNS = 24  # nudges can cancel by chance, but not in so many runs


def _is_float(node: Expr) -> bool:
    return isinstance(node.type, TensorType) and dtypes.is_float(node.dtype)


def _nearly_overflows(value: Any) -> bool:
    """Whether an element is so large that a sum of a few overflows in some orders and not in others."""
    if not isinstance(value, np.ndarray) or not dtypes.is_float(dtype := dtypes.dtype_name(value.dtype)):
        return False
    return bool(np.any(np.isfinite(value) & (np.abs(value) > dtypes.limits(dtype)[1] / _HEADROOM)))


def _largest_shift(root: Expr) -> Number:
    terms = (x for node in postorder([root]) if node.op in (ops.add, ops.subtract) for x in node.operands)
    return max((x.attrs["value"].range.magnitude for x in terms if x.op is CONST), default=0)


def _nudged(root: Expr, results: Mapping[Expr, Any], error: float, rng: np.random.Generator) -> Array:
    """The root's value when each float under it is off by this share of itself, or underflows."""
    moved: dict[Expr, Any] = {}
    for node in postorder([root]):
        is_leaf = node.op in (VAR, CONST)
        value = results[node] if is_leaf else evaluate_node(node, [moved[x] for x in node.operands])
        # A whole constant may be an exponent, which a negative base needs to stay whole.
        if _is_float(node) and not (node.op is CONST and node.attrs["value"].range.whole):
            size = np.abs(value, dtype=np.float64) + (0 if is_leaf else dtypes.smallest_normal(node.dtype))
            nudge = np.where(np.isfinite(size), size, 0) * rng.uniform(-error, error, value.shape)
            value = np.asarray(value + nudge, value.dtype)
        moved[node] = value
    return np.asarray(moved[root], np.float64)


def beyond_rounding(left: Expr, right: Expr, results: Mapping[Expr, Any], rng: np.random.Generator) -> Array:
    """Where the two sides are further apart than rounding errors move either of them."""
    coarsest = max({node.dtype for node in results if _is_float(node)}, key=dtypes.epsilon)
    error = dtypes.epsilon(coarsest) * (
        _ROUNDING_ERRORS if dtypes.width(coarsest) > 2 else _ROUNDING_ERRORS / 8
    )
    want, have = (np.asarray(results[side], np.float64) for side in (left, right))
    size = np.where(np.isfinite(want), np.abs(want), 0)
    excess = np.abs(have - want) - error * size - dtypes.smallest_normal(coarsest)
    wrong = ~((excess <= 0) | (have == want) | (np.isnan(have) & np.isnan(want)))
    if np.any(wrong) and any(_nearly_overflows(value) for value in results.values()):
        is_small = np.abs(want) < dtypes.limits(left.dtype)[1] / _HEADROOM**2
        wrong &= is_small | (np.isfinite(have) & np.isfinite(want))
    # `(x + 1e8) - 1e8` rounds on purpose, so the errors of so large a shift are no excuse.
    limit = _CANCELLATION * size.max(initial=1)
    most_left = error * limit if _largest_shift(left) > limit else np.inf
    # An operator that is spelled out rounds its parts, but no form may excuse itself by being unstable.
    most_right = error * _CANCELLATION * np.maximum(size, 1)
    for side, value, most in ((left, want, most_left), (right, have, most_right)):
        for _ in range(_NUDGED_RUNS):
            if not np.any(wrong & (excess <= most)):
                break
            moved = np.abs(_nudged(side, results, error, rng) - value)
            wrong &= ~(np.isfinite(moved) & (excess <= np.minimum(moved, most)))
    return np.asarray(wrong)


def decided_otherwise(
    left: Expr, right: Expr, results: Mapping[Expr, Any], rng: np.random.Generator
) -> Array:
    """Where two indices or truth values differ, although rounding errors do not change the first."""
    wrong = np.asarray(results[left] != results[right])
    floats = {node.dtype for node in results if _is_float(node)}
    for _ in range(_NUDGED_RUNS if floats else 0):
        if not wrong.any():
            break
        wrong &= (
            _nudged(left, results, max(map(dtypes.epsilon, floats)) * _ROUNDING_ERRORS, rng) == results[left]
        )
    return wrong
