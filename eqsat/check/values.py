"""The kinds of values that inputs are given."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from eqsat.check.inputs import Input, Sizes
from lowering.ir import dims, dtypes
from lowering.ir.dtypes import Array, Number

_Draw: TypeAlias = Callable[[np.random.Generator, tuple[int, ...]], Array]
_LARGEST_THRESHOLD = 1e10  # the cube of a larger number would overflow float32
_LARGEST_INTEGER = 2**40
_WIDEST_RANGE = 1e9  # a wider promise says nothing of the usual values


@dataclass(frozen=True)
class Style:
    name: str
    floats: _Draw = field(compare=False)
    integers: _Draw | None = field(default=None, compare=False)  # by default, the floats rounded
    fill: float | None = None

    def __str__(self) -> str:
        return self.name if self.fill is None else f"all {self.fill:g}"


def _normal(scale: float) -> _Draw:
    return lambda rng, shape: rng.normal(0, scale, shape)


def _uniform(low: float, high: float) -> _Draw:
    return lambda rng, shape: rng.uniform(low, high, shape)


def _among(numbers: Sequence[float]) -> _Draw:
    return lambda rng, shape: rng.choice(np.asarray(numbers, np.float64), shape)


def _magnitudes(low: float, high: float) -> _Draw:
    return lambda rng, shape: (
        rng.choice([-1, 1], shape) * np.exp(rng.uniform(math.log(low), math.log(high), shape))
    )


def _sparse(draw: _Draw) -> _Draw:
    return lambda rng, shape: np.where(rng.integers(0, 2, shape, bool), draw(rng, shape), 0)


def _padded(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Each row is ones and then zeros, as a padded sequence's mask is."""
    lengths = rng.integers(1, max(shape[-1] if shape else 0, 2), (*shape[:-1], 1))
    return (np.arange(shape[-1] if shape else 1) < lengths).astype(np.float64).reshape(shape)


