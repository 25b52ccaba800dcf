"""Checking by evaluation that two expressions are equal: on edge values, or on every value."""

from __future__ import annotations

from typing import Any

import numpy as np

from eqsat.check.rules.rounding import beyond_rounding, decided_otherwise
from eqsat.check.rules.values import Values
from lowering import ops
from lowering.errors import EqsatError
from lowering.evaluate import evaluate
from lowering.ir import dtypes
from lowering.ir.dtypes import Array
from lowering.ir.expr import CONST, VAR, Expr, postorder
from lowering.ir.operator import Trait

_SAME_ELEMENT = (ops.broadcast_to, ops.full, ops.reshape, ops.expand_dims, ops.squeeze)
_EDGE_SHARES = (0.0, 0.05, 0.7)
_DOES_NOT_RUN = (EqsatError, ValueError)


class NeverRan(Exception):
    """An instance could not be evaluated, so it says nothing of the rule."""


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


def _other_bits(have: Array, want: Array) -> Array:
    """Where two arrays differ in any bit but a NaN's payload."""
    if not dtypes.is_float(dtypes.dtype_name(want.dtype)):
        return np.asarray(have != want)
    return np.asarray((_bits(have) != _bits(want)) & ((have == have) | (want == want)))


def _decides(node: Expr) -> bool:
    return node.dtype == "bool" or Trait.INDEXES in node.op.traits or node.op is ops.field


def _counterexample(
    left: Expr, right: Expr, results: dict[Expr, Any], values: Values, exact: bool
) -> str | None:
    """`results` has the inputs, and the values of the left side."""
    try:
        results = evaluate([right], results)
    except _DOES_NOT_RUN as error:
        return f"does not run ({error})"
    want, have = results[left], results[right]
    if have.shape != want.shape:
        return f"has the shape {have.shape}, not {want.shape}"
    if have.tobytes() == want.tobytes():
        return None
    if not exact and dtypes.is_float(left.dtype):
        wrong = beyond_rounding(left, right, results, values.arrays)
    elif not exact and _decides(left):
        wrong = decided_otherwise(left, right, results, values.arrays)
    else:
        wrong = _other_bits(have, want)
    if not wrong.any():
        return None
    at = np.unravel_index(np.argmax(wrong), wrong.shape)
    where = [
        f"{x.attrs['name']} = {results[x][at]}" for x in inputs_of(left) if results[x].shape == want.shape
    ]
    return f"gives {have[at]}, not {want[at]}" + (f" where {', '.join(where)}" if where else "")


def _scaled_down(feed: dict[Expr, Any], values: Values) -> None:
    """Makes floats small, all alike or each by its own factor, so that a small term can show."""
    alike = values.chance(0.5)
    for x, array in feed.items():
        if dtypes.is_float(x.dtype) and values.range_of(x).spans_zero:
            exponents = -7 if alike else values.arrays.integers(-10, 1, array.shape)
            feed[x] = np.asarray(array * 2.0**exponents, array.dtype)


def sampled_difference(left: Expr, right: Expr, values: Values, *, exact: bool) -> str | None:
    """Rounding rules meet inf, NaN and zeros, but no finite value at the edge of overflow."""
    params, every_size, ran = inputs_of(left, right), values.sizes(left), False
    trials = [(sizes, edges) for sizes in every_size[:1] for edges in _EDGE_SHARES]
    trials += [(sizes, values.pick(_EDGE_SHARES)) for sizes in every_size[1:]]
    for number, (sizes, edges) in enumerate(trials):
        feed = values.feed(params, sizes, edges, extreme=exact)
        if number == 1 and not exact:
            _scaled_down(feed, values)
        with np.errstate(all="ignore"):
            try:
                results = evaluate([left], feed)
            except _DOES_NOT_RUN:
                continue  # these sizes or indices do not fit the instance itself
            ran = True
            if found := _counterexample(left, right, results, values, exact):
                at = ", ".join(f"{name} = {size}" for name, size in sizes.items())
                return f"{found}, with the sizes {at}" if at else found
    if not ran:
        raise NeverRan("the left side runs on none of the inputs that were tried")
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
    if not (wrong := _other_bits(have, want)).any():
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
