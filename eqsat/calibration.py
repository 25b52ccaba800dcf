"""Measuring this machine: small programs are timed, and each rate is fitted to those that depend on it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from eqsat import api, ops
from eqsat.cost.fusion import Fusion
from eqsat.cost.machine import Machine
from eqsat.cost.profile import Profile
from eqsat.cost.protocol import Kernel
from eqsat.cost.roofline import Roofline
from eqsat.extract.build import build
from eqsat.extract.grouping import grouped
from eqsat.extract.plan import in_order
from eqsat.figures import kernels_of
from eqsat.timing import Timer, environment, measure
from lowering.egraph.snapshot import Viewpoint, snapshot_of_function
from lowering.errors import EqsatError, suggestion
from lowering.ir.dims import fixed
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr, const, var
from lowering.ir.program import Program, function_of
from lowering.ir.types import TensorType

SECTIONS = ("roofline", "onnxruntime")
_COLUMNS = 1000  # no power of two, whose rows would all fall in the same cache sets
_ROWS = (256, 8000, 24_000)
_LAUNCHES = 64
_SWEEPS = 3  # over the rates, since each probe depends a little on rates other than its own
# Work that the model took for free would be kept as readily as dropped.
_LIMITS = {"exposed": (0.05, 1.0), "short_shuffle_passes": (0.1, math.inf)}
_TIMER = partial(measure, seconds=8.0)


class Sample(NamedTuple):
    kernels: Sequence[Kernel]
    ns: float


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
        "shuffle_passes": [ops.transpose(large), ops.transpose(narrow), ops.transpose(small)],
        "short_shuffle_passes": [
            ops.transpose(ops.reshape(large, shape), (0, 2, 1))
            for shape in ((-1, 8, _COLUMNS), (-1, _COLUMNS, 3))
        ],
        "step_ns/accumulate": [ops.sum(small, 1), ops.max(small, 1)],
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


def samples_of(
    expressions: Mapping[str, Sequence[Expr]], threads: int, timer: Timer
) -> dict[str, list[Sample]]:
    """The time of each probe, less that of a call from Python with as many inputs."""
    arrays: dict[tuple[str, TensorType], Array] = {}

    def subject(program: Program) -> Callable[[], object]:
        inputs = {}
        for name, param in program.function().inputs.items():
            if (name, param.tensor_type) not in arrays:
                arrays[name, param.tensor_type] = np.ones([fixed(n) for n in param.shape], param.dtype)
            inputs[name] = arrays[name, param.tensor_type]
        return partial(api.compile(program, "tvm", threads=threads), inputs)

    tiny = [var(name, (16,)) for name in "xy"]
    programs = {"call 1": fused(-tiny[0]), "call 2": fused(tiny[0] + tiny[1])}
    programs |= {f"{rate} {i}": fused(x) for rate, each in expressions.items() for i, x in enumerate(each)}
    timings = timer({name: subject(p) for name, p in programs.items()}).timings

    def sample(name: str) -> Sample:
        function, ns = programs[name].function(), timings[name].median
        call = timings[f"call {min(len(function.params), 2)}"].median
        return Sample(kernels_of(function, Viewpoint()), max(ns - call, ns / 10))

    return {rate: [sample(f"{rate} {i}") for i in range(len(each))] for rate, each in expressions.items()}


def _with_rate(machine: Machine, rate: str, value: float) -> Machine:
    name, _, key = rate.partition("/")
    return replace(machine, **{name: {**getattr(machine, name), key: value} if key else value})  # type: ignore[arg-type]


def _best_value(machine: Machine, rate: str, samples: Sequence[Sample]) -> float:
    """The least squared error of the logarithm, on ever finer grids around the present value."""

    def error(value: float) -> float:
        model = Roofline(_with_rate(machine, rate, value))
        return sum(math.log(model.total(kernels) / ns) ** 2 for kernels, ns in samples)

    name, _, key = rate.partition("/")
    best = float(getattr(Machine(), name)[key] if key else getattr(Machine(), name))
    least, most = _LIMITS.get(rate, (0, math.inf))
    for step in (2, 1.15, 1.02):
        grid = (best * step**power for power in sorted(range(-6, 7), key=abs))
        best = min((min(max(value, least), most) for value in grid), key=error)
    return float(f"{best:.3g}")


def fitted(samples: Mapping[str, Sequence[Sample]]) -> Machine:
    machine = Machine()
    for rate in list(samples) * _SWEEPS:
        machine = _with_rate(machine, rate, _best_value(machine, rate, samples[rate]))
    return machine


def calibrate(
    sections: Sequence[str] = SECTIONS,
    *,
    threads: int = 1,
    timer: Timer = _TIMER,
    progress: Callable[[str], None] = lambda message: None,
) -> Profile:
    """`threads` and `timer` apply to the roofline section."""
    for name in sections:
        if name not in SECTIONS:
            raise EqsatError(f"there is nothing to measure for {name!r}{suggestion(name, SECTIONS)}")
    measured = {"environment": environment() | {"threads": threads}}
    if "roofline" in sections:
        progress("measuring native kernels")
        measured["roofline"] = asdict(fitted(samples_of(probes(), threads, timer)))
    if "onnxruntime" in sections:
        from eqsat.cost import onnxruntime

        progress("measuring ONNX Runtime")
        measured["onnxruntime"] = onnxruntime.calibrate()
    return Profile(measured, "the new profile")
