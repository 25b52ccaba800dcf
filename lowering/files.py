"""Reading text as people save it, and writing files whole or not at all."""

from __future__ import annotations

import codecs
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from lowering.errors import EqsatError, ParseError
from lowering.limits import MAX_TEXT_BYTES

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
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
        if _BINARY in chunk:
            raise ParseError(source, 1, 1, "this is not Relay text; an ONNX model's name must end in .onnx")
    if max(size, len(data)) > MAX_TEXT_BYTES:
        raise EqsatError(f"{source} is larger than the limit of {MAX_TEXT_BYTES >> 20:,} MiB for text")
    return decoded(data, source)


def decoded(data: bytes | bytearray, source: str) -> str:
    """UTF-8, or what a byte-order mark or the zero bytes of ASCII in UTF-16 show it to be."""
    unmarked = {(True, False): "utf-16-be", (False, True): "utf-16-le"}.get(
        (data[:1] == b"\0", data[1:2] == b"\0")
    )
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), unmarked or "utf-8")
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


def expect_writable(path: Path) -> None:
    """Finds the usual mistakes before the work, and before one output is written without another."""
    if os.path.isdir(path):
        raise EqsatError(f"cannot write {path}: it is a folder")
    if not os.path.isdir(os.path.dirname(os.path.realpath(path))):
        raise EqsatError(f"cannot write {path}: its folder does not exist")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content takes the file's place once the block ends without an error."""
    with os_errors("write", path):
        # A pipe or a device cannot be replaced.
        if path.exists() and not path.is_file() and not path.is_dir():
            with path.open("wb") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        if target.is_dir():
            raise EqsatError(f"cannot write {path}: it is a folder")
        scratch = target.with_name(f".eqsat-{secrets.token_hex(6)}.tmp")
        try:
            with scratch.open("xb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode(errors="backslashreplace"))
