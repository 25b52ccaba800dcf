"""Calls of a model's own functions. They pass through, and their bodies are read only for the results' types."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto

from lowering.errors import EqsatError
from lowering.formats.onnx import graphs
from lowering.formats.onnx.scope import Scope
from lowering.formats.onnx.value_types import declared_dtype
from lowering.formats.onnx.view import View
from lowering.ir.types import Type, UnknownType
from lowering.limits import MAX_NESTING, MAX_NODES

if TYPE_CHECKING:
    from lowering.formats.onnx.reader import Reader

Key: TypeAlias = tuple[str, str, str]  # a function's domain, name and overload


def key_of(function: FunctionProto) -> Key:
    return function.domain, function.name, function.overload


class Functions:
    def __init__(self, defined: Iterable[FunctionProto]) -> None:
        self._defined = {key_of(function): function for function in defined}
        self._nodes_read = 0
        self.open: list[Key] = []  # those being read, the outermost first
        # For the nodes of each function, by their first output: the dtypes that its calls give their data.
        self.dtypes: dict[Key, defaultdict[str, set[str | None]]] = {}

    def called_by(self, node: NodeProto) -> FunctionProto | None:
        return self._defined.get((node.domain, node.op_type, node.overload)) if self._defined else None

    def result_types(
        self, reader: Reader, function: FunctionProto, node: View, declared: list[TypeProto]
    ) -> list[Type]:
        key, facts = key_of(function), reader.facts
        unknown: list[Type] = [UnknownType(declared_dtype(type)) for type in declared]
        outputs = [own for own, name in zip(function.output, node.proto.output, strict=False) if name]
        if len(outputs) < len(declared):
            raise EqsatError(f"{graphs.describe(node.proto)} has more outputs than its function")
        self.dtypes.setdefault(key, defaultdict(set))
        self._nodes_read += len(function.node)
        if key in self.open or len(self.open) >= MAX_NESTING or self._nodes_read > MAX_NODES:
            facts.endless = True
            return unknown
        given = {own: x for own, x in zip(function.input, node.inputs, strict=False) if x is not None}
        scope = Scope(facts)
        scope.members.update(given.values())
        self.open.append(key)
        with reader.trial(graphs.opsets_of(function)) as rejected:
            results = reader.graph(_body_for(function, node.proto), scope, ChainMap(given), outputs)
        self.open.pop()
        facts.rejected.update(node.proto.output if rejected else ())
        return [
            other if x.type == UnknownType() else x.type for x, other in zip(results, unknown, strict=True)
        ]


def _body_for(function: FunctionProto, call: NodeProto) -> GraphProto:
    """The function's nodes with the call's attributes, and without the inputs that the call leaves out."""
    given = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    absent = set(function.input) - {
        own for own, name in zip(function.input, call.input, strict=False) if name
    }
    body = GraphProto(name=function.name, node=function.node, value_info=function.value_info)
    for node in list(graphs.all_nodes(body.node)):
        node.input[:] = ["" if name in absent else name for name in node.input]
        for index, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in given:
                attribute.CopyFrom(_renamed(given[attribute.ref_attr_name], attribute.name))
            elif attribute.ref_attr_name:
                del node.attribute[index]
    return body


def _renamed(attribute: AttributeProto, name: str) -> AttributeProto:
    copy = graphs.without(attribute)
    copy.name = name
    return copy
