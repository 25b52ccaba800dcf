"""egglog, loaded so that it also works after a fork. Import it from here only.

egglog 13 starts a pool of threads when it is imported, and a forked process inherits the pool without its threads.
Whatever waits for them there waits for ever. egglog 14 has no such pool.
"""

from __future__ import annotations

import ctypes
import os
import sys
from importlib import machinery, util
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["bindings", "new_egraph"]

_BINDINGS = "egglog.bindings"
# With a pool of one, a run stays on the caller's thread. Other libraries read this variable too, so it is put back.
_POOL_SIZE = "RAYON_NUM_THREADS"


def _load_bindings() -> ModuleType:
    """The package around them takes thirty times as long to import, so it waits until someone else uses it."""
    outer = util.find_spec("egglog")
    spec = outer and machinery.PathFinder.find_spec(_BINDINGS, outer.submodule_search_locations)
    if not (outer and outer.loader and spec and spec.loader):
        raise ModuleNotFoundError(f"No module named {_BINDINGS!r}", name=_BINDINGS)
    asked = os.environ.pop(_POOL_SIZE, None)
    try:
        module = sys.modules[_BINDINGS] = util.module_from_spec(spec)
        spec.loader.exec_module(module)
    finally:
        if asked is not None:
            os.environ[_POOL_SIZE] = asked
    outer.loader = util.LazyLoader(outer.loader)
    package = sys.modules["egglog"] = util.module_from_spec(outer)
    vars(package)["bindings"] = module
    outer.loader.exec_module(package)
    return module


if TYPE_CHECKING:
    from egglog import bindings
else:
    bindings = sys.modules.get(_BINDINGS) or _load_bindings()

_IMPORTED_BY = os.getpid()
_HAS_POOL = not hasattr(bindings.EGraph, "num_threads")


def new_egraph() -> bindings.EGraph:
    egraph = bindings.EGraph()
    if _HAS_POOL and os.getpid() != _IMPORTED_BY:
        # Freeing it would wait for the pool. Unlike a global, this reference outlasts the interpreter's exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(egraph))
    return egraph
