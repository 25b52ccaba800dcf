"""Tensors as files store them, read only when their elements are needed."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from lowering.errors import EqsatError
from lowering.external_data import entry, is_blob, real
from lowering.formats.onnx.graphs import held_tensors, without
from lowering.ir import dtypes
from lowering.ir.constant import Constant
from lowering.ir.dtypes import Array
from lowering.ir.ranges import ANYTHING, Range
from lowering.ir.types import TensorType

# ONNX's own conversions from and to NumPy know bfloat16 only from version 1.19 on.
_ONNX_NAMES = {"float32": "FLOAT", "float64": "DOUBLE"}
CODES = {name: int(getattr(TensorProto, _ONNX_NAMES.get(name, name.upper()))) for name in dtypes.DTYPES}
DTYPES = {code: name for name, code in CODES.items()}


@dataclass(frozen=True, eq=False)
class Stored:
    """A tensor to write: its message, and apart from it the raw bytes, unless the message lists them."""

    header: TensorProto
    size: int = 0
    read: Callable[[], Array] | None = None

    @cached_property
    def range(self) -> Range:
        weight = as_weight(self)
        return ANYTHING if weight is None else weight.range

    def whole(self) -> TensorProto:
        tensor = without(self.header)
        if self.read is not None:
            tensor.raw_data = self.read().tobytes()
        return tensor


class Weight(Constant):
    """A constant that remembers its name and description."""

    def __init__(self, header: TensorProto, load: Callable[[], Array]) -> None:
        super().__init__(TensorType(tuple(header.dims), DTYPES[header.data_type]), load)
        self.header = header


def is_external(tensor: TensorProto) -> bool:
    return bool(tensor.data_location == TensorProto.EXTERNAL)


def read_tensor(tensor: TensorProto, name: str, folder: Path | None) -> Stored:
    if min(tensor.dims, default=0) < 0:
        raise EqsatError(f"tensor {name!r} has a negative dimension")
    header = without(tensor, "raw_data", "external_data", "data_location")
    header.name = name
    if is_external(tensor):
        return Stored(header, *_external(tensor, name, folder))
    if tensor.HasField("raw_data"):
        return Stored(header, len(tensor.raw_data), lambda: np.frombuffer(tensor.raw_data, np.uint8))
    return Stored(header)


def as_weight(stored: Stored) -> Weight | None:
    """None for an element type that programs do not have: strings, and floats and integers under a byte."""
    header, read = stored.header, stored.read
    if header.data_type not in DTYPES:
        return None
    dtype, shape = dtypes.numpy_dtype(DTYPES[header.data_type]), tuple(header.dims)
    listed = helper.tensor_dtype_to_field(header.data_type)
    count = stored.size / dtype.itemsize if read else len(getattr(header, listed))
    if count != math.prod(shape):
        raise EqsatError(f"tensor {header.name!r} of shape {list(shape)} holds {count:g} elements")
    if read is not None:
        return Weight(without(header, listed), lambda: read().view(dtype).reshape(shape))
    array = numpy_helper.to_array(header).view(dtype)
    return Weight(without(header, listed), lambda: array)


def as_stored(constant: Constant) -> Stored:
    shape = [int(str(dim)) for dim in constant.type.shape]
    dtype = constant.type.dtype
    header = (
        constant.header if isinstance(constant, Weight) else TensorProto(dims=shape, data_type=CODES[dtype])
    )
    return Stored(
        header,
        math.prod(shape) * dtypes.width(dtype),
        lambda: np.ascontiguousarray(constant.array(), dtypes.numpy_dtype(dtype)).reshape(-1).view(np.uint8),
    )


def as_tensor(array: Array) -> TensorProto:
    return as_stored(Constant.of(array)).whole()


def _external(tensor: TensorProto, name: str, folder: Path | None) -> tuple[int, Callable[[], Array]]:
    entries = {item.key: item.value for item in tensor.external_data}
    location = entries.get("location", "")
    place = f"the external data of tensor {name!r}, {location!r},"
    if folder is None:
        raise EqsatError(f"{place} is not loaded; pass the model's path in place of the ModelProto")
    if (path := data_path(folder, location)) is None:
        raise EqsatError(f"{place} lies outside the model's folder")
    if not path.is_file():
        raise EqsatError(f"{place} is missing")
    before = _identity(path)
    try:
        offset = int(entries.get("offset", 0))
        size = int(entries.get("length", _expected_size(tensor, path.stat().st_size - offset)))
    except ValueError:
        raise EqsatError(f"{place} has an offset or a length that is no number") from None
    if min(offset, size) < 0 or offset + size > path.stat().st_size:
        raise EqsatError(f"{place} is truncated")

    def read() -> Array:
        try:
            if _identity(path) != before:
                raise EqsatError(f"{place} has changed since the model was loaded; load it again")
            return np.fromfile(path, np.uint8, size, offset=offset)
        except OSError as error:
            raise EqsatError(f"{place} cannot be read: {error.strerror}") from None

    return size, read


def _expected_size(tensor: TensorProto, rest: int) -> int:
    known = tensor.data_type in DTYPES
    return math.prod(tensor.dims) * dtypes.width(DTYPES[tensor.data_type]) if known else rest


def data_path(folder: Path, location: str) -> Path | None:
    """None if it leaves the folder. A link may do so only for a blob of the cache that the folder is in."""
    if "\0" in location or Path(location).is_absolute():
        return None
    folder = real(folder)
    link, file = entry(folder / location), real(folder / location)
    return (
        file
        if file.is_relative_to(folder) or (link.is_relative_to(folder) and is_blob(file, folder))
        else None
    )


def past_links(serialized: bytes, folder: Path) -> tuple[bytes, Path]:
    """The model with each location leading straight to its file, and the folder that they now start from.

    ONNX Runtime refuses a link that leaves the folder, as those in Hugging Face's cache do.
    """
    if "snapshots" not in real(folder).parts:
        return serialized, folder
    model = ModelProto.FromString(serialized)
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    locations = [
        (item, file)
        for tensor in (*model.graph.initializer, *held_tensors(nodes))
        for item in tensor.external_data
        if item.key == "location" and (file := data_path(folder, item.value))
    ]
    start = Path(os.path.commonpath([real(folder), *(file for _, file in locations)]))
    for item, file in locations:
        item.value = file.relative_to(start).as_posix()
    return model.SerializeToString(), start


def _identity(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
