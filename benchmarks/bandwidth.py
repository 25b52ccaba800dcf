"""Elementwise kernels against the bandwidth that the machine streams at in the same rounds."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import eqsat
from eqsat import Expr, ops, var
from eqsat.bench.plans import Bench, check, pooled
from eqsat.check import runnable_inputs
from lowering.ir.program import as_program

ELEMENTS = 24_000_000


def _kernels(elements: int) -> dict[str, Expr]:
    x, y = (var(name, (elements,)) for name in "xy")
    wide = var("x", (elements,), "int32")
    narrow, other = (var(name, (4 * elements,), "int8") for name in "xy")
    half = var("x", (2 * elements,), "float16")
    return {
        "scale": x * 3,
        "add": x + y,
        "scale, add, relu": ops.relu(x * 3 + y),
        "clip": ops.clip(x, -1, 1),
        "int8 to float32": ops.cast(var("x", (elements,), "int8"), "float32") * 0.37,
        "int32 to int8": ops.cast(ops.clip(wide >> 1, -127, 127), "int8"),
        "float32 to float16": ops.cast(x, "float16"),
        "float16 scale": half * 3,
        "int8 maximum": ops.maximum(narrow, other),
    }


def measured(bench: Bench, elements: int = ELEMENTS) -> list[dict[str, Any]]:
    """The streaming bandwidth is that of the fastest of NumPy's copy, scale and add, on one thread."""
    a, b, c = (np.ones(elements, np.float32) for _ in range(3))
    subjects: dict[str, Callable[[], Any]] = {
        "NumPy copy": partial(np.copyto, c, a),
        "NumPy scale": partial(np.multiply, a, 3, out=c),
        "NumPy add": partial(np.add, a, b, out=c),
    }
    traffic = dict(zip(subjects, (2 * a.nbytes, 2 * a.nbytes, 3 * a.nbytes), strict=True))
    references = list(subjects)
    for name, expression in _kernels(elements).items():
        program, result = as_program(expression), eqsat.optimize(expression)
        inputs = runnable_inputs(program)
        subjects[name] = partial(eqsat.compile(result.program, "tvm", threads=bench.threads), inputs)
        traffic[name] = result.report.after.traffic
        check(program, {name: result.program}, {name: subjects[name]}, inputs)
    measurement = pooled(list(subjects), subjects.__getitem__, bench.timer)
    rates = {name: traffic[name] / timing.median for name, timing in measurement.timings.items()}
    best = max(references, key=rates.__getitem__)
    return [
        {
            "name": name,
            "reference": name in references,
            "traffic": traffic[name],
            "measured_ns": timing.median,
            "spread": timing.spread,
            "share": measurement.speedup(name, over=best).value * traffic[name] / traffic[best],
        }
        for name, timing in measurement.timings.items()
    ]
