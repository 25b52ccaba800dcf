"""Pieces of type rules, range rules and axis maps that several families of operators share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any, TypeAlias

from lowering.errors import expect
from lowering.ir import dims, dtypes, layouts, ranges
from lowering.ir.attrs import Attrs
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.layouts import Layout
from lowering.ir.operator import AxisMap
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType

Draft: TypeAlias = dict[str, Any]  # attributes that a type rule may still put into canonical form


def axis_in(axis: int, rank: int) -> int:
    expect(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_in(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    result = tuple(axis_in(axis, rank) for axis in axes)
    expect(len(set(result)) == len(result), f"axes {list(result)} name an axis twice")
    return result


def common_dtype(*types: TensorType) -> str:
    expect(types, "needs at least one operand")
    expect(len({type.dtype for type in types}) == 1, "the operands must have one dtype; cast one of them")
    return types[0].dtype


def expect_float(x: TensorType) -> None:
    expect(dtypes.is_float(x.dtype), f"takes floats, not {x.dtype}")


def expect_vectors(x: TensorType, axis: int, *vectors: TensorType) -> None:
    """Each vector must have one element for each position of the axis."""
    for vector in vectors:
        fits = vector.rank == 1 and dims.may_equal(vector.shape[0], x.shape[axis])
        expect(fits, f"expected a vector of {x.shape[axis]} elements for axis {axis}, not {vector}")


def along(vector: Array, axis: int, rank: int) -> Array:
    """A vector, or one number, shaped to broadcast along an axis."""
    if vector.size == 1:
        return vector.reshape(())
    return vector.reshape([vector.size] + [1] * (rank - 1 - axis % rank))


def spatial(values: tuple[int, ...], count: int, name: str, least: int = 1) -> tuple[int, ...]:
    """One integer for each spatial axis, from that many or from one."""
    expect(len(values) in (1, count), f"{name} needs 1 or {count} values, not {len(values)}")
    expect(min(values) >= least, f"{name} must be at least {least}")
    return values * (count // len(values))


def paddings(values: tuple[int, ...], count: int) -> tuple[int, ...]:
    """The padding before each spatial axis, then after each."""
    return spatial(values * 2 if len(values) == count else values, 2 * count, "padding", least=0)


def data_letters(count: int) -> str:
    return "NC" + "DHW"[-count:]


def layout_of(attrs: Mapping[str, Any], name: str, letters: str) -> Layout:
    return layouts.parse(attrs[name], letters)


def result_layout(attrs: Mapping[str, Any], name: str, letters: str) -> Layout:
    return layouts.parse(attrs.get("out_layout") or attrs[name], letters)


def same_values(node: Expr, *operands: Range) -> Range:
    """The range rule of an operator whose elements are all elements of its data operands."""
    return reduce(Range.hull, operands[node.op.data_operands])


def averaged(node: Expr, x: Range, count: dims.Dim, *, with_zero: bool = False) -> Range:
    """The range of an average of `count` elements, whose sum may round, overflow or wrap."""
    if not isinstance(count, int) or count == 0:
        return ranges.full(node.dtype)
    total = ranges.between(min(x.low * count, 0), max(x.high * count, 0), node.dtype)
    if total.magnitude >= dtypes.limits(node.dtype)[1]:
        low, high = (0 if x.low >= 0 else -ranges.ANYTHING.high), (0 if x.high <= 0 else ranges.ANYTHING.high)
        return ranges.between(low, high, node.dtype, nan=True)
    slack = (count + 2) * dtypes.epsilon(node.dtype) * x.magnitude if dtypes.is_float(node.dtype) else 0
    low = max(x.low - slack, 0) if x.low >= 0 else x.low - slack
    high = min(x.high + slack, 0) if x.high <= 0 else x.high + slack
    return ranges.between(
        min(low, 0) if with_zero else low, max(high, 0) if with_zero else high, node.dtype, nan=x.nan
    )


def labels(node: Expr) -> tuple[int, ...]:
    return tuple(range(node.rank))


def position(layout: Layout, axis: int) -> int:
    """Where the outer part of an axis is stored."""
    return layout.index(layouts.Piece(axis))


def axis_attribute_map(node: Expr) -> AxisMap:
    """The axis map of an operator that works along `axis` of its first operand, which must stay in one piece."""
    axis = node.attrs["axis"]

    def attrs(layout: Layout) -> Mapping[str, Any] | None:
        return None if any(p.axis == axis and p.block for p in layout) else {"axis": position(layout, axis)}

    return AxisMap((labels(node), *[None] * (len(node.operands) - 1)), labels(node), attrs)


def layout_attribute_map(node: Expr) -> AxisMap | None:
    """The axis map of an operator that a `layout` attribute describes. Spatial axes stay in one piece."""
    letters: str = node.attrs["layout"]
    if not letters.isalpha() or node.attrs.get("out_layout"):
        return None

    def attrs(layout: Layout) -> Mapping[str, Any] | None:
        splits_space = any(piece.block and letters[piece.axis] not in "NC" for piece in layout)
        return None if splits_space else {"layout": layouts.spell(layout, letters)}

    return AxisMap((labels(node),), labels(node), attrs)


def logical(array: Array, attrs: Attrs, name: str, letters: str) -> Array:
    return layouts.to_logical(array, layout_of(attrs, name, letters))
