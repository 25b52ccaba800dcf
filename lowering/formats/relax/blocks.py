"""Rewriting the dataflow blocks of a module in place, and leaving the rest as it was."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from lowering import ops
from lowering.evaluate import evaluate
from lowering.formats.relax.library import import_tvm
from lowering.formats.relax.reader import Reader, data_variables
from lowering.formats.relax.shapes import Symbols
from lowering.formats.relax.writer import Writer
from lowering.ir.program import Program

_SEALED = ("Primitive", "Composite", "Codegen")  # functions that an earlier pass has already claimed


def rewrite_module(module: Any, rewrite: Callable[[Program], Program]) -> Any:
    """Puts each run of tensor bindings through `rewrite`. A binding that defines a shape ends a run."""
    relax = import_tvm("relax")

    def visit_call(self: Any, call: Any) -> Any:
        call = self.visit_expr_post_order(call)
        is_conversion = getattr(call.op, "name", None) == "relax.tensor_to_shape"
        return _shape_of_elements(self.builder_, call) if is_conversion else call

    def visit_block(self: Any, block: Any) -> Any:
        self.builder_._begin_dataflow_block()
        _rewrite_block(self.builder_, list(block.bindings), rewrite)
        return self.builder_._end_block()

    for methods in ({"visit_call_": visit_call}, {"visit_dataflow_block_": visit_block}):
        mutator = relax.expr_functor.mutator(type("Mutator", (relax.PyExprMutator,), methods))(module)
        for name, function in list(module.functions_items()):
            if isinstance(function, relax.Function) and not any(key in function.attrs for key in _SEALED):
                mutator.builder_.update_func(name, mutator.visit_expr(function))
        module = mutator.builder_.get()
    return module


def _rewrite_block(builder: Any, bindings: Sequence[Any], rewrite: Callable[[Program], Program]) -> None:
    relax, symbols = import_tvm("relax"), Symbols()
    last_use = {
        variable: i
        for i, binding in enumerate(bindings)
        for variable in relax.analysis.free_vars(binding.value)
    }
    end = 0
    for is_readable, group in itertools.groupby(bindings, Reader(symbols).can_read):
        run = list(group)
        end += len(run)
        needed = [
            b.var for b in run if not isinstance(b.var, relax.DataflowVar) or last_use.get(b.var, 0) >= end
        ]
        if not is_readable:
            for binding in run:
                builder.emit_normalized(binding)
        elif needed:
            reader = Reader(symbols)
            function = rewrite(Program((reader.function(run, needed),))).function()
            result = function.result
            is_spelled_out = len(needed) > 1 and result.op is ops.tuple_
            outputs = result.operands if is_spelled_out else [result] * (len(needed) == 1)
            names = {node: variable for node, variable in zip(outputs, needed, strict=False) if node.operands}
            values = Writer(builder, symbols).emit(function, list(reader.params), names)
            for i, variable in enumerate(needed):
                value = values[outputs[i]] if outputs else relax.TupleGetItem(values[result], i)
                if not value.same_as(variable):
                    builder.emit_normalized(relax.VarBinding(variable, builder.normalize(value)))


def _shape_of_elements(builder: Any, call: Any) -> Any:
    """A `tensor_to_shape` as a shape that later passes can see into: numbers if possible, or else symbols."""
    relax, tirx = import_tvm("relax"), import_tvm("tirx")
    if (sizes := _constant_elements(builder, call.args[0])) is not None:
        return relax.ShapeExpr(sizes)
    if call.ty.ndim < 0:
        return call
    shape = builder.emit(
        relax.op.call_pure_packed("vm.builtin.tensor_to_shape", call.args[0], ty_args=call.ty)
    )
    symbols = [tirx.Var(f"size{i}", "int64") for i in range(call.ty.ndim)]
    builder.match_cast(shape, relax.ShapeType(symbols))
    return relax.ShapeExpr(symbols)


def _constant_elements(builder: Any, tensor: Any) -> list[int] | None:
    relax, reader = import_tvm("relax"), Reader(Symbols())
    bindings: dict[Any, Any] = {}
    pending = data_variables(tensor)
    while pending:
        value = builder.lookup_binding(pending[-1])
        if value is None or not reader.can_read(binding := relax.VarBinding(pending[-1], value)):
            return None
        if missing := [variable for variable in data_variables(value) if variable not in bindings]:
            pending += missing
        else:
            bindings[pending.pop()] = binding
    function = reader.function(bindings.values(), [tensor])
    if any(node.op.evaluate is None for node in function.nodes):
        return None
    return [int(size) for size in evaluate([function.result], {})[function.result]]
