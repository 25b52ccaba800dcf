"""Keeping Python's cycle collector from walking a large e-graph again and again."""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 2**30
_YOUNG = 20_000  # objects between two collections; most of the search's die sooner
lock = threading.Lock()
_saved: list[tuple[int, int, int]] = []  # the caller's thresholds, once for each block that is running


@contextmanager
def young_collections_only() -> Iterator[None]:
    """What survives a collection is mostly the e-graph, which lives until the block ends."""
    with lock:
        _saved.append(_saved[0] if _saved else gc.get_threshold())
        gc.set_threshold(_saved[0][0] and _YOUNG, _NEVER, _NEVER)
    try:
        yield
    finally:
        with lock:
            thresholds = _saved.pop()
            if not _saved:
                gc.set_threshold(*thresholds)
