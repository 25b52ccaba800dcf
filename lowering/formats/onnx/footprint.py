"""The size of a source model, which limits how far its constants may grow."""

from __future__ import annotations

import math
from pathlib import Path
from typing import NamedTuple

from onnx import ModelProto, TensorProto

from lowering.formats.onnx import graphs
from lowering.formats.onnx.tensors import DTYPES, is_external, read_tensor
from lowering.ir import dtypes


class Footprint(NamedTuple):
    external: bool  # whether it has external data
    file_bytes: int
    weight_bytes: int  # what the elements take as arrays, which is how they are written


def footprint(model: ModelProto, path: Path | None) -> Footprint:
    folder, graph = path and path.parent, model.graph
    holders = [node for node in graph.node if node.attribute]
    tensors = [*graph.initializer, *graphs.held_tensors(holders)]
    listed = (a for node in graphs.all_nodes(holders) if node.op_type == "Constant" for a in node.attribute)
    literals = sum(
        4 * (a.HasField("f") + len(a.floats)) + 8 * (a.HasField("i") + len(a.ints)) for a in listed
    )
    regions = {str(tensor.external_data): tensor for tensor in tensors if is_external(tensor)}
    return Footprint(
        bool(regions),
        (path.stat().st_size if path else _message_bytes(model))
        + sum(_bytes(t, folder) for t in regions.values()),
        literals + sum(_bytes(tensor, folder) for tensor in tensors),
    )


def _message_bytes(model: ModelProto) -> int:
    """Measured in parts, since protobuf cannot measure 2 GB at once."""
    graph = model.graph
    rest = graphs.without(model, "graph").ByteSize() + graphs.without(graph, "node", "initializer").ByteSize()
    return int(rest + sum(n.ByteSize() for n in graph.node) + sum(t.ByteSize() for t in graph.initializer))


def _bytes(tensor: TensorProto, folder: Path | None) -> int:
    if tensor.data_type in DTYPES:
        return max(math.prod(map(int, tensor.dims)), 0) * dtypes.width(DTYPES[tensor.data_type])
    return read_tensor(tensor, tensor.name, folder).size if is_external(tensor) else int(tensor.ByteSize())
