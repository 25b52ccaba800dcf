"""Expressions: the nodes of a program, and the builder that makes them."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lowering.errors import TypeCheckError, expect
from lowering.ir import dtypes
from lowering.ir.attrs import Attrs, anything, text
from lowering.ir.constant import Constant
from lowering.ir.dims import Dim, Shape
from lowering.ir.dtypes import Array
from lowering.ir.operator import Kind, Operator
from lowering.ir.types import TensorType, TupleType, Type, tensor_type

VAR = Operator(
    "var", 0, Kind.FREE, lambda attrs: attrs["type"], None,
    {"name": text(), "type": anything()}, takes_any_type=True,
)  # fmt: skip
CONST = Operator(
    "const", 0, Kind.FREE, lambda attrs: attrs["value"].type, lambda attrs: attrs["value"].array(),
    {"value": anything()}, bounds=lambda node: node.attrs["value"].range, takes_any_type=True,
)  # fmt: skip


Operand: TypeAlias = "Expr | float | np.generic | Array | list[Any]"
Integers: TypeAlias = int | Sequence[int]
Index: TypeAlias = "int | slice | EllipsisType | Expr | Array | list[Any] | None"


def _binary(name: str, *, reflected: bool = False) -> Callable[[Expr, Operand], Expr]:
    def method(self: Expr, other: Operand) -> Expr:
        op = _operator(name)
        return op(other, self) if reflected else op(self, other)

    return method


def _bits(name: str, x: Expr) -> Operator:
    return _operator(f"{'logical' if x.dtype == 'bool' else 'bitwise'}_{name}")


def _bitwise(name: str) -> Callable[[Expr, Operand], Expr]:
    return lambda self, other: _bits(name, self)(self, other)


def _operator(name: str) -> Operator:
    from lowering.ops import OPERATORS  # the records build on this module

    return OPERATORS[name]


class Expr:
    """One typed value. Nodes are never changed, and two nodes are the same only if they are one object."""

    __slots__ = ("attrs", "op", "operands", "type")
    __array_ufunc__ = None  # makes `array * expr` ours

    def __init__(self, op: Operator, operands: tuple[Expr, ...], attrs: Attrs, type: Type) -> None:
        self.op = op
        self.operands = operands
        self.attrs = attrs
        self.type = type

    @property
    def tensor_type(self) -> TensorType:
        if not isinstance(self.type, TensorType):
            raise TypeCheckError(f"the result of {self.op.name} is {self.type}, not a tensor")
        return self.type

    @property
    def shape(self) -> Shape:
        return self.tensor_type.shape

    @property
    def dtype(self) -> str:
        return self.tensor_type.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    def rebuilt(self, *operands: Any, **attrs: Any) -> Expr:
        """The same operator on other operands, with some attributes replaced."""
        return apply(self.op, operands, {**self.attrs, **attrs} if attrs else self.attrs)

    @property
    def T(self) -> Expr:
        """The axes in reverse order."""
        return _operator("transpose")(self)

    def astype(self, dtype: DTypeLike) -> Expr:
        """Each element converted to the dtype."""
        return _operator("cast")(self, dtype)

    def reshape(self, *shape: Dim | str | Sequence[Dim | str]) -> Expr:
        """The same elements in another shape. One size may be -1, for what is left."""
        from lowering.ops.numpy_style import in_shape

        return in_shape(self, shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape)

    def sum(self, axis: Integers | None = None, *, keepdims: bool = False) -> Expr:
        """The sum along the axes, or along all, in the same dtype."""
        return self._reduced("sum", axis, keepdims)

    def mean(self, axis: Integers | None = None, *, keepdims: bool = False) -> Expr:
        """The mean along the axes, or along all, in the same dtype."""
        return self._reduced("mean", axis, keepdims)

    def max(self, axis: Integers | None = None, *, keepdims: bool = False) -> Expr:
        """The greatest element along the axes, or along all."""
        return self._reduced("max", axis, keepdims)

    def min(self, axis: Integers | None = None, *, keepdims: bool = False) -> Expr:
        """The least element along the axes, or along all."""
        return self._reduced("min", axis, keepdims)

    def _reduced(self, name: str, axis: Integers | None, keepdims: bool) -> Expr:
        from lowering.ops.numpy_style import reduced

        return reduced(_operator(name), self, axis, keepdims)

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Expr:
        """A field of a tuple, or a part of a tensor as NumPy selects it."""
        from lowering.ops.numpy_style import indexed

        if isinstance(self.type, TensorType):
            return indexed(self, index)
        if isinstance(self.type, TupleType) and isinstance(index, int):
            index = range(len(self.type.fields))[index]
        return _operator("field")(self, index)

    def __iter__(self) -> Iterator[Expr]:
        """The fields of a tuple, or the slices of a tensor along its first axis."""
        count = len(self.type.fields) if isinstance(self.type, TupleType) else next(iter(self.shape), None)
        if not isinstance(count, int):
            raise TypeCheckError(f"cannot iterate over {self.type}: its first axis has no fixed size")
        return (self[i] for i in range(count))

    def __matmul__(self, other: Operand) -> Expr:
        from lowering.ops.numpy_style import matrix_product

        return matrix_product(self, other)

    def __rmatmul__(self, other: Operand) -> Expr:
        return const(other) @ self

    def __invert__(self) -> Expr:
        return _bits("not", self)(self)

    def __neg__(self) -> Expr:
        return _operator("negative")(self)

    def __abs__(self) -> Expr:
        return _operator("abs")(self)

    def __bool__(self) -> bool:
        raise TypeCheckError("an expression has no truth value; use ops.where to choose by a condition")

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", reflected=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", reflected=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", reflected=True)
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _binary("floor_divide", reflected=True)
    __mod__, __rmod__ = _binary("floor_mod"), _binary("floor_mod", reflected=True)
    __pow__, __rpow__ = _binary("power"), _binary("power", reflected=True)
    __lshift__, __rshift__ = _binary("left_shift"), _binary("right_shift")
    __and__ = __rand__ = _bitwise("and")
    __or__ = __ror__ = _bitwise("or")
    __xor__ = __rxor__ = _bitwise("xor")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")

    def __repr__(self) -> str:
        return f"<{self.attrs['name'] if self.op is VAR else self.op.name}: {self.type}>"


def var(name: str, shape: Iterable[Dim | str | None] | int, dtype: DTypeLike = "float32") -> Expr:
    """An input. A dimension is an integer, a name, or None for a size unlike any other."""
    expect(isinstance(name, str) and name, f"an input's name is a string that is not empty, not {name!r}")
    return VAR(name, tensor_type(shape, dtype))


def const(value: ArrayLike | Operand, dtype: DTypeLike | None = None) -> Expr:
    """A constant. Without a dtype, arrays keep theirs, and Python numbers are float32, int32 or bool."""
    try:
        array = np.array(value)
    except ValueError:
        raise TypeCheckError("a constant must be a number or a rectangular array of numbers") from None
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise TypeCheckError(f"{value!r:.60} is not numeric")
    if dtype is None:
        python = not isinstance(value, np.ndarray | np.generic)
        dtype = {"f": "float32", "i": "int32"}.get(array.dtype.kind, array.dtype) if python else array.dtype
    name = dtypes.dtype_name(dtype)
    converted = dtypes.convert(array, name)
    if dtypes.is_float(name):
        held = array.dtype == converted.dtype or np.array_equal(np.isinf(converted), np.isinf(array))
    else:
        held = np.array_equal(converted, array)
    if not held:
        raise TypeCheckError(f"{name} cannot hold {value!r:.60}")
    return CONST(Constant.of(converted))


def call(op: Operator, args: Sequence[Any], attrs: Mapping[str, Any]) -> Expr:
    """A call as a person writes it: what follows the operands fills the attributes in their order."""
    if op.arity is not None:
        operands, rest = args[: op.arity], args[op.arity :]
    elif args and isinstance(args[0], list | tuple):
        operands, rest = args[0], args[1:]
    elif args and isinstance(args[0], Expr) and isinstance(args[0].type, TupleType):
        operands, rest = fields(args[0]), args[1:]
    else:
        raise TypeCheckError(f"{op.name} takes its operands as one list")
    if len(rest) > len(op.attributes) or any(isinstance(value, Expr) for value in rest):
        raise TypeCheckError(f"{op.name} takes {op.arity} operands and the attributes {list(op.attributes)}")
    positional = dict(zip(op.attributes, rest, strict=False))
    if twice := positional.keys() & attrs.keys():
        raise TypeCheckError(f"{op.name} was given {min(twice)} twice")
    return apply(op, operands, {**positional, **attrs})


def apply(op: Operator, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Expr:
    """A type-checked node. A Python number among the data operands takes the dtype of the others."""
    if not all(isinstance(operand, Expr) for operand in operands):
        data = range(len(operands))[op.data_operands]
        typed = [operands[i] for i in data if isinstance(operands[i], Expr)]
        dtype = typed[-1].dtype if typed and not op.takes_any_type else None
        operands = [_operand(operand, dtype if i in data else None) for i, operand in enumerate(operands)]
    canonical, type = op.check([operand.type for operand in operands], attrs)
    return Expr(op, tuple(operands), canonical, type)


def _operand(value: Any, dtype: str | None) -> Expr:
    if isinstance(value, Expr):
        return value
    adapts = isinstance(value, numbers.Real) and (
        isinstance(value, float) or not isinstance(value, np.generic)
    )
    if adapts and dtype and not dtypes.is_float(dtype):
        expect(math.isfinite(value), f"{dtype} cannot hold {value}")
    return const(value, dtype if adapts else None)


def fields(value: Expr) -> list[Expr]:
    """The fields of a value of tuple type."""
    if not isinstance(value.type, TupleType):
        raise TypeCheckError(f"expected a tuple, not {value.type}")
    return [field(value, i) for i in range(len(value.type.fields))]


def field(value: Expr, index: int) -> Expr:
    """A field, taken directly from a tuple that is written out."""
    taken = _operator("field")(value, index)
    return value.operands[index] if value.op.name == "tuple" else taken


def postorder(roots: Iterable[Expr], stop: Any = ()) -> list[Expr]:
    """Every node under the roots, operands first. Nodes in `stop` are neither listed nor entered."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen and node not in stop:
            seen.add(node)
            stack.append((node, True))
            stack.extend((operand, False) for operand in reversed(node.operands))
    return order
