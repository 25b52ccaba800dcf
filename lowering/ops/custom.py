"""The operators that users define. Readers and patterns know them by name, once they are defined."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from lowering.errors import EqsatError
from lowering.ir.expr import CONST, Expr, postorder
from lowering.ir.operator import Kind, Operator
from lowering.ir.program import Function

_FUSE_FREELY = (Kind.ELEMENTWISE, Kind.BROADCAST, Kind.INJECTIVE)


@dataclass(frozen=True, eq=False, repr=False)
class CustomOperator(Operator):
    cores: tuple[tuple[str, ...], ...] = ()  # for each operand, the names of its last axes
    lower: Callable[[Expr], Expr] | None = None  # a call, from other operators
    revision: int = 0  # how many earlier definitions had its name


DEFINED: dict[str, CustomOperator] = {}


def lowered(function: Function) -> Function:
    """With built-in operators in place of the user's. A kernel stays one if all of those fuse freely."""
    if not any(isinstance(node.op, CustomOperator) for node in function.nodes):
        return function
    new: dict[Expr, Expr] = {}
    parts: dict[Expr, list[Expr]] = {}
    for node in function.nodes:
        operands = tuple(new[x] for x in node.operands)
        new[node] = expanded(Expr(node.op, operands, node.attrs, node.type)) if operands else node
        parts[node] = [x for x in postorder([new[node]], stop=set(operands)) if x.op is not CONST]
    kernels = [
        tuple(part for node in kernel for part in parts[node])
        for kernel in function.kernels
        if all(
            parts[node] and all(part.op is node.op or part.op.kind in _FUSE_FREELY for part in parts[node])
            for node in kernel
        )
    ]
    return replace(function, result=new[function.result], kernels=tuple(kernels), labels={})


def expanded(node: Expr) -> Expr:
    """A call of a user's operator in built-in ones. Any other node stays as it is."""
    if not isinstance(node.op, CustomOperator):
        return node
    if node.op.lower is None:
        raise EqsatError(f"only the NumPy reference can run {node.op.name}; give its definition lower=")
    new = {x: x for x in node.operands}
    for part in postorder([root := node.op.lower(node)], stop=set(new)):
        if part.op is node.op:
            raise EqsatError(f"the lowering of {node.op.name} uses {node.op.name} itself")
        new[part] = expanded(Expr(part.op, tuple(new[x] for x in part.operands), part.attrs, part.type))
    return new[root]
