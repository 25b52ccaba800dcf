"""How ONNX's operators differ between opsets."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, defs, helper

from lowering.formats.onnx.graphs import STANDARD
from lowering.ir import dtypes
from lowering.ir.dtypes import Array

OLDEST = 7  # before it, broadcasting had other rules: every node of such a model passes through
PARTIAL_SHAPE = 15  # from which a Shape can give some of the sizes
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
TYPED_AS_DATA = ("min", "max", "value")  # those of them that have the dtype of the node's data


@cache
def schema(op_type: str, opset: int, domain: str = "") -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, opset, "" if domain in STANDARD else domain)
    except (defs.SchemaError, TypeError):
        return None


class Signature(NamedTuple):
    """What a schema says of a node's form. The schema itself builds each of these anew when asked."""

    inputs: range
    outputs: range
    attributes: Mapping[str, int]  # the type of each
    required: tuple[str, ...]
    defaults: Mapping[str, AttributeProto]


@cache
def signature(schema: defs.OpSchema) -> Signature:
    attributes: Any = schema.attributes.items()
    return Signature(
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        {name: int(each.type) for name, each in attributes},
        tuple(name for name, each in attributes if each.required),
        {name: each.default_value for name, each in attributes},
    )


@cache
def least_ir_version(opset: int) -> int:
    """From 4 on, an initializer need not be an input."""
    return max(4, int(helper.find_min_ir_version_for([helper.make_opsetid("", opset)], ignore_unknown=True)))


def moved_inputs(op_type: str, opset: int) -> tuple[str, ...]:
    since, names = MOVED.get(op_type, (0, ()))
    return names if opset >= since else ()


def as_input(name: str, value: Any, dtype: str) -> Array:
    """A former attribute's value. `dtype` is that of the node's data."""
    if name in TYPED_AS_DATA:
        return np.asarray(value, dtypes.numpy_dtype(dtype))
    return np.asarray([value] if name == "k" else value, np.float32 if name == "ratio" else np.int64)
