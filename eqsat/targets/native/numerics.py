"""The reference evaluator's arithmetic, in machine operations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from eqsat.targets.native.values import Operand, Value, intrinsic, library, literal, note, select
from lowering.ir import dtypes
from lowering.ir.dtypes import Number

_LN2_HIGH = 355 / 512  # so few bits that its product with any exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ERF_IS_ONE = 4.0  # in float32


def register_dtype(dtype: str) -> str:
    """16-bit floats are computed in float32, and rounded after each operator."""
    return "float32" if dtype in ("float16", "bfloat16") else dtype


def memory_dtype(dtype: str) -> str:
    return {"bool": "uint8", "bfloat16": "uint16"}.get(dtype, dtype)


def decoded(raw: Value, dtype: str) -> Value:
    """What memory holds, as a register holds it."""
    if dtype == "bfloat16":
        return note((raw.to("uint32") << 16).bits_as("float32"), dtype)
    return note(raw.to("float32"), dtype) if dtype == "float16" else raw.to(dtype)


def encoded(x: Value, dtype: str) -> Value:
    return (x.bits_as("uint32") >> 16 if dtype == "bfloat16" else x).to(memory_dtype(dtype))


def convert(x: Value, dtype: str) -> Value:
    """The reference cast."""
    if x.dtype == dtype or (x.op == "note" and x.detail == dtype):
        return x
    if dtype == "float16":
        return decoded(_to_odd(x).to(dtype), dtype)
    if dtype == "bfloat16":
        x = x.to("float32")
        bits = x.bits_as("uint32")
        nearest = select(is_nan(x), bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1))
        return note((nearest & 0xFFFF0000).bits_as("float32"), dtype)
    return _wrapped(x, dtype) if x.is_float and dtypes.is_integer(dtype) else x.to(dtype)


def _to_odd(x: Value) -> Value:
    """A float32 that rounds to the same float16 as `x` does: an inexact one gets an odd last bit."""
    near = x.to("float32")
    if x.dtype != "float64":
        return near
    back, bits = absolute(near.to("float64")), near.bits_as("uint32")
    odd = select(back > absolute(x), (bits - 1) | 1, select(back < absolute(x), bits | 1, bits))
    return odd.bits_as("float32")


def _wrapped(x: Value, dtype: str) -> Value:
    """A float as an integer, modulo the integer's range; the machine leaves the overflows undefined."""
    if dtypes.width(dtype) <= 4 and x.dtype == "float32":
        rest = multiply_add(intrinsic("rint", x * 2.0**-32), -(2.0**32), x)
        rest = select(x >= 2.0**64, -2048.0, select(rest >= 2.0**31, -(2.0**31), rest))
        return select(is_nan(rest), 0, rest).to("int32").to(dtype)
    x = clip(select(is_nan(x), 0, x).to("float64"), -(2.0**63), math.nextafter(2.0**64, 0))
    return select(x >= 2.0**63, x - 2.0**64, x).to("int64").to(dtype)


def saturated(x: Value, dtype: str) -> Value:
    """The nearest number that an integer dtype holds. NaN gives 0."""
    if not dtypes.is_integer(dtype):
        return convert(x, dtype)
    if not x.is_float:
        return clip(x, *(dtypes.nearest(limit, x.dtype) for limit in dtypes.limits(dtype))).to(dtype)
    if dtypes.width(dtype) > 2:
        return convert(clip(x.to("float64"), *dtypes.limits(dtype)), dtype)
    return clip(select(is_nan(x), 0, x), *dtypes.limits(dtype)).to("int32").to(dtype)


def is_nan(x: Value) -> Value:
    return ~x.equals(x)


def multiply_add(a: Value, b: Operand, c: Operand) -> Value:
    """`a * b + c`, which may round only once."""
    return intrinsic("fmuladd", a, b, c) if a.is_float else a * b + c


def negative(x: Value) -> Value:
    return -0.0 - x if x.is_float else 0 - x


def absolute(x: Value) -> Value:
    return intrinsic("fabs", x) if x.is_float else select(x < 0, negative(x), x)


def maximum(a: Value, b: Operand) -> Value:
    """NaN passes, and -0.0 is below 0.0."""
    return intrinsic("maximum", a, b) if a.is_float else select(a > b, a, b)


def minimum(a: Value, b: Operand) -> Value:
    return intrinsic("minimum", a, b) if a.is_float else select(a < b, a, b)


