"""Types and symbolic dimensions, to and from Relax."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from lowering.errors import EqsatError
from lowering.formats.relax.library import import_tvm
from lowering.ir import dims, dtypes
from lowering.ir.dims import Derived, Dim, Shape
from lowering.ir.types import TensorType, TupleType, Type, UnknownType

_ARITHMETIC: dict[str, Callable[[Any, Any], Dim]] = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "FloorDiv": operator.floordiv,
    "Min": dims.minimum, "Max": dims.maximum,
}  # fmt: skip
# Each takes TVM's module of scalar expressions, and two parts.
_DERIVED: dict[str, Callable[[Any, Any, Any], Any]] = {
    "floordiv": lambda tirx, a, b: tirx.floordiv(a, b),
    "min": lambda tirx, a, b: tirx.min(a, b),
    "max": lambda tirx, a, b: tirx.max(a, b),
    "broadcast": lambda tirx, a, b: tirx.if_then_else(a == 1, b, a),
    "or": lambda tirx, a, b: tirx.if_then_else(a == 0, b, a),
    "windows": lambda tirx, room, stride: tirx.floordiv(room, stride) + 1,
}


class Symbols:
    """Pairs Relax's symbolic variables, which are objects, with eqsat's, which are names."""

    def __init__(self) -> None:
        self.variables: dict[str, Any] = {}
        self._names: dict[Any, str] = {}

    def read_dim(self, size: Any) -> Dim:
        kind = type(size).__name__
        if kind == "IntImm":
            return int(size.value)
        if kind in _ARITHMETIC:
            return _ARITHMETIC[kind](self.read_dim(size.a), self.read_dim(size.b))
        # Any other expression is an unknown size that equals only itself.
        if size not in self._names:
            name = str(size.name) if kind == "Var" else "size"
            while name in self.variables:
                name += "_"
            self._names[size], self.variables[name] = name, size
        return dims.symbol(self._names[size])

    def read_type(self, type: Any) -> Type:
        relax = import_tvm("relax")
        if isinstance(type, relax.TupleType):
            return TupleType(tuple(map(self.read_type, type.fields)))
        if not isinstance(type, relax.TensorType) or str(type.dtype) not in dtypes.DTYPES:
            return UnknownType()
        sizes = None if type.shape is None else type.shape.ty.values
        if sizes is None:
            return UnknownType(str(type.dtype))
        return TensorType(tuple(map(self.read_dim, sizes)), str(type.dtype))

    def write_dim(self, dim: Dim) -> Any:
        tirx = import_tvm("tirx")
        if isinstance(dim, int):
            return tirx.IntImm("int64", dim)

        def factor(part: str | Derived) -> Any:
            if isinstance(part, Derived):
                return reduce(partial(_DERIVED[part.function], tirx), map(self.write_dim, part.parts))
            if part not in self.variables:
                self.variables[part] = tirx.Var(part, "int64")
            return self.variables[part]

        terms = (
            reduce(operator.mul, [*map(factor, monomial), self.write_dim(c)]) for monomial, c in dim.terms
        )
        return reduce(operator.add, terms)

    def write_shape(self, shape: Shape) -> Any:
        return import_tvm("relax").ShapeExpr([self.write_dim(dim) for dim in shape])

    def write_type(self, type: Type) -> Any:
        relax = import_tvm("relax")
        if isinstance(type, TupleType):
            return relax.TupleType([self.write_type(field) for field in type.fields])
        if isinstance(type, TensorType):
            return relax.TensorType(self.write_shape(type.shape), type.dtype)
        if type.dtype is None:
            raise EqsatError("cannot write a value of unknown type as Relax")
        return relax.TensorType(None, type.dtype)
