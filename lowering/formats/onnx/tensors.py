"""Tensors as files store them, read only when their elements are needed."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from lowering.errors import EqsatError
from lowering.formats.onnx.graphs import without
from lowering.ir import dtypes
from lowering.ir.constant import Constant
from lowering.ir.dtypes import Array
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
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    place = f"the external data of tensor {name!r}, {location!r},"
    if folder is None:
        raise EqsatError(f"{place} is not loaded; pass the model's path in place of the ModelProto")
    if "\0" in location or Path(location).is_absolute() or not _inside(folder, location):
        raise EqsatError(f"{place} lies outside the model's folder")
    path = folder / location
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


def _inside(folder: Path, location: str) -> bool:
    """Links are followed, so that one cannot lead out either."""
    return Path(os.path.realpath(folder / location)).is_relative_to(folder.resolve())


def _identity(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
