"""Walking and ordering ONNX's own messages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, MutableSequence
from typing import Any, NamedTuple, TypeVar

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from lowering.errors import EqsatError

STANDARD = ("", "ai.onnx")
QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_Message = TypeVar("_Message", bound=Any)


def without(message: _Message, *fields: str) -> _Message:
    """A copy that lacks some fields, made without touching them: they may hold gigabytes."""
    kept = (f for f in message.DESCRIPTOR.fields if f.name not in fields)
    present = (f.name for f in kept if not f.has_presence or message.HasField(f.name))
    copy: _Message = type(message)(**{name: getattr(message, name) for name in present})
    return copy


def opsets_of(message: ModelProto | FunctionProto) -> dict[str, int]:
    return {"" if entry.domain in STANDARD else entry.domain: entry.version for entry in message.opset_import}


def emptied(graph: GraphProto) -> GraphProto:
    return without(graph, "node", "initializer", "sparse_initializer", "value_info")


def interface(graph: GraphProto, owner: NodeProto) -> GraphProto:
    """A subgraph's inputs and outputs. Until IR version 4, its initializers had to be listed as inputs too."""
    header = emptied(graph)
    if len(graph.input) != (0 if owner.op_type == "If" else len(owner.input)):
        keep(header.input, {v.name for v in graph.input} - {tensor.name for tensor in graph.initializer})
    return header


def keep(values: MutableSequence[ValueInfoProto], names: set[str]) -> None:
    for index in reversed(range(len(values))):
        if values[index].name not in names:
            del values[index]


def subgraphs(node: NodeProto) -> list[GraphProto]:
    attributes = node.attribute
    return [g for a in attributes for g in ([a.g] if a.HasField("g") else a.graphs)] if attributes else []


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def count_nodes(model: ModelProto) -> int:
    """Subgraphs count, and Constant nodes do not."""
    return sum(node.op_type != "Constant" for node in all_nodes(model.graph.node))


def held_tensors(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    """The tensors in the nodes' attributes and subgraphs."""
    for node in all_nodes(nodes):
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        for graph in subgraphs(node):
            yield from graph.initializer


def describe(node: NodeProto) -> str:
    return f"{node.op_type} node {node.name or next(iter(node.output), '')!r}"


class Wiring(NamedTuple):
    """A node, with what is asked of it again and again: a message's fields are slow to read."""

    proto: NodeProto
    op_type: str
    inputs: list[str]
    outputs: list[str]
    reads: list[str]  # its inputs, and the values that its subgraphs capture


def wiring(node: NodeProto) -> Wiring:
    inputs = node.input[:]
    names = list(filter(None, inputs))
    for graph in subgraphs(node):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(sparse.values.name for sparse in graph.sparse_initializer)
        own.update(name for inner in graph.node for name in inner.output)
        used = [
            *(name for inner in graph.node for name in wiring(inner).reads),
            *(v.name for v in graph.output),
        ]
        names += [name for name in used if name not in own]
    return Wiring(node, node.op_type, inputs, node.output[:], names)


def needed_nodes(graph: GraphProto, outputs: Iterable[str]) -> list[Wiring]:
    """The nodes that the outputs depend on, operands first, and otherwise in the file's order."""
    nodes = list(map(wiring, graph.node))
    producer: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if producer.setdefault(name, index) != index:
                raise EqsatError(f"two nodes compute {name!r}")
    operands: dict[int, list[int]] = {}
    pending = [producer[name] for name in outputs if name in producer]
    while pending:
        if (index := pending.pop()) not in operands:
            operands[index] = [producer[name] for name in nodes[index].reads if name in producer]
            pending += operands[index]
    if all(max(earlier, default=-1) < index for index, earlier in operands.items()):
        return [nodes[index] for index in sorted(operands)]
    order: dict[int, None] = {}
    entered: set[int] = set()
    stack = [(index, False) for index in sorted(operands, reverse=True)]
    while stack:
        index, finished = stack.pop()
        if finished:
            order[index] = None
        elif index not in order:
            if index in entered:
                raise EqsatError(f"{describe(nodes[index].proto)} depends on its own result")
            entered.add(index)
            stack += [(index, True), *((operand, False) for operand in operands[index])]
    return [nodes[index] for index in order]


def quantized_values(nodes: list[Wiring], weights: set[str]) -> set[str]:
    """The results of nodes that a runtime fuses with the quantization around them, if left as they are.

    Such a node reads a dequantized weight, or leads from a dequantized value to a quantized one.
    """
    if not any(node.op_type == DEQUANTIZE for node in nodes):
        return set()
    quantized = {name for node in nodes if node.op_type == QUANTIZE for name in node.inputs[:1]}
    clips = [
        node for node in nodes if node.op_type in ("Relu", "Clip") and quantized.intersection(node.outputs)
    ]
    quantized.update(name for node in clips for name in node.inputs[:1])
    stored = set(weights)
    dequantized: dict[str, bool] = {}
    grouped: set[str] = set()
    for node in nodes:
        of_weight = stored.issuperset(node.inputs[:1])
        read = [dequantized[name] for name in node.inputs if name in dequantized]
        if node.op_type == DEQUANTIZE:
            dequantized.update(dict.fromkeys(node.outputs, of_weight))
        elif node.op_type in ("Constant", QUANTIZE) and of_weight:
            stored.update(node.outputs)
        elif any(read) or (read and quantized.intersection(node.outputs)):
            grouped.update(node.outputs)
    return grouped.union(*(node.outputs for node in clips if grouped.intersection(node.inputs)))


def shared_values(nodes: list[Wiring], weights: set[str]) -> set[str]:
    """The values that several nodes read, of which at least one cannot be folded away."""
    constants = set(weights)
    read: list[str] = []
    lasting: set[str] = set()
    for node in nodes:
        names = set(node.reads)
        read += names
        if names <= constants:
            constants.update(node.outputs)
        elif node.op_type != "If":
            lasting |= names
    readers = Counter(read)
    return {name for name in lasting if readers[name] > 1}
