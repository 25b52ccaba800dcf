"""The types of values."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from lowering.errors import TypeCheckError, expect
from lowering.ir import dims, dtypes
from lowering.ir.dims import Dim, Shape
from lowering.limits import MAX_ELEMENTS, MAX_FIELDS, MAX_NESTING, MAX_RANK


@dataclass(frozen=True, slots=True)
class TensorType:
    shape: Shape
    dtype: str

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True, slots=True)
class TupleType:
    fields: tuple[Type, ...]
    _depth: int = field(init=False, repr=False, compare=False)
    _size: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        """Types are walked as trees, and a few lines of pairs of pairs describe an enormous one."""
        inner = [each for each in self.fields if isinstance(each, TupleType)]
        object.__setattr__(self, "_depth", 1 + max((each._depth for each in inner), default=0))
        object.__setattr__(self, "_size", len(self.fields) + sum(each._size for each in inner))
        expect(self._depth <= MAX_NESTING, f"tuples are nested more than the limit of {MAX_NESTING} deep")
        expect(self._size <= MAX_FIELDS, f"a tuple has more than the limit of {MAX_FIELDS:,} fields")

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.fields))})"


@dataclass(frozen=True, slots=True)
class UnknownType:
    """A tensor of unknown rank, or no tensor at all. Only opaque operators take it."""

    dtype: str | None = None

    def __str__(self) -> str:
        return f"{self.dtype}[...]" if self.dtype else "an unknown type"


Type: TypeAlias = TensorType | TupleType | UnknownType


def tensor_type(shape: Iterable[Any] | int, dtype: Any) -> TensorType:
    """A type from a user's spelling: a dimension is an integer, a name, or None for "any size"."""
    if not isinstance(shape, Iterable) or isinstance(shape, str):
        shape = (shape,)
    return TensorType(tuple(map(_dimension, shape)), dtypes.dtype_name(dtype))


def _dimension(dim: Any) -> Dim:
    if dim is None or dim == dims.ANONYMOUS:
        return dims.fresh_symbol()
    if isinstance(dim, dims.Symbolic):
        return dim
    if isinstance(dim, str) and dim:
        return dims.symbol(dim)
    if hasattr(dim, "__index__") and dim >= 0:
        return operator.index(dim)
    raise TypeCheckError(f"a dimension is an integer from 0 up, a name or None, not {dim!r}")


def expect_addressable(type: Type) -> None:
    """Refuses a tensor that no machine could index."""
    if isinstance(type, TensorType):
        expect(type.rank <= MAX_RANK, f"a tensor has more than the limit of {MAX_RANK} axes")
        count = math.prod(dim for dim in type.shape if isinstance(dim, int) and dim)
        expect(count <= MAX_ELEMENTS, "a tensor has more than the limit of 2**63 - 1 elements")
    elif isinstance(type, TupleType):
        for each in type.fields:
            expect_addressable(each)


def leaves(type: Type) -> list[TensorType | UnknownType]:
    """The type with its tuples flattened."""
    if isinstance(type, TupleType):
        return [leaf for field in type.fields for leaf in leaves(field)]
    return [type]


def concrete(type: Type, sizes: Mapping[str, int]) -> Type:
    """The type with a size in place of each symbol."""
    if isinstance(type, TupleType):
        return TupleType(tuple(concrete(field, sizes) for field in type.fields))
    if isinstance(type, UnknownType) or dims.is_static(type.shape):
        return type
    return TensorType(tuple(max(dims.size_of(dim, sizes), 0) for dim in type.shape), type.dtype)


def is_fixed(type: Type) -> bool:
    """Whether the type has no symbol."""
    return all(dims.is_static(leaf.shape) for leaf in leaves(type) if isinstance(leaf, TensorType))


def elements(type: Type) -> int:
    """How many elements a value of a fixed shape has."""
    if isinstance(type, TensorType):
        return math.prod(map(dims.fixed, type.shape))
    return sum(map(elements, type.fields)) if isinstance(type, TupleType) else 0


def byte_size(type: Type) -> int:
    return sum(
        elements(leaf) * dtypes.width(leaf.dtype) for leaf in leaves(type) if isinstance(leaf, TensorType)
    )


def compatible(a: Type, b: Type) -> bool:
    """Whether one value could have both types."""
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        return a.dtype == b.dtype and a.rank == b.rank and all(map(dims.may_equal, a.shape, b.shape))
    if isinstance(a, TupleType) and isinstance(b, TupleType):
        return len(a.fields) == len(b.fields) and all(map(compatible, a.fields, b.fields))
    return isinstance(a, UnknownType) or isinstance(b, UnknownType)
