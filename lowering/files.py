"""Reading text as people save it, and writing files whole or not at all."""

from __future__ import annotations

import codecs
import os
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


@contextmanager
def os_errors(action: str, path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EqsatError(f"cannot {action} {path}: {error.strerror or error}") from None


def read_text(path: Path) -> str:
    with os_errors("read", path), path.open("rb") as stream:
        return read_stream(stream, str(path), path.stat().st_size)


def read_stream(stream: BinaryIO, source: str, size: int = 0) -> str:
    chunks, count = [], 0
    while max(size, count) <= MAX_TEXT_BYTES and (chunk := stream.read(1 << 24)):
        chunks.append(chunk)
        count += len(chunk)
    if max(size, count) > MAX_TEXT_BYTES:
        raise EqsatError(f"{source} is larger than the limit of {MAX_TEXT_BYTES >> 20:,} MiB for text")
    return decoded(b"".join(chunks), source)


def decoded(data: bytes, source: str) -> str:
    """UTF-8, or what a byte-order mark or the zero bytes of ASCII in UTF-16 show it to be."""
    unmarked = {(True, False): "utf-16-be", (False, True): "utf-16-le"}.get(
        (data[:1] == b"\0", data[1:2] == b"\0")
    )
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), unmarked or "utf-8")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        lines = data[: error.start].decode(encoding, "replace").split("\n")
        raise ParseError(
            source, len(lines), len(lines[-1]) + 1, f"this is not {encoding} text; save it as UTF-8"
        ) from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content takes the file's place once the block ends without an error."""
    with os_errors("write", path):
        if (
            path.exists() and not path.is_file() and not path.is_dir()
        ):  # a pipe or a device cannot be replaced
            with path.open("wb") as stream:
                yield stream
            return
        target = path.resolve()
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
        stream.write(text.encode())
