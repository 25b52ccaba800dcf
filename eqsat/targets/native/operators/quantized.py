"""The qnn operators and fixed-point arithmetic, bit for bit as the reference has them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from eqsat.targets.native import numerics
from eqsat.targets.native.operators.movement import concatenated
from eqsat.targets.native.operators.products import conv_operands, convolved, multiplied
from eqsat.targets.native.tensors import Element, Tensor, along, cast, filled, mapped, reshaped
from eqsat.targets.native.values import Value, literal, select
from eqsat.targets.native.workspace import Workspace
from lowering.ir.expr import Expr


def _fixed_point(x: Value, multiplier: Value, shift: Value, away_from_zero: bool = False) -> Value:
    right = 31 + numerics.maximum(0 - shift, 0)
    product = (x.to("int64") << numerics.maximum(shift, 0)) * multiplier.to("int64")
    rounded = product + (1 << (right - 1))
    return (rounded - (product < 0).to("int64") if away_from_zero else rounded) >> right


def _multiplier_and_shift(scale: Value, new_scale: Value) -> tuple[Value, Value]:
    """The ratio's significand in 31 bits, and its exponent, both read from its bits."""
    bits = (scale.to("float64") / new_scale.to("float64")).bits_as("int64")
    exponent = (bits >> 52 & 0x7FF) - 1022
    fraction = (bits & ~(0x7FF << 52) | 1022 << 52).bits_as("float64")
    multiplier = numerics.round_half_away(fraction * 2.0**31).to("int64")
    carry = multiplier.equals(2**31).to("int64")
    return select(exponent < -31, 0, multiplier >> carry), numerics.clip(exponent + carry, -31, 31)


def _centered(x: Tensor, zero: Tensor) -> Tensor:
    return mapped("int32", operator.sub, cast(x, "int32"), cast(zero, "int32"))


def _rescaled(
    space: Workspace,
    x: Tensor,
    scale: Tensor,
    zero: Tensor,
    new_scale: Tensor,
    new_zero: Tensor,
    away: bool = False,
) -> Tensor:
    parts = [
        mapped("int32", lambda a, b: _multiplier_and_shift(a, b)[0], scale, new_scale),
        mapped("int64", lambda a, b: _multiplier_and_shift(a, b)[1], scale, new_scale),
    ]
    parts = [space.stage(part) if part.size > 1 else part for part in parts]
    scaled = mapped("int32", partial(_fixed_point, away_from_zero=away), _centered(x, zero), *parts)
    return mapped("int32", operator.add, scaled, new_zero)


def _saturated(x: Tensor, dtype: str) -> Tensor:
    return mapped(dtype, lambda value: numerics.saturated(value, dtype), x)


def _quantize(space: Workspace, node: Expr, x: Tensor, scale: Tensor, zero: Tensor) -> Element:
    def steps(value: Value, scale: Value, zero: Value) -> Value:
        return numerics.round_half_away(value / scale.to(value.dtype)) + zero.to("float32").to(value.dtype)

    return _saturated(mapped(numerics.register_dtype(x.dtype), steps, x, scale, zero), node.dtype)


def _dequantize(space: Workspace, node: Expr, x: Tensor, scale: Tensor, zero: Tensor) -> Element:
    return mapped("float32", operator.mul, cast(_centered(x, zero), "float32"), scale)


def _requantize(space: Workspace, node: Expr, x: Tensor, *parameters: Tensor) -> Element:
    scale, zero, new_scale, new_zero = parameters
    away = node.attrs["rounding"] == "TONEAREST"
    return _saturated(_rescaled(space, x, scale, zero, new_scale, new_zero, away), node.dtype)


def _conversion(row: Callable[..., Element]) -> Callable[..., Element]:
    return lambda space, node, x, *rest: row(
        space, node, x, *(along(p, node.attrs["axis"], x.rank) for p in rest)
    )


Quantized = tuple[Tensor, Tensor, Tensor]  # the elements, their scale and their zero point


def _binary(
    combine: Callable[[Workspace, Quantized, Quantized, Tensor, Tensor], Tensor],
) -> Callable[..., Element]:
    def row(space: Workspace, node: Expr, a: Tensor, b: Tensor, *parameters: Tensor) -> Element:
        a_scale, a_zero = (along(p, node.attrs["lhs_axis"], a.rank) for p in parameters[:2])
        b_scale, b_zero = (along(p, node.attrs["rhs_axis"], b.rank) for p in parameters[2:4])
        scale, zero = (reshaped(p, ()) for p in parameters[4:])
        return _saturated(combine(space, (a, a_scale, a_zero), (b, b_scale, b_zero), scale, zero), node.dtype)

    return row


def _linear(function: Callable[[Value, Value, Value], Value]) -> Callable[..., Element]:
    return _binary(
        lambda space, a, b, scale, zero: mapped(
            "int32", function, _rescaled(space, *a, scale, zero), _rescaled(space, *b, scale, zero), zero
        )
    )


def _multiply(space: Workspace, a: Quantized, b: Quantized, scale: Tensor, zero: Tensor) -> Tensor:
    product = mapped("int32", operator.mul, _centered(a[0], a[2]), _centered(b[0], b[2]))
    both = mapped("float32", operator.mul, a[1], b[1])
    return _rescaled(space, product, both, filled((), "int32", 0), scale, zero)


def _conv(space: Workspace, node: Expr, x: Tensor, w: Tensor, *parameters: Tensor) -> Element:
    x, w = conv_operands(node, x, w)
    x, w = _centered(x, along(parameters[0], 1, 4)), _centered(w, along(parameters[1], 0, 4))
    return convolved(space, node, x, w, node.attrs, is_stored=False)


def _dense(space: Workspace, node: Expr, x: Tensor, w: Tensor, *parameters: Tensor) -> Element:
    x, w = _centered(x, along(parameters[0], -1, x.rank)), _centered(w, along(parameters[1], 0, 2))
    return multiplied(space, node, x, w, is_stored=False)


def _concatenate(space: Workspace, node: Expr, *operands: Tensor) -> Element:
    count = len(operands) // 3
    *own, scale, zero = (reshaped(parameter, ()) for parameter in operands[count:])
    parts = [_rescaled(space, operands[i], own[i], own[count + i], scale, zero) for i in range(count)]
    return concatenated([_saturated(part, node.dtype) for part in parts], node.attrs["axis"])


def _fixed_point_multiply(space: Workspace, node: Expr, x: Tensor) -> Element:
    multiplier, shift = (literal(node.attrs[name], "int64") for name in ("multiplier", "shift"))
    return lambda position: _fixed_point(x(position), multiplier, shift)


ROWS: dict[str, Callable[..., Any]] = {
    "fixed_point_multiply": _fixed_point_multiply,
    "qnn.quantize": _conversion(_quantize),
    "qnn.dequantize": _conversion(_dequantize),
    "qnn.requantize": _conversion(_requantize),
    "qnn.add": _linear(lambda a, b, zero: a + b - zero),
    "qnn.subtract": _linear(lambda a, b, zero: a - b + zero),
    "qnn.mul": _binary(_multiply),
    "qnn.conv2d": _conv,
    "qnn.dense": _dense,
    "qnn.concatenate": _concatenate,
}
