"""Model files. Saving streams the weights, so that only one is in memory at a time."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import GraphProto, ModelProto, TensorProto

from lowering.errors import EqsatError
from lowering.external_data import data_files, entry, free_data_name, is_data_name, owners, real
from lowering.files import destination, expect_writable, is_stream, os_errors, replacing
from lowering.formats.onnx.graphs import without
from lowering.formats.onnx.tensors import Stored, is_external
from lowering.scratch import cleaning_up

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
    def size(self) -> int:
        """Of the file, to within a few bytes for each initializer."""
        return int(self.model.ByteSize() + sum(s.size + s.header.ByteSize() + 6 for s in self.initializers))

    @property
    def fits_one_file(self) -> bool:
        return self.size + 10 * len(self.initializers) < MESSAGE_LIMIT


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


def save_model(written: Written, path: Path, *, external: bool = False, source: Path | None = None) -> None:
    """At every moment `path` is the old model with its data, or the new one with its own.

    So data only ever goes to a free name, and the old data goes once the model no longer needs it.
    `source` is a model whose data must stay, as must that of the models beside `path`.
    """
    expect_writable(path, source)
    with os_errors("write", path):
        if is_stream(path) and not written.fits_one_file:
            raise EqsatError(f"cannot write {path}: a model over 2 GB needs a data file beside it")
        large = any(stored.size >= SMALLEST_EXTERNAL for stored in written.initializers)
        apart = large and not is_stream(path) and (external or not written.fits_one_file)
        # A model in another folder would be without its data, so then the link itself is replaced.
        follow = not apart or real(path).parent == real(path.parent)
        own = _own_data(path, destination(path, follow=follow), source)

        def write(initializers: list[Stored], data: Path) -> None:
            with replacing(path, follow=follow) as file:
                _stream(written.model, [_located(stored, data.name) for stored in initializers], file)

        with cleaning_up(lambda: _remove_unused(own, path)):
            if not apart:
                return write(written.initializers, path)
            own.append(data := free_data_name(path))
            with replacing(data) as file:
                initializers = [_moved_out(stored, file) for stored in written.initializers]
            if own[0].is_file():
                shutil.copymode(own[0], data)
            write(initializers, data)
            # The output is whole. What is left is to give its data the old data's name, which takes a hard link.
            with suppress(OSError, EqsatError):
                _remove_unused(own, path)
                if (usual := free_data_name(path, data)) != data:
                    own.append(usual)
                    os.link(data, usual)
                    write(initializers, usual)


def _own_data(model: Path, replaced: Path, source: Path | None) -> list[Path]:
    """The files that are named as its data, and that no other model needs."""
    named = sorted(file for file in data_files(model) if is_data_name(file, model))
    needed = owners(model.parent, source, replaced) if named else {}
    return [file for file in named if real(file) not in needed]


def _remove_unused(files: list[Path], model: Path) -> None:
    used = set(map(entry, data_files(model))) if files else set()
    for file in files:
        if entry(file) not in used:
            file.unlink(missing_ok=True)


def _moved_out(stored: Stored, file: BinaryIO) -> Stored:
    """What stays in the model is read now, since its source may be the data that is about to go."""
    if stored.read is None or stored.size < SMALLEST_EXTERNAL:
        return Stored(stored.whole())
    file.write(bytes(-file.tell() % (ALIGNMENT if stored.size >= 16 * ALIGNMENT else 64)))
    header = without(stored.header)
    header.data_location = TensorProto.EXTERNAL
    for key, value in (("location", ""), ("offset", file.tell()), ("length", stored.size)):
        header.external_data.add(key=key, value=str(value))
    file.write(stored.read().data)
    return Stored(header)


def _located(stored: Stored, location: str) -> Stored:
    if is_external(stored.header):
        stored.header.external_data[0].value = location
    return stored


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
