"""Reshapes and broadcasts to a symbolic shape. The operands after the first only give the sizes of its symbols."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lowering.errors import expect
from lowering.ir import dims
from lowering.ir.attrs import Attrs, anything
from lowering.ir.dims import Dim, Shape
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.facts import Lanes
from lowering.ir.operator import Kind, Operator, Trait
from lowering.ir.types import TensorType
from lowering.ops import lanes
from lowering.ops.common import Draft, same_values


def _unknown(shape: Shape, known: Iterable[Dim]) -> set[Dim]:
    """The sizes, or else their symbols, that are not among those known."""
    given = set(known)
    needed: set[Dim] = {dims.symbol(name) for dim in set(shape) - given for name in dims.symbols(dim)}
    return needed - given


def _sized(
    name: str,
    fits: Callable[[Shape, Shape], bool],
    move: Callable[[Array, list[int]], Any],
    kind: Kind,
    trait: Trait,
    lanes: Callable[[Expr], Lanes] | None = None,
) -> Operator:
    def infer(attrs: Draft, *types: TensorType) -> TensorType:
        shape = attrs["shape"] = tuple(attrs["shape"])
        expect(not any(isinstance(dim, Sequence) for dim in shape), "a size is a list")
        expect(all(dim >= 0 for dim in shape if isinstance(dim, int)), "a size is negative")
        attrs["known"] = tuple(dim for type in types for dim in type.shape)
        expect(not _unknown(shape, attrs["known"]), f"no operand gives the sizes of {shape}")
        expect(fits(types[0].shape, shape), f"the operand is not known to fit {shape}")
        return TensorType(shape, types[0].dtype)

    def evaluate(attrs: Attrs, *arrays: Array) -> Any:
        known = dict(zip(attrs["known"], (size for x in arrays for size in x.shape), strict=True))
        named = {dim.name: size for dim, size in known.items() if not isinstance(dim, int) and dim.name}
        return move(
            arrays[0], [known[dim] if dim in known else dims.size_of(dim, named) for dim in attrs["shape"]]
        )

    return Operator(
        name, None, kind, infer, evaluate,
        {"shape": replace(anything(), convert=tuple), "known": replace(anything(()), convert=tuple)},
        frozenset({Trait.MOVES, trait}), {} if trait is Trait.RESHAPES else {"simple": 1}, same_values,
        data_operands=slice(1), lanes=lanes, internal=True,
    )  # fmt: skip


sized_reshape = _sized(
    "sized_reshape",
    lambda a, b: dims.product(a) == dims.product(b),
    np.reshape,
    Kind.INJECTIVE,
    Trait.RESHAPES,
)
sized_broadcast = _sized(
    "sized_broadcast", lambda a, b: dims.broadcast(a, b) == b, np.broadcast_to, Kind.BROADCAST, Trait.REPEATS,
    lanes.broadcast,
)  # fmt: skip


def sized(op: Operator, x: Expr, shape: Shape, inputs: Iterable[Expr]) -> Expr:
    """A call on `x` and on as few of the inputs as give its sizes. Inputs come first, so equal shapes are one."""
    wanted, sources = _unknown(shape, ()), []
    for source in inputs:
        if isinstance(source.type, TensorType) and not wanted.isdisjoint(source.shape):
            wanted.difference_update(source.shape)
            sources.append(source)
    return op([x, *sources], shape)
