"""Reading text as people save it, and writing files whole or not at all."""

from __future__ import annotations

import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from lowering import external_data
from lowering.errors import EqsatError, ParseError
from lowering.external_data import entry, real
from lowering.limits import MAX_TEXT_BYTES
from lowering.scratch import cleaning_up

_BINARY = bytes(8)  # a null character, wherever it starts and in any of the encodings


@contextmanager
def os_errors(action: str, path: object) -> Iterator[None]:
    if "\0" in str(path):
        raise EqsatError(f"cannot {action} {str(path)!r}: a path cannot hold a null character")
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has what it wanted
    except OSError as error:
        raise EqsatError(f"cannot {action} {path}: {error.strerror or error}") from None


def read_text(path: Path) -> str:
    with os_errors("read", path), path.open("rb") as stream:
        return read_stream(stream, str(path), path.stat().st_size)


def read_stream(stream: BinaryIO, source: str, size: int = 0) -> str:
    data = bytearray()
    while max(size, len(data)) <= MAX_TEXT_BYTES and (chunk := stream.read(1 << 20)):
        data += chunk
        if external_data.MODEL_START.match(data):
            raise EqsatError(
                f"{source} is an ONNX model, which is read only as a model and from a regular file"
            )
        if _BINARY in chunk:
            raise ParseError(source, 1, 1, "this is not Relay text, nor an ONNX model")
    if max(size, len(data)) > MAX_TEXT_BYTES:
        raise EqsatError(f"{source} is larger than the limit of {MAX_TEXT_BYTES >> 20:,} MiB for text")
    return decoded(data, source)


def decoded(data: bytes | bytearray, source: str) -> str:
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        before = data[: error.start + len(data) - len(error.object)]  # the codec may have taken off the mark
        lines = re.split(r"\r\n?|\n", before.decode(encoding, "replace"))
        raise ParseError(
            source,
            len(lines),
            len(lines[-1]) + 1,
            f"this is not {encoding.removesuffix('-sig').upper()} text; save it as UTF-8",
        ) from None


def is_stream(path: Path) -> bool:
    """A pipe or a device, which cannot be replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


def destination(path: Path, *, follow: bool = True) -> Path:
    """What writing replaces. Never a blob of Hugging Face's cache: its name is its hash, and others link to it."""
    target = real(path)
    return target if follow and "blobs" not in target.parts[-3:-1] else entry(path)


def expect_writable(path: Path, source: Path | None = None) -> None:
    """Finds mistakes before the work, and before one output is written without another. `source` is the input."""
    with os_errors("write", path):
        target = destination(path)
        if target.is_dir():
            raise EqsatError(f"cannot write {path}: it is a folder")
        if is_stream(path):
            return
        if not target.parent.is_dir():
            raise EqsatError(f"cannot write {path}: its folder does not exist")
        if not path.exists():
            return
        with suppress(PermissionError):  # a file can be replaced that cannot be read
            folder = target.parent if external_data.may_be_weights(path) else None
            if owner := external_data.owners(folder, source, target).get(real(path)):
                raise EqsatError(f"cannot write {path}: {owner} keeps its weights there; choose another name")


@contextmanager
def replacing(path: Path, *, follow: bool = True) -> Iterator[BinaryIO]:
    """A stream whose content takes the file's place once the block ends without an error."""
    expect_writable(path)
    with os_errors("write", path):
        if is_stream(path):
            with path.open("wb") as stream:
                yield stream
            return
        target = destination(path, follow=follow)
        scratch = target.with_name(f".eqsat-{secrets.token_hex(6)}.tmp")
        with cleaning_up(scratch.unlink):
            with scratch.open("xb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode(errors="backslashreplace"))
