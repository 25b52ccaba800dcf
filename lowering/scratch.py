"""Scratch files and folders. A process that must exit without unwinding can still remove them."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_pending: list[Callable[[], object]] = []


@contextmanager
def cleaning_up(action: Callable[[], object]) -> Iterator[None]:
    """The action runs however the block ends, and may run twice."""
    _pending.append(action)
    try:
        yield
    finally:
        with suppress(OSError):
            action()
        _pending.remove(action)


def clean_up_now() -> None:
    for action in _pending[::-1]:
        with suppress(OSError):
            action()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="eqsat-"))
    with cleaning_up(lambda: shutil.rmtree(folder, ignore_errors=True)):
        yield folder
