"""egglog, loaded so that it also works after a fork. Import it from here only.

egglog 13 starts a pool of threads when it is imported, and a forked process inherits the pool without its threads.
Whatever waits for them there waits for ever. egglog 14 has no such pool.
"""

from __future__ import annotations

import ctypes
import os

__all__ = ["bindings", "new_egraph"]

# With a pool of one, a run stays on the caller's thread. Other libraries read this variable too, so it is put back.
_POOL_SIZE = "RAYON_NUM_THREADS"
_asked = os.environ.pop(_POOL_SIZE, None)
try:
    from egglog import bindings
finally:
    if _asked is not None:
        os.environ[_POOL_SIZE] = _asked

_IMPORTED_BY = os.getpid()
_HAS_POOL = not hasattr(bindings.EGraph, "num_threads")


def new_egraph() -> bindings.EGraph:
    egraph = bindings.EGraph()
    if _HAS_POOL and os.getpid() != _IMPORTED_BY:
        # Freeing it would wait for the pool. Unlike a global, this reference outlasts the interpreter's exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(egraph))
    return egraph
