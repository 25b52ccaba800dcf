"""Sizes for the symbols. Which ones a program accepts, and how they depend on each other, is found by running it."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from eqsat.check.inputs import Input, Sizes
from lowering.ir.dims import symbols as symbols_in
from lowering.sizing import TYPICAL_SIZE

EDGES = (0, 1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257)
SHORT = range(50)  # all are tried where a run costs next to nothing
_LENGTHS = (2, 3, 4, 8, 16, 32, 48, 64, 96, 128, 224, 256, 288, 320, 512, 576, 1024, 5, 6, 7, 12, 14)
_SMALL_SUMS = (4, 3, 5, 6, 8, 7)  # what a sum or product of sizes of 2 may come to
_MOST_GROUPS = 8
_MIXTURES = 8

_Group: TypeAlias = tuple[str, ...]  # symbols that always get one size


@dataclass(frozen=True)
class Symbols:
    """Those whose sizes are still open."""

    groups: tuple[_Group, ...]
    axes: dict[str, int]  # where each first appears
    batches: frozenset[str]  # the leading ones of inputs that have further axes
    lasts: frozenset[str]


def symbols_of(inputs: Iterable[Input], fixed: Sizes) -> Symbols:
    """Where there are many, the axes of inputs that look alike, such as a decoder's caches, form groups."""
    axes: dict[str, int] = {}
    alike: dict[object, list[str]] = {}
    batches, lasts = set(), set()
    for x in inputs:
        look = tuple(dim if isinstance(dim, int) else None for dim in x.shape)
        for axis, dim in enumerate(x.shape):
            for name in (name for name in symbols_in(dim) if name not in fixed):
                is_batch = not axis and len(look) > 1
                if name not in axes:
                    axes[name] = axis
                    alike.setdefault(is_batch or ((look, axis) if len(look) > 2 else name), []).append(name)
                batches |= {name} if is_batch else set()
                lasts |= {name} if axis == len(look) - 1 else set()
    groups = [(name,) for name in axes] if len(axes) <= _MOST_GROUPS else map(tuple, alike.values())
    return Symbols(tuple(groups), axes, frozenset(batches), frozenset(lasts - batches))


def typical_sizes(symbols: Symbols, typical: Sizes) -> Sizes:
    return {name: typical.get(name, TYPICAL_SIZE) for name in symbols.axes}


def guesses(symbols: Symbols, typical: Sizes, widths: Sequence[int]) -> Iterator[Sizes]:
    """Sizes that the program may accept, small ones first. Sizes of 1 come late, since they fit by broadcasting."""
    names = symbols.axes.keys()
    known = {name: typical[name] for name in names if name in typical}

    def patterns(batch: int) -> Iterator[dict[str, int]]:
        for length, lengths in itertools.product(_LENGTHS, (names - symbols.batches, symbols.lasts, names)):
            yield {name: length if name in lengths else batch for name in names}

    def deviations(sizes: Iterable[int], length: int = 2) -> Iterator[Sizes]:
        usual = {name: 2 if name in symbols.batches else length for name in names}
        for size, group in itertools.product(sizes, symbols.groups[::-1][:_MOST_GROUPS]):
            yield usual | dict.fromkeys(group, size)

    yield dict.fromkeys(names, 2)
    yield from deviations(_SMALL_SUMS)
    for batch in (2, 1):
        yield from patterns(batch)
        yield typical_sizes(symbols, typical)
        yield from (sizes | known for sizes in patterns(batch))
    for length in (2, 32, 224):
        yield from deviations(widths, length)
    yield from deviations((0, 1))
    yield dict.fromkeys(names, 1)


def nearest_to_typical(guessed: Iterable[Sizes], typical: Sizes) -> list[Sizes]:
    """A size that was given, or a batch's, counts for more than a default."""

    def remoteness(sizes: Sizes) -> float:
        return sum(
            abs(math.log((size + 0.1) / (typical.get(name, TYPICAL_SIZE) + 0.1)))
            * (3 if name in typical else 1)
            for name, size in sizes.items()
        )

    return sorted(guessed, key=remoteness)


