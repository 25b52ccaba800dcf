"""The ONNX optimizers that are compared. Each run has a new process, for its time and its peak memory."""

from __future__ import annotations

import importlib
import importlib.util
import multiprocessing
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeAlias

from eqsat.bench.memory import peak_bytes
from lowering.errors import EqsatError

EQSAT, ORIGINAL = "eqsat", "original"
THREADED = "eqsat --threads"  # told how many threads the model is timed on
PEERS = ("onnxsim", "onnxslim", "onnxscript")
_Tool: TypeAlias = Callable[[Any, Path, Path, Mapping[str, Any]], None]


def _eqsat(module: Any, source: Path, target: Path, options: Mapping[str, Any]) -> None:
    module.save(module.optimize(module.load(source), **options).program, target)


def _on_model(optimize: Callable[[Any, Any], Any]) -> _Tool:
    def tool(module: Any, source: Path, target: Path, options: Mapping[str, Any]) -> None:
        import onnx

        onnx.save(optimize(module, onnx.load(source)), target)

    return tool


_TOOLS: dict[str, _Tool] = {
    EQSAT: _eqsat,
    "onnxsim": _on_model(lambda module, model: module.simplify(model)[0]),
    "onnxslim": _on_model(lambda module, model: module.slim(model)),
    "onnxscript": _on_model(lambda module, model: module.optimizer.optimize(model)),
}


def installed_peers() -> list[str]:
    return [peer for peer in PEERS if importlib.util.find_spec(peer)]


def optimized(tool: str, source: Path, target: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """Writes `target`, and gives what that took, from file to file. The peers run with their defaults."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_timed, tool, source, target, options).result()
        except Exception as error:  # a peer may fail in any way, or take its process down
            raise EqsatError(f"{type(error).__name__}: {' '.join(str(error).split())}") from None


def _timed(tool: str, source: Path, target: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    module = importlib.import_module(tool)
    started = time.perf_counter()
    _TOOLS[tool](module, source, target, options)
    return {"seconds": time.perf_counter() - started, "peak_bytes": peak_bytes()}
