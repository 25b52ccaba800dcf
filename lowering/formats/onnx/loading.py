"""Nodes that ONNX Runtime would refuse to load once it knows more about their operands.

It checks every node when it loads a model, also in a branch that is never taken, against the shapes and the
constants that it can work out. Resolving shape arithmetic shows it more. So all that leads up to such a node
stays as it was written, and the runtime knows no more than it did. A node may also fail together with others, as
the branches of an If do whose shapes differ, so the runtime is then asked about the model as a whole.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable

from onnx import GraphProto, ModelProto, TensorProto, helper

from lowering.errors import EqsatError
from lowering.formats.onnx import graphs, runtime
from lowering.formats.onnx.files import SMALLEST_EXTERNAL, Written
from lowering.formats.onnx.inference import is_small_constant, operand_types, small_constants
from lowering.formats.onnx.origin import Origin, Source
from lowering.formats.onnx.scope import Facts
from lowering.formats.onnx.tensors import is_external
from lowering.formats.onnx.value_types import shapeless
from lowering.formats.onnx.view import View
from lowering.ir.types import TensorType, Type


def note_if_rejected(node: View, source: Source, facts: Facts) -> None:
    """The runtime is asked, since its version of ONNX's inference is its own, and its kernels check more."""
    described = (
        x if x in facts.protos or is_small_constant(x) else _fixed_part(x.type) for x in node.operands
    )
    if (kind := (source, *described)) not in facts.verdicts:
        facts.verdicts[kind] = _is_rejected(node, facts)
    if facts.verdicts[kind]:
        facts.rejected.update(node.proto.output)


def _fixed_part(type: Type) -> Hashable:
    if not isinstance(type, TensorType):
        return type
    return type.dtype, *(dim if isinstance(dim, int) else None for dim in type.shape)


def _is_rejected(node: View, facts: Facts) -> bool:
    """Whether what is known of its operands' shapes and values keeps the node from loading."""
    types, opset = operand_types(node, facts.protos), facts.target.opset
    if types is None or not runtime.load_error([node.proto], opset, types, small_constants(node)):
        return False
    return not runtime.load_error(
        [node.proto], opset, {name: shapeless(type) for name, type in types.items()}
    )


def new_load_error(origin: Origin, written: Written) -> str | None:
    """Why a model does not load, if its source does."""
    small = [stored.whole() for stored in written.initializers if stored.size < SMALLEST_EXTERNAL]
    large = [stored.header for stored in written.initializers if stored.size >= SMALLEST_EXTERNAL]
    if (error := _load_error(origin, written.model, small, large)) is None:
        return None
    small, large = [], []
    for tensor in origin.model.graph.initializer:
        (large if is_external(tensor) or tensor.ByteSize() >= SMALLEST_EXTERNAL else small).append(tensor)
    return None if _load_error(origin, origin.model, small, large) else error


def _load_error(
    origin: Origin, model: ModelProto, small: list[TensorProto], large: list[TensorProto]
) -> str | None:
    """The large weights stand as inputs, so that they are not read."""
    light = graphs.without(model, "graph")
    light.graph.CopyFrom(graphs.without(model.graph, "initializer"))
    light.graph.initializer.extend(small)
    inputs = {value.name for value in light.graph.input}
    light.graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims[:]) for t in large if t.name not in inputs
    )
    library, folder = origin.options.custom_op_library, origin.path and origin.path.parent
    try:
        runtime.Session(light.SerializeToString(), optimized=False, threads=1, library=library, folder=folder)
    except EqsatError as error:
        return str(error)
    return None


def leading_to(graph: GraphProto, names: Iterable[str]) -> set[str]:
    """The names, and those of all values that they depend on, in any subgraph."""
    found, pending = {""}, list(names)
    sources: defaultdict[str, list[list[str]]] = defaultdict(list)
    for node in graphs.all_nodes(graph.node if pending else ()):
        bodies, given = graphs.subgraphs(node), list(node.input)
        read = [*given, *(value.name for body in bodies for value in body.output)]
        for name in node.output:
            sources[name].append(read)
        for value in (value for body in bodies for value in body.input):
            sources[value.name].append(given)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += (source for read in sources[name] for source in read)
    return found - {""}
