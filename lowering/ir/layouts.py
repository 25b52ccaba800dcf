"""Data layouts, plain (NHWC) and blocked (NCHW16c), and the transforms between them."""

from __future__ import annotations

import math
import re
import string
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from lowering.errors import expect
from lowering.ir import dims
from lowering.ir.dims import Dim, Shape
from lowering.ir.dtypes import Array


class Piece(NamedTuple):
    """One stored axis: a block of a logical axis, or with `block` 0 what the blocks leave of it."""

    axis: int
    block: int = 0


Layout: TypeAlias = tuple[Piece, ...]
_USUAL_LETTERS = ("", "C", "NC", "NCW", "NCHW", "NCDHW")


@cache
def plain(rank: int) -> Layout:
    return tuple(map(Piece, range(rank)))


def is_plain(layout: Layout) -> bool:
    return not any(piece.block for piece in layout)


def letters_of(text: str) -> str:
    """The logical axes that a layout's text names, in its order."""
    return "".join(filter(str.isupper, text))


@cache
def parse(text: str, letters: str) -> Layout:
    """A layout's text, with each logical axis numbered by its place in `letters`."""
    expect(
        re.fullmatch(r"([A-Z]|[1-9]\d{0,8}[a-z])*", text), f"{text!r} is not a layout such as NCHW or NCHW16c"
    )
    expect(
        sorted(letters_of(text)) == sorted(set(letters))
        and set(filter(str.isalpha, text.upper())) <= set(letters),
        f"layout {text!r} must name each of the axes {letters} once",
    )
    pieces = re.findall(r"(\d*)([A-Za-z])", text)
    return tuple(Piece(letters.index(letter.upper()), int(block or 0)) for block, letter in pieces)


def spell(layout: Layout, letters: str) -> str:
    return "".join(f"{block}{letters[axis].lower()}" if block else letters[axis] for axis, block in layout)


def blocking(layout: Layout, axis: int) -> int:
    """How many elements of a logical axis its blocks hold."""
    return math.prod(piece.block for piece in layout if piece.axis == axis and piece.block)


def logical_shape(shape: Shape, layout: Layout) -> Shape:
    expect(len(shape) == len(layout), f"shape {shape} does not have the {len(layout)} axes of its layout")
    fits = all(
        dims.may_equal(dim, piece.block) for dim, piece in zip(shape, layout, strict=True) if piece.block
    )
    expect(fits, f"shape {shape} does not have the blocks of its layout")
    outer = {piece.axis: dim for dim, piece in zip(shape, layout, strict=True) if not piece.block}
    return tuple(outer[axis] * blocking(layout, axis) for axis in range(len(outer)))


def stored_shape(logical: Shape, layout: Layout) -> Shape:
    """As in TVM, a last block that its axis does not fill is padded."""

    def outer(axis: int) -> Dim:
        return (logical[axis] + blocking(layout, axis) - 1) // blocking(layout, axis)

    return tuple(block or outer(axis) for axis, block in layout)


def divides(layout: Layout, logical: Shape) -> bool:
    return is_plain(layout) or all(
        dims.exact_quotient(dim, blocking(layout, axis)) is not None for axis, dim in enumerate(logical)
    )


def significance(layout: Layout) -> list[int]:
    """The stored axes in the order in which they make up the logical ones."""
    return sorted(range(len(layout)), key=lambda i: (layout[i].axis, layout[i].block > 0))


def to_logical(array: Array, layout: Layout) -> Array:
    return array.transpose(significance(layout)).reshape(_sizes(logical_shape(array.shape, layout)))


def to_stored(array: Array, layout: Layout) -> Array:
    missing = [(0, -size % blocking(layout, axis)) for axis, size in enumerate(array.shape)]
    if any(after for _, after in missing):
        array = np.pad(array, missing)
    order, shape = significance(layout), _sizes(stored_shape(array.shape, layout))
    return array.reshape([shape[i] for i in order]).transpose(np.argsort(order).tolist())


def _sizes(shape: Shape) -> list[int]:
    return [dims.fixed(dim) for dim in shape]


@dataclass(frozen=True)
class Transform:
    """A change of layout. Axes are positions, so equal transforms are equal whatever their letters."""

    source: Layout
    target: Layout

    @staticmethod
    def between(source: Layout, target: Layout) -> Transform:
        number = {axis: i for i, axis in enumerate(piece.axis for piece in source if not piece.block)}
        source, target = (tuple(Piece(number[a], block) for a, block in side) for side in (source, target))
        return Transform(source, target)

    @staticmethod
    def parse(source: str, target: str) -> Transform:
        letters = letters_of(source)
        return Transform(parse(source, letters), parse(target, letters))

    @staticmethod
    @lru_cache(maxsize=1024)
    def permuting(axes: tuple[int, ...]) -> Transform:
        return Transform(plain(len(axes)), tuple(map(Piece, axes)))

    def spelled(self) -> tuple[str, str]:
        rank = sum(not piece.block for piece in self.source)
        letters = _USUAL_LETTERS[rank] if rank < len(_USUAL_LETTERS) else string.ascii_uppercase
        return spell(self.source, letters), spell(self.target, letters)

    @cached_property
    def inverse(self) -> Transform:
        return Transform.between(self.target, self.source)

    @cached_property
    def permutation(self) -> tuple[int, ...] | None:
        """The transpose that does the same, if no block changes."""
        before, after = significance(self.source), significance(self.target)
        if [self.source[i] for i in before] != [self.target[i] for i in after]:
            return None
        return tuple(origin for _, origin in sorted(zip(after, before, strict=True)))

    def then(self, other: Transform) -> Transform | None:
        """One transform for both, unless they read the axes between them as different blocks."""
        if (axes := other.permutation) is not None and _keeps_block_order(self.target, axes):
            return Transform.between(self.source, tuple(self.target[i] for i in axes))
        if (axes := self.inverse.permutation) is not None and _keeps_block_order(other.source, axes):
            return Transform.between(tuple(other.source[i] for i in axes), other.target)
        middle = Transform.between(self.target, self.source)
        return Transform.between(middle.target, other.target) if middle.source == other.source else None


def _keeps_block_order(layout: Layout, axes: tuple[int, ...]) -> bool:
    """Two blocks of one axis take their significance from their order, so they cannot swap."""
    blocks = [i for i in axes if layout[i].block]
    return sorted(blocks, key=lambda i: layout[i].axis) == sorted(blocks, key=lambda i: (layout[i].axis, i))
