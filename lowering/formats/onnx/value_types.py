"""ONNX's types as a program's, and back."""

from __future__ import annotations

from collections.abc import Callable

from onnx import TensorShapeProto, TypeProto, helper

from lowering.formats.onnx.tensors import CODES, DTYPES
from lowering.ir import dims
from lowering.ir.dims import Dim
from lowering.ir.types import TensorType, Type, UnknownType

_NO_NAMES = ("", "?", "-1", "None", "none", "unk", "unknown", "*", "dynamic")


def dimension_name(dim: TensorShapeProto.Dimension) -> str | None:
    """Exporters write `?` and the like for every unknown size, without meaning that they are equal."""
    return None if dim.dim_param in _NO_NAMES else str(dim.dim_param)


def fixed_size(dim: TensorShapeProto.Dimension) -> int | None:
    return int(dim.dim_value) if dim.HasField("dim_value") and dim.dim_value >= 0 else None


def read_type(proto: TypeProto, size: Callable[[TensorShapeProto.Dimension], Dim]) -> Type:
    dtype = declared_dtype(proto)
    if dtype is None or not proto.tensor_type.HasField("shape"):
        return UnknownType(dtype)
    return TensorType(tuple(map(size, proto.tensor_type.shape.dim)), dtype)


def declared_dtype(proto: TypeProto) -> str | None:
    return DTYPES.get(proto.tensor_type.elem_type)


def shapeless(proto: TypeProto) -> TypeProto:
    """The type with nothing known of a shape, nor of those of the tensors in a sequence or an optional."""
    copy = part = TypeProto()
    copy.CopyFrom(proto)
    while (kind := part.WhichOneof("value")) in ("sequence_type", "optional_type"):
        part = getattr(part, kind).elem_type
    if kind == "tensor_type":
        part.tensor_type.ClearField("shape")
    return copy


def public_name(dim: dims.Symbolic) -> str | None:
    return dim.name if dim.name and not dim.name.startswith(dims.ANONYMOUS) else None


def type_proto(type: Type, name: Callable[[dims.Symbolic], str | None] = public_name) -> TypeProto:
    if isinstance(type, TensorType):
        shape = [dim if isinstance(dim, int) else name(dim) for dim in type.shape]
        return helper.make_tensor_type_proto(CODES[type.dtype], shape)
    if isinstance(type, UnknownType) and type.dtype:
        return helper.make_tensor_type_proto(CODES[type.dtype], None)
    return TypeProto()
