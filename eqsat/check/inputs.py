"""A program's inputs, as far as generating them goes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from eqsat.check.uses import uses_of
from lowering.errors import EqsatError, suggestion
from lowering.ir import dims, dtypes
from lowering.ir.dims import Dim, Shape
from lowering.ir.dtypes import Number
from lowering.ir.expr import CONST
from lowering.ir.program import Function, Program
from lowering.ir.types import TensorType, TupleType, Type, leaves
from lowering.sizing import EverySize

Feed: TypeAlias = Mapping[str, Any]
Sizes: TypeAlias = Mapping[str, int]  # of symbols
Shapes: TypeAlias = Mapping[str, tuple[int, ...]]  # of inputs
InputRanges: TypeAlias = Mapping[str, Sequence[float]]
_MOST_WIDTHS = 12


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any]
    shape: Shape
    is_optional: bool = False
    promised: tuple[Number, Number] | None = None
    extents: tuple[Dim, ...] = ()  # of the axes that it indexes
    cases: tuple[int, ...] = ()  # its values that choose a branch
    sets_sizes: bool = False
    is_weight: bool = False  # a guess: every input of floats but the first

    @property
    def is_float(self) -> bool:
        return self.dtype.kind not in "biuOU"


@dataclass(frozen=True)
class Interface:
    inputs: tuple[Input, ...]
    given: Feed  # the user's own values
    typical: Sizes  # of the symbols that have a typical size
    widths: tuple[int, ...]  # the sizes of the first weights, one of which a symbol may have to match
    computed: Dim  # the elements of all of the program's values

    @cached_property
    def generated(self) -> list[Input]:
        """Those that were not given, whole or as the fields of a tuple."""
        fields = tuple(f"{name}." for name, value in self.given.items() if isinstance(value, tuple | list))
        return [x for x in self.inputs if x.name not in self.given and not x.name.startswith(fields)]

    def shapes(self, sizes: Sizes) -> Shapes:
        return {
            x.name: np.shape(value)
            if isinstance(value := self.given.get(x.name), np.ndarray)
            else tuple(max(dims.size_of(dim, sizes), 0) for dim in x.shape)
            for x in self.inputs
        }

    def bound(self, shapes: Shapes) -> Iterator[tuple[str, int]]:
        """The size that each axis gives its symbol."""
        for x in self.inputs:
            for dim, size in zip(x.shape, shapes.get(x.name, ()), strict=False):
                if isinstance(dim, dims.Symbolic) and dim.name:
                    yield dim.name, size

    def work(self, shapes: Shapes) -> int:
        """The elements that a run computes, where their number follows from the inputs' shapes."""
        sizes = EverySize(1, dict(self.bound(shapes)))
        return sum(map(math.prod, shapes.values())) + max(dims.size_of(self.computed, sizes), 0)


def function_inputs(function: Function) -> list[Input]:
    """Each field of a tuple is an input of its own."""

    def fields(name: str, type: Type) -> list[Input]:
        if isinstance(type, TupleType):
            return [x for i, field in enumerate(type.fields) for x in fields(f"{name}.{i}", field)]
        if not isinstance(type, TensorType):
            raise EqsatError(f"cannot generate input {name!r}, which is of {type}")
        return [Input(name, dtypes.numpy_dtype(type.dtype), type.shape)]

    return [x for name, param in function.inputs.items() for x in fields(name, param.type)]


def assembled(function: Function, feed: Feed) -> dict[str, Any]:
    """The function's arguments, with the fields of each tuple put together."""

    def value(name: str, type: Type) -> Any:
        if name in feed or not isinstance(type, TupleType):
            return feed[name]
        return tuple(value(f"{name}.{i}", field) for i, field in enumerate(type.fields))

    return {name: value(name, param.type) for name, param in function.inputs.items()}


def interface_of(
    program: Program, entry: str, inputs: Iterable[Input], ranges: InputRanges, given: Feed
) -> Interface:
    uses, inputs = uses_of(program, entry), list(inputs)
    first = next((x for x in inputs if x.is_float), None)
    described = tuple(
        replace(
            x,
            promised=_promised(x, ranges[x.name]) if x.name in ranges else None,
            extents=tuple(uses.extents.get(x.name, ())),
            cases=tuple(dict.fromkeys(uses.cases.get(x.name, ()))),
            sets_sizes=x.name in uses.set_sizes,
            is_weight=x.is_float and x is not first,
        )
        for x in inputs
    )
    types = (leaf for node in program.function(entry).operators for leaf in leaves(node.type))
    tensors = Counter(type.shape for type in types if isinstance(type, TensorType))
    computed = sum(count * dims.product(shape) for shape, count in tensors.items())
    weights = (node for node in program.function(entry).nodes if node.op is CONST)
    widths = tuple(dict.fromkeys(size for node in weights for size in node.attrs["value"].type.shape))[
        :_MOST_WIDTHS
    ]
    given = {name: np.asarray(v) if isinstance(v, np.generic) else v for name, v in given.items()}
    return Interface(described, given, getattr(program.origin, "typical_sizes", {}), widths, computed)


def expect_inputs(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise EqsatError(f"the program has no input {name!r}{suggestion(name, known)}")


def _promised(x: Input, bounds: Sequence[float]) -> tuple[Number, Number]:
    low, high = bounds
    if x.dtype.kind not in "biu":
        return low, high
    least, greatest = dtypes.limits(x.dtype.name)
    if low > greatest or high < least or math.ceil(max(low, least)) > math.floor(min(high, greatest)):
        raise EqsatError(f"input_ranges: no {x.dtype} lies in the range {tuple(bounds)} of {x.name!r}")
    return math.ceil(max(low, least)), math.floor(min(high, greatest))
