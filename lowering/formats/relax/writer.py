"""A function to Relax bindings. Each kernel of several operators becomes a private Primitive function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from lowering import ops
from lowering.errors import EqsatError, expect
from lowering.formats.relax.library import import_tvm
from lowering.formats.relax.names import BY_OUR_NAME
from lowering.formats.relax.reader import Source
from lowering.formats.relax.shapes import Symbols
from lowering.formats.relax.writer_forms import FORMS, Call, by_table, constant
from lowering.ir.expr import CONST, Expr
from lowering.ir.program import Function, Program, kernel_inputs

# Gives the Relax expression for an operator that Relax does not have.
Fallback: TypeAlias = Callable[[Call], Any]
_LONGEST_NAME = 60


def _substituted(value: Any, variables: Mapping[Any, Any]) -> Any:
    relax = import_tvm("relax")
    if isinstance(value, relax.Call):
        return relax.Call(
            value.op, [_substituted(arg, variables) for arg in value.args], value.attrs, value.ty_args
        )
    if isinstance(value, relax.Tuple):
        return relax.Tuple([_substituted(part, variables) for part in value.fields])
    if isinstance(value, relax.TupleGetItem):
        return relax.TupleGetItem(_substituted(value.tuple_value, variables), value.index)
    return variables.get(value, value)


def relax_expression(call: Call) -> Any:
    """One node as Relax."""
    relax, node = import_tvm("relax"), call.node
    if node.op is CONST:
        return constant(node.attrs["value"].array())
    if node.op is ops.tuple_:
        return relax.Tuple(call.args)
    if node.op is ops.field:
        return relax.TupleGetItem(call.x, node.attrs["index"])
    if isinstance(source := node.attrs.get("source"), Source):
        return _substituted(source.call, dict(zip(source.variables, call.args, strict=True)))
    expect(node.op.name in FORMS or node.op.name in BY_OUR_NAME, "Relax has no such operator")
    return FORMS.get(node.op.name, by_table)(call)


class Writer:
    """Emits into the block that the builder has open."""

    def __init__(self, builder: Any, symbols: Symbols, fallback: Fallback | None = None) -> None:
        self._builder, self._symbols, self._fallback = builder, symbols, fallback
        self._relax = import_tvm("relax")

    def emit(
        self, function: Function, arguments: Sequence[Any], names: Mapping[Expr, Any]
    ) -> dict[Expr, Any]:
        """The Relax value of each stored node. A node in `names` is bound to that variable."""
        values = dict(zip(function.params, arguments, strict=True))
        for step in function.steps[len(function.params) :]:
            root = step[-1]
            value = self._kernel(step, values) if len(step) > 1 else self._node(root, values)
            if root in names:
                self._builder.emit_normalized(
                    self._relax.VarBinding(names[root], self._builder.normalize(value))
                )
                values[root] = names[root]
            else:
                values[root] = value if root.op in (CONST, ops.tuple_) else self._builder.emit(value)
        return values

    def _node(self, node: Expr, values: Mapping[Expr, Any]) -> Any:
        call = Call(node, [values[operand] for operand in node.operands], self._symbols)
        try:
            return relax_expression(call)
        except EqsatError as error:
            if self._fallback:
                return self._fallback(call)
            raise EqsatError(
                f"cannot write {node.attrs.get('name', node.op.name)} as Relax: {error}"
            ) from None

    def _kernel(self, kernel: Sequence[Expr], values: Mapping[Expr, Any]) -> Any:
        relax, inputs = self._relax, kernel_inputs(kernel)
        builder, symbols = relax.BlockBuilder(), Symbols()
        params = [relax.Var(f"p{i}", symbols.write_type(node.type)) for i, node in enumerate(inputs)]
        arguments = [values[node] for node in inputs]
        for node in kernel:
            symbols.write_type(node.type)
        # A symbol that only appears inside a sum or a product must be handed over by itself.
        defined = set(relax.analysis.definable_tir_vars_in_type(relax.TupleType([p.ty for p in params])))
        if hidden := [name for name, variable in symbols.variables.items() if variable not in defined]:
            params.append(relax.Var("sizes", relax.ShapeType([symbols.variables[name] for name in hidden])))
            arguments.append(relax.ShapeExpr([self._symbols.variables[name] for name in hidden]))
        writer, inner = Writer(builder, symbols, self._fallback), dict(zip(inputs, params, strict=False))
        with builder.function("kernel", params, attrs={"Primitive": True}, private=True):
            with builder.dataflow():
                for node in kernel:
                    emit = builder.emit_output if node is kernel[-1] else builder.emit
                    inner[node] = emit(writer._node(node, inner))
            builder.emit_func_output(inner[kernel[-1]])
        name = "_".join(["fused", *(node.op.name.rpartition(".")[2] for node in kernel)])[:_LONGEST_NAME]
        return relax.Call(self._builder.add_func(builder.get()["kernel"], name), arguments)


def write_relax(program: Program, fallback: Fallback | None = None) -> Any:
    """A module with one dataflow block for each function."""
    relax = import_tvm("relax")
    builder = relax.BlockBuilder()
    for function in program.functions:
        symbols = Symbols()
        params = [relax.Var(name, symbols.write_type(param.type)) for name, param in function.inputs.items()]
        with builder.function(function.name, params):
            with builder.dataflow():
                values = Writer(builder, symbols, fallback).emit(function, params, {})
                result = builder.emit_output(values[function.result])
            builder.emit_func_output(result)
    return builder.get()
