"""Relax bindings to a function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from lowering import ops
from lowering.errors import EqsatError, expect
from lowering.formats.relax.library import import_tvm
from lowering.formats.relax.names import BY_RELAX_NAME
from lowering.formats.relax.reader_forms import FORMS, Call
from lowering.formats.relax.shapes import Symbols
from lowering.ir.constant import Constant
from lowering.ir.expr import CONST, VAR, Expr, apply, field
from lowering.ir.program import Function, Program
from lowering.ir.types import TensorType, Type, compatible, is_fixed, leaves


@dataclass(frozen=True, eq=False)
class Source:
    """A call that eqsat only passes through, and the variables in it that its node's operands stand for."""

    call: Any
    variables: tuple[Any, ...]


def data_variables(value: Any) -> list[Any]:
    """The variables that hold tensors or tuples among a call's arguments, or in a tuple or a field."""
    relax = import_tvm("relax")
    if isinstance(value, relax.Var):
        return [value] if isinstance(value.ty, relax.TensorType | relax.TupleType) else []
    parts: Iterable[Any] = ()
    if isinstance(value, relax.Call | relax.Tuple):
        parts = value.args if isinstance(value, relax.Call) else value.fields
    elif isinstance(value, relax.TupleGetItem):
        parts = [value.tuple_value]
    return list(dict.fromkeys(variable for part in parts for variable in data_variables(part)))


def _is_known(type: Type) -> bool:
    return all(isinstance(leaf, TensorType) for leaf in leaves(type))


def _plain(value: Any) -> Any:
    """An attribute, or an argument that is no tensor, as a Python value; None if it is not a constant."""
    tvm, relax = import_tvm(), import_tvm("relax")
    if isinstance(value, relax.Tuple | relax.ShapeExpr):
        value = value.fields if isinstance(value, relax.Tuple) else value.values
    if isinstance(value, tvm.ir.Array):
        return tuple(map(_plain, value))
    if isinstance(value, tvm.tirx.IntImm | tvm.tirx.FloatImm):
        return value.value
    if isinstance(value, tvm.ir.Expr):
        return None
    return value if isinstance(value, int | float | None) else str(value)


