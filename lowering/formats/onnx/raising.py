"""Raising nodes to a later opset, with the meaning that they had."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, MutableSequence, Set
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto, helper

from lowering.errors import EqsatError
from lowering.formats.onnx import functions, graphs, runtime
from lowering.formats.onnx.graphs import STANDARD, describe, without
from lowering.formats.onnx.opsets import MOVED, OLDEST, TYPED_AS_DATA, as_input, least_ir_version, schema
from lowering.formats.onnx.tensors import as_tensor
from lowering.ir.dtypes import Array


@dataclass
class _Upgrade:
    """A node being raised, with the nodes that it then needs around it."""

    node: NodeProto
    opset: int  # the one that it is raised to
    dtype: str | None  # of its data
    names: Iterator[str]
    before: list[NodeProto] = field(default_factory=list)
    after: list[NodeProto] = field(default_factory=list)

    def take(self, name: str, default: Any = None) -> Any:
        for index, attribute in enumerate(self.node.attribute):
            if attribute.name == name:
                self.require(not attribute.ref_attr_name, f"its {name} is a function's parameter")
                value = helper.get_attribute_value(attribute)
                del self.node.attribute[index]
                return value.decode() if isinstance(value, bytes) else value
        return default

    def put(self, **attributes: Any) -> None:
        self.node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        self.before.append(helper.make_node(op_type, inputs, [next(self.names)], **attributes))
        return str(self.before[-1].output[0])

    def then(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        self.after.append(helper.make_node(op_type, inputs, [next(self.names)], **attributes))
        return str(self.after[-1].output[0])

    def constant(self, array: Array) -> str:
        return self.add("Constant", value=as_tensor(array))

    def require(self, condition: object, cause: str) -> None:
        if not condition:
            raise EqsatError(f"cannot raise the opset of {describe(self.node)}: {cause}")


def _move_attributes(up: _Upgrade) -> None:
    for position, name in enumerate(MOVED[up.node.op_type][1], 1):
        value = up.take(name)
        if value is not None and (name, str(value)) != ("value", "0.0"):  # a Pad's default needs no dtype
            up.node.input.extend([""] * (position - len(up.node.input)))
            given = up.constant(as_input(name, value, up.dtype or "float32"))
            if name in TYPED_AS_DATA and up.dtype is None:
                up.require(
                    up.opset >= 15, f"the dtype of its {name} is not known; from opset 15 on, it need not be"
                )
                given = up.add("CastLike", given, up.node.input[0])
            up.node.input.append(given)


def _renamed(op_type: str) -> Callable[[_Upgrade], None]:
    return lambda up: setattr(up.node, "op_type", op_type)


def _upsample(up: _Upgrade) -> None:
    if (scales := up.take("scales")) is not None:
        up.node.input.append(up.constant(np.asarray(scales, np.float32)))


def _resize(up: _Upgrade) -> None:
    """Nearest-neighbour sampling rounded down when enlarging and up when shrinking; see `upgraded`."""
    up.node.input.insert(1, up.constant(np.zeros(0, np.float32)))
    up.put(coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def _flatten_around(up: _Upgrade) -> None:
    """The softmax family worked on all axes from `axis` on."""
    axis = up.take("axis", 1)
    up.put(axis=-1)
    if axis == -1:
        return
    shape, result = up.add("Shape", up.node.input[0]), up.node.output[0]
    up.node.input[0] = up.add("Flatten", up.node.input[0], axis=axis)
    flat = up.node.output[0] = next(up.names)
    if up.opset >= 14:
        up.then("Reshape", flat, shape, allowzero=1)
    else:  # Reshape cannot make an axis empty, but Expand can. The leading axis is empty if any is.
        first, ones = up.constant(np.asarray([-1])), up.add("Max", shape, up.constant(np.asarray(1)))
        stacked = up.then("Reshape", flat, up.add("Concat", first, ones, axis=0))
        up.then("Expand", up.then("ReduceSum", stacked, up.constant(np.asarray([0])), keepdims=0), shape)
    up.after[-1].output[0] = result


def _empty_mask(up: _Upgrade) -> None:
    """Outside training, ONNX Runtime gave a mask that is false throughout; from opset 12 on it is true."""
    if any(up.node.output[1:]):
        mask, up.node.output[1] = up.node.output[1], next(up.names)
        up.after.append(helper.make_node("Not", up.node.output[1:], [mask]))


def _count_outputs(up: _Upgrade) -> None:
    if not any(up.node.input[1:]):
        up.put(num_outputs=len(up.node.output))


def _grid_sample(up: _Upgrade) -> None:
    up.put(mode=up.take("mode", "bilinear").removeprefix("bi"))


def _one_output(up: _Upgrade) -> None:
    up.require(not any(up.node.output[1:]), "its further outputs changed their meaning")


# The changes of meaning other than moved attributes, by the opset that made them.
_CHANGES: dict[tuple[str, int], Callable[[_Upgrade], None]] = {
    ("Upsample", 9): _upsample,
    ("Scan", 9): lambda up: up.require(False, "it has a batch axis"),
    ("BatchNormalization", 9): lambda up: up.require(up.take("spatial", 1), "it is not spatial"),
    ("Upsample", 10): _renamed("Resize"),
    ("Dropout", 10): _one_output,
    ("Resize", 11): _resize,
    ("Scatter", 11): _renamed("ScatterElements"),
    ("Dropout", 12): _empty_mask,
    **{(name, 13): _flatten_around for name in ("Softmax", "LogSoftmax", "Hardmax")},
    ("BatchNormalization", 14): _one_output,
    ("RoiAlign", 16): lambda up: up.put(coordinate_transformation_mode="output_half_pixel"),
    ("Split", 18): _count_outputs,
    ("GridSample", 20): _grid_sample,
    ("DFT", 20): lambda up: up.put(axis=up.take("axis", 1)),
    ("GroupNormalization", 21): lambda up: up.require(False, "its scale is one a group, not one a channel"),
}


def upgraded(
    node: NodeProto, old: int, new: int, dtype: str | None, last_input: Array | None = None
) -> list[NodeProto]:
    """Nodes of opset `new` that compute the same. `last_input` is that input's value, if it is constant."""
    names = (f"{max(node.output)}/opset{new}_{i}" for i in itertools.count())
    up = _Upgrade(without(node), new, dtype, names)
    then = schema(node.op_type, OLDEST)
    up.require(then is None or then.since_version <= old, f"it changed before opset {OLDEST}")
    if node.op_type == "Resize" and old < 11 <= new:
        linear = any(attribute.s == b"linear" for attribute in node.attribute)
        enlarges = last_input is not None and bool(np.all(last_input >= 1))
        up.require(
            linear or enlarges, "it may shrink by nearest neighbours, which later opsets round otherwise"
        )
    for opset in range(old + 1, new + 1):
        if change := _CHANGES.get((up.node.op_type, opset)):
            change(up)
        if MOVED.get(up.node.op_type, (0,))[0] == opset:
            _move_attributes(up)
    found = schema(up.node.op_type, new)
    up.require(found and not found.deprecated, f"opset {new} does not have it")
    lacking = runtime.has_operator(node.op_type, old) and not runtime.has_operator(up.node.op_type, new)
    up.require(not lacking, f"ONNX Runtime does not have it in opset {new}")
    for attribute in up.node.attribute:
        gone = (
            found is None or attribute.name not in found.attributes or attribute.s == b"tf_half_pixel_for_nn"
        )
        up.require(not gone, f"opset {new} does not have its {attribute.name}")
    return [*up.before, up.node, *up.after]


