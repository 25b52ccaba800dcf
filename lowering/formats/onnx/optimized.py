"""The graph that ONNX Runtime makes of a model, and the nodes that it fuses on the way."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from onnx import ModelProto, NodeProto, TensorProto, helper, load

from lowering.formats.onnx.files import Written
from lowering.formats.onnx.graphs import all_nodes, without
from lowering.formats.onnx.runtime import save_optimized
from lowering.formats.onnx.tensors import is_external
from lowering.scratch import scratch_folder

_SMALLEST_HOLLOW = 4096  # bytes; what a fusion asks of a larger constant is its shape
_ZEROS = "zeros"
# What the runtime puts around its kernels, or only spells another way.
_GLUE = ("Cast", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Constant", "Split", "Squeeze", "Unsqueeze")


@dataclass(frozen=True)
class Fusion:
    kernel: str
    output: str
    values: tuple[str, ...]  # of the model's nodes that it stands for


@dataclass(frozen=True)
class Optimized:
    kernels: Counter[str]
    fusions: Mapping[str, Fusion]  # by their outputs


def optimized(written: Written, library: str | Path | None) -> Optimized:
    """Large weights become zeros in one sparse file, so that asking costs little even for a large model."""
    model, longest = without(written.model), 0
    for stored in written.initializers:
        header, size = stored.header, stored.size
        if size < _SMALLEST_HOLLOW:
            model.graph.initializer.append(stored.whole())
            continue
        hollow = model.graph.initializer.add(
            name=header.name, dims=header.dims, data_type=header.data_type, data_location=TensorProto.EXTERNAL
        )
        hollow.external_data.add(key="location", value=_ZEROS)
        hollow.external_data.add(key="length", value=str(size))
        longest = max(longest, size)
    with scratch_folder() as folder:
        with (folder / _ZEROS).open("wb") as zeros:
            zeros.truncate(longest)
        # What reading has left to fold is large, such as the transpose of a tied embedding.
        result = _saved(model, folder, library, folds=False)
    old, new = (_producers(each) for each in (model, result))
    constants = {tensor.name for each in (model, result) for tensor in each.graph.initializer}
    boundary = old.keys() & new.keys() | constants
    fusions = {}
    for name in filter(new.__contains__, old):
        parts, kernels = _cone(name, old, boundary), _cone(name, new, boundary)
        known = {*_GLUE, *(node.op_type for node in parts.values())}
        made = [node.op_type for node in kernels.values() if node.op_type not in known]
        if made and sum(node.op_type != "Constant" for node in parts.values()) > 1:
            fusions[name] = Fusion(made[0], name, tuple(parts))
    return Optimized(Counter(node.op_type for node in all_nodes(result.graph.node)), fusions)


def source_kernels(source: ModelProto, library: str | Path | None) -> Counter[str]:
    """Of a model as its author saved it. Large weights become inputs, so that none is read or folded."""
    model = without(source, "graph")
    model.graph.CopyFrom(without(source.graph, "initializer"))
    inputs = {value.name for value in model.graph.input}
    for tensor in source.graph.initializer:
        if not is_external(tensor) and (len(tensor.dims) < 2 or math.prod(tensor.dims) < _SMALLEST_HOLLOW):
            model.graph.initializer.append(tensor)
        elif tensor.name not in inputs:
            model.graph.input.append(
                helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )
    with scratch_folder() as folder:
        return Counter(
            node.op_type for node in all_nodes(_saved(model, folder, library, folds=True).graph.node)
        )


def _saved(model: ModelProto, folder: Path, library: str | Path | None, *, folds: bool) -> ModelProto:
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    save_optimized(folder / "model.onnx", folder / "optimized.onnx", library, folds=folds)
    return load(folder / "optimized.onnx", load_external_data=False)


def _producers(model: ModelProto) -> dict[str, NodeProto]:
    return {name: node for node in all_nodes(model.graph.node) for name in node.output if name}


def _cone(name: str, producers: Mapping[str, NodeProto], boundary: set[str]) -> dict[str, NodeProto]:
    """The nodes behind a value, as far as the values that both graphs have."""
    cone, pending = {}, [name]
    for value in pending:
        if value not in cone:
            cone[value] = producers[value]
            pending += [x for x in cone[value].input if x in producers and x not in boundary]
    return cone
