"""How ONNX's operators differ between opsets, and how to raise a node to a later one."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from onnx import NodeProto, defs, helper

from lowering.errors import EqsatError
from lowering.formats.onnx.graphs import STANDARD, describe, without
from lowering.formats.onnx.tensors import as_tensor
from lowering.ir import dtypes
from lowering.ir.dtypes import Array

OLDEST = 7  # before it, broadcasting had other rules: every node of such a model passes through
NEWEST = int(defs.onnx_opset_version())

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
# Attributes that became inputs: the opset in which they did, and the inputs that follow the first.
MOVED: dict[str, tuple[int, tuple[str, ...]]] = {
    "Slice": (10, ("starts", "ends", "axes", "steps")),
    "TopK": (10, ("k",)),
    "Clip": (11, ("min", "max")),
    "Pad": (11, ("pads", "value", "axes")),
    "Dropout": (12, ("ratio", "training_mode")),
    "Split": (13, ("split",)),
    "DFT": (20, ("dft_length", "axis")),
    **dict.fromkeys(("Squeeze", "Unsqueeze", "ReduceSum"), (13, ("axes",))),
    **{f"Reduce{name}": (18, ("axes",)) for name in _REDUCTIONS},
}


@cache
def schema(op_type: str, opset: int, domain: str = "") -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, opset, "" if domain in STANDARD else domain)
    except (defs.SchemaError, TypeError):
        return None


def least_ir_version(opset: int) -> int:
    """From 4 on, an initializer need not be an input."""
    return max(4, int(helper.find_min_ir_version_for([helper.make_opsetid("", opset)], ignore_unknown=True)))


def moved_inputs(op_type: str, opset: int) -> tuple[str, ...]:
    since, names = MOVED.get(op_type, (0, ()))
    return names if opset >= since else ()


def as_input(name: str, value: Any, dtype: str) -> Array:
    """A former attribute's value. `dtype` is that of the node's data."""
    if name in ("min", "max", "value"):
        return np.asarray(value, dtypes.numpy_dtype(dtype))
    return np.asarray([value] if name == "k" else value, np.float32 if name == "ratio" else np.int64)


@dataclass
class _Upgrade:
    """A node being raised, with the nodes that it then needs around it."""

    node: NodeProto
    dtype: str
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

    def constant(self, array: Array) -> str:
        return self.add("Constant", value=as_tensor(array))

    def require(self, condition: object, cause: str) -> None:
        if not condition:
            raise EqsatError(f"cannot raise the opset of {describe(self.node)}: {cause}")


def _move_attributes(up: _Upgrade) -> None:
    for position, name in enumerate(MOVED[up.node.op_type][1], 1):
        if (value := up.take(name)) is not None:
            up.node.input.extend([""] * (position - len(up.node.input)))
            up.node.input.append(up.constant(as_input(name, value, up.dtype)))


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
    if axis != -1:
        shape, flat = up.add("Shape", up.node.input[0]), next(up.names)
        up.node.input[0] = up.add("Flatten", up.node.input[0], axis=axis)
        up.after.append(helper.make_node("Reshape", [flat, shape], [up.node.output[0]]))
        up.node.output[0] = flat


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
    **{(name, 13): _flatten_around for name in ("Softmax", "LogSoftmax", "Hardmax")},
    ("BatchNormalization", 14): _one_output,
    ("RoiAlign", 16): lambda up: up.put(coordinate_transformation_mode="output_half_pixel"),
    ("Split", 18): _count_outputs,
    ("GridSample", 20): _grid_sample,
    ("DFT", 20): lambda up: up.put(axis=up.take("axis", 1)),
    ("GroupNormalization", 21): lambda up: up.require(False, "its scale is one a group, not one a channel"),
}


def upgraded(
    node: NodeProto, old: int, new: int, dtype: str | None = None, last_input: Array | None = None
) -> list[NodeProto]:
    """Nodes of opset `new` that compute the same. `last_input` is that input's value, if it is constant."""
    names = (f"{node.output[0]}/opset{new}_{i}" for i in itertools.count())
    up = _Upgrade(without(node), dtype or "float32", names)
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
    for attribute in up.node.attribute:
        gone = (
            found is None or attribute.name not in found.attributes or attribute.s == b"tf_half_pixel_for_nn"
        )
        up.require(not gone, f"opset {new} does not have its {attribute.name}")
    return [*up.before, up.node, *up.after]
