"""Which files ONNX models keep their weights in, so that no output replaces one. It needs no ONNX library."""

from __future__ import annotations

import itertools
import mmap
import os
import re
from contextlib import suppress
from pathlib import Path

# A model starts with its IR version, and then the tag of another field.
MODEL_START = re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42\x72]")
_TEXT_START = re.compile(rb"[ -~]*\r?\n[\s -~]*\Z")
# The entry of a tensor's `external_data` whose key is "location", up to the length of its value.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def entry(path: Path) -> Path:
    """Where the name itself lies, if it is a link."""
    return real(path.parent) / path.name


def _start(path: Path) -> bytes:
    if not path.is_file():  # reading a pipe would use it up
        return b""
    with path.open("rb") as stream:
        return stream.read(64)


def is_model(path: Path) -> bool:
    return bool(MODEL_START.match(_start(path)))


def may_be_weights(path: Path) -> bool:
    """A glance, which spares most outputs the search through the models beside them."""
    start = _start(path)
    return bool(start) and not (MODEL_START.match(start) or _TEXT_START.match(start))


def data_files(model: Path) -> set[Path]:
    """None for a file that is no model. The bytes are searched, since parsing would hold every weight in memory."""
    if not is_model(model):
        return set()
    names = set()
    with model.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for match in _LOCATION.finditer(content):
            length = sum((group & 0x7F) << 7 * i for i, group in enumerate(match[1]))
            names.add(content[match.end() : match.end() + length])
    return {model.parent / os.fsdecode(name) for name in names if b"\0" not in name}


def owners(folder: Path | None, source: Path | None, replaced: Path) -> dict[Path, Path]:
    """The data files of the folder's models and of `source`, each with a model that would be left to need it."""
    models = [] if source is None else [source]
    with suppress(PermissionError):
        models += sorted(folder.iterdir()) if folder else []
    found: dict[Path, Path] = {}
    for model in models:
        with suppress(PermissionError, FileNotFoundError):
            if (data := data_files(model)) and replaced not in (entry(model), real(model)):
                found |= dict.fromkeys(map(real, data), model)
    return found


def free_data_name(model: Path, own: Path | None = None) -> Path:
    """The first of `NAME.data`, `NAME.1.data`, ... that nothing has, or that is `own`."""
    names = (model.with_name(f"{model.name}{f'.{i}' if i else ''}.data") for i in itertools.count())
    return next(name for name in names if name == own or not os.path.lexists(name))


def is_data_name(file: Path, model: Path) -> bool:
    return bool(re.fullmatch(re.escape(str(entry(model))) + r"(\.\d+)?\.data", str(entry(file))))


def is_blob(file: Path, folder: Path) -> bool:
    """Whether `folder` is in a snapshot of Hugging Face's cache, and `file` is content that the snapshot may link to.

    That lies in the repository's `blobs`, or one level down in the `blobs` that all repositories share.
    """
    repositories = [above.parent for above in folder.parents if above.name == "snapshots"]
    return any(
        file.parent == repository / "blobs" or file.parent.parent == repository.parent / "blobs"
        for repository in repositories
    )
