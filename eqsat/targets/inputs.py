"""Checking a user's arrays against a function's parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from lowering.errors import EqsatError, suggestion
from lowering.ir import dims, dtypes
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.program import Function
from lowering.ir.types import TensorType, TupleType, Type


def bind_inputs(function: Function, inputs: Mapping[str, Any]) -> tuple[dict[Expr, Any], dict[str, int]]:
    """Each parameter's value, and the size that the values give each symbol."""
    params = function.inputs
    if not isinstance(inputs, Mapping):
        raise EqsatError(f"inputs must be a dict from names to arrays, not {type(inputs).__name__}")
    for name in inputs:
        if name not in params:
            raise EqsatError(f"@{function.name} has no input {name!r}{suggestion(name, params)}")
    if missing := [name for name in params if name not in inputs]:
        raise EqsatError(
            f"no value was given for {', '.join(f'{n!r} ({params[n].type})' for n in missing[:5])}"
        )
    sizes: dict[str, int] = {}
    return {param: _checked(name, inputs[name], param.type, sizes) for name, param in params.items()}, sizes


def _checked(name: str, value: Any, type: Type, sizes: dict[str, int]) -> Any:
    if isinstance(type, TupleType):
        if not isinstance(value, list | tuple) or len(value) != len(type.fields):
            raise EqsatError(f"input {name!r} must be a tuple of {len(type.fields)} values")
        return tuple(_checked(f"{name}.{i}", value[i], field, sizes) for i, field in enumerate(type.fields))
    if not isinstance(type, TensorType):
        return value
    array = _as_array(name, value, type.dtype)
    if array.dtype.name != type.dtype or array.ndim != type.rank:
        raise EqsatError(f"input {name!r} must be {type}, not {array.dtype.name}{list(array.shape)}")
    for dim, size in zip(type.shape, array.shape, strict=True):
        wanted = dim if isinstance(dim, int) else sizes.setdefault(dim.name, size) if dim.name else size
        if wanted != size:
            known = f" with {dim} = {wanted}" if isinstance(dim, dims.Symbolic) else ""
            raise EqsatError(
                f"input {name!r} must be {type}{known}, not {array.dtype.name}{list(array.shape)}"
            )
    return dtypes.convert(array, type.dtype)  # into this machine's byte order


def _as_array(name: str, value: Any, dtype: str) -> Array:
    """Python numbers and lists take the parameter's dtype; an array must have it already."""
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        # An .npz file stores bfloat16 as raw pairs of bytes.
        return (
            array.view(dtypes.numpy_dtype(dtype))
            if dtype == "bfloat16" and array.dtype.str == "|V2"
            else array
        )
    try:
        array = np.asarray(value)
        if array.dtype.kind in "OSUc":
            raise TypeError
        with np.errstate(all="ignore"):
            converted = array.astype(dtypes.numpy_dtype(dtype))
    except (TypeError, ValueError, OverflowError):
        raise EqsatError(f"input {name!r} is not an array of {dtype}") from None
    return converted if dtypes.is_float(dtype) or np.array_equal(converted, array) else array


def flattened(value: Any) -> list[Array]:
    """The arrays of a result, tuples flattened."""
    return [array for field in value for array in flattened(field)] if isinstance(value, tuple) else [value]
