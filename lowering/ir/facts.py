"""What an operator's record says of a call, from which the general algebra follows."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lowering.ir.dims import Shape


class Window(NamedTuple):
    """Position `i` of the result reads `span` positions of the padded operand, from `i * stride` on."""

    span: int
    stride: int
    before: int
    after: int


@dataclass(frozen=True)
class Lanes:
    """A *lane* is an axis of the result whose positions are computed alike, and apart from each other.

    Each axis of an operand has a label: the number of the lane that it runs along, or broadcasts to. An axis with a
    negative label is consumed, and read whole. Axes with the same negative label are consumed together.
    """

    operands: tuple[tuple[int, ...], ...]
    # Lanes that may be split or merged with their neighbours. An attribute `axis` then follows the first operand.
    elastic: Collection[int] = ()
    windows: Mapping[int, Window] = field(
        default_factory=dict
    )  # lanes that read more than their own position
    spread: Collection[int] = ()  # lanes that no operand has
    # The attributes to change for a result of another shape, read through other windows.
    attrs: Callable[[Shape, Mapping[int, Window]], Mapping[str, Any]] = lambda shape, windows: {}

    def __contains__(self, axis: int) -> bool:
        return axis in self.spread or any(axis in labels for labels in self.operands)


@dataclass(frozen=True)
class Order:
    """The result rises, or falls, with one operand, wherever the other operands stay the same."""

    operand: int = 0
    falls: bool = False
    strict: bool = True  # unequal elements give unequal results, but for rounding
    least: float = -math.inf  # of the operands for which it is defined
    along: int | None = None  # the only axis along which it holds, for an operator that is not elementwise
    inverse: Callable[[float], float] | None = None  # it may raise ValueError for a number that is no result
