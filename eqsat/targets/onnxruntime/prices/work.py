"""The terms of a price, and those that every kind of kernel shares."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from lowering.egraph.snapshot import Node

_NEAR, _FAR, _SPILLED = 1 << 16, 1 << 21, 1 << 24  # bytes of a tensor, at which it has left each cache
_LEAST_SHARE = 60_000  # bytes; the runtime does not wake a thread for an elementwise pass over fewer


class Term(NamedTuple):
    """Work that takes `amount` times a rate. Threads take whole pieces of it."""

    rate: str
    amount: float
    pieces: int = 1


# It takes no time, and marks a kernel whose bulk is the model's inputs or results, which no other thread has touched.
AT_HAND = Term("launch", 0)
Terms: TypeAlias = Iterator[Term]
Price: TypeAlias = Callable[[Node], Terms]
PRICES: dict[str, Price] = {}  # by a record's name, or by ONNX's for an operator that is passed through


def price_of(*names: str) -> Callable[[Price], Price]:
    def register(price: Price) -> Price:
        PRICES.update(dict.fromkeys(names, price))
        return price

    return register


def parts(count: float, size: float) -> int:
    """How many parts of a size hold a count."""
    return math.ceil(count / size)


def padded(count: int, size: int) -> int:
    return parts(count, size) * size


def shares(size: float, most: float = math.inf) -> int:
    """The pieces of a pass over this many bytes."""
    return max(int(min(size // _LEAST_SHARE, most)), 1)


def traffic(moved: float, largest: float | None = None, pieces: int = 1) -> Terms:
    """Of bytes that are read or written, where the largest tensor decides which cache holds them."""
    size, elements = moved / 2 if largest is None else largest, moved / 8
    yield Term("stream", elements, pieces)
    if size > _NEAR:
        yield Term("far", elements * remoteness(size), pieces)
    if size > _FAR:
        yield Term("spill", elements * spillage(size), pieces)


def weights(size: float, pieces: int = 1) -> Terms:
    """Of bytes that the rest of the model has pushed out of the core's own caches since they were last read."""
    yield Term("weight", size / 4, pieces)
    if size > _FAR:
        yield Term("spill", size / 8 * spillage(size), pieces)


def remoteness(size: float) -> float:
    """From 0, for a tensor of this many bytes that stays in the core's own caches, to 1."""
    return _between(size, _NEAR, _FAR) if size > _NEAR else 0.0


def spillage(size: float) -> float:
    """From 0, for a tensor of this many bytes that stays in the shared cache, to 1."""
    return _between(size, _FAR, _SPILLED) if size > _FAR else 0.0


def _between(size: float, low: float, high: float) -> float:
    return min(math.log(size / low, high / low), 1.0)


def times(count: float, terms: Terms, pieces: int | None = None) -> Terms:
    return (Term(term.rate, term.amount * count, pieces or term.pieces) for term in terms)
