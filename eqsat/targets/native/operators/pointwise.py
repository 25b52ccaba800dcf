"""Elementwise and broadcast operators, and fills."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from eqsat.targets.native import numerics
from eqsat.targets.native.tensors import Element, Tensor, along, filled, mapped
from eqsat.targets.native.values import Value, intrinsic, library, literal, select
from eqsat.targets.native.workspace import Workspace
from lowering.ir import dtypes
from lowering.ir.expr import Expr
from lowering.ops.pointwise import clip_bounds


def _lifted(function: Callable[..., Value]) -> Callable[..., Element]:
    return lambda space, node, *xs: mapped(node.dtype, partial(function, **node.attrs), *xs)


def _on_floats(name: str) -> Callable[[Value], Value]:
    return lambda x: intrinsic(name, x) if x.is_float else x


def _shift(x: Value, by: Value, *, left: bool) -> Value:
    """A shift by the width or more, or by a negative number, moves every bit out."""
    if x.is_float:
        x, by = numerics.convert(x, "int64"), numerics.convert(by, "int64")
    last = 8 * dtypes.width(x.dtype) - 1
    fits = (by >= 0) & (by <= last)
    by = select(fits, by, last)
    return select(fits, x << by, 0) if left else select(fits, x >> by, x >> last >> 1)


def _sign(x: Value) -> Value:
    return select(x > 0, 1, select(x < 0, -1, numerics.absolute(x)))


def _is_infinite(x: Value) -> Value:
    return numerics.absolute(x).equals(math.inf) if x.is_float else literal(0, "bool")


def _leaky(x: Value, alpha: Value | float) -> Value:
    return select(x > 0, x, x * alpha)


def _power(a: Value, b: Value) -> Value:
    if b.op == "literal" and b.detail == 2:
        return a * a
    return intrinsic("pow", a.to("float64"), b.to("float64"))


def _hard_sigmoid(x: Value, alpha: float, beta: float) -> Value:
    return numerics.clip(x * alpha + beta, 0, 1)


def _gelu(x: Value, approximate: str) -> Value:
    if approximate == "tanh":
        step = numerics.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        step = numerics.erf(x * math.sqrt(0.5))
    return x * 0.5 * (step + 1)


def _clip(space: Workspace, node: Expr, x: Tensor) -> Element:
    return lambda position: numerics.clip(x(position), *clip_bounds(node.attrs, node.dtype))


def _per_channel(function: Callable[[Value, Value], Value]) -> Callable[..., Element]:
    return lambda space, node, x, vector: mapped(
        x.dtype, function, x, along(vector, node.attrs["axis"], x.rank)
    )


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": lambda a, b: a & b if a.dtype == "bool" else a * b,
    "divide": numerics.divide,
    "floor_divide": numerics.floor_divide,
    "mod": numerics.remainder,
    "floor_mod": numerics.floor_remainder,
    "power": _power,
    "maximum": numerics.maximum,
    "minimum": numerics.minimum,
    "left_shift": partial(_shift, left=True),
    "right_shift": partial(_shift, left=False),
    **dict.fromkeys(("bitwise_and", "logical_and"), operator.and_),
    **dict.fromkeys(("bitwise_or", "logical_or"), operator.or_),
    **dict.fromkeys(("bitwise_xor", "logical_xor"), operator.xor),
    **dict.fromkeys(("bitwise_not", "logical_not"), operator.invert),
    "equal": lambda a, b: a.equals(b),
    "not_equal": lambda a, b: ~a.equals(b),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "isnan": numerics.is_nan,
    "isinf": _is_infinite,
    "isfinite": lambda x: ~(_is_infinite(x) | numerics.is_nan(x)),
    "negative": numerics.negative,
    "abs": numerics.absolute,
    "sign": _sign,
    **{name: _on_floats(name) for name in ("floor", "ceil", "trunc", "round")},
    **{name: partial(intrinsic, name) for name in ("sqrt", "log2", "log10", "sin", "cos")},
    **{name: partial(library, name) for name in ("tan", "atan")},
    "rsqrt": lambda x: 1 / intrinsic("sqrt", x),
    "exp": numerics.exp,
    "log": numerics.log,
    "erf": numerics.erf,
    "tanh": numerics.tanh,
    "sigmoid": lambda x: 1 / (1 + numerics.exp(numerics.negative(x))),
    "nn.leaky_relu": _leaky,
    "nn.hard_sigmoid": _hard_sigmoid,
    "nn.hard_swish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "nn.gelu": _gelu,
    "where": lambda condition, a, b: select(condition.to("bool"), a, b),
}

ROWS: dict[str, Callable[..., Any]] = {
    **{name: _lifted(function) for name, function in _FUNCTIONS.items()},
    **dict.fromkeys(("copy", "cast", "cast_like"), lambda space, node, x, *like: x),
    **dict.fromkeys(("clip", "nn.relu"), _clip),
    "nn.bias_add": _per_channel(operator.add),
    "nn.prelu": _per_channel(_leaky),
    **dict.fromkeys(("zeros", "zeros_like"), lambda space, node, *like: filled((), node.dtype, 0).broadcast),
    **dict.fromkeys(("ones", "ones_like"), lambda space, node, *like: filled((), node.dtype, 1).broadcast),
    **dict.fromkeys(("full", "full_like"), lambda space, node, *operands: operands[-1].broadcast),
    "shape_of": lambda space, node, x: space.table(np.array(x.shape, np.int64)),
    "ndarray_size": lambda space, node, x: filled((), "int64", x.size),
}
