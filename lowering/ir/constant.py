"""Constant tensors, which may be computed or read only when something needs their elements."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import cached_property

import numpy as np

from lowering.ir import dtypes
from lowering.ir.dtypes import Array
from lowering.ir.ranges import Range, range_of
from lowering.ir.types import TensorType

_SAMPLE = 256  # elements


class Constant:
    """A type, and a way to get the elements. Equal constants have the same bits."""

    def __init__(self, type: TensorType, load: Callable[[], Array]) -> None:
        self.type = type
        self._load = load

    @staticmethod
    def of(array: Array) -> Constant:
        """A constant that shares the array's memory; the caller gives up writing to it."""
        frozen = np.asarray(array, order="C").view()
        frozen.flags.writeable = False
        return Constant(TensorType(frozen.shape, dtypes.dtype_name(frozen.dtype)), lambda: frozen)

    def array(self) -> Array:
        """The elements. A lazy constant does not keep them, so that weights need not fit in memory twice."""
        return self._load()

    @cached_property
    def range(self) -> Range:
        return range_of(self.array())

    @cached_property
    def smallest(self) -> float:
        """No element but 0 is smaller in size."""
        sizes = np.abs(dtypes.widened(self.array()))
        return float(np.min(sizes, where=sizes > 0, initial=np.inf)) if sizes.dtype.kind == "f" else 1.0

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(np.ascontiguousarray(self.array()).reshape(-1).view(np.uint8).data).digest()

    @cached_property
    def _fingerprint(self) -> int:
        """Of a sample, so that only constants that look alike are read in full."""
        flat = self.array().reshape(-1)
        return hash((self.type, flat[:: max(flat.size // _SAMPLE, 1) | 1].tobytes()))

    def __hash__(self) -> int:
        return self._fingerprint

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Constant)
            and (self.type, self._fingerprint) == (other.type, other._fingerprint)
            and self.digest == other.digest
        )

    def __repr__(self) -> str:
        return f"Constant({self.type})"
