"""Scalars and short vectors, as a DAG of machine operations.

A value has no place in the code: it records the loops that it depends on, and the code generator computes
it once, in the innermost of them. Equal values are one object, so a diamond costs nothing extra.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, Union
from weakref import WeakValueDictionary

from lowering.ir import dtypes
from lowering.ir.dtypes import Array, Number

Operand: TypeAlias = Union["Value", int, float]
_serials = itertools.count()


@dataclass(eq=False)
class Buffer:
    """Flat memory that a kernel is handed."""

    size: int
    dtype: str
    fixed: bool = False  # holds the same elements in every call
    source: Callable[[], Array] | None = None  # for a table that Python fills

    @property
    def bytes(self) -> int:
        return self.size * dtypes.width(self.dtype)


def _binary(op: str, *, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    return lambda a, b: operation(op, b, a) if reflected else operation(op, a, b)


def _comparison(op: str) -> Callable[[Value, Operand], Value]:
    def compare(a: Value, b: Operand) -> Value:
        ordered = (x.to("uint8") if x.dtype == "bool" else x for x in _matched((a, b)))
        return operation(op, *ordered, dtype="bool")

    return compare


class Value:
    """Operators mean what the machine does: `/` and `%` on integers truncate, and need a safe divisor."""

    __slots__ = ("__weakref__", "args", "detail", "dtype", "lanes", "loops", "op", "serial")

    def __init__(self, op: str, dtype: str, lanes: int, args: tuple[Value, ...] = (), detail: Any = None):
        self.op, self.dtype, self.lanes, self.args, self.detail = op, dtype, lanes, args, detail
        self.loops: frozenset[Value] = frozenset().union(*(arg.loops for arg in args))
        self.serial = next(_serials)

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", reflected=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", reflected=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", reflected=True)
    __lshift__, __rlshift__ = _binary("left_shift"), _binary("left_shift", reflected=True)
    __mod__, __rshift__ = _binary("remainder"), _binary("right_shift")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lt__, __le__ = _comparison("less"), _comparison("less_equal")
    __gt__, __ge__ = _comparison("greater"), _comparison("greater_equal")
    equals = _comparison("equal")

    def __invert__(self) -> Value:
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until the kernel runs")

    @property
    def is_float(self) -> bool:
        return dtypes.is_float(self.dtype)

    def to(self, dtype: str) -> Value:
        """The machine's conversion. A float must fit the integer type that it goes to."""
        return self if dtype == self.dtype else make("cast", dtype, self.lanes, (self,))

    def bits_as(self, dtype: str) -> Value:
        return make("reinterpret", dtype, self.lanes, (self,))


_interned: WeakValueDictionary[Hashable, Value] = WeakValueDictionary()


def make(op: str, dtype: str, lanes: int, args: tuple[Value, ...] = (), detail: Hashable = None) -> Value:
    key = (op, dtype, lanes, args, detail.hex() if isinstance(detail, float) else detail)
    value = _interned.get(key)
    if value is None:
        value = _interned[key] = Value(op, dtype, lanes, args, detail)
    return value


def literal(number: Number, dtype: str) -> Value:
    """A number of a dtype. Integers wrap."""
    if dtypes.is_float(dtype):
        return make("literal", dtype, 1, detail=dtypes.nearest(number, dtype))
    low, high = dtypes.limits(dtype)
    return make("literal", dtype, 1, detail=(int(number) - low) % (high - low + 1) + low)


def spread(value: Value, lanes: int) -> Value:
    return value if value.lanes == lanes else make("broadcast", value.dtype, lanes, (value,))


def _matched(operands: Sequence[Operand], lanes: int = 1) -> tuple[Value, ...]:
    values = [operand for operand in operands if isinstance(operand, Value)]
    lanes = max(lanes, *(value.lanes for value in values))
    return tuple(spread(x if isinstance(x, Value) else literal(x, values[0].dtype), lanes) for x in operands)


def operation(op: str, *operands: Operand, dtype: str | None = None, detail: Hashable = None) -> Value:
    """An operation on each lane. Numbers take the dtype of the values, and scalars go to every lane."""
    args = _matched(operands)
    return make(op, dtype or args[0].dtype, args[0].lanes, args, detail)


def intrinsic(name: str, *operands: Operand) -> Value:
    """One of LLVM's intrinsics."""
    return operation("intrinsic", *operands, detail=name)


def library(name: str, *operands: Value) -> Value:
    """A function of the C library, which takes one lane at a time."""
    args = _matched(operands)
    name += "f" if args[0].dtype == "float32" else ""
    lanes = range(args[0].lanes)
    return joined([operation("library", *(picked(x, [i]) for x in args), detail=name) for i in lanes])


def select(condition: Value | bool, a: Operand, b: Operand) -> Value:
    if isinstance(condition, bool):
        return _matched((a, b))[not condition]
    yes, no = _matched((a, b), condition.lanes)
    return make("select", yes.dtype, yes.lanes, (spread(condition, yes.lanes), yes, no))


def joined(parts: Sequence[Value], lanes: Iterable[int] | None = None) -> Value:
    """Vectors end to end, or chosen lanes of that."""
    every = tuple(range(sum(part.lanes for part in parts)))
    chosen = every if lanes is None else tuple(lanes)
    if len(parts) == 1 and chosen == every:
        return parts[0]
    return make("shuffle", parts[0].dtype, len(chosen), tuple(parts), chosen)


def picked(value: Value, lanes: Iterable[int]) -> Value:
    return joined([value], lanes)


def note(value: Value, remark: Hashable) -> Value:
    """The same value, with a remark that costs nothing at run time."""
    return make("note", value.dtype, value.lanes, (value,), remark)


def new_loop(extent: int) -> Value:
    """The counter of a loop from 0 to `extent`, which is its `detail`."""
    counter = Value("counter", "int64", 1, detail=extent)
    counter.loops = frozenset({counter})
    return counter


def fold(loops: tuple[Value, ...], start: Value, step: Callable[[Value], Value], lanes: int) -> Value:
    """What a register holds after `step` has updated it once in each turn of the loops.

    Folds over the very same loops run side by side, which is how a register tile is written.
    """
    start = spread(start, lanes)
    if not loops:
        return step(start)
    state = Value("state", start.dtype, lanes)
    state.loops = frozenset(loops)
    result = Value("fold", start.dtype, lanes, (start, step(state)), (loops, state))
    result.loops -= state.loops
    return result


def reachable(roots: Iterable[Value], enter: Callable[[Value], bool] = lambda value: True) -> list[Value]:
    """The values under the roots, operands first, without the operands of those not to be entered."""
    seen: set[Value] = set()
    pending = list(roots)
    while pending:
        value = pending.pop()
        if value not in seen:
            seen.add(value)
            pending += value.args if enter(value) else ()
    return sorted(seen, key=lambda value: value.serial)
