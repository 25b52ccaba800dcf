"""eqsat's own time by phase, and its peak memory. Each case has a new process, so that nothing is warm."""

from __future__ import annotations

import multiprocessing
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import eqsat
from benchmarks.networks import residual_network
from eqsat import Expr, ops, var
from eqsat.bench.memory import peak_bytes
from lowering.ir.program import as_program

OPERATORS = (100, 500, 2000, 20_000)


def small_expression() -> Expr:
    x = ops.clip(ops.transpose(ops.cast(var("x", (64, 48), "uint8"), "float32")), 0, 255)
    y = (x / 255 - 0.5) * 2
    return ops.relu(y) + ops.exp(-y)


def cases(operators: Iterable[int], files: Mapping[str, Callable[[], Any]]) -> dict[str, Callable[[], Any]]:
    generated = {f"residual {count}": partial(residual_network, count) for count in operators}
    return {"expression": small_expression, **files, **generated}


def measured(name: str, build: Callable[[], Any]) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return {"name": name, **pool.submit(_optimized, build).result()}


def _optimized(build: Callable[[], Any]) -> dict[str, Any]:
    program = as_program(build())
    eqsat.optimize(var("x", ()))  # which imports the optimizer
    started, working = time.perf_counter(), time.process_time()
    report = eqsat.optimize(program).report
    return {
        "operators": report.before.operators,
        "seconds": time.perf_counter() - started,
        "cpu_seconds": time.process_time() - working,
        "phases": dict(report.seconds),
        "peak_bytes": peak_bytes(),
        "budget_exhausted": report.budget_exhausted,
    }
