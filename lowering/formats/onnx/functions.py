"""Calls of a model's own functions. They pass through, and their bodies are read only for the results' types."""

from __future__ import annotations

from typing import TypeAlias

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from lowering.formats.onnx import graphs

Key: TypeAlias = tuple[str, str, str]  # a function's domain, name and overload


def key_of(function: FunctionProto) -> Key:
    return function.domain, function.name, function.overload


def called(node: NodeProto) -> Key:
    return node.domain, node.op_type, node.overload


def body_for(function: FunctionProto, call: NodeProto) -> GraphProto:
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