def expect_loadable(
    node: NodeProto, old: int, raised: list[NodeProto], new: int, types: Mapping[str, TypeProto]
) -> None:
    """Refuses where the runtime's kernel for the later version takes fewer element types."""
    if graphs.subgraphs(node):
        return
    if (error := runtime.load_error(raised, new, types)) and not runtime.load_error([node], old, types):
        raise EqsatError(f"cannot raise the opset of {describe(node)} to {new}: {error}")


def expect_opset(old: int, new: int) -> None:
    if not old <= new <= runtime.newest_opset():
        raise EqsatError(
            f"the opset can be from the model's own, {old}, up to {runtime.newest_opset()}, "
            f"the last that ONNX Runtime loads, not {new}"
        )


def raise_header(
    header: ModelProto, old: int, new: int, seen: Mapping[functions.Key, Mapping[str, Set[str | None]]]
) -> None:
    """`seen` has, for the nodes of each function by their first output, the dtypes that its calls give their data."""
    header.ir_version = max(header.ir_version, least_ir_version(new))
    if not any(entry.domain in STANDARD for entry in header.opset_import):
        header.opset_import.add(domain="")
    for function in header.functions:
        own = graphs.opsets_of(function).get("", old)
        _raise_nodes(function.node, own, new, seen.get(functions.key_of(function)))
    for entry in (*header.opset_import, *(e for function in header.functions for e in function.opset_import)):
        if entry.domain in STANDARD:
            entry.version = new


def _raise_nodes(
    nodes: MutableSequence[NodeProto], old: int, new: int, seen: Mapping[str, Set[str | None]] | None
) -> None:
    """`seen` is None for a function that nothing calls, in which any dtype will do."""
    raised = []
    for node in nodes:
        for graph in graphs.subgraphs(node):
            _raise_nodes(graph.node, old, new, seen)
        dtypes = {"float32"} if seen is None else seen.get(next(iter(node.output), ""), set())
        dtype = next(iter(dtypes)) if len(dtypes) == 1 else None
        raised += upgraded(node, old, new, dtype) if node.domain in STANDARD else [without(node)]
    del nodes[:]
    nodes.extend(raised)
