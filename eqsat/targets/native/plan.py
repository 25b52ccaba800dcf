"""A function at fixed sizes, as a list of native calls on numbered blocks of memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from eqsat.targets.native.kernels import Input, NativeKernel, Reference, Signature, Step, native_kernel
from lowering import ops
from lowering.errors import EqsatError
from lowering.ir.constant import Constant
from lowering.ir.expr import CONST, Expr
from lowering.ir.operator import Kind, Trait
from lowering.ir.program import Function, Program
from lowering.ir.types import TensorType, TupleType, Type, byte_size, elements


@dataclass(eq=False)
class Block:
    """The memory of an input, of a constant, or of a kernel's result."""

    bytes: int
    constant: Constant | None = None


@dataclass(frozen=True)
class View:
    block: Block
    type: TensorType


class Launch(NamedTuple):
    kernel: NativeKernel
    reads: list[Block]
    writes: list[Block]


@dataclass
class Plan:
    inputs: list[Block] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    results: list[View] = field(default_factory=list)


def make_plan(program: Program, function: Function, types: Sequence[Type], threads: int) -> Plan:
    """`types` are those of the arguments, and hold no symbols."""
    arguments = tuple(map(_allocated, types))
    planner = _Planner(program, threads)
    results = _views(planner.call(function, arguments))
    return Plan([view.block for view in _views(arguments)], planner.launches, results)


def _allocated(type: Type) -> Any:
    if isinstance(type, TupleType):
        return tuple(map(_allocated, type.fields))
    if not isinstance(type, TensorType):
        raise EqsatError(f"the tvm back end takes only tensors and tuples of them, not {type}")
    return View(Block(byte_size(type)), type)


def _views(value: Any) -> list[View]:
    return [view for part in value for view in _views(part)] if isinstance(value, tuple) else [value]


def _type_of(value: Any) -> Type:
    return TupleType(tuple(map(_type_of, value))) if isinstance(value, tuple) else value.type


def _input(view: View) -> Input:
    constant = view.block.constant
    bits = constant.array().tobytes() if constant and elements(view.type) == 1 else None
    return Input(view.type, constant is not None, bits)


@dataclass
class _Planner:
    program: Program
    threads: int
    launches: list[Launch] = field(default_factory=list)

    def call(self, function: Function, arguments: Sequence[Any]) -> Any:
        """Calls, tuples, fields and barriers are resolved here, so none of them costs time later."""
        values = dict(zip(function.params, arguments, strict=True))
        for node in function.nodes:
            if node.op is CONST:
                values[node] = View(Block(byte_size(node.type), node.attrs["value"]), node.tensor_type)
        for step in function.steps:
            root, body = step[-1], [node for node in step if node not in values]
            if not body:
                continue
            if root.op is ops.call:
                callee = self.program.function(root.attrs["function"])
                values[root] = self.call(callee, [values[operand] for operand in root.operands])
            elif body == [root] and root.op.kind is Kind.FREE and root.op.evaluate:
                values[root] = root.op.evaluate(root.attrs, *(values[operand] for operand in root.operands))
            else:
                values[root] = self.kernel(body, values)
        return values[function.result]

    def kernel(self, body: Sequence[Expr], values: dict[Expr, Any]) -> Any:
        inside = set(body)
        outside = {x: values[x] for node in body for x in node.operands if x not in inside}
        reads = {view: i for i, view in enumerate(dict.fromkeys(_views(tuple(outside.values()))))}

        def numbered(value: Any) -> Reference:
            return tuple(map(numbered, value)) if isinstance(value, tuple) else reads[value]

        references = {node: numbered(value) for node, value in outside.items()}
        types = {node: _type_of(value) for node, value in outside.items()}
        steps: list[Step] = []
        for node in body:
            attrs, types[node] = node.op.check([types[x] for x in node.operands], node.attrs)
            references[node] = len(reads) + len(steps)
            steps.append(Step(node.op, attrs, types[node], tuple(references[x] for x in node.operands)))
        type = steps[-1].type
        if all(Trait.RESHAPES in node.op.traits for node in body) and isinstance(type, TensorType):
            source = body[-1]
            while source in inside:
                source = source.operands[0]
            return View(values[source].block, type)
        result = _allocated(type)
        if byte_size(type):
            kernel = native_kernel(Signature(tuple(map(_input, reads)), tuple(steps), self.threads))
            self.launches.append(Launch(kernel, [v.block for v in reads], [v.block for v in _views(result)]))
        return result
