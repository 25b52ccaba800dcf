"""Relay's qnn operators and fixed-point arithmetic, with the rounding of TVM's integer lowering."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lowering.errors import expect
from lowering.ir import dims, dtypes, layouts, ranges
from lowering.ir.attrs import Attrs, choice, dtype_attribute, integer
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.layouts import Layout
from lowering.ir.operator import AxisMap, Kind, Operator, Trait
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType, elements
from lowering.ops import convolutions
from lowering.ops.common import (
    Draft,
    along,
    axis_attribute_map,
    axis_in,
    common_dtype,
    labels,
    layout_of,
    position,
)
from lowering.ops.movement import concatenate_type
from lowering.ops.pointwise import broadcast_map, pointwise, round_half_away


def _fixed_point(x: Any, multiplier: Any, shift: Any, away_from_zero: bool = False) -> Any:
    """round(x * multiplier * 2**(shift - 31)); a tie goes up, or away from zero."""
    right = 31 + np.maximum(-shift, 0)
    product = (x << np.maximum(shift, 0)) * multiplier
    return (product + (1 << (right - 1)) - (away_from_zero & (product < 0))) >> right


def _fixed_point_multiply(x: Array, multiplier: int, shift: int) -> Any:
    return _fixed_point(x.astype(np.int64), multiplier, np.int64(shift))


def _fixed_point_range(node: Expr, x: Range) -> Range:
    multiplier, shift = node.attrs["multiplier"], node.attrs["shift"]
    right = 31 + max(-shift, 0)
    ends = [
        ((int(end) << max(shift, 0)) * multiplier + (1 << (right - 1))) >> right for end in (x.low, x.high)
    ]
    fits = (int(x.magnitude) << max(shift, 0)) * abs(multiplier) + (1 << (right - 1)) < 2**63
    return ranges.between(min(ends), max(ends), node.dtype) if fits else ranges.full(node.dtype)


def _fixed_point_type(attrs: Draft, x: TensorType) -> TensorType:
    expect(x.dtype == "int32", f"takes int32, not {x.dtype}")
    expect(
        abs(attrs["multiplier"]) < 2**31 and abs(attrs["shift"]) < 32, "multiplier or shift is out of range"
    )
    return x


fixed_point_multiply = replace(
    pointwise(
        "fixed_point_multiply", 1, _fixed_point_multiply, rule=_fixed_point_range,
        attributes={"multiplier": integer(), "shift": integer()},
    ),
    infer=_fixed_point_type,
    work={"simple": 6},
)  # fmt: skip


def _saturated(x: Any, dtype: str) -> Array:
    return dtypes.convert(np.clip(x, *dtypes.limits(dtype)) if dtypes.is_integer(dtype) else x, dtype)


def _rescaled(
    x: Array, scale: Array, zero: Array, new_scale: Array, new_zero: Array, rounding: str = "UPWARD"
) -> Any:
    """The int32 values that stand for the same numbers at another scale and zero point."""
    fraction, exponent = np.frexp(scale.astype(np.float64) / new_scale.astype(np.float64))
    multiplier = dtypes.convert(round_half_away(fraction * 2.0**31), "int64")
    carry = multiplier == 2**31
    shift = np.clip(exponent.astype(np.int64) + carry, -31, 31)
    centered = (dtypes.convert(x, "int32") - zero).astype(np.int64)
    scaled = _fixed_point(
        centered, np.where(exponent < -31, 0, multiplier >> carry), shift, rounding == "TONEAREST"
    )
    return (scaled + new_zero).astype(np.int32)


def _expect_parameters(x: TensorType, axis: int | None, *parameters: TensorType) -> None:
    """Scales and zero points in turn, each one number or one for each position of the axis."""
    for i, parameter in enumerate(parameters):
        what, dtype = ("a zero point", "int32") if i % 2 else ("a scale", "float32")
        expect(parameter.dtype == dtype, f"{what} must be {dtype}, not {parameter.dtype}")
        if dims.product(parameter.shape) != 1:
            extent = x.shape[axis_in(axis, x.rank)] if axis is not None else 1
            expect(
                parameter.rank == 1 and dims.may_equal(parameter.shape[0], extent),
                f"{what} does not fit the axis",
            )


def is_per_tensor(node: Expr) -> bool:
    data = len(node.operands[node.op.data_operands])
    return all(dims.product(parameter.shape) == 1 for parameter in node.operands[data:])


def _conversion_map(node: Expr) -> AxisMap:
    if is_per_tensor(node):
        return AxisMap((labels(node), *[None] * (len(node.operands) - 1)), labels(node))
    return axis_attribute_map(node)


def _conversion(
    name: str,
    arity: int,
    from_floats: bool,
    convert: Callable[..., Any],
    attributes: Mapping[str, Any],
    rule: Callable[..., Range] | None = None,
) -> Operator:
    def infer(attrs: Draft, x: TensorType, *parameters: TensorType) -> TensorType:
        expect((dtypes.is_float if from_floats else dtypes.is_integer)(x.dtype), f"does not take {x.dtype}")
        _expect_parameters(x, attrs["axis"], *parameters)
        per_tensor = all(dims.product(parameter.shape) == 1 for parameter in parameters)
        attrs["axis"] = -1 if per_tensor else axis_in(attrs["axis"], x.rank)
        attrs["out_dtype"] = attrs["out_dtype"] or x.dtype
        gives = dtypes.is_float if rule is not None else dtypes.is_integer
        expect(gives(attrs["out_dtype"]), f"cannot give {attrs['out_dtype']}")
        return TensorType(x.shape, attrs["out_dtype"])

    def evaluate(attrs: Attrs, x: Array, *parameters: Array) -> Any:
        return convert(attrs, dtypes.widened(x), *(along(p, attrs["axis"], x.ndim) for p in parameters))

    return Operator(
        name, arity, Kind.ELEMENTWISE, infer, evaluate, {**attributes, "axis": integer(-1)},
        work={"simple": 4}, bounds=rule, axes=_conversion_map, data_operands=slice(1),
    )  # fmt: skip


def _quantize(attrs: Attrs, x: Array, scale: Array, zero: Array) -> Array:
    return _saturated(
        (round_half_away(x / scale) + zero.astype(np.float32)).astype(np.float64), attrs["out_dtype"]
    )


def _requantize(
    attrs: Attrs, x: Array, scale: Array, zero: Array, new_scale: Array, new_zero: Array
) -> Array:
    return _saturated(_rescaled(x, scale, zero, new_scale, new_zero, attrs["rounding"]), attrs["out_dtype"])


def _dequantize_range(node: Expr, x: Range, scale: Range, zero: Range) -> Range:
    centered = ranges.between(x.low - zero.high, x.high - zero.low, "int32")
    if not scale.finite:
        return ranges.full(node.dtype)
    ends = [dtypes.nearest(end, "float32") for end in (centered.low, centered.high)]
    corners = [dtypes.nearest(end * s, "float32") for end in ends for s in (scale.low, scale.high)]
    return ranges.between(min(corners), max(corners), node.dtype)


quantize = _conversion("qnn.quantize", 3, True, _quantize, {"out_dtype": dtype_attribute("int8")})
dequantize = _conversion(
    "qnn.dequantize", 3, False, lambda attrs, x, scale, zero: (x.astype(np.int32) - zero).astype(np.float32) * scale,
    {"out_dtype": dtype_attribute("float32")}, _dequantize_range,
)  # fmt: skip
requantize = _conversion(
    "qnn.requantize", 5, False,
    _requantize,
    {"out_dtype": dtype_attribute("int8"), "rounding": choice("None", "UPWARD", "TONEAREST"),
     "compute_dtype": choice("None", "int64")},
)  # fmt: skip


def _binary(name: str, combine: Callable[..., Any]) -> Operator:
    """Operands: both tensors, then the scale and zero point of the first, of the second and of the result."""

    def infer(attrs: Draft, a: TensorType, b: TensorType, *parameters: TensorType) -> TensorType:
        _expect_parameters(a, attrs["lhs_axis"], *parameters[:2])
        _expect_parameters(b, attrs["rhs_axis"], *parameters[2:4])
        _expect_parameters(a, None, *parameters[4:])
        return TensorType(dims.broadcast(a.shape, b.shape), common_dtype(a, b))

    def evaluate(attrs: Attrs, a: Array, b: Array, *parameters: Array) -> Any:
        left = [along(p, attrs["lhs_axis"], a.ndim) for p in parameters[:2]]
        right = [along(p, attrs["rhs_axis"], b.ndim) for p in parameters[2:4]]
        return _saturated(
            combine((a, *left), (b, *right), *(p.reshape(()) for p in parameters[4:])), a.dtype.name
        )

    def axes(node: Expr) -> AxisMap | None:
        tensors = broadcast_map(node).operands[:2]
        return AxisMap((*tensors, *[None] * 6), labels(node)) if is_per_tensor(node) else None

    return Operator(
        name, 8, Kind.BROADCAST, infer, evaluate, {"lhs_axis": integer(-1), "rhs_axis": integer(-1)},
        work={"simple": 16}, axes=axes, data_operands=slice(2),
    )  # fmt: skip


def _multiply(a: Any, b: Any, scale: Array, zero: Array) -> Any:
    product = (dtypes.convert(a[0], "int32") - a[2]) * (dtypes.convert(b[0], "int32") - b[2])
    return _rescaled(np.asarray(product), np.asarray(a[1] * b[1]), np.zeros((), np.int32), scale, zero)


qnn_add = _binary("qnn.add", lambda a, b, s, z: _rescaled(*a, s, z) + _rescaled(*b, s, z) - z)  # type: ignore[call-arg]
qnn_subtract = _binary("qnn.subtract", lambda a, b, s, z: _rescaled(*a, s, z) - _rescaled(*b, s, z) + z)  # type: ignore[call-arg]
qnn_mul = _binary("qnn.mul", _multiply)


def _product(name: str, plain: Operator, center: Callable[[Attrs, Array, Array, int], Array]) -> Operator:
    """Operands: data, weight, their zero points, and their scales, which do not change the result."""

    def infer(attrs: Draft, x: TensorType, w: TensorType, *parameters: TensorType) -> Any:
        expect(all(dtypes.is_integer(type.dtype) for type in (x, w, *parameters[:2])), "takes integers")
        expect(all(p.rank <= 1 for p in parameters), "a scale or zero point is one number or a vector")
        attrs["out_dtype"] = dtype = attrs["out_dtype"] or "int32"
        result = plain.infer(attrs, x, w)
        attrs["out_dtype"] = dtype
        return result

    def evaluate(attrs: Attrs, x: Array, w: Array, x_zero: Array, w_zero: Array, *scales: Array) -> Any:
        assert plain.evaluate is not None
        return plain.evaluate(attrs, center(attrs, x, x_zero, 0), center(attrs, w, w_zero, 1))

    def work(attrs: Attrs, result: TensorType, x: TensorType, w: TensorType, *parameters: TensorType) -> Any:
        return plain.work(attrs, result, x, w) if callable(plain.work) and elements(result) else {}

    return replace(
        plain, name=name, arity=6, infer=infer, evaluate=evaluate, work=work, bounds=None,
        traits=frozenset[Trait](), data_operands=slice(2), lanes=None, linear=slice(0),
    )  # fmt: skip


def _center_conv(attrs: Attrs, x: Array, zero: Array, operand: int) -> Array:
    """A vector of zero points runs along the data's channels, or along the kernel's outputs."""
    layout = layout_of(attrs, *list(convolutions.conv2d.layout_attributes.items())[operand])
    return layouts.to_stored(
        layouts.to_logical(x, layout).astype(np.int32) - along(zero, 1 - operand, 4), layout
    )


qnn_conv2d = _product("qnn.conv2d", convolutions.conv2d, _center_conv)
qnn_dense = _product(
    "qnn.dense",
    convolutions.dense,
    lambda attrs, x, zero, operand: x.astype(np.int32) - along(zero, operand - 1, x.ndim),
)


def _concatenate_type(attrs: Draft, *operands: TensorType) -> TensorType:
    count, rest = divmod(len(operands) - 2, 3)
    expect(
        count > 0 and not rest, "takes the tensors, their scales, their zero points, a scale and a zero point"
    )
    for i in range(count):
        _expect_parameters(operands[i], None, operands[count + i], operands[2 * count + i])
    _expect_parameters(operands[0], None, *operands[-2:])
    return concatenate_type(attrs, *operands[:count])


def _concatenate(attrs: Attrs, *operands: Array) -> Array:
    count = len(operands) // 3
    *parameters, scale, zero = (parameter.reshape(()) for parameter in operands[count:])
    parts = [_rescaled(operands[i], parameters[i], parameters[count + i], scale, zero) for i in range(count)]
    return _saturated(np.concatenate(parts, attrs["axis"]), operands[0].dtype.name)


def _concatenate_map(node: Expr) -> AxisMap:
    def attrs(layout: Layout) -> Mapping[str, Any]:
        return {"axis": position(layout, node.attrs["axis"])}

    count = len(node.operands) // 3
    return AxisMap((*[labels(node)] * count, *[None] * (2 * count + 2)), labels(node), attrs)


qnn_concatenate = Operator(
    "qnn.concatenate", None, Kind.INJECTIVE, _concatenate_type, _concatenate, {"axis": integer(0)},
    work={"simple": 8}, axes=_concatenate_map, data_operands=slice(0),
)  # fmt: skip
