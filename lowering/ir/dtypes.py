"""Element types. A dtype is its name; this module knows what each can hold."""

from __future__ import annotations

import math
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from lowering.errors import TypeCheckError, suggestion

Array: TypeAlias = NDArray[Any]
Number: TypeAlias = int | float

INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
DTYPES = ("bool", *INTEGERS, *FLOATS)


def dtype_name(dtype: Any) -> str:
    """The name of a dtype given as a string or in any of NumPy's spellings."""
    try:
        name = dtype if isinstance(dtype, str) or dtype is None else np.dtype(dtype).name
    except (TypeError, ValueError):
        name = dtype
    if not isinstance(name, str) or name not in DTYPES:
        raise TypeCheckError(f"unknown dtype {name!r}{suggestion(name, DTYPES)}")
    return name


@cache
def numpy_dtype(dtype: str) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def is_float(dtype: str) -> bool:
    return dtype in FLOATS


def is_integer(dtype: str) -> bool:
    return dtype in INTEGERS


@cache
def width(dtype: str) -> int:
    """Bytes an element."""
    return numpy_dtype(dtype).itemsize


@cache
def limits(dtype: str) -> tuple[Number, Number]:
    """The least and the greatest finite value."""
    if dtype == "bool":
        return 0, 1
    if is_float(dtype):
        top = float(ml_dtypes.finfo(numpy_dtype(dtype)).max)
        return -top, top
    info = np.iinfo(dtype)
    return int(info.min), int(info.max)


@cache
def epsilon(dtype: str) -> float:
    return float(ml_dtypes.finfo(numpy_dtype(dtype)).eps)


@cache
def smallest_normal(dtype: str) -> float:
    return float(ml_dtypes.finfo(numpy_dtype(dtype)).smallest_normal)


def exact_integers(dtype: str) -> tuple[Number, Number]:
    """The interval in which the dtype holds every integer."""
    if not is_float(dtype):
        return limits(dtype)
    top = round(2 / epsilon(dtype))
    return -top, top


def nearest(value: Number, dtype: str) -> Number:
    """A number as the dtype holds it: floats round; integers truncate and saturate."""
    if not is_float(dtype):
        low, high = limits(dtype)
        return math.trunc(min(max(value, low), high))
    if dtype == "float64" or value == 0 or not math.isfinite(value):
        return float(value)
    return float(convert(np.asarray(float(value)), dtype))


def convert(array: Array, dtype: str) -> Array:
    """The reference cast.

    A float that an integer type cannot hold has no specified result. Ours is the same on every
    machine, so that checks can compare it: NaN gives 0, and the rest wraps through 64 bits.
    """
    with np.errstate(all="ignore"):
        if is_integer(dtype) and array.dtype.kind not in "biu":
            wide = np.nan_to_num(array.astype(np.float64))
            top = np.nextafter(2.0**64, 0)
            above = np.clip(wide, 0, top).astype(np.uint64)
            below = np.clip(wide, -(2.0**63), 0).astype(np.int64).astype(np.uint64)
            array = np.where(wide >= 0, above, below)
        return np.asarray(array).astype(numpy_dtype(dtype), copy=False)


def widened(array: Array) -> Array:
    """16-bit floats as float32, in which the reference computes them; other arrays unchanged."""
    narrow = array.dtype.itemsize == 2 and array.dtype.kind not in "iu"
    return array.astype(np.float32) if narrow else array
