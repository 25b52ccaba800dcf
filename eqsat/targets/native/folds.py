"""Reducing a tensor along some axes. Reductions, pools, softmax and norms are all made of this."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from eqsat.targets.native import numerics
from eqsat.targets.native.indices import Index, Position, counter, fixed, loops_of, ramp, ravel, unravel
from eqsat.targets.native.schedule import LANES, Store, cost, stretches, sweep
from eqsat.targets.native.tensors import (
    Sizes,
    Tensor,
    cast,
    filled,
    load,
    mapped,
    replaced,
    reshaped,
    stored_in,
)
from eqsat.targets.native.values import Value, fold, literal, picked, reachable
from eqsat.targets.native.workspace import Workspace
from lowering.ir import dtypes
from lowering.ir.dtypes import Number

_FEW_ROWS = 16  # the processor prefetches about this many streams at once
_LONG_ROW = 64
_WORTH_SHARING = 1 << 18


class Monoid(NamedTuple):
    combine: Callable[[Value, Value], Value]
    identity: Callable[[str], Number]
    rounds: bool = False  # floats are then combined in float64, so that the order hardly matters


SUM = Monoid(operator.add, lambda dtype: 0, rounds=True)
PRODUCT = Monoid(operator.mul, lambda dtype: 1, rounds=True)
MAX = Monoid(numerics.maximum, lambda dtype: dtypes.nearest(-math.inf, dtype))
MIN = Monoid(numerics.minimum, lambda dtype: dtypes.nearest(math.inf, dtype))


def reduced(space: Workspace, x: Tensor, axes: Sequence[int], monoid: Monoid) -> Tensor:
    """The reduced axes stay, with extent 1."""
    wide = monoid.rounds and dtypes.is_float(x.dtype)
    x = cast(x, "float64" if wide else numerics.register_dtype(x.dtype))
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    if not x.size:
        return filled(shape, x.dtype, monoid.identity(x.dtype))
    axes = [axis for axis in sorted(axes) if x.shape[axis] > 1]
    if not axes:
        return x
    if x.size // math.prod(shape) > _FEW_ROWS and math.prod(shape[axes[-1] :]) >= _LONG_ROW:
        return _row_by_row(space, x, axes, shape, monoid)
    if math.prod(shape) == 1 and x.size >= _WORTH_SHARING:
        x, axes = _partial_results(space, x, axes[0], monoid)
    return reshaped(_in_registers(x, axes, monoid), shape)


def averaged(space: Workspace, x: Tensor, axes: Sequence[int]) -> Tensor:
    count = filled((), "int64", math.prod(x.shape[axis] for axis in axes))
    return quotient(reduced(space, x, axes, SUM), count)


def quotient(sums: Tensor, counts: Tensor) -> Tensor:
    """Integers divide towards zero, in 64 bits."""
    dtype = sums.dtype if sums.dtype in ("float64", "uint64") else "int64"
    return mapped(dtype, numerics.divide, cast(sums, dtype), cast(counts, dtype))


def for_reuse(space: Workspace, statistic: Tensor, axes: Sequence[int]) -> Tensor:
    """A reduction that is broadcast back. Over the last axes, it is computed as each row's turn comes."""
    is_by_row = all(n == 1 for n in statistic.shape[min(axes, default=statistic.rank) :])
    return statistic if is_by_row and statistic.size > 1 else space.stage(statistic)


def _partial_results(space: Workspace, x: Tensor, axis: int, monoid: Monoid) -> tuple[Tensor, list[int]]:
    """One result gives threads nothing to share, so the first axis is reduced in parts."""
    extent = x.shape[axis]
    parts = next((n for n in range(64, 1, -1) if not extent % n), extent if extent * 64 < x.size else 1)
    split = reshaped(x, (parts, extent // parts, *x.shape[axis + 1 :]))
    return space.stage(_in_registers(split, range(1, split.rank), monoid)), [0]


def _row_by_row(space: Workspace, x: Tensor, axes: Sequence[int], shape: Sizes, monoid: Monoid) -> Tensor:
    """Walking down columns would miss the cache at every step, so whole rows are added to the result."""
    totals = space.allocate(math.prod(shape), x.dtype)
    space.write(filled(shape, x.dtype, monoid.identity(x.dtype)), totals)
    last = axes[-1]
    height = next(n for n in range(8, 0, -1) if not x.shape[last] % n)

    def body(position: Position) -> Store:
        index = ravel([fixed(0) if axis in axes else i for axis, i in enumerate(position)], shape)
        rows = [x(replaced(position, last, position[last] * height + row)) for row in range(height)]
        so_far = load(totals, index, after=tuple(position[axis].value for axis in axes))
        return Store(totals, index, numerics.encoded(reduce(monoid.combine, rows, so_far), x.dtype))

    space.nests += sweep(replaced(x.shape, last, x.shape[last] // height), body, ordered=axes)
    return stored_in(totals, shape)


def _in_registers(x: Tensor, axes: Sequence[int], monoid: Monoid) -> Tensor:
    identity = literal(monoid.identity(x.dtype), x.dtype)
    extents = [x.shape[axis] for axis in axes]

    def total(position: Position, counters: list[Index], inner: Sequence[Index]) -> Value:
        moving = dict(zip(axes, inner, strict=True))
        term = x(tuple(moving.get(axis, index) for axis, index in enumerate(position)))
        lanes = max(index.lanes for index in (*position, *inner))
        return fold(loops_of(counters), identity, lambda state: monoid.combine(state, term), lanes)

    def vectorised(position: Position, first: int) -> Value:
        totals = []
        for part in stretches(math.prod(extents[first:]), LANES):
            *outer, step = counters = [counter(n) for n in (*extents[:first], part.steps)]
            inner = unravel(part.at(fixed(0), step) + ramp(part.width), extents[first:])
            totals.append(_across_lanes(total(position, counters, (*outer, *inner)), monoid))
        return reduce(monoid.combine, totals)

    def element(position: Position) -> Value:
        counters = [counter(n) for n in extents]
        ways = [total(position, counters, counters)]
        if all(index.lanes == 1 for index in position):
            ways += [vectorised(position, first) for first in range(len(axes))]
        outer = sorted({loop for index in position for loop in index.base.loops}, key=lambda v: v.serial)
        return min(ways, key=lambda way: cost(reachable([way]), outer))

    return Tensor([1 if axis in axes else n for axis, n in enumerate(x.shape)], x.dtype, element)


def _across_lanes(vector: Value, monoid: Monoid) -> Value:
    odd = []
    while vector.lanes > 1:
        half = vector.lanes // 2
        odd += [picked(vector, [2 * half])] if vector.lanes % 2 else []
        vector = monoid.combine(picked(vector, range(half)), picked(vector, range(half, 2 * half)))
    return reduce(monoid.combine, odd, vector)
