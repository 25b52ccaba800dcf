"""Index arithmetic that knows its bounds, and which lanes of a vector lie next to each other."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from eqsat.targets.native import values
from eqsat.targets.native.values import Value, literal, select


class Atom(NamedTuple):
    """A part of an index that is no sum of others: a loop's counter, a quotient, or a number from memory."""

    value: Value
    low: int
    high: int


class Edge(NamedTuple):
    """A note on a comparison: its answer changes where a loop's counter reaches `at`."""

    counter: Value
    at: int


Terms: TypeAlias = tuple[tuple[Atom, int], ...]


@dataclass(frozen=True)
class Index:
    """A sum of multiples of atoms, plus a constant for each lane, or one for all."""

    terms: Terms
    offsets: tuple[int, ...]
    low: int = field(compare=False)
    high: int = field(compare=False)

    @cached_property
    def lanes(self) -> int:
        return max([len(self.offsets), *(atom.value.lanes for atom, _ in self.terms)])

    @cached_property
    def base(self) -> Value:
        """The sum of the terms. Older atoms belong to outer loops, so partial sums leave the inner ones."""
        parts = [atom.value if factor == 1 else atom.value * factor for atom, factor in self.terms]
        return sum(parts[1:], parts[0]) if parts else literal(0, "int64")

    @cached_property
    def value(self) -> Value:
        if self.offsets == (0,):
            return self.base
        return self.base + values.joined([literal(offset, "int64") for offset in self.offsets])

    def __add__(self, other: Index | int) -> Index:
        other = other if isinstance(other, Index) else fixed(other)
        lanes = max(len(self.offsets), len(other.offsets))
        mine, theirs = (x.offsets * (lanes // len(x.offsets)) for x in (self, other))
        offsets = [a + b for a, b in zip(mine, theirs, strict=True)]
        return _index(self.terms + other.terms, offsets).within(self.low + other.low, self.high + other.high)

    def __mul__(self, by: int) -> Index:
        scaled = _index([(atom, factor * by) for atom, factor in self.terms], [x * by for x in self.offsets])
        return scaled.within(*sorted((self.low * by, self.high * by)))

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __floordiv__(self, by: int) -> Index:
        low, high = self.low // by, self.high // by
        if low == high:
            return fixed(low)
        whole = _index([(atom, factor // by) for atom, factor in self.terms if not factor % by], [0])
        rest = _index([term for term in self.terms if term[1] % by], self.offsets)
        return (whole + _quotient(rest, by)).within(low, high)

    def __mod__(self, by: int) -> Index:
        return (self - self // by * by).within(0, by - 1)

    def within(self, low: int, high: int) -> Index:
        """The same index, given bounds that hold in every turn of every loop."""
        if low <= self.low and self.high <= high:
            return self
        return Index(self.terms, self.offsets, max(low, self.low), min(high, self.high))

    def below(self, bound: int) -> Value | bool:
        if self.high < bound or self.low >= bound:
            return self.high < bound
        test = self.value < bound
        match self.terms, self.offsets:
            case (((atom, factor),), (offset,)) if atom.value.op == "counter":
                at = -((offset - bound) // factor) if factor > 0 else (offset - bound) // -factor + 1
                return values.note(test, Edge(atom.value, at))
        return test

    def clamped(self, low: int, high: int) -> Index:
        if low <= self.low and self.high <= high:
            return self
        if self.high <= low or self.low >= high or low == high:
            return fixed(low if self.high <= low else high)
        if not self.terms:
            return _index((), [min(max(offset, low), high) for offset in self.offsets])
        value = select(self.below(low), low, select(self.below(high + 1), self.value, high))
        return computed(value, max(low, self.low), min(high, self.high))


Position: TypeAlias = tuple[Index, ...]


def _index(terms: Iterable[tuple[Atom, int]], offsets: Sequence[int]) -> Index:
    factors: Counter[Atom] = Counter()
    for atom, factor in terms:
        factors[atom] += factor
    kept = tuple(sorted((term for term in factors.items() if term[1]), key=lambda term: term[0].value.serial))
    low = min(offsets) + sum(min(atom.low * factor, atom.high * factor) for atom, factor in kept)
    high = max(offsets) + sum(max(atom.low * factor, atom.high * factor) for atom, factor in kept)
    return Index(kept, tuple(offsets if len(set(offsets)) > 1 else offsets[:1]), low, high)


def _quotient(index: Index, by: int) -> Index:
    if index.low // by == index.high // by:
        return fixed(index.low // by)
    if not index.terms:
        return _index((), [offset // by for offset in index.offsets])
    # Small terms that never carry into the large ones drop out, and with luck the lanes go with them.
    terms = sorted(index.terms, key=lambda term: -abs(term[1]))
    for count in range(1, len(terms) + 1):
        unit = math.gcd(by, *(factor for _, factor in terms[:count]))
        small = _index(terms[count:], index.offsets)
        if unit > 1 and (not small.terms or small.low // unit == small.high // unit):
            large = _index([(atom, factor // unit) for atom, factor in terms[:count]], [0])
            return (large + small // unit) // (by // unit)
    first = index.low // by
    quotient = (index - first * by).value.to("uint64") / by
    return computed(quotient.to("int64"), 0, index.high // by - first) + first


def fixed(number: int) -> Index:
    return Index((), (number,), number, number)


def ramp(lanes: int) -> Index:
    return _index((), range(lanes))


def computed(value: Value, low: int, high: int) -> Index:
    """An integer that is known to lie between the bounds, both included."""
    return fixed(low) if low == high else _index([(Atom(value.to("int64"), low, high), 1)], [0])


def counter(extent: int) -> Index:
    """The counter of a new loop. One that would turn only once is 0."""
    return computed(values.new_loop(extent), 0, extent - 1)


def loops_of(counters: Iterable[Index]) -> tuple[Value, ...]:
    return tuple(index.base for index in counters if index.terms)


def ravel(position: Sequence[Index], shape: Sequence[int]) -> Index:
    flat = fixed(0)
    for index, extent in zip(position, shape, strict=True):
        flat = flat * extent + index
    return flat


def unravel(flat: Index, shape: Sequence[int]) -> Position:
    position = []
    for extent in reversed(shape[1:]):
        position.append(flat % extent)
        flat = flat // extent
    return (flat, *reversed(position)) if shape else ()
