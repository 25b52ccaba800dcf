"""Comparing two models' results, with a tolerance that follows the original's own sensitivity."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from lowering.ir.dtypes import Array

Results: TypeAlias = dict[str, Array]
# By the float's width: the error allowed relative to an element, and relative to the largest element.
_TOLERANCES = {2: (1e-2, 2e-3), 4: (1e-4, 1e-5), 8: (1e-7, 1e-8)}
_SENSITIVITY_FACTOR = 4  # a rewrite rounds anew at many places, where a nudge does so at the leaves


def flattened(named: Iterable[tuple[str, Any]]) -> Results:
    """The tensors in outputs that may be sequences, maps or absent."""
    results: Results = {}
    for name, value in named:
        if isinstance(value, list | Mapping):
            items = value.items() if isinstance(value, Mapping) else enumerate(value)
            results |= flattened((f"{name}[{key}]", item) for key, item in items)
        else:
            results[name] = np.asarray(value, np.float32 if isinstance(value, float) else None)
    return results


def nudged(value: Any, rng: np.random.Generator) -> Any:
    """Floats moved by about one unit in the last place. Whole numbers stay: they may be masks or counts."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return value
    towards = np.where(
        rng.integers(0, 2, value.shape, bool), value.dtype.type(np.inf), value.dtype.type(-np.inf)
    )
    with np.errstate(all="ignore"):
        return np.where(value == np.trunc(value), value, np.nextafter(value, towards))


def differences(
    expected: Results, actual: Results, nearby: Sequence[tuple[Results, Results]] = (), *, exact: bool = False
) -> list[str]:
    """`nearby` holds pairs of results between which there is nothing but rounding."""
    if expected.keys() != actual.keys():
        return [f"the results differ in {min(expected.keys() ^ actual.keys())!r}, which only one model gives"]
    found = []
    for name, want in expected.items():
        pairs = [
            (a[name], b[name])
            for a, b in nearby
            if name in a and name in b and a[name].shape == b[name].shape
        ]
        if cause := _difference(want, actual[name], pairs, exact):
            found.append(f"output {name!r} {cause}")
    return found


def _difference(want: Array, got: Array, nearby: list[tuple[Array, Array]], exact: bool) -> str | None:
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    allowed = 0
    if want.dtype.kind != "f":
        wrong = np.asarray(want != got)
        allowed = _SENSITIVITY_FACTOR * max((int(np.count_nonzero(a != b)) for a, b in nearby), default=0)
    elif exact:
        wrong = (_distance(want, got) > 0) | ((np.signbit(want) != np.signbit(got)) & ~np.isnan(want))
    else:
        relative, of_largest = _TOLERANCES[want.dtype.itemsize]
        size = np.where(np.isfinite(want), np.abs(want), 0).astype(np.float64)
        spread = max((_largest_finite(_distance(a, b)) for a, b in nearby), default=0)
        floor = of_largest * _usual_largest(size) + _SENSITIVITY_FACTOR * spread + np.finfo(want.dtype).tiny
        wrong = _distance(want, got) > relative * size + floor
    if (count := np.count_nonzero(wrong)) <= allowed:
        return None
    at = np.unravel_index(np.argmax(wrong), wrong.shape)
    return (
        f"differs in {count} of {want.size} elements: at {list(map(int, at))} it is {got[at]}, not {want[at]}"
    )


def _distance(a: Array, b: Array) -> Array:
    """Infinite between a NaN and a number."""
    with np.errstate(all="ignore"):
        gap = np.abs(a.astype(np.float64) - b.astype(np.float64))
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.where(np.isnan(gap), np.inf, gap))


def _largest_finite(values: Array) -> float:
    return float(np.max(values, where=np.isfinite(values), initial=0))


def _usual_largest(sizes: Array) -> float:
    """Without the huge values that stand for minus infinity in a mask, which would hide every error."""
    return float(np.max(sizes, where=sizes < 1e9, initial=0))
