"""Dimensions: integers, or polynomials over symbols.

Equal polynomials are equal for every size, so `==` is a sound test and `!=` means "not known to be equal".
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias, Union

from lowering.errors import TypeCheckError

Dim: TypeAlias = Union[int, "Symbolic"]
Shape: TypeAlias = tuple[Dim, ...]
ANONYMOUS = "?"


@dataclass(frozen=True)
class Derived:
    """A factor that is no polynomial of its parts: one of `_FUNCTIONS`."""

    function: str
    parts: tuple[Dim, ...]

    def __str__(self) -> str:
        return f"{self.function}({', '.join(map(str, self.parts))})"


Monomial: TypeAlias = tuple[str | Derived, ...]


@dataclass(frozen=True)
class Symbolic:
    """A sum of products of non-negative unknowns, with integer coefficients."""

    terms: tuple[tuple[Monomial, int], ...]

    @cached_property
    def name(self) -> str | None:
        """The name, if this is one symbol and nothing more."""
        match self.terms:
            case (((str() as name,), 1),):
                return name
        return None

    @cached_property
    def _text(self) -> str:
        products = ("*".join(map(str, m if c == 1 and m else (c, *m))) for m, c in self.terms)
        return " + ".join(products).replace("+ -", "- ")

    def __repr__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __add__(self, other: Dim) -> Dim:
        return _polynomial((*self.terms, *_terms(other)))

    def __mul__(self, other: Dim) -> Dim:
        pairs = itertools.product(self.terms, _terms(other))
        return _polynomial((tuple(sorted(m + n, key=str)), c * d) for (m, c), (n, d) in pairs)

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1

    def __rsub__(self, other: Dim) -> Dim:
        return self * -1 + other

    def __floordiv__(self, other: Dim) -> Dim:
        if (quotient := exact_quotient(self, other)) is not None:
            return quotient
        if isinstance(other, Symbolic) or other < 0:
            return _derived("floordiv", self, other)
        whole = _polynomial((m, c // other) for m, c in self.terms)
        rest = _polynomial((m, c % other) for m, c in self.terms)
        match _terms(rest):
            case (((Derived("floordiv", (inner, int() as by)),), 1), *more) if by > 0:
                if isinstance(offset := _polynomial(more), int):
                    return whole + (inner + offset * by) // (by * other)
        return whole if isinstance(rest, int) else whole + _derived("floordiv", rest, other)

    def __rfloordiv__(self, other: int) -> Dim:
        return _derived("floordiv", other, self) if other else 0


def _terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    return dim.terms if isinstance(dim, Symbolic) else (((), dim),)


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: Counter[Monomial] = Counter()
    for monomial, coefficient in terms:
        sums[monomial] += coefficient
    kept = sorted(((m, c) for m, c in sums.items() if c), key=lambda term: (-len(term[0]), str(term[0])))
    return Symbolic(tuple(kept)) if kept and kept[0][0] else sums[()]


def _derived(function: str, *parts: Dim) -> Symbolic:
    return Symbolic((((Derived(function, parts),), 1),))


def _associative(function: str, *dims: Dim) -> Dim:
    parts = {part for dim in dims for part in _parts(dim, function) or (dim,)}
    return _derived(function, *sorted(parts, key=str))


def symbol(name: str) -> Symbolic:
    return Symbolic((((name,), 1),))


_anonymous = itertools.count()


def fresh_symbol() -> Symbolic:
    """An unknown size that is not known to equal any other."""
    return symbol(f"{ANONYMOUS}_{next(_anonymous)}")


def symbols(dim: Dim) -> Iterator[str]:
    for factor in (factor for monomial, _ in _terms(dim) for factor in monomial):
        if isinstance(factor, Derived):
            yield from itertools.chain.from_iterable(map(symbols, factor.parts))
        else:
            yield factor


def never_negative(dim: Dim) -> bool:
    """Whether the dimension is known to be at least 0 for every size."""
    derived = (f for m, _ in _terms(dim) for f in m if isinstance(f, Derived))
    return all(c >= 0 for _, c in _terms(dim)) and all(
        f.function == "windows" or (any if f.function == "max" else all)(map(never_negative, f.parts))
        for f in derived
    )


def zeros(dim: Dim) -> set[Dim]:
    """The factors that may be 0. The dimension is 0 exactly when one of them is."""
    if isinstance(dim, int) or never_negative(dim - 1):
        return {0} if dim == 0 else set()
    if len(dim.terms) > 1:
        return {dim}
    return {zero for factor in dim.terms[0][0] for zero in _factor_zeros(factor)}


def _factor_zeros(factor: str | Derived) -> set[Dim]:
    match factor:
        case Derived("broadcast" | "min", parts) if all(map(never_negative, parts)):
            return set().union(*map(zeros, parts))
        case Derived("or", (_, otherwise)) if not zeros(otherwise):
            return set()
    return {Symbolic((((factor,), 1),))}


def _parts(dim: Dim, function: str) -> tuple[Dim, ...] | None:
    match _terms(dim):
        case (((Derived() as inner,), 1),) if inner.function == function:
            return inner.parts
    return None


def unless_zero(dim: Dim, otherwise: Dim) -> Dim:
    """The first dimension, or the second where the first is 0."""
    return (
        otherwise if dim == 0 else dim if zeros(dim) <= zeros(otherwise) else _derived("or", dim, otherwise)
    )


def windows(room: Dim, stride: int) -> Dim:
    """The positions of a pool's window in an axis that is longer than it by `room`.

    If `room` is negative, ONNX Runtime divides towards zero and TVM downwards, so this is no floor division.
    """
    exact = isinstance(room, int) or never_negative(room) or exact_quotient(room, stride) is not None
    return room // stride + 1 if exact else _derived("windows", room, stride)


def minimum(a: Dim, b: Dim) -> Dim:
    return a if never_negative(b - a) else b if never_negative(a - b) else _associative("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return b if never_negative(b - a) else a if never_negative(a - b) else _associative("max", a, b)


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The quotient, if the division leaves no remainder at any size."""
    if divisor == 0:
        return None
    if divisor == 1:
        return dividend
    if isinstance(dividend, int) and isinstance(divisor, int):
        return None if dividend % divisor else dividend // divisor
    if dividend == 0 or dividend == divisor:
        return int(dividend != 0)
    (factors, coefficient), *more = _terms(divisor)
    if more:
        return None
    terms = []
    for monomial, c in _terms(dividend):
        if c % coefficient or Counter(factors) - Counter(monomial):
            return None
        terms.append((tuple((Counter(monomial) - Counter(factors)).elements()), c // coefficient))
    return _polynomial(terms)


def _unclamped(dim: Dim) -> tuple[Dim, int | None]:
    """An extent as `min(max(base, 0), cap)`: the base, and the cap if it has one."""
    cap = None
    match _parts(dim, "min"):
        case (int() as most, Symbolic() as inner) | (Symbolic() as inner, int() as most) if most >= 0:
            dim, cap = inner, most
    match _parts(dim, "max"):
        case (0, base) | (base, 0):
            return base, cap
    return dim, cap


def shortened(extent: Dim, by: int, at_most: int | None = None, step: int = 1) -> Dim:
    """How many positions a step reaches in an axis that loses some. Shortening twice gives the same form as once."""
    base, cap = _unclamped(extent)
    caps = [each for each in (at_most, None if cap is None else cap - by) if each is not None]
    left = maximum((base - by + step - 1) // step, 0)
    return minimum(left, max(min(caps) + step - 1, 0) // step) if caps else left


def total(dims: Iterable[Dim]) -> Dim:
    """The parts into which an axis was cut add up to it."""

    def uncapped(dim: Dim) -> Dim:
        base, cap = _unclamped(dim)
        return dim if cap is None else maximum(base, 0) - maximum(base - cap, 0)

    dims = list(dims)
    plain, joined = (
        _polynomial(term for dim in each for term in _terms(dim)) for each in (dims, map(uncapped, dims))
    )
    return joined if len(_terms(joined)) < len(_terms(plain)) and never_negative(joined) else plain


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def may_equal(a: Dim, b: Dim) -> bool:
    return a == b or isinstance(a, Symbolic) or isinstance(b, Symbolic)


def is_static(shape: Shape) -> bool:
    return all(isinstance(dim, int) for dim in shape)


def fixed(dim: Dim) -> int:
    """The dimension as a number. A symbol is an error, which makes a rule decline."""
    if not isinstance(dim, int):
        raise TypeCheckError("a size is symbolic")
    return dim


def may_reach(dim: Dim, size: int) -> bool:
    return not isinstance(dim, int) or dim >= size


def _stronger(dim: Dim) -> set[Dim]:
    """A size that this one can only broadcast to: it is that size with a cap above 0, or replaced where it is 0."""
    uncapped = [part for part in _parts(dim, "min") or () if not never_negative(part - 1)]
    return {*(uncapped if len(uncapped) == 1 else ()), *(_parts(dim, "or") or ())[:1]}


def broadcast(*shapes: Shape) -> Shape:
    """NumPy's broadcasting. A symbol may be 1, so two different symbols give a third size."""
    result: list[Dim] = []
    for dims in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        sizes = {dim for dim in dims if dim != 1}
        known: set[Dim] = {dim for dim in sizes if isinstance(dim, int)}
        if len(known) > 1:
            raise TypeCheckError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
        sizes -= {dim for dim in sizes if not _stronger(dim).isdisjoint(sizes)}
        sizes = known or sizes or {1}
        result.append(sizes.pop() if len(sizes) == 1 else _associative("broadcast", *sizes))
    return tuple(reversed(result))


_FUNCTIONS: dict[str, Callable[[list[int]], int]] = {
    "floordiv": lambda parts: parts[0] // parts[1] if parts[1] else 0,
    "broadcast": lambda parts: max((part for part in parts if part != 1), default=1),
    "min": min,
    "max": max,
    "or": lambda parts: parts[0] or parts[1],
    "windows": lambda parts: max((parts[0] if parts[0] >= 0 else parts[0] + parts[1] - 1) // parts[1] + 1, 0),
}


def size_of(dim: Dim, sizes: Mapping[str, int]) -> int:
    """The dimension's value, given that of each of its symbols."""
    if isinstance(dim, int):
        return dim

    def factor(part: str | Derived) -> int:
        if isinstance(part, str):
            return sizes[part]
        return _FUNCTIONS[part.function]([size_of(inner, sizes) for inner in part.parts])

    return sum(c * math.prod(map(factor, monomial)) for monomial, c in dim.terms)
