"""Loading the user's Python files, and saying where in them something went wrong."""

from __future__ import annotations

import importlib
import importlib.util
import runpy
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lowering
from lowering.errors import EqsatError

_NOT_THE_USERS = (
    Path(__file__).parent,
    Path(lowering.__file__).parent,
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")),
)
_LOADED: dict[Path, tuple[tuple[int, int], Mapping[str, Any]]] = {}


def failure(error: BaseException) -> str:
    """The exception, after the innermost line of the user's code that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        frame
        for frame in frames
        if not (
            frame.filename.startswith("<frozen")
            or any(map(Path(frame.filename).is_relative_to, _NOT_THE_USERS))
        )
    ]
    place = f"{Path(own[-1].filename).name}:{own[-1].lineno}: " if own else ""
    return place + (str(error) if isinstance(error, EqsatError) else f"{type(error).__name__}: {error}")


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Whatever the user's code raises is bad input. The original stays the error's cause."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise EqsatError(f"{what}: {failure(error)}") from error


def definitions(place: str | Path, wanted: str) -> Mapping[str, Any]:
    """The names in `file.py` or in a module. A file runs once, however many flags name it, unless it changes."""
    with blaming(f"cannot load {wanted} from {place}"):
        if isinstance(place, str) and not place.endswith(".py"):
            return vars(importlib.import_module(place))
        if Path(place).suffix != ".py":
            raise EqsatError("its name must end in .py")
        if not (file := Path(place).resolve()).is_file():
            raise EqsatError("there is no such file")
        stamp = file.stat().st_mtime_ns, file.stat().st_size
        if file not in _LOADED or _LOADED[file][0] != stamp:
            _LOADED[file] = stamp, _executed(file, again=file in _LOADED)
        return _LOADED[file][1]


def _executed(file: Path, *, again: bool) -> Mapping[str, Any]:
    """As a module if it can be, so that a file beside it that imports it gets the same definitions."""
    sys.path.append(str(file.parent))
    try:
        spec = (
            importlib.util.find_spec(file.stem)
            if file.stem.isidentifier() and file.stem != "__main__"
            else None
        )
        if spec is not None and spec.origin == str(file) and not again:
            return vars(importlib.import_module(file.stem))
        return runpy.run_path(str(file))
    finally:
        sys.path.remove(str(file.parent))
