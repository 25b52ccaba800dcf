"""The plan that TVM's own Relax pipeline makes of a program, to be compiled with eqsat's kernel schedule."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from lowering import ops
from lowering.errors import EqsatError
from lowering.formats.relax import read_relax, write_relax
from lowering.formats.relax.library import import_tvm
from lowering.formats.relax.reader import Reader
from lowering.formats.relax.shapes import Symbols
from lowering.formats.relax.writer import relax_expression
from lowering.formats.relax.writer_forms import Call
from lowering.ir.expr import Expr, apply
from lowering.ir.operator import Kind
from lowering.ir.program import Function, Program
from lowering.ir.types import TupleType, leaves

_PASSES = (
    "DecomposeOpsForInference", "CanonicalizeBindings", "FoldConstant", "EliminateCommonSubexpr",
    "CanonicalizeBindings", "DeadCodeElimination",
)  # fmt: skip
# TVM's OpPatternKind, for the operators that Relax does not have.
_PATTERNS = {Kind.ELEMENTWISE: 0, Kind.BROADCAST: 1, Kind.INJECTIVE: 2, Kind.REDUCE: 3, Kind.ANCHOR: 4}
_OPAQUE = 8


def tvm_pipeline_plan(program: Program) -> Program:
    """The program after TVM's decomposition, folding and CSE, with FuseOps' groups as its kernels."""
    return Program(tuple(_grouped(_simplified(function)) for function in program.functions))


def _simplified(function: Function) -> Function:
    """An operator that Relax does not have travels as a pure external call, and is put back afterwards."""
    relax = import_tvm("relax")
    if any(node.attrs.get("training") for node in function.nodes):
        raise EqsatError(
            f"@{function.name} is in training mode, and the baseline is a pipeline for inference"
        )
    numbers: dict[Any, int] = {}

    def external(call: Call) -> Any:
        number = numbers.setdefault((call.node.op, call.node.attrs), len(numbers))
        return relax.op.call_pure_packed(
            str(number), *call.args, ty_args=call.symbols.write_type(call.node.type)
        )

    module = write_relax(Program((replace(function, kernels=()),)), external)
    for name in _PASSES:
        module = getattr(relax.transform, name)()(module)
    originals = list(numbers)

    def restored(node: Expr) -> Expr:
        if node.op is not ops.opaque:
            return node
        source = node.attrs["source"]
        if node.attrs["name"] != "relax.call_pure_packed":
            raise EqsatError(f"@{function.name}: cannot read {node.attrs['name']} back from TVM's pipeline")
        number, *arguments = source.call.args
        known = dict(zip(source.variables, node.operands, strict=True))
        op, attrs = originals[int(number.global_symbol)]
        return apply(
            op, [known[x] if x in known else Reader(Symbols()).expression(x) for x in arguments], attrs
        )

    return read_relax(module, function.name).function().rewritten(restored)


def _pattern(node: Expr) -> int:
    """The fusion kind that TVM finds in the loops of the operator."""
    tvm, relax, symbols = import_tvm(), import_tvm("relax"), Symbols()
    params = [relax.Var("x", symbols.write_type(operand.type)) for operand in node.operands]
    try:
        value = relax_expression(Call(node, params, symbols))
    except EqsatError:
        return _PATTERNS.get(node.op.kind, _OPAQUE)
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        builder.emit_func_output(builder.emit(value))
    module = relax.transform.AnnotateTIROpPattern()(relax.transform.LegalizeOps()(builder.get()))
    loops = [f for _, f in module.functions_items() if isinstance(f, tvm.tirx.PrimFunc)]
    return max((int(f.attrs["op_pattern"]) for f in loops), default=_PATTERNS.get(node.op.kind, _OPAQUE))


def _skeleton(function: Function) -> Any:
    """The function with one empty PrimFunc for each operator, named by its place and marked with its kind.

    FuseOps looks at nothing else, and real loops could not be traced back to their operators.
    """
    relax, tirx = import_tvm("relax"), import_tvm("tirx")
    builder, symbols = relax.BlockBuilder(), Symbols()
    values = {param: relax.Var("x", symbols.write_type(param.type)) for param in function.params}
    values |= {x: relax.Var("w", symbols.write_type(x.type)) for x in function.nodes if x.op.name == "const"}
    patterns: dict[Any, int] = {}
    with builder.function("main", list(values.values())):
        with builder.dataflow():
            for i, node in enumerate(function.nodes):
                args = [values[operand] for operand in node.operands]
                if node.op in (ops.tuple_, ops.field):
                    values[node] = builder.emit(relax_expression(Call(node, args, symbols)))
                elif node not in values:
                    key = (node.op, node.attrs, *(operand.type for operand in node.operands))
                    if key not in patterns:
                        patterns[key] = _pattern(node)
                    stub = tirx.PrimFunc([], tirx.Evaluate(0)).with_attr(
                        {"op_pattern": patterns[key], "node": i}
                    )
                    types = [symbols.write_type(leaf) for leaf in leaves(node.type)]
                    result = types if isinstance(node.type, TupleType) else types[0]
                    values[node] = builder.emit(
                        relax.call_tir(builder.add_func(stub, f"node{i}"), args, result)
                    )
            output = builder.emit_output(values[function.result])
        builder.emit_func_output(output)
    return builder.get()


def _grouped(function: Function) -> Function:
    relax = import_tvm("relax")
    module = relax.transform.FuseOps()(_skeleton(function))
    place = {node: i for i, node in enumerate(function.nodes)}
    kernel_of: dict[Expr, tuple[Expr, ...]] = {node: (node,) for node in function.operators}
    for _, fused in module.functions_items():
        if isinstance(fused, relax.Function) and "Primitive" in fused.attrs:
            calls = [
                b.value
                for block in fused.body.blocks
                for b in block.bindings
                if isinstance(b.value, relax.Call)
            ]
            members = {function.nodes[int(module[call.args[0]].attrs["node"])] for call in calls}
            # A field of a tuple that never leaves the kernel is part of it.
            members |= {
                x for node in members for x in node.operands if x.op is ops.field and x.operands[0] in members
            }
            kernel_of |= dict.fromkeys(members, tuple(sorted(members, key=place.__getitem__)))
    return replace(function, kernels=tuple(kernel_of[n] for n in function.operators if kernel_of[n][-1] is n))
