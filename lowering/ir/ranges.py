"""Value ranges: what is known about every element of a tensor."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from lowering.ir import dtypes
from lowering.ir.dtypes import Array, Number


@dataclass(frozen=True, slots=True)
class Range:
    """Every element that is not NaN lies in [low, high]. Integer bounds are Python integers."""

    low: Number
    high: Number
    nan: bool = False
    whole: bool = False  # every finite element is an integer
    minus_zero: bool = False  # an element may be -0.0

    @property
    def only(self) -> Number | None:
        """The number that every element equals, if there is one."""
        return self.low if self.low == self.high and not self.nan else None

    @property
    def magnitude(self) -> Number:
        return max(abs(self.low), abs(self.high))

    @property
    def finite(self) -> bool:
        return not self.nan and self.magnitude < math.inf

    @property
    def spans_zero(self) -> bool:
        return self.low <= 0 <= self.high

    def within(self, low: Number, high: Number) -> bool:
        return low <= self.low and self.high <= high

    def hull(self, other: Range) -> Range:
        return Range(
            min(self.low, other.low),
            max(self.high, other.high),
            self.nan or other.nan,
            self.whole and other.whole,
            self.minus_zero or other.minus_zero,
        )

    def intersection(self, other: Range) -> Range:
        if other is self or other is ANYTHING:
            return self
        low, high = max(self.low, other.low), min(self.high, other.high)
        if low > high:  # only an empty or all-NaN tensor lies in both
            return self
        return Range(
            low, high, self.nan and other.nan, self.whole or other.whole, self.minus_zero and other.minus_zero
        )

    def holds(self, array: Array) -> bool:
        numbers = array[~np.isnan(dtypes.widened(array))]
        if numbers.size < array.size and not self.nan:
            return False
        return not numbers.size or self.hull(range_of(numbers)) == self


ANYTHING = Range(-math.inf, math.inf, nan=True, minus_zero=True)


@cache
def full(dtype: str) -> Range:
    """Everything that the dtype can hold."""
    return ANYTHING if dtypes.is_float(dtype) else Range(*dtypes.limits(dtype), whole=True)


def between(low: Number, high: Number, dtype: str, *, nan: bool = False, whole: bool = False) -> Range:
    """The range of a result whose true value lies in [low, high], once the dtype rounds or wraps it."""
    if low != low or high != high:
        return full(dtype)
    if dtypes.is_float(dtype):
        low, high = _held(low, dtype, -math.inf), _held(high, dtype, math.inf)
        return Range(low, high, nan, whole, minus_zero=low <= 0 <= high)
    least, greatest = dtypes.limits(dtype)
    return Range(int(low), int(high), whole=True) if least <= low and high <= greatest else full(dtype)


def _held(bound: Number, dtype: str, outwards: float) -> Number:
    """Runtimes keep 16-bit floats in float32 from one operator to the next, so their bounds round outwards."""
    nearest = dtypes.nearest(bound, dtype)
    if dtypes.width(dtype) > 2 or nearest == bound or (nearest > bound) == (outwards > 0):
        return nearest
    start, towards = (np.asarray(x, dtypes.numpy_dtype(dtype)) for x in (nearest, outwards))
    with np.errstate(over="ignore"):
        return float(np.nextafter(start, towards))


def finite_part(values: Range, dtype: str) -> Range:
    """What remains of a range under the promise that there is no inf or NaN."""
    if not dtypes.is_float(dtype):
        return values
    least, greatest = dtypes.limits(dtype)
    low, high = (min(max(bound, least), greatest) for bound in (values.low, values.high))
    return replace(values, low=low, high=high, nan=False)


def range_of(array: Array) -> Range:
    if not array.size:
        return Range(0, 0, whole=True)
    if array.dtype.kind in "biu":
        return Range(int(array.min()), int(array.max()), whole=True)
    array = dtypes.widened(array).reshape(-1)
    low, high = float(np.fmin.reduce(array)), float(np.fmax.reduce(array))
    if low != low:
        return ANYTHING
    # Weights are large and hardly ever whole: their extremes settle it without a pass over them.
    whole = all(math.isinf(x) or x.is_integer() for x in (low, high))
    whole = whole and not np.any(np.trunc(array) < array) and not np.any(np.trunc(array) > array)
    minus_zero = low <= 0 <= high and bool(np.signbit(array[array == 0]).any())
    return Range(low, high, bool(np.isnan(array.min())), whole, minus_zero)


def is_lossless(values: Range, source: str, target: str, *, zero_sign: bool = True) -> bool:
    """Whether a cast keeps every value of the range. `zero_sign=False` lets -0.0 become 0."""
    if source == target:
        return True
    if dtypes.is_float(target):
        if dtypes.is_float(source) and dtypes.width(target) > dtypes.width(source):
            return True
    elif values.nan or (values.minus_zero and zero_sign):
        return False
    return values.whole and values.within(*dtypes.exact_integers(target))
