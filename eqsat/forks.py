"""A forked process has none of its parent's threads, so nothing in it may be left waiting for one.

Importing this module sees to that, except for egglog, which has `lowering.egraph.library`.
"""

import os
import sys
import threading
from functools import cached_property

from eqsat.search import collector


def _stop_solver_threads() -> None:
    """Only those of the forking thread, whose next run starts new ones."""
    if solver := getattr(sys.modules.get("highspy"), "Highs", None):
        solver.resetGlobalScheduler(True)


def _renew_locks() -> None:
    """Another thread may have held one at the fork. Python 3.11 gives every cached property a lock."""
    collector.lock = threading.Lock()
    modules = [module for name, module in sys.modules.items() if name.startswith(("eqsat.", "lowering."))]
    classes = [value for module in modules for value in vars(module).values() if isinstance(value, type)]
    for member in (member for owner in classes for member in vars(owner).values()):
        if isinstance(member, cached_property):
            vars(member)["lock"] = threading.RLock()


# ONNX Runtime's telemetry starts a thread on import, and waits for it at exit.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_stop_solver_threads, after_in_child=_renew_locks)
