"""Importing TVM, which is optional and slow to load."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any

from lowering.errors import EqsatError


def available_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def import_tvm(submodule: str = "") -> Any:
    """The `tvm` package or one of its modules, leaving the process's handler of exceptions as it was."""
    if "tvm" not in sys.modules:
        # Left alone, TVM uses half of the cores and pins the caller's thread to one of them.
        os.environ.setdefault("TVM_NUM_THREADS", os.environ.get("OMP_NUM_THREADS") or str(available_cores()))
        os.environ.setdefault("TVM_BIND_THREADS", "0")
    hook = sys.excepthook
    try:
        return importlib.import_module(f"tvm.{submodule}" if submodule else "tvm")
    except ImportError as error:
        raise EqsatError(
            f"this needs Apache TVM 0.27, which cannot be imported ({error}); "
            "install it with: pip install 'eqsat[tvm]'"
        ) from None
    finally:
        sys.excepthook = hook