class Reader:
    """Reads bindings in order. A variable that none of them binds becomes a parameter."""

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self.params: dict[Any, Expr] = {}
        self._values: dict[Any, Expr] = {}
        self._names: set[str] = set()
        self._ir, self._relax = import_tvm("ir"), import_tvm("relax")

    def can_read(self, binding: Any) -> bool:
        """Whether a binding is free to move: it defines no shape, and holds no code of its own."""
        relax = self._relax
        kinds = relax.Call | relax.Tuple | relax.TupleGetItem | relax.Var | self._ir.GenericConst
        return (
            isinstance(binding, relax.VarBinding)
            and isinstance(binding.value, kinds)
            and _is_known(self.symbols.read_type(binding.var.ty))
            and _is_known(self.symbols.read_type(binding.value.ty))
        )

    def function(self, bindings: Iterable[Any], results: Sequence[Any], name: str = "main") -> Function:
        """Several results make a tuple."""
        for binding in bindings:
            self._values[binding.var] = self.expression(binding.value)
        values = [self.expression(result) for result in results]
        result = values[0] if len(values) == 1 else apply(ops.tuple_, values, {})
        return Function(name, tuple(self.params.values()), result)

    def expression(self, value: Any) -> Expr:
        relax = self._relax
        if isinstance(value, relax.Var):
            if value not in self._values:
                name = str(value.name) or "input"
                while name in self._names:
                    name += "_"
                self._names.add(name)
                self._values[value] = self.params[value] = VAR(name, self.symbols.read_type(value.ty))
            return self._values[value]
        if isinstance(value, relax.Tuple):
            return apply(ops.tuple_, [self.expression(part) for part in value.fields], {})
        if isinstance(value, relax.TupleGetItem):
            return field(self.expression(value.tuple_value), value.index)
        if isinstance(value, self._ir.GenericConst):
            return CONST(Constant.of(value.value.numpy()))
        if not isinstance(value, relax.Call):
            raise EqsatError(f"cannot read a Relax {type(value).__name__}")
        result = self.symbols.read_type(value.ty)
        name = str(getattr(value.op, "name", None) or getattr(value.op, "name_hint", "call"))
        try:
            node = self._known_call(name, value, result, self.expression)
            expect(compatible(node.type, result), "Relax gives the call another type")
            expect(
                is_fixed(result) or self._has_relax_sizes(name, value, node), "Relax may give it other sizes"
            )
        except EqsatError:
            variables = tuple(data_variables(value))
            attrs = {"name": name, "type": result, "source": Source(value, variables)}
            return apply(ops.opaque, [self.expression(variable) for variable in variables], attrs)
        return node

    def _has_relax_sizes(self, name: str, value: Any, node: Expr) -> bool:
        """Whether the record, on the operands' types as Relax has them, gives Relax's very formulas.

        The two part where a split is uneven, or a pool's last window starts in the padding. A forward slice is
        clamped alike, but Relax writes the formula otherwise.
        """
        if node.op is ops.strided_slice and min(node.attrs["strides"], default=1) > 0:
            return not value.attrs.assume_inbound
        symbols, result = self.symbols, self.symbols.read_type(value.ty)
        alone = self._known_call(name, value, result, lambda arg: VAR("operand", symbols.read_type(arg.ty)))
        return alone.type == result or symbols.read_type(symbols.write_type(alone.type)) == result

    def _known_call(self, name: str, value: Any, result: Type, read: Callable[[Any], Expr]) -> Expr:
        name = name.removeprefix("relax.")
        expect(isinstance(value.op, self._ir.Op) and (name in FORMS or name in BY_RELAX_NAME), "unknown")
        args = [read(arg) if self._is_data(arg) else _plain(arg) for arg in value.args]
        expect(
            all(_is_known(arg.type) for arg in args if isinstance(arg, Expr)), "an operand's type is unknown"
        )
        names = [] if value.attrs is None else [name for name in dir(value.attrs) if not name.startswith("_")]
        members = {name: getattr(value.attrs, name) for name in names}
        attrs = {name: _plain(member) for name, member in members.items() if not callable(member)}
        expect(attrs.get("axis") != (), "no axes mean none to Relax, and all to eqsat")
        if name in FORMS and isinstance(result, TensorType):
            return FORMS[name](Call(args, attrs, result))
        row = BY_RELAX_NAME[name]
        expect(all(isinstance(arg, Expr) for arg in args), "an operand is no tensor")
        # No axis means the flattened operand here, which is not eqsat's default.
        expect(name not in ("concat", "repeat") or attrs["axis"] is not None, "there is no axis")
        given = {ours: attrs[theirs] for theirs, ours in row.attributes.items() if attrs[theirs] is not None}
        return ops.OPERATORS[row.ours](*args, **given)

    def _is_data(self, arg: Any) -> bool:
        return isinstance(arg.ty, self._relax.TensorType) or (
            isinstance(arg.ty, self._relax.TupleType)
            and any(isinstance(type, self._relax.TensorType) for type in arg.ty.fields)
        )


def read_relax(module: Any, name: str = "main") -> Program:
    """One function of a module, which must be straight-line code on tensors of known rank."""
    function, reader = module[name], Reader(Symbols())
    for param in function.params:
        reader.expression(param)
    bindings = [binding for block in function.body.blocks for binding in block.bindings]
    for binding in bindings:
        if not reader.can_read(binding):
            raise EqsatError(
                f"@{name}: {binding.var.name} is not a tensor of known shape; use relax_pass instead"
            )
    return Program((reader.function(bindings, [function.body.body], name),))
