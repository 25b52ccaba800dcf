"""Tensors that are never stored: each is a rule that gives the element at a position."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

from eqsat.targets.native import values
from eqsat.targets.native.indices import Index, Position, fixed, ravel, unravel
from eqsat.targets.native.numerics import convert, decoded, memory_dtype, register_dtype
from eqsat.targets.native.values import Buffer, Value, literal, select
from lowering.ir import dims, layouts
from lowering.ir.dtypes import Number
from lowering.ir.layouts import Layout

Element: TypeAlias = Callable[[Position], Value]
Sizes: TypeAlias = tuple[int, ...]
_WIDEST_GAP = 4  # between lanes that one load still fetches together


class Tensor:
    """Positions must lie inside the shape, even where the element is then thrown away."""

    def __init__(self, shape: Sequence[int], dtype: str, element: Element) -> None:
        self.shape, self.dtype = tuple(shape), dtype
        self.rank, self.size = len(self.shape), math.prod(self.shape)
        self._element = element
        self._known: dict[Position, Value] = {}

    def __call__(self, position: Position) -> Value:
        if position not in self._known:
            self._known[position] = convert(self._element(position), self.dtype)
        return self._known[position]

    def broadcast(self, position: Position) -> Value:
        """The element that broadcasting puts at a position of a larger shape."""
        own = position[len(position) - self.rank :]
        return self(tuple(fixed(0) if n == 1 else i for i, n in zip(own, self.shape, strict=True)))


def sizes(shape: dims.Shape) -> Sizes:
    return tuple(dims.fixed(dim) for dim in shape)


def replaced(items: tuple[Any, ...], axis: int, *new: Any) -> tuple[Any, ...]:
    return (*items[:axis], *new, *items[axis + 1 :])


def load(buffer: Buffer, index: Index, after: tuple[Value, ...] = ()) -> Value:
    """Elements of a buffer. A load that names loops in `after` is repeated in each of their turns."""

    def read(address: Value, lanes: int) -> Value:
        return values.make("load", memory_dtype(buffer.dtype), lanes, (address, *after), buffer)

    if index.base.lanes > 1:
        return decoded(read(index.value, index.lanes), buffer.dtype)
    wanted = sorted(set(index.offsets))
    gaps = [(a, b) for a, b in pairwise(wanted) if b - a > _WIDEST_GAP]
    starts, ends = [wanted[0], *(b for _, b in gaps)], [*(a for a, _ in gaps), wanted[-1]]
    runs = [range(start, end + 1) for start, end in zip(starts, ends, strict=True)]
    fetched = [offset for run in runs for offset in run]
    parts = [read(index.base + run.start, len(run)) for run in runs]
    return decoded(values.joined(parts, map(fetched.index, index.offsets)), buffer.dtype)


def stored_in(buffer: Buffer, shape: Sizes) -> Tensor:
    return Tensor(shape, buffer.dtype, lambda position: load(buffer, ravel(position, shape)))


def filled(shape: Sizes, dtype: str, number: Number) -> Tensor:
    return Tensor(shape, dtype, lambda position: literal(number, register_dtype(dtype)))


def mapped(dtype: str, function: Callable[..., Value], *tensors: Tensor) -> Tensor:
    """A function of the elements of tensors that broadcast together."""
    shape = sizes(dims.broadcast(*(x.shape for x in tensors)))
    return Tensor(shape, dtype, lambda position: function(*[x.broadcast(position) for x in tensors]))


def cast(x: Tensor, dtype: str) -> Tensor:
    return x if x.dtype == dtype else Tensor(x.shape, dtype, x)


def reshaped(x: Tensor, shape: Sizes) -> Tensor:
    """Axes that the two shapes split at the same place stay apart, which spares divisions."""
    if shape == x.shape:
        return x
    new, old = ({math.prod(s[:i]): i for i in range(len(s) + 1)} for s in (shape, x.shape))
    cuts = [(0, 0), *((new[size], old[size]) for size in sorted(new.keys() & old.keys()))]

    def element(position: Position) -> Value:
        groups = (
            unravel(ravel(position[a:b], shape[a:b]), x.shape[c:d]) for (a, c), (b, d) in pairwise(cuts)
        )
        return x(tuple(index for group in groups for index in group))

    return Tensor(shape, x.dtype, element)


def transposed(x: Tensor, axes: Sequence[int]) -> Tensor:
    if list(axes) == sorted(axes):
        return x
    inverse = [axes.index(axis) for axis in range(x.rank)]
    return Tensor([x.shape[axis] for axis in axes], x.dtype, lambda at: x(tuple(at[i] for i in inverse)))


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, or one number, shaped to broadcast along an axis."""
    return reshaped(vector, () if vector.size == 1 else (vector.size, *[1] * (rank - 1 - axis % rank)))


def padded(x: Tensor, widths: Sequence[Sequence[int]], fill: Value | Number) -> Tensor:
    """A negative width crops."""
    if not any(map(any, widths)):
        return x
    outside = fill if isinstance(fill, Value) else literal(fill, register_dtype(x.dtype))

    def element(position: Position) -> Value:
        inner = [(index - width[0], n) for index, width, n in zip(position, widths, x.shape, strict=True)]
        if not x.size or any(index.high < 0 or index.low >= n for index, n in inner):
            return outside
        result = x(tuple(index.clamped(0, n - 1) for index, n in inner))
        for index, n in inner:
            result = select(index.below(0), outside, select(index.below(n), result, outside))
        return result

    return Tensor([n + sum(width) for n, width in zip(x.shape, widths, strict=True)], x.dtype, element)


def to_logical(x: Tensor, layout: Layout) -> Tensor:
    return reshaped(
        transposed(x, layouts.significance(layout)), sizes(layouts.logical_shape(x.shape, layout))
    )


def to_stored(x: Tensor, layout: Layout) -> Tensor:
    x = padded(x, [(0, -n % layouts.blocking(layout, axis)) for axis, n in enumerate(x.shape)], 0)
    order, shape = layouts.significance(layout), sizes(layouts.stored_shape(x.shape, layout))
    split = reshaped(x, tuple(shape[i] for i in order))
    return transposed(split, [order.index(i) for i in range(len(order))])
