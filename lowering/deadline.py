"""A moment by which work must stop."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


class OutOfTime(Exception):
    """Work that has no partial result was cut short. Whoever set the deadline has another answer."""


@dataclass(frozen=True)
class Deadline:
    at: float  # on time.monotonic's clock

    @property
    def left(self) -> float:
        return self.at - time.monotonic()

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self.at

    def part(self, share: float) -> Deadline:
        """The moment at which this share of the remaining time is gone."""
        return self if self.at == math.inf else Deadline(self.at - (1 - share) * max(self.left, 0))

    def checking(self, items: Iterable[T]) -> Iterable[T]:
        """The items, until the deadline raises OutOfTime."""
        return items if self.at == math.inf else map(self._checked, items)

    def _checked(self, item: T) -> T:
        if time.monotonic() >= self.at:
            raise OutOfTime
        return item


NEVER = Deadline(math.inf)
