"""NumPy's ways of writing indices, reshapes and products, as calls of operators."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering import ops
from lowering.errors import TypeCheckError, expect
from lowering.ir import dims
from lowering.ir.dims import Dim
from lowering.ir.expr import Expr, Operand, const
from lowering.ir.operator import Operator
from lowering.ops.movement import END
from lowering.ops.reshapes import reshaped


def matrix_product(x: Expr, other: Operand) -> Expr:
    y = other if isinstance(other, Expr) else const(other)
    if y.rank != 1:
        return ops.matmul(x, y)
    return ops.squeeze(ops.matmul(x, ops.expand_dims(y, 1)), -1)


def reduced(op: Operator, x: Expr, axis: int | Sequence[int] | None, keepdims: bool) -> Expr:
    """To Relay an empty list means every axis, and to NumPy none."""
    return x if isinstance(axis, tuple | list) and not axis else op(x, axis, keepdims)


def in_shape(x: Expr, shape: Sequence[Any]) -> Expr:
    """A size is a number, -1 for what is left, or one of the symbolic sizes of `x`, also by its name."""
    named: dict[str, Any] = {str(dim): dim for dim in x.shape}
    sizes: list[Dim] = [named.get(size, size) if isinstance(size, str) else size for size in shape]
    sizes = [int(size) if isinstance(size, numbers.Integral) else size for size in sizes]
    valid = all(size >= -1 if isinstance(size, int) else isinstance(size, dims.Symbolic) for size in sizes)
    expect(valid and sizes.count(-1) <= 1, f"cannot reshape {x.type} to {tuple(shape)}")
    if -1 in sizes:
        rest = dims.product(size for size in sizes if size != -1)
        expect(rest != 0, "a shape cannot have both -1 and an empty axis")
        sizes[sizes.index(-1)] = dims.product(x.shape) // rest
    fits = dims.may_equal(dims.product(sizes), dims.product(x.shape))
    expect(fits, f"cannot reshape {x.type} to {tuple(shape)}: the number of elements differs")
    return reshaped(x, tuple(sizes))


def indexed(x: Expr, key: Any) -> Expr:
    """Integers, slices, `None`, `...`, and at most one array of integers."""
    given = [_index(item) for item in (key if isinstance(key, tuple) else (key,))]
    arrays = [item for item in given if isinstance(item, Expr)]
    expect(len(arrays) <= 1, "an index can have only one array; use ops.take for each")
    items = _one_for_each_axis(given, x.rank)
    on_axes = [item for item in items if item is not None]
    x = _sliced(x, on_axes)
    for axis, item in reversed(list(enumerate(on_axes))):
        if not isinstance(item, slice):
            x = _picked(x, axis, item)
    at = first = 0
    for item in items:
        if item is None:
            x = ops.expand_dims(x, at)
        first = at if isinstance(item, Expr) else first
        at += item.rank if isinstance(item, Expr) else not isinstance(item, int)
    picks = [i for i, item in enumerate(given) if isinstance(item, int | Expr)]
    if arrays and first and picks[-1] - picks[0] >= len(picks):
        # NumPy puts the array's axes first when something stands between it and an integer.
        moved = range(first, first + arrays[0].rank)
        x = ops.transpose(x, [*moved, *(axis for axis in range(x.rank) if axis not in moved)])
    return x


def _index(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, numbers.Integral) and not isinstance(item, bool):
        return int(item)
    expect(isinstance(item, Expr | np.ndarray | list | tuple), f"{item!r:.60} is not an index")
    array = item if isinstance(item, Expr) else const(item)
    expect(array.dtype != "bool", "a mask would give a shape that depends on data; use ops.where")
    return array


def _one_for_each_axis(items: list[Any], rank: int) -> list[Any]:
    """With whole slices in place of the ellipsis. A `None` stands for no axis."""
    gaps = [i for i, item in enumerate(items) if item is Ellipsis]
    missing = rank - sum(item is not None and item is not Ellipsis for item in items)
    expect(len(gaps) <= 1, "an index can have only one ellipsis")
    expect(missing >= 0, f"too many indices for a tensor of rank {rank}")
    at = gaps[0] if gaps else len(items)
    return [*items[:at], *[slice(None)] * missing, *items[at + 1 :]]


def _sliced(x: Expr, items: Sequence[Any]) -> Expr:
    cuts = [
        (*_bounds(item), axis)
        for axis, item in enumerate(items)
        if isinstance(item, slice) and item != slice(None)
    ]
    return ops.strided_slice(x, *zip(*cuts, strict=True)) if cuts else x


def _bounds(cut: slice) -> tuple[int, int, int]:
    try:
        step = 1 if cut.step is None else operator.index(cut.step)
        start = (0 if step > 0 else END) if cut.start is None else operator.index(cut.start)
        return start, (END if step > 0 else -END) if cut.stop is None else operator.index(cut.stop), step
    except TypeError:
        raise TypeCheckError(f"a slice's bounds must be integers, not those of {cut!r:.60}") from None


def _picked(x: Expr, axis: int, index: int | Expr) -> Expr:
    size = x.shape[axis]
    if not isinstance(size, int):
        return ops.take(x, index, axis, mode="fast")
    if isinstance(index, Expr):
        known = index.attrs["value"].array() if index.op.name == "const" else np.zeros(0)
        expect(np.all((-size <= known) & (known < size)), f"an index is out of range for a size of {size}")
        return ops.take(x, index, axis, mode="fast")
    expect(-size <= index < size, f"the index {index} is out of range for a size of {size}")
    return ops.squeeze(ops.strided_slice(x, index % size, index % size + 1, axes=axis), axis)
