"""What a node of a snapshot is to ONNX Runtime, whether it is a record or is only passed through."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from lowering.egraph.snapshot import Node, Value
from lowering.ir.types import TensorType, leaves

RESIZES = ("image.interpolate", "image.interpolate_like", "Resize", "Upsample")
_LONGEST_LIST = 64  # elements of an operand that stands for an attribute


def shape_of(value: Value) -> tuple[int, ...]:
    """At the typical sizes. What is no tensor counts as a scalar."""
    return getattr(value.type, "shape", ())


def has_shape(value: Value) -> bool:
    """Whether it is a tensor of a known rank, or a tuple of them."""
    type = value.type
    return isinstance(type, TensorType) or all(isinstance(leaf, TensorType) for leaf in leaves(type))


def dtype_of(value: Value) -> str:
    return value.type.dtype if isinstance(value.type, TensorType) else ""


def number_in(value: Value) -> float | None:
    """The element of a constant that has just one."""
    if value.source is None or not value.is_constant or value.elements != 1:
        return None
    return float(value.source.attrs["value"].array().reshape(()))


def name_of(node: Node) -> str:
    """The record's name, or ONNX's for a node that is passed through."""
    return str(node.attrs["name"]) if "source" in node.attrs else node.op.name


@lru_cache(maxsize=1024)
def _attributes(serialized: bytes) -> Mapping[str, Any]:
    from onnx import AttributeProto, NodeProto, helper

    plain = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.STRING)
    given = NodeProto.FromString(serialized).attribute
    values = {each.name: helper.get_attribute_value(each) for each in given if each.type in plain}
    return {k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in values.items()}


def attribute(node: Node, name: str, default: Any, position: int | None = None) -> Any:
    """`position` is that of the operand that took the attribute's place in later opsets."""
    serialized = getattr(node.attrs.get("source"), "node", None)
    attrs = node.attrs if serialized is None else _attributes(serialized)
    if name not in attrs and position is not None and position < len(node.operands):
        x = node.operands[position]
        if x.source is not None and x.is_constant and x.elements <= _LONGEST_LIST:
            return x.source.attrs["value"].array().ravel().tolist()
    return attrs.get(name, default)


class Resizing(NamedTuple):
    mode: str  # nearest, linear or cubic
    factors: tuple[float, ...]  # of the axes after the channels
    repeats: bool  # each element is repeated in place, as in the first opsets
    can_block: bool


def resizing(node: Node) -> Resizing:
    before, after = shape_of(node.operands[0]), shape_of(node.value)
    factors = tuple(new / max(old, 1) for old, new in zip(before[2:], after[2:], strict=False))
    early = getattr(node.attrs.get("source"), "opset", 11) < 11
    mode = attribute(node, "method", None) or attribute(node, "mode", "nearest")
    mode = mode.removesuffix("_neighbor")
    coordinates = attribute(node, "coordinate_transformation_mode", "asymmetric" if early else "half_pixel")
    floors = early or attribute(node, "rounding_method", attribute(node, "nearest_mode", "")) == "floor"
    repeats = mode == "nearest" and coordinates == "asymmetric" and floors
    whole = before[:2] == after[:2] and all(factor >= 1 and factor.is_integer() for factor in factors)
    mixes = mode == "linear" and coordinates in ("asymmetric", "align_corners", "half_pixel")
    known = all(x.is_constant for x in node.operands[1:]) and node.attrs.get("size") is None
    return Resizing(mode, factors, repeats, whole and known and (repeats or mixes))
