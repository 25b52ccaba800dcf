"""A node being read, with the differences between opsets in where it keeps its parameters hidden."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import NodeProto, helper

from lowering import ops
from lowering.errors import TypeCheckError, expect
from lowering.formats.onnx import opsets
from lowering.formats.onnx.origin import Source
from lowering.formats.onnx.sizes import Size, Sizes
from lowering.ir.expr import CONST, Expr
from lowering.ir.types import Type


class View:
    def __init__(
        self,
        proto: NodeProto,
        inputs: list[Expr | None],
        opset: int,
        sizes: Sizes,
        params: Sequence[Expr] = (),
    ) -> None:
        self.params = params  # of the function that it is in
        self.proto, self.inputs, self.opset, self.sizes = proto, inputs, opset, sizes
        self.attributes = {attribute.name: attribute for attribute in proto.attribute[:]}
        self.unread = set(self.attributes)  # an attribute that an importer ignored may change the meaning

    @property
    def operands(self) -> list[Expr]:
        return [x for x in self.inputs if x is not None]

    @property
    def named(self) -> dict[str, Expr]:
        return {name: x for name, x in zip(self.proto.input, self.inputs, strict=True) if x is not None}

    @property
    def output_positions(self) -> list[int]:
        """Of those that it has."""
        return [position for position, name in enumerate(self.proto.output) if name]

    @property
    def x(self) -> Expr:
        return self[0]

    def __getitem__(self, position: int) -> Expr:
        if (operand := self.optional(position)) is None:
            raise TypeCheckError(f"input {position} is missing")
        return operand

    def optional(self, position: int) -> Expr | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def moved(self, name: str) -> Expr | None:
        """The input that holds what was once an attribute."""
        names = opsets.moved_inputs(self.proto.op_type, self.opset)
        return self.optional(names.index(name) + 1) if name in names else None

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, or the constant input that took its place. Without a default, the schema's holds."""
        if (operand := self.moved(name)) is not None:
            expect(operand.op is CONST, f"{name} is not constant")
            return operand.attrs["value"].array().tolist()
        self.unread.discard(name)
        attribute = self.attributes.get(name)
        if (
            attribute is None
            and default is None
            and (schema := opsets.schema(self.proto.op_type, self.opset))
        ):
            attribute = opsets.signature(schema).defaults.get(name)
        if attribute is None or not attribute.type:
            return default
        value = helper.get_attribute_value(attribute)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def integers(self, name: str) -> list[int] | None:
        value = self.get(name)
        values = value if value is None or isinstance(value, list) else [value]
        expect(all(isinstance(item, int) for item in values or ()), f"{name} must be a list of integers")
        return values

    def vector(self, position: int) -> list[Size]:
        """What is known of the elements of an input that holds sizes."""
        known = self.sizes.vector(self[position])
        if known is None:
            raise TypeCheckError(f"the length of input {position} is not known")
        return known


def producer(x: Expr, op_type: str, sizes: Sizes) -> View | None:
    """The node of this type that computes `x`, if that is one of ONNX's own and passes through."""
    source = x.attrs["source"] if x.op in (ops.foreign, ops.opaque) and x.attrs["name"] == op_type else None
    if not isinstance(source, Source) or (proto := NodeProto.FromString(source.node)).domain:
        return None
    operands = iter(x.operands)
    return View(proto, [next(operands) if name else None for name in proto.input], source.opset, sizes)


def foreign(op_type: str, operands: Sequence[Expr], type: Type, opset: int, **attributes: Any) -> Expr:
    """A new node of one of ONNX's operators that only move elements or measure them."""
    proto = helper.make_node(op_type, [f"input{i}" for i in range(len(operands))], ["output0"], **attributes)
    return ops.foreign(
        operands, op_type, type, Source(proto.SerializeToString(), opset, moves=op_type != "Shape")
    )
