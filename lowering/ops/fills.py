"""Operators that make a tensor from a type: fills, and those that read only an operand's type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lowering.errors import expect
from lowering.ir import dims, dtypes, ranges
from lowering.ir.attrs import Attrs, dtype_attribute, integers
from lowering.ir.dims import Shape
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.operator import Kind, Operator
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType
from lowering.ops import pointwise_ranges
from lowering.ops.common import Draft


def _shape(attrs: Draft) -> Shape:
    expect(min(attrs["shape"], default=0) >= 0, "a size cannot be negative")
    return tuple(attrs["shape"])


def _exactly(value: int) -> Callable[..., Range]:
    return lambda node, *operands: Range(value, value, whole=True)


def _fill(name: str, value: int) -> Operator:
    return Operator(
        name, 0, Kind.ELEMENTWISE, lambda attrs: TensorType(_shape(attrs), attrs["dtype"]),
        lambda attrs: np.full(attrs["shape"], value), {"shape": integers(), "dtype": dtype_attribute("float32")},
        bounds=_exactly(value),
    )  # fmt: skip


def _fill_like(name: str, value: int) -> Operator:
    return Operator(
        name,
        1,
        Kind.ELEMENTWISE,
        lambda attrs, x: x,
        lambda attrs, x: np.full_like(x, value),
        bounds=_exactly(value),
    )


def _full_type(attrs: Draft, fill: TensorType) -> TensorType:
    expect(fill.rank == 0, "the fill must be a scalar")
    attrs["dtype"] = attrs["dtype"] or fill.dtype
    return TensorType(_shape(attrs), attrs["dtype"])


def _full_like_type(attrs: Draft, x: TensorType, fill: TensorType) -> TensorType:
    expect(fill.rank == 0, "the fill must be a scalar")
    return x


def _full_like_range(node: Expr, x: Range, fill: Range) -> Range:
    return fill if node.operands[1].dtype == node.dtype else ranges.full(node.dtype)


def _size(attrs: Attrs, x: Array) -> Any:
    return np.asarray(x.size)


def _size_range(sizes: Callable[[Shape], Shape]) -> Callable[[Expr, Range], Range]:
    def rule(node: Expr, x: Range) -> Range:
        known = [dim for dim in sizes(node.operands[0].shape) if isinstance(dim, int)]
        if known and dims.is_static(node.operands[0].shape):
            return ranges.between(min(known), max(known), node.dtype, whole=True)
        return ranges.between(0, dtypes.limits("int64")[1], node.dtype, whole=True)

    return rule


zeros = _fill("zeros", 0)
ones = _fill("ones", 1)
zeros_like = _fill_like("zeros_like", 0)
ones_like = _fill_like("ones_like", 1)
full = Operator(
    "full", 1, Kind.ELEMENTWISE, _full_type, lambda attrs, fill: np.full(attrs["shape"], fill),
    {"shape": integers(), "dtype": dtype_attribute("")}, bounds=pointwise_ranges.cast,
)  # fmt: skip
full_like = Operator(
    "full_like", 2, Kind.ELEMENTWISE, _full_like_type, lambda attrs, x, fill: np.full(x.shape, fill),
    bounds=_full_like_range,
)  # fmt: skip
cast_like = Operator(
    "cast_like", 2, Kind.ELEMENTWISE, lambda attrs, x, like: TensorType(x.shape, like.dtype),
    lambda attrs, x, like: x, work={"simple": 1}, bounds=lambda node, x, like: pointwise_ranges.cast(node, x),
)  # fmt: skip
shape_of = Operator(
    "shape_of", 1, Kind.OPAQUE, lambda attrs, x: TensorType((x.rank,), attrs["dtype"]),
    lambda attrs, x: np.array(x.shape, np.int64), {"dtype": dtype_attribute("int32")},
    bounds=_size_range(lambda shape: shape),
)  # fmt: skip
ndarray_size = Operator(
    "ndarray_size", 1, Kind.INJECTIVE, lambda attrs, x: TensorType((), attrs["dtype"]), _size,
    {"dtype": dtype_attribute("int32")}, bounds=_size_range(lambda shape: (dims.product(shape),)),
)  # fmt: skip
