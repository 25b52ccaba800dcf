"""The size of a source model, which limits how far its constants may grow."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path

from onnx import ModelProto, TensorProto

from lowering.formats.onnx import graphs
from lowering.formats.onnx.tensors import DTYPES, is_external, read_tensor
from lowering.ir import dtypes


def file_bytes(model: ModelProto, path: Path | None) -> int:
    """With the external data. A message is measured in parts, since protobuf cannot measure 2 GB at once."""
    if path is not None:
        regions = {str(tensor.external_data): tensor for tensor in _tensors(model) if is_external(tensor)}
        return path.stat().st_size + sum(_element_bytes(tensor, path.parent) for tensor in regions.values())
    graph = model.graph
    rest = graphs.without(model, "graph").ByteSize() + graphs.without(graph, "node", "initializer").ByteSize()
    return int(
        rest + sum(node.ByteSize() for node in graph.node) + sum(t.ByteSize() for t in graph.initializer)
    )


def weight_bytes(model: ModelProto, folder: Path | None) -> int:
    """What the elements take as arrays, which is how they are written."""
    constants = (node for node in graphs.all_nodes(model.graph.node) if node.op_type == "Constant")
    listed = (a for node in constants for a in node.attribute)
    literals = sum(
        4 * (a.HasField("f") + len(a.floats)) + 8 * (a.HasField("i") + len(a.ints)) for a in listed
    )
    return int(literals) + sum(_element_bytes(tensor, folder) for tensor in _tensors(model))


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    yield from graphs.held_tensors(model.graph.node)


def _element_bytes(tensor: TensorProto, folder: Path | None) -> int:
    if tensor.data_type in DTYPES:
        return max(math.prod(map(int, tensor.dims)), 0) * dtypes.width(DTYPES[tensor.data_type])
    return read_tensor(tensor, tensor.name, folder).size if is_external(tensor) else int(tensor.ByteSize())
