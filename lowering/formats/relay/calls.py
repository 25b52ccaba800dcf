"""Where a call in Relay text differs from its node: tuples of operands, and operators that we do not know."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from lowering import ops
from lowering.errors import TypeCheckError
from lowering.ir.expr import VAR, Expr, fields
from lowering.ir.operator import Operator

T = TypeVar("T")
_NOT_CALLS = (VAR, ops.tuple_, ops.field, ops.opaque, ops.call)
CALLABLE = {name: op for name, op in ops.OPERATORS.items() if op not in _NOT_CALLS and not op.internal}
# For an operator with a list of operands: how many equally long tuples come first, and how many follow.
_GROUPS = {ops.qnn_concatenate: (3, 2)}


@dataclass(frozen=True)
class RelaySource:
    """The attributes of an unknown operator as they were written, and the metadata that they refer to."""

    attributes: tuple[str, ...]
    metadata: Mapping[tuple[str, int], Mapping[int, Any]] = field(compare=False)


def argument_count(op: Operator) -> int:
    return sum(_GROUPS.get(op, (1, 0))) if op.arity is None else op.arity


def ungrouped(op: Operator, arguments: Sequence[Expr]) -> list[Expr]:
    if op.arity is not None:
        return list(arguments)
    tuples, rest = _GROUPS.get(op, (1, 0))
    if len(arguments) != tuples + rest:
        raise TypeCheckError(f"{op.name} takes {tuples + rest} arguments, {tuples} of them tuples")
    return [*(item for argument in arguments[:tuples] for item in fields(argument)), *arguments[tuples:]]


def grouped(op: Operator, operands: Sequence[T]) -> list[T | list[T]]:
    if op.arity is not None or op in _NOT_CALLS:
        return list(operands)
    tuples, rest = _GROUPS.get(op, (1, 0))
    length = (len(operands) - rest) // tuples
    return [
        *(list(operands[i * length : (i + 1) * length]) for i in range(tuples)),
        *operands[tuples * length :],
    ]
