"""Operators that hold or name values, and those whose meaning eqsat does not know."""

from __future__ import annotations

from typing import Any

from lowering.errors import TypeCheckError, expect
from lowering.ir.attrs import anything, integer, text
from lowering.ir.operator import Kind, Operator
from lowering.ir.ranges import ANYTHING
from lowering.ir.types import TupleType, Type, UnknownType
from lowering.ops.common import Draft, same_values


def _field_type(attrs: Draft, value: Type) -> Type:
    if isinstance(value, UnknownType):
        return UnknownType()
    if not isinstance(value, TupleType):
        raise TypeCheckError("only a tuple has fields")
    expect(0 <= attrs["index"] < len(value.fields), f"there is no field {attrs['index']}")
    return value.fields[attrs["index"]]


def _declared_type(attrs: Draft, *operands: Type) -> Any:
    return attrs["type"]


tuple_ = Operator(
    "tuple", None, Kind.FREE, lambda attrs, *types: TupleType(types), lambda attrs, *values: values,
    takes_any_type=True,
)  # fmt: skip
field = Operator(
    "field", 1, Kind.FREE, _field_type, lambda attrs, value: value[attrs["index"]], {"index": integer()},
    bounds=same_values, takes_any_type=True,
)  # fmt: skip
stop_fusion = Operator(
    "annotation.stop_fusion", 1, Kind.FREE, lambda attrs, x: x, lambda attrs, x: x,
    bounds=same_values, takes_any_type=True,
)  # fmt: skip

# The same value under another type: a rank that the source format does not tell, or none.
retype = Operator(
    "retype", 1, Kind.FREE, _declared_type, lambda attrs, x: x, {"type": anything()},
    bounds=same_values, takes_any_type=True, internal=True,
)  # fmt: skip

# `source` is whatever the format's writer needs to put the operator back as it was.
opaque = Operator(
    "opaque", None, Kind.OPAQUE, _declared_type, None,
    {"name": text(), "type": anything(), "source": anything(None)},
    bounds=lambda node, *operands: getattr(node.attrs["source"], "range", ANYTHING),  # a shared weight's
    takes_any_type=True, is_pure=lambda attrs: False,
)  # fmt: skip
call = Operator(
    "call", None, Kind.OPAQUE, _declared_type, None, {"function": text(), "type": anything()},
    takes_any_type=True, is_pure=lambda attrs: False,
)  # fmt: skip
