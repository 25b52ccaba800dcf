"""Seeded inputs, constants and arrays, rich in the values at which rewrites go wrong."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, TypeVar

import numpy as np

from eqsat.rules.guards import constant
from lowering.errors import TypeCheckError, expect
from lowering.ir import dims, dtypes, ranges
from lowering.ir.attrs import Attrs
from lowering.ir.dims import Shape
from lowering.ir.dtypes import Array, Number
from lowering.ir.expr import CONST, VAR, Expr, postorder
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType, Type, concrete

T = TypeVar("T")
_EXTENTS = (1, 1, 2, 2, 3, 4, 4, 6, 8)
_LARGE_SIZE = 19  # beyond the windows and the indices that are generated
_COMMON_DTYPES = (*dtypes.DTYPES, *["float32"] * 6, "int32", "int8", "uint8", "float16", "float64")
_LANDMARKS = (
    0,
    1,
    -1,
    2,
    6,
    127,
    -128,
    128,
    255,
    256,
    2049,
    32767,
    65504,
    65535,
    2**24 + 1,
    2**31 - 1,
    2**31,
)
_FRACTIONS = (0.5, -0.5, 0.1, 2.5, -1.5, 1e-12, 255.5)


@cache
def edge_values(dtype: str, *, extreme: bool = True) -> tuple[Number, ...]:
    """Without `extreme`, no finite value is so large or small that regrouping could overflow it."""
    least, greatest = dtypes.limits(dtype)
    if not dtypes.is_float(dtype):
        near = (least, least + 1, greatest - 1, greatest, *_LANDMARKS, *(-x for x in _LANDMARKS), 2**53 + 1)
        return tuple(sorted({x for x in near if least <= x <= greatest}))
    special = (math.inf, -math.inf, math.nan, 0.0, -0.0, 1.0, -1.0)
    tiny = dtypes.smallest_normal(dtype)
    far = (least, greatest, tiny, -tiny / 4, 1e8, -1e8, 2.0**63, *_LANDMARKS, *_FRACTIONS)
    return special + tuple(dtypes.nearest(x, dtype) for x in far if extreme)


class Values:
    """The source of every random choice. It remembers the range that it promised for each input."""

    def __init__(self, seed: int | str) -> None:
        self.random = random.Random(seed)
        self.arrays = np.random.default_rng(self.random.getrandbits(64))
        self.promised: dict[str, Range] = {}
        self.next_dtypes: list[str] = []  # taken before any is drawn
        self.dtypes_drawn = 0
        self._inputs = 0

    def pick(self, options: Sequence[T]) -> T:
        return self.random.choice(options)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def integer(self, low: int, high: int) -> int:
        return self.random.randint(low, high)

    def dtype(self) -> str:
        self.dtypes_drawn += 1
        return self.next_dtypes.pop() if self.next_dtypes else self.pick(_COMMON_DTYPES)

    def shape(self) -> Shape:
        shape: list[dims.Dim] = [
            self.pick(_EXTENTS) for _ in range(self.pick((0, 1, 2, 2, 3, 3, 4, 4, 4, 5)))
        ]
        if shape and self.chance(0.15):
            unusual: list[dims.Dim] = [0, dims.symbol("n"), dims.symbol("n"), dims.symbol("m")]
            shape[self.integer(0, len(shape) - 1)] = self.pick(unusual)
        return tuple(shape)

    def number(self, dtype: str) -> Number:
        """A bound, a fill or an operand: often an identity, a limit or just beside one."""
        candidates = self.pick(((0, 1), (0, 1, -1, 2, 3, 6), _FRACTIONS, _LANDMARKS, edge_values(dtype)))
        number = self.pick(candidates)
        return dtypes.nearest(number, dtype) if number == number else self.number(dtype)

    def input(self, shape: Shape, dtype: str) -> Expr:
        expect(
            all(isinstance(dim, int) or dim.name for dim in shape), "an input's size is a number or a symbol"
        )
        if not self.chance(0.5):
            return self.input_within(TensorType(tuple(shape), dtype), None)
        low, high = sorted(
            dtypes.nearest(self.pick((*_LANDMARKS[:9], 0, 0, 0.5, -3)), dtype) for _ in range(2)
        )
        return self.input_within(TensorType(tuple(shape), dtype), ranges.between(low, high, dtype))

    def input_within(self, type: Type, bounds: Range | None) -> Expr:
        """An input with a name of its own."""
        self._inputs += 1
        name = f"x{self._inputs}"
        if bounds is not None:
            self.promised[name] = bounds
        return Expr(VAR, (), Attrs({"name": name, "type": type}), type)

    def constant(self, shape: Shape, dtype: str) -> Expr:
        sizes = [dim if isinstance(dim, int) else 1 for dim in shape]
        expect(min(sizes, default=0) >= 0, "a size cannot be negative")
        kind = self.pick(("same", "same", "positive", "positive", "signed", "edges"))
        if kind == "same":
            return constant(np.full(sizes, _array([self.number(dtype)], dtype)[0]), dtype)
        if kind == "edges":
            return constant(self.array(sizes, dtype, ranges.full(dtype), edges=0.5), dtype)
        return constant(self.arrays.uniform(0.25 if kind == "positive" else -4, 4, sizes), dtype)

    def array(
        self, sizes: Sequence[int], dtype: str, bounds: Range, edges: float, *, extreme: bool = True
    ) -> Array:
        """Modest random values in the range, with this share of edge values among them."""
        if dtypes.is_float(dtype):
            ordinary = np.asarray(self.arrays.uniform(*_modest(bounds), sizes), dtypes.numpy_dtype(dtype))
        else:
            ordinary = _modest_integers(dtype, bounds)
            ordinary = ordinary[self.arrays.integers(0, len(ordinary), sizes)]
        special = _edges_within(dtype, bounds, extreme)
        chosen = special[self.arrays.integers(0, len(special), sizes)]
        return np.asarray(np.where(self.arrays.random(sizes) < edges, chosen, ordinary))

    def range_of(self, param: Expr) -> Range:
        return self.promised.get(param.attrs["name"], ranges.full(param.dtype))

    def feed(
        self, params: Iterable[Expr], sizes: Mapping[str, int], edges: float, *, extreme: bool = True
    ) -> dict[Expr, Any]:
        return {
            param: self.array(
                [dims.size_of(dim, sizes) for dim in param.shape],
                param.dtype,
                self.range_of(param),
                edges,
                extreme=extreme,
            )
            for param in params
        }

    def sizes(self, root: Expr) -> list[dict[str, int]]:
        """Sizes for the symbols: all different, each in turn 0 and 1, and all alike, as some programs need."""
        nodes = postorder([root])
        every = [dim for node in nodes if node.op in (VAR, CONST) for dim in node.shape]
        names = sorted({dim.name for dim in every if not isinstance(dim, int) and dim.name})
        if not names:
            return [{}]
        small = {name: 2 + i for i, name in enumerate(names)}
        large = {name: _LARGE_SIZE - i % _LARGE_SIZE for i, name in enumerate(names)}
        alike = (0, 1, self.pick([dim for dim in every if isinstance(dim, int) and dim > 1] or [4]))
        found = [small, large, *({**small, name: size} for name in names for size in (0, 1))]
        found += [dict.fromkeys(names, size) for size in alike]
        return [sizes for i, sizes in enumerate(found) if sizes not in found[:i] and _fit(sizes, nodes)]


def _fit(sizes: Mapping[str, int], nodes: Iterable[Expr]) -> bool:
    """Whether the calls type-check at these sizes. With symbols, they only had to at some."""
    try:
        for node in (node for node in nodes if node.operands and "known" not in node.attrs):
            node.op.check([concrete(x.type, sizes) for x in node.operands], node.attrs)
    except TypeCheckError:
        return False
    return True


def _modest(bounds: Range) -> tuple[Number, Number]:
    return max(bounds.low, min(-4, bounds.high - 8)), min(bounds.high, max(4, bounds.low + 8))


@lru_cache(maxsize=1024)
def _modest_integers(dtype: str, bounds: Range) -> Array:
    low, high = _modest(bounds)
    return _array(range(int(low), int(high) + 1), dtype)


@lru_cache(maxsize=1024)
def _edges_within(dtype: str, bounds: Range, extreme: bool) -> Array:
    edges = edge_values(dtype, extreme=extreme)
    inside = [x for x in edges if bounds.low <= x <= bounds.high or (x != x and bounds.nan)]
    return _array([*inside, *((bounds.low, bounds.high) if extreme else _modest(bounds))], dtype)


def _array(numbers: Iterable[Number], dtype: str) -> Array:
    wide = np.array(list(numbers), np.float64 if dtypes.is_float(dtype) else dtypes.numpy_dtype(dtype))
    return dtypes.convert(wide, dtype)
