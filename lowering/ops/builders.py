"""An operator's record as a Python function, with a signature and a docstring."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature, signature
from typing import Any

from lowering.ir.attrs import REQUIRED, Attribute
from lowering.ir.expr import Expr
from lowering.ir.operator import Operator


class _Spelled(str):
    """An annotation that `help` prints without quotes."""

    __repr__ = str.__str__


def builder(record: Operator, name: str, operands: Sequence[str], summary: str) -> Callable[..., Expr]:
    def build(*args: Any, **attrs: Any) -> Expr:
        return record(*args, **attrs)

    kind = _Spelled("Sequence[Operand] | Expr" if record.arity is None else "Operand")
    parameters = [
        *(Parameter(operand, Parameter.POSITIONAL_ONLY, annotation=kind) for operand in operands),
        *(_parameter(*item) for item in record.attributes.items()),
    ]
    build.__name__ = build.__qualname__ = name
    build.__doc__ = summary
    vars(build).update(record=record, __signature__=Signature(parameters, return_annotation=_Spelled("Expr")))
    return build


def spelled_signature(function: Callable[..., Expr]) -> Signature:
    """That of a builder that is written out, in the same form."""
    parameters = [
        p.replace(annotation=_Spelled(p.annotation)) for p in signature(function).parameters.values()
    ]
    return Signature(parameters, return_annotation=_Spelled("Expr"))


def _parameter(name: str, attribute: Attribute) -> Parameter:
    return Parameter(
        name,
        Parameter.POSITIONAL_OR_KEYWORD,
        default=Parameter.empty if attribute.default is REQUIRED else attribute.default,
        annotation=_Spelled(attribute.annotation + " | None" * (attribute.default is None)),
    )
