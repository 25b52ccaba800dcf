"""Sizes to assume for symbols, where something is priced, drawn or tried.

A guess must never decide what is equal, so rules, operator records and readers may not import this module.
"""

from __future__ import annotations

from collections.abc import Mapping

from lowering.ir.types import Type, concrete

TYPICAL_SIZE = 64


class EverySize(dict[str, int]):
    """The sizes of symbols, with one size for all that are not listed."""

    def __init__(self, size: int = TYPICAL_SIZE, listed: Mapping[str, int] | None = None) -> None:
        super().__init__(listed or {})
        self.size = size

    def __missing__(self, name: str) -> int:
        return self.size


def typical(type: Type, listed: Mapping[str, int] | None = None) -> Type:
    """The type with each symbol at its listed size, or else at the typical one."""
    return concrete(type, EverySize(TYPICAL_SIZE, listed))
