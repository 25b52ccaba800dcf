"""Memory that is used again, so that a repeated call touches no fresh pages."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lowering.ir.dtypes import Array

CACHE_LINE = 64
_WORTH_KEEPING = 1 << 14  # bytes; the allocator already recycles less than this
_SPARES = 2  # enough for `y = f(x)` in a loop, where the old result lives until the new one exists


def aligned(size: int) -> Array:
    """Bytes that start on a cache line."""
    raw = np.empty(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size]


class _Loan:
    """Owns a lent array's memory. Every view keeps it alive, so it ends when the last reader does."""

    def __init__(self, memory: Array, spares: list[Array]) -> None:
        self.__array_interface__ = memory.__array_interface__
        self._memory, self._spares = memory, spares

    def __del__(self) -> None:
        if len(self._spares) < _SPARES:
            self._spares.append(self._memory)


class ArrayPool:
    """Arrays of one shape and dtype, whose memory comes back when the caller has let go of them."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._shape, self._dtype = shape, dtype
        self._bytes = math.prod(shape) * dtype.itemsize
        self._spares: list[Array] = []

    def take(self) -> Array:
        if self._bytes < _WORTH_KEEPING:
            return np.empty(self._shape, self._dtype)
        try:
            memory = self._spares.pop()
        except IndexError:
            memory = aligned(self._bytes)
        return np.asarray(_Loan(memory, self._spares)).view(self._dtype).reshape(self._shape)


class Arena:
    """Hands out memory while a plan is laid out; what is released goes to a later request that it fits."""

    def __init__(self) -> None:
        self._free: list[Array] = []

    def take(self, size: int) -> Array:
        fitting = [i for i, memory in enumerate(self._free) if memory.size >= size]
        return self._free.pop(min(fitting, key=lambda i: self._free[i].size)) if fitting else aligned(size)

    def release(self, memory: Array) -> None:
        self._free.append(memory)
