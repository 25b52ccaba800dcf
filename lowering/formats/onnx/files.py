"""Model files. Saving streams the weights, so that only one is in memory at a time."""

from __future__ import annotations

import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import GraphProto, ModelProto, TensorProto

from lowering.errors import EqsatError
from lowering.files import os_errors, replacing
from lowering.formats.onnx.graphs import without
from lowering.formats.onnx.tensors import Stored

MESSAGE_LIMIT = 2**31 - 2**20  # protobuf's, less room for the framing
SMALLEST_EXTERNAL = 1024  # shape inference reads small tensors, and only inline ones
ALIGNMENT = 4096  # lets a runtime map large weights from the file


@dataclass(frozen=True)
class Written:
    """A model, and apart from it the initializers of its main graph."""

    model: ModelProto
    initializers: list[Stored]

    def whole(self) -> ModelProto:
        model = without(self.model)
        for stored in self.initializers:
            tensor = model.graph.initializer.add()
            tensor.CopyFrom(stored.header)
            if stored.read is not None:
                tensor.raw_data = stored.read().tobytes()
        return model

    @property
    def fits_one_file(self) -> bool:
        weights = sum(stored.size + stored.header.ByteSize() + 16 for stored in self.initializers)
        return bool(self.model.ByteSize() + weights < MESSAGE_LIMIT)


def load_model(path: Path) -> ModelProto:
    with os_errors("read", path):
        if path.stat().st_size >= 2**31:
            raise EqsatError(f"{path}: not an ONNX model, which keeps what exceeds 2 GiB as external data")
        data = path.read_bytes()
    try:
        model: ModelProto = ModelProto.FromString(data)
    except DecodeError:
        raise EqsatError(f"{path}: not an ONNX model, or a truncated one") from None
    return model


def save_model(written: Written, path: Path, *, external: bool = False) -> None:
    """Nothing is replaced until both the model and its data are written in full."""
    initializers = written.initializers
    large = any(stored.size >= SMALLEST_EXTERNAL for stored in initializers)
    with ExitStack() as files:
        model_file = files.enter_context(replacing(path))
        if large and (external or not written.fits_one_file):
            name = f"{path.name}.data"
            data_file = files.enter_context(replacing(path.with_name(name)))
            initializers = [_moved_out(stored, data_file, name) for stored in initializers]
        _stream(written.model, initializers, model_file)
        # A full disk must show before the data takes its place, and nothing slow may come between the renames.
        model_file.flush()
        if initializers is not written.initializers:
            os.fsync(model_file.fileno())


def _moved_out(stored: Stored, file: BinaryIO, location: str) -> Stored:
    if stored.read is None or stored.size < SMALLEST_EXTERNAL:
        return stored
    file.write(bytes(-file.tell() % (ALIGNMENT if stored.size >= 16 * ALIGNMENT else 64)))
    header = without(stored.header)
    header.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", file.tell()), ("length", stored.size)):
        header.external_data.add(key=key, value=str(value))
    file.write(stored.read().data)
    return Stored(header)


def _stream(model: ModelProto, initializers: list[Stored], file: BinaryIO) -> None:
    """The graph comes before the opsets, as in any model, so that a truncated file is never a valid one."""
    prefixes = []
    for stored in initializers:
        prefix = stored.header.SerializeToString()
        prefix += _field(TensorProto.RAW_DATA_FIELD_NUMBER, stored.size) if stored.read else b""
        prefixes.append(_field(GraphProto.INITIALIZER_FIELD_NUMBER, len(prefix) + stored.size) + prefix)
    graph = model.graph.SerializeToString()
    size = len(graph) + sum(map(len, prefixes)) + sum(stored.size for stored in initializers)
    file.write(ModelProto(ir_version=model.ir_version).SerializeToString())
    file.write(_field(ModelProto.GRAPH_FIELD_NUMBER, size) + graph)
    for prefix, stored in zip(prefixes, initializers, strict=True):
        file.write(prefix)
        if stored.read is not None:
            file.write(stored.read().data)
    file.write(without(model, "graph", "ir_version").SerializeToString())


def _field(number: int, size: int) -> bytes:
    """What protobuf puts before a field of `size` bytes: a tag, and the size in groups of seven bits."""
    groups = [size >> shift & 0x7F for shift in range(0, max(size.bit_length(), 1), 7)]
    return bytes([number << 3 | 2, *(group | 0x80 for group in groups[:-1]), groups[-1]])
