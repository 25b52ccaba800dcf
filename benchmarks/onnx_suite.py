"""One ONNX model through eqsat and its peers: each result is checked, and then timed in ONNX Runtime."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnx

import eqsat
from benchmarks.onnx_models import Model
from benchmarks.zoo import Export
from eqsat.bench.peers import EQSAT, ORIGINAL, THREADED, optimized
from eqsat.bench.plans import WrongResult, pooled
from eqsat.check import compare_programs
from eqsat.measure.timing import Timer
from lowering.errors import EqsatError
from lowering.formats.onnx.graphs import count_nodes
from lowering.formats.onnx.runtime import Session


def measured(
    model: Model, peers: Iterable[str], threads: Sequence[int], timer: Timer, options: Mapping[str, Any]
) -> dict[str, Any]:
    """A peer that fails or is wrong is left out, with the cause. If eqsat does, nothing is timed."""
    paths = {ORIGINAL: model.path()}
    options = {"typical_shape": model.typical_shape, "input_ranges": model.promises, **options}
    options.setdefault("assume_finite", isinstance(model.file, Export))
    tools, failures = {ORIGINAL: _size(paths[ORIGINAL])}, {}
    with tempfile.TemporaryDirectory(prefix="eqsat-") as folder:
        for tool in (*peers, EQSAT):
            path = Path(folder, f"{tool}.onnx")
            try:
                effort = optimized(tool, paths[ORIGINAL], path, options)
                _check(model, path, strictly=tool == EQSAT)
            except (EqsatError, WrongResult) as error:
                if tool == EQSAT:
                    raise
                failures[tool] = str(error)
            else:
                paths[tool], tools[tool] = path, _size(path) | effort
        latencies = []
        for count in threads:
            if count > 1 and options.get("cost_model") in (None, "onnxruntime"):
                paths[THREADED] = Path(folder, "threaded.onnx")
                optimized(EQSAT, paths[ORIGINAL], paths[THREADED], options | {"threads": count})
                _check(model, paths[THREADED], strictly=True)
            latencies.append(_latency(model, paths, count, timer))
    return {"name": model.name, "tools": tools, "failures": failures, "latencies": latencies}


def _size(path: Path) -> dict[str, Any]:
    files = path.parent.glob(f"{path.name}*")  # with its external data
    nodes = count_nodes(onnx.load(path, load_external_data=False))
    return {"nodes": nodes, "file_bytes": sum(file.stat().st_size for file in files)}


def _check(model: Model, path: Path, *, strictly: bool) -> None:
    """eqsat's result must also pass the ONNX checker, and agree at a second size."""
    if strictly:
        try:
            onnx.checker.check_model(path)
        except onnx.checker.ValidationError as error:
            raise WrongResult(f"the result is not valid: {error}") from None
    original, result = eqsat.load(model.path()), eqsat.load(path)
    for other_size in (False, True) if strictly else (False,):
        if found := compare_programs(original, result, inputs=model.feed(other_size=other_size)).differences:
            raise WrongResult(f"the result is wrong: {'; '.join(found)}")


def _latency(model: Model, paths: Mapping[str, Path], threads: int, timer: Timer) -> dict[str, Any]:
    feed = model.feed()

    def built(tool: str) -> Callable[[], object]:
        return partial(Session(paths[tool], threads=threads).run, feed)

    times = pooled(list(paths), built, timer)
    gains = {tool: times.speedup(EQSAT, over=tool) for tool in paths}
    return {
        "threads": threads,
        "rounds": len(times.control.samples),
        "noise": times.noise,
        "tools": {
            tool: {
                "measured_ns": timing.median,
                "spread": timing.spread,
                "eqsat_speedup": gains[tool].value,
                "eqsat_speedup_interval": [gains[tool].low, gains[tool].high],
            }
            for tool, timing in times.timings.items()
        },
    }