@dataclass(frozen=True)
class Move:
    """A way to change the size of a symbol so that the program still runs: others may have to follow it."""

    leaders: _Group
    followers: _Group = ()
    rate: int | None = 1  # how much the followers grow for each step of the leaders; None: in proportion

    def to(self, size: int, sizes: Sizes) -> Sizes:
        old = sizes[self.leaders[0]]
        followed = {
            name: sizes[name] * size // max(old, 1)
            if self.rate is None
            else sizes[name] + self.rate * (size - old)
            for name in self.followers
        }
        return {**sizes, **dict.fromkeys(self.leaders, size), **{n: max(s, 0) for n, s in followed.items()}}


def moves_from(base: Sizes, symbols: Symbols, accepts: Callable[[Sizes], bool]) -> list[Move]:
    """Each symbol is doubled, which keeps it a multiple of whatever it must be, with ever more followers."""
    moves: list[Move] = []
    for leaders in symbols.groups:
        size = base[leaders[0]]
        for move in _candidates(leaders, base, symbols):
            tied = {*move.leaders, *move.followers}
            if any(tied == {*known.leaders, *known.followers} for known in moves):
                break
            if accepts(move.to(max(2 * size, 2), base)) or (
                not move.followers and accepts(move.to(size + 1, base))
            ):
                moves.append(move)
                break
        else:
            moves.append(Move(leaders))  # other sizes may yet suit it
    return moves


def _candidates(leaders: _Group, base: Sizes, symbols: Symbols) -> Iterator[Move]:
    others = [group for group in symbols.groups if group != leaders]
    same_axis = tuple(n for group in others for n in group if symbols.axes[n] == symbols.axes[leaders[0]])
    same_size = tuple(n for group in others for n in group if base[n] == base[leaders[0]])
    others = others[: _MOST_GROUPS - 1]
    pairs = (a + b for a, b in itertools.combinations(others, 2))
    yield Move(leaders)
    for followers in filter(None, (*others, same_axis, *pairs, same_size)):
        yield Move(leaders, followers)
        yield Move(leaders, followers, None)
    yield from (Move(leaders, followers, rate) for rate in (2, 3) for followers in others)


def sweeps(base: Sizes, moves: Sequence[Move], sizes: Iterable[int]) -> Iterator[Sizes]:
    """Each size for one symbol at a time."""
    for size, move in itertools.product(sizes, moves):
        yield move.to(size, base)


def multiples(base: Sizes, moves: Sequence[Move]) -> Iterator[Sizes]:
    """For a symbol that has to be large, or a multiple of something."""
    for move in moves:
        size = base[move.leaders[0]]
        yield from (move.to(other, base) for other in (size + 1, 2 * size, 3 * size))


def mixtures(base: Sizes, moves: Sequence[Move]) -> Iterator[Sizes]:
    """A different size for each symbol: first a batch of 3 and odd lengths, then random ones."""

    def moved(change: Callable[[int, int], int], amounts: Iterable[int]) -> Sizes:
        sizes = base
        for move, amount in zip(moves, itertools.cycle(amounts)):
            sizes = move.to(change(base[move.leaders[0]], amount), sizes)
        return sizes

    rng = random.Random(0)
    yield moved(int.__add__, (1, 7, 5, 3, 9, 11))
    yield moved(int.__mul__, (2, 4, 3, 5))
    for _ in range(_MIXTURES):
        yield moved(int.__add__, rng.sample((-1, 1, 2, 3, 5, 6, 7, 11, 15, 31, 63), 11))
    yield moved(int.__mul__, rng.sample(range(1, 6), 5))
    for size in (0, 1):
        yield moved(lambda _, amount: amount, (size,))


def broadcasts(base: Sizes, symbols: Symbols) -> Iterator[Sizes]:
    """A size of 1 may fit where otherwise sizes must be equal."""
    for group in symbols.groups:
        yield {**base, **dict.fromkeys(group, 1)}