def clip(x: Value, low: Number, high: Number) -> Value:
    """NaN, and a value that equals a bound, pass as they are."""
    raised = select(x < low, low, x)
    return select(raised > high, high, raised)


def round_half_away(x: Value) -> Value:
    return intrinsic("round", x)


def _safe_divisor(b: Value) -> tuple[Value, Value]:
    """The machine traps on 0, and on -1 under the least integer: 1 in their place, and where that is."""
    traps = b.equals(0) | b.equals(-1) if dtypes.limits(b.dtype)[0] else b.equals(0)
    return select(traps, 1, b), traps


def divide(a: Value, b: Value) -> Value:
    """Integers divide towards zero, and give 0 for a divisor of 0."""
    if a.is_float or a.dtype == "bool":
        return a / b if a.is_float else a & b
    safe, traps = _safe_divisor(b)
    return select(traps, a * b, a / safe)


def remainder(a: Value, b: Value) -> Value:
    return library("fmod", a, b) if a.is_float else a % _safe_divisor(b)[0]


def _signs_differ(rest: Value, b: Value) -> Value:
    return ~rest.equals(0) & ((rest < 0) ^ (b < 0))


def floor_divide(a: Value, b: Value) -> Value:
    if a.is_float:
        return intrinsic("floor", a / b)
    return divide(a, b) - _signs_differ(remainder(a, b), b).to(a.dtype)


def floor_remainder(a: Value, b: Value) -> Value:
    rest = remainder(a, b)
    rest = select(_signs_differ(rest, b), rest + b, rest)
    return intrinsic("copysign", rest, b) if a.is_float else rest


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    result = literal(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = multiply_add(result, x, coefficient)
    return result


# The C library takes one lane at a time, so the common functions have series of their own in float32.


def _exponent_and_rest(x: Value) -> tuple[Value, Value]:
    """An integer n and a small r, with exp(x) = 2**n * (1 + r)."""
    n = intrinsic("rint", x * math.log2(math.e))
    t = multiply_add(n, -_LN2_LOW, multiply_add(n, -_LN2_HIGH, x))
    series = _polynomial(t, [1 / math.factorial(k) for k in range(2, 8)])
    return select(is_nan(n), 0, n).to("int32"), multiply_add(t * t, series, t)


def _power_of_two(n: Value) -> Value:
    return ((n + 127) << 23).bits_as("float32")


def exp(x: Value) -> Value:
    if x.dtype != "float32":
        return intrinsic("exp", x)
    n, rest = _exponent_and_rest(clip(x, -105, 89))
    # Two factors reach the subnormal numbers and infinity, which one exponent field cannot.
    return (rest + 1) * _power_of_two(n >> 1) * _power_of_two(n - (n >> 1))


def tanh(x: Value) -> Value:
    if x.dtype != "float32":
        return library("tanh", x)
    n, rest = _exponent_and_rest(clip(absolute(x) * 2, 0, 20))
    grown = multiply_add(_power_of_two(n), rest, _power_of_two(n) - 1)
    return intrinsic("copysign", grown / (grown + 2), x)


@cache
def _erf_series() -> list[float]:
    """The polynomial p for which tanh(x * p(x * x)) is nearest to erf(x), by weighted least squares."""
    x = np.linspace(1e-3, _ERF_IS_ONE, 2000)
    y = np.array([math.erf(point) for point in x])
    fit = np.polynomial.polynomial.polyfit(x * x, np.arctanh(y) / x, 7, w=(1 - y * y) * x / y)
    return [float(coefficient) for coefficient in fit]


def erf(x: Value) -> Value:
    if x.dtype != "float32":
        return library("erf", x)
    x = clip(x, -_ERF_IS_ONE, _ERF_IS_ONE)
    return tanh(x * _polynomial(x * x, _erf_series()))


def log(x: Value) -> Value:
    if x.dtype != "float32":
        return intrinsic("log", x)
    tiny = x < dtypes.smallest_normal("float32")
    bits = select(tiny, x * 2.0**24, x).bits_as("int32")
    n = (bits - literal(math.sqrt(0.5), "float32").bits_as("int32")) >> 23
    near_one = (bits - (n << 23)).bits_as("float32")
    s = (near_one - 1) / (near_one + 1)
    series = s * _polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])
    exponent = select(tiny, n - 24, n).to("float32")
    result = multiply_add(exponent, _LN2_HIGH, multiply_add(exponent, _LN2_LOW, series))
    special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)
