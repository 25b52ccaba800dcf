"""The programs by which the roofline model's rates are measured."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from eqsat.cost.fusion import Fusion
from eqsat.cost.machine import Machine
from eqsat.cost.protocol import kernels_of
from eqsat.cost.roofline import Roofline
from eqsat.extract.build import build
from eqsat.extract.grouping import grouped
from eqsat.extract.plan import in_order
from eqsat.targets.target import Calibration, Rates
from lowering import ops
from lowering.egraph.snapshot import Viewpoint, snapshot_of_function
from lowering.ir.expr import Expr, const, var
from lowering.ir.program import Program, function_of

_COLUMNS = 1000  # no power of two, whose rows would all fall in the same cache sets
_ROWS = (256, 8000, 24_000)
_LAUNCHES = 64
# Work that the model took for free would be kept as readily as dropped.
_LIMITS = {"exposed": (0.05, 1.0), "short_shuffle_passes": (0.1, math.inf)}


def _repeated(x: Expr, count: int, step: Callable[[Expr], Expr]) -> Expr:
    for _ in range(count):
        x = step(x)
    return x


def _in_turn(x: Expr, count: int) -> Expr:
    return _repeated(x, count, lambda y: ops.stop_fusion(-y))


def probes() -> dict[str, list[Expr]]:
    """For each rate, programs whose time depends on it above all."""
    small, medium, large = (var("x", (rows, _COLUMNS)) for rows in _ROWS)
    narrow, wide = (var("x", large.shape, dtype) for dtype in ("int8", "int32"))
    vector, image = var("g", (_COLUMNS,)), var("x", (1, 32, 56, 56))
    weights, filters = (const(np.ones(shape, np.float32)) for shape in ((64, _COLUMNS), (32, 32, 3, 3)))
    table = const(np.arange(256, dtype=np.float32))
    return {
        "launch_ns": [_in_turn(var("x", (16,)), _LAUNCHES)],
        "memory_bytes_per_ns": [
            -large, large + var("y", large.shape), ops.cast(narrow, "float32"), ops.cast(wide, "int8"),
        ],
        "cache_bytes_per_ns": [_in_turn(small, 8)],
        "cache_bytes": [-var("x", (rows, _COLUMNS)) for rows in (1000, 2000, 4000, 8000)],
        "step_ns/simple": [_repeated(small, 16, lambda y: y * 0.75 + 0.5)],
        "exposed": [_repeated(large, 7, lambda y: y * 0.75 + 0.5)],
        "step_ns/divide": [_repeated(small, 4, lambda y: 3 / y)],
        "step_ns/exp": [ops.exp(small), ops.sigmoid(small)],
        "step_ns/tanh": [ops.tanh(small)],
        "step_ns/gather": [ops.take(table, ops.cast(var("x", small.shape, "uint8"), "int32"), 0, mode="fast")],
        "shuffle_passes": [ops.transpose(large), ops.transpose(narrow), ops.transpose(small)],
        "short_shuffle_passes": [
            ops.transpose(ops.reshape(large, shape), (0, 2, 1))
            for shape in ((-1, 8, _COLUMNS), (-1, _COLUMNS, 3))
        ],
        "step_ns/accumulate": [ops.sum_(small, 1), ops.max_(small, 1)],
        "step_ns/multiply_add": [ops.dense(small, weights), ops.conv2d(image, filters, padding=(1, 1))],
        "operator_ns/log": [ops.log(small)],
        "operator_ns/erf": [ops.erf(small)],
        "operator_ns/nn.gelu": [ops.gelu(small)],
        # These go over each row several times, and so cannot hide the wait for memory.
        "operator_ns/nn.softmax": [ops.softmax(medium)],
        "operator_ns/nn.layer_norm": [ops.layer_norm(medium, vector, vector)],
        "operator_ns/nn.rms_norm": [ops.rms_norm(medium, vector)],
    }  # fmt: skip


def fused(expression: Expr) -> Program:
    """The expression as it is written, in as few kernels as its barriers allow."""
    function = function_of(expression)
    snapshot = snapshot_of_function(function, Viewpoint())
    return Program(
        (build(function, snapshot, in_order(grouped(snapshot, Fusion()), snapshot.root)).function,)
    )


def flat(machine: Machine) -> dict[str, float]:
    """An entry of a table goes by `table/key`."""
    rates = asdict(machine)
    tables = {name: rates.pop(name) for name in ("step_ns", "operator_ns")}
    return rates | {f"{name}/{key}": ns for name, table in tables.items() for key, ns in table.items()}


def _section(rates: Rates) -> dict[str, Any]:
    section: dict[str, Any] = {}
    for rate, value in rates.items():
        name, _, key = rate.partition("/")
        section[name] = section.get(name, {}) | {key: value} if key else value
    return section


def _predictor(program: Program) -> Callable[[Rates], float]:
    kernels = kernels_of(program.function(), Viewpoint())
    return lambda rates: Roofline(Machine(**_section(rates))).total(kernels)


def calibration() -> Calibration:
    programs = {rate: list(map(fused, expressions)) for rate, expressions in probes().items()}
    return Calibration(programs, flat(Machine()), _predictor, _section, _LIMITS)
