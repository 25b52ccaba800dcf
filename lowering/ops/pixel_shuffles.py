"""Exchanging channels for squares of pixels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lowering.errors import expect
from lowering.ir import dims, layouts
from lowering.ir.attrs import Attribute, Attrs, choice, integer, text
from lowering.ir.dims import Dim, Shape
from lowering.ir.dtypes import Array
from lowering.ir.operator import Kind, Operator, Trait
from lowering.ir.types import TensorType
from lowering.ops.common import Draft, layout_of, logical, same_values

# The shape that the operand is seen in, the order that those axes are put in, and the result's shape.
Shuffle = tuple[Shape, tuple[int, ...], Shape]


def _part(extent: Dim, count: int) -> Dim:
    expect(dims.may_equal(extent // count * count, extent), f"{extent} is no multiple of {count}")
    return extent // count


def to_space(attrs: Any, shape: Shape) -> Shuffle:
    (n, c, h, w), k = shape, attrs["block_size"]
    c = _part(c, k * k)
    if attrs["mode"] == "DCR":
        return (n, k, k, c, h, w), (0, 3, 4, 1, 5, 2), (n, c, h * k, w * k)
    return (n, c, k, k, h, w), (0, 1, 4, 2, 5, 3), (n, c, h * k, w * k)


def to_depth(attrs: Any, shape: Shape) -> Shuffle:
    (n, c, h, w), k = shape, attrs["block_size"]
    h, w = _part(h, k), _part(w, k)
    return (n, c, h, k, w, k), (0, 3, 5, 1, 2, 4), (n, c * k * k, h, w)


def _shuffling(name: str, shuffle: Callable[[Any, Shape], Shuffle], **attributes: Attribute) -> Operator:
    def infer(attrs: Draft, x: TensorType) -> TensorType:
        expect(attrs["block_size"] >= 1, "block_size must be at least 1")
        layout = layout_of(attrs, "layout", "NCHW")
        expect(layouts.is_plain(layout), "does not take a blocked layout")
        shape = shuffle(attrs, layouts.logical_shape(x.shape, layout))[2]
        return TensorType(layouts.stored_shape(shape, layout), x.dtype)

    def evaluate(attrs: Attrs, x: Array) -> Array:
        image: Any = logical(x, attrs, "layout", "NCHW")
        seen, order, shape = shuffle(attrs, image.shape)
        image = image.reshape(seen).transpose(order).reshape(shape)
        return layouts.to_stored(image, layout_of(attrs, "layout", "NCHW"))

    return Operator(
        name, 1, Kind.INJECTIVE, infer, evaluate, {"block_size": integer(), "layout": text("NCHW"), **attributes},
        frozenset({Trait.MOVES}), {"shuffle": 1}, same_values,
    )  # fmt: skip


depth_to_space = _shuffling("nn.depth_to_space", to_space, mode=choice("DCR", "CRD"))
space_to_depth = _shuffling("nn.space_to_depth", to_depth)