def _flat_shape(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """A shape that any tensor can be given: ones, and a last size that is left to be inferred."""
    values = np.ones(shape)
    values.flat[-1:] = -1
    return values


def filled(number: float) -> Style:
    return Style("all alike", _among([number]), fill=number)


ORDINARY = Style("ordinary", _normal(1), _uniform(0, 99))
LENGTHS = Style("lengths", _normal(1))  # integers that are the length of a sequence among the inputs
BITS, ONES = Style("zeros and ones", _among([0, 1])), Style("ones", _among([1]))
FLAT = Style("a flat shape", _normal(1), _flat_shape)
NEGATIVE = Style("negative", _uniform(-3, -0.1), _uniform(-9, -1))
SIGNED = Style("signed", _normal(3), _normal(10))
STYLES = (
    SIGNED,
    Style("large", _normal(100), _normal(1000)),
    Style("tied", _among([-2, -1, 0, 1, 2])),
    Style("padded", _padded),
    Style("positive", _uniform(0.1, 3), _uniform(1, 9)),
    NEGATIVE,
    Style("zeros", _among([0])),
    BITS,
    Style("of every magnitude", _magnitudes(1e-10, 1e6), _magnitudes(1, _LARGEST_INTEGER)),
    Style("small", _normal(1e-4), _normal(1)),
    Style("halves", _among([n / 2 for n in range(-8, 9)])),
    Style("sparse", _sparse(_normal(1)), _sparse(_normal(10))),
    ONES,
    Style("huge", _normal(1e5), _uniform(-_LARGEST_INTEGER, _LARGEST_INTEGER)),
    Style("large positive", _uniform(20, 1000)),
    Style("large negative", _uniform(-1000, -20)),
    Style("fractions", _uniform(0, 1)),
)


def around(numbers: Sequence[float]) -> Style:
    """Each number, and others a little and well beyond it. Its nearest neighbours could only show rounding."""
    usable = [number for number in numbers if abs(number) <= _LARGEST_THRESHOLD] or [0]
    floats = [n * factor for n in usable for factor in (1, 1, -1, 1.01, 0.99, 2, 0.5)]
    integers = [m for n in usable for m in (n, n, -n, n + 1, n - 1, 2 * n)]
    return Style("around the constants", _among(floats), _among(integers))


def generated(
    x: Input, style: Style, shape: tuple[int, ...], sizes: Sizes, length: int, rng: np.random.Generator
) -> Array:
    """Always within the promised range. Indices stay inside their table, and what sets a size stays small."""
    if x.dtype.kind in "OU":
        return np.asarray(rng.choice(["a", "Two words", "3", ""], shape), object)
    if x.is_float:
        values = _floats(x, style, shape, rng)
    elif style is LENGTHS and x.dtype.kind != "b":
        values = _within(np.full(shape, length), x.promised or dtypes.limits(x.dtype.name), rng, whole=True)
    else:
        values = _integers(x, style, shape, sizes, rng)
    return np.asarray(values).astype(x.dtype)


def _floats(x: Input, style: Style, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    low, high = x.promised or (-math.inf, math.inf)
    if style is not ORDINARY:
        values = style.floats(rng, shape)
    elif max(-low, high) <= _WIDEST_RANGE:
        values = rng.uniform(low, high, shape)
    elif x.is_weight and len(shape) > 1:  # so that a deep network's values stay in range
        values = rng.normal(0, math.sqrt(max(*shape, 1) / max(math.prod(shape), 1)), shape)
    else:
        values = rng.uniform(0.5, 1.5, shape) if x.is_weight or x.sets_sizes else style.floats(rng, shape)
    if x.sets_sizes:
        values = _within(values, (-2, 2), rng)
    top = dtypes.limits(x.dtype.name)[1] if dtypes.is_float(x.dtype.name) else 1
    return _within(values, (min(max(low, -top), top), max(min(high, top), -top)), rng)


def _integers(
    x: Input, style: Style, shape: tuple[int, ...], sizes: Sizes, rng: np.random.Generator
) -> Array:
    values = np.rint((style.integers or style.floats)(rng, shape))
    if x.dtype.kind == "b":
        return _within(values % 2 if style is ORDINARY else values > 0, x.promised or (0, 1), rng, whole=True)
    least, greatest = dtypes.limits(x.dtype.name)
    # Dividing the least int32 or int64 by -1 stops the processor.
    low, high = max(least, -greatest) if x.dtype.itemsize > 2 else least, greatest
    if extents := [size for dim in x.extents if (size := dims.size_of(dim, sizes)) > 0]:
        low, high = -min(extents) if style is NEGATIVE else 0, min(extents) - 1
    elif x.sets_sizes and not x.cases:
        low, high = -8, 8
    bounds = max(low, least), min(high, greatest)
    if style is ORDINARY and (extents or x.dtype.itemsize == 1 or x.promised):
        low, high = x.promised or bounds
        values = np.rint(rng.uniform(low, high, shape)) if high - low <= _WIDEST_RANGE else values
    if style is ORDINARY and x.sets_sizes and not (extents or x.promised):
        values = values % 8 + 1
    return _within(_within(values, bounds, rng, whole=True), x.promised or bounds, rng, whole=True)


def _within(
    values: Array, bounds: tuple[Number, Number], rng: np.random.Generator, *, whole: bool = False
) -> Array:
    """Half of the values that lie outside go to the nearer bound, and the others somewhere inside."""
    low, high = bounds
    outside = (values < low) | (values > high)
    if not np.any(outside):
        return values
    clipped = np.clip(np.asarray(values, np.float64), low, high)
    inside = rng.uniform(np.maximum(clipped - _WIDEST_RANGE, low), np.minimum(clipped + _WIDEST_RANGE, high))
    inside = np.rint(inside) if whole else inside
    return np.where(outside & rng.integers(0, 2, np.shape(values), bool), inside, clipped)
