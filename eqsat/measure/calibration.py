"""Measuring this machine: a target's probes are timed, and each rate is fitted to those that depend on it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from eqsat.cost.profile import Profile
from eqsat.measure.timing import Timer, environment, measure
from eqsat.targets import BY_MODEL
from eqsat.targets.target import Calibration, Rates, Target
from lowering.errors import EqsatError, suggestion
from lowering.ir.dims import fixed
from lowering.ir.dtypes import Array
from lowering.ir.expr import var
from lowering.ir.program import Program, as_program
from lowering.ir.types import TensorType

_SWEEPS = 4  # over the rates, since each probe depends a little on rates other than its own
_STEPS = 60  # of the joint fit
_USUAL_ERROR = 0.1  # a probe that is further off counts for less and less
_PULL = 0.01  # of each rate towards its default, in probes
_TIMER = partial(measure, seconds=8.0)


def timed(target: Target, programs: Sequence[Program], threads: int, timer: Timer) -> list[float]:
    """The nanoseconds of each program, less those of a call from Python with as many inputs."""
    arrays: dict[tuple[str, TensorType], Array] = {}
    rng = np.random.default_rng(0)

    def subject(program: Program) -> Callable[[], object]:
        inputs = {}
        for name, param in program.function().inputs.items():
            if (name, param.tensor_type) not in arrays:
                values = 1 + rng.random(list(map(fixed, param.shape)), np.float32) / 2
                arrays[name, param.tensor_type] = np.asarray(values).astype(param.dtype)
            inputs[name] = arrays[name, param.tensor_type]
        return partial(target.compile(program, threads=threads), inputs)

    x, y = (var(name, (16,)) for name in "xy")
    every = [as_program(-x), as_program(x + y), *programs]
    timings = timer({str(i): subject(program) for i, program in enumerate(every)}).timings
    one, two, *times = (timing.median for timing in timings.values())
    calls = (one if len(program.function().params) < 2 else two for program in programs)
    return [max(ns - call, ns / 10) for ns, call in zip(times, calls, strict=True)]


def fitted(calibration: Calibration, times: Mapping[str, Sequence[float]]) -> Rates:
    """The rates that give the least squared error of the times' logarithms."""
    return (_fitted_jointly if calibration.is_linear else _fitted_in_turn)(calibration, times)


def _fitted_jointly(calibration: Calibration, times: Mapping[str, Sequence[float]]) -> Rates:
    """Gauss-Newton on the rates' logarithms, which keeps them above 0.

    What the probes leave open stays as in the defaults, but for one factor by which all rates may differ.
    """
    names, start = list(calibration.defaults), np.array(list(calibration.defaults.values()))
    units = [dict(zip(names, unit.tolist(), strict=True)) for unit in np.eye(len(names))]
    predictors = [calibration.predictor(program) for each in calibration.probes.values() for program in each]
    amounts = np.array([list(map(predicted, units)) for predicted in predictors])
    measured = np.log([ns for kind in calibration.probes for ns in times[kind]])
    pull = _PULL * (np.eye(len(names)) - 1 / len(names))
    changes = np.zeros(len(names))
    for _ in range(_STEPS):
        parts = amounts * start * np.exp(changes)
        errors, slopes = measured - np.log(parts.sum(1)), parts / parts.sum(1, keepdims=True)
        weighted = slopes.T * (_USUAL_ERROR / np.maximum(abs(errors), _USUAL_ERROR))
        step = np.linalg.solve(weighted @ slopes + pull, weighted @ errors - pull @ changes)
        changes += np.clip(step, -0.5, 0.5) / 2
    return {name: float(f"{rate:.3g}") for name, rate in zip(names, start * np.exp(changes), strict=True)}


def _fitted_in_turn(calibration: Calibration, times: Mapping[str, Sequence[float]]) -> Rates:
    """One rate at a time, to its own probes, on ever finer grids."""
    rates = dict(calibration.defaults)
    predictors = {rate: list(map(calibration.predictor, each)) for rate, each in calibration.probes.items()}

    def error(rate: str, value: float) -> float:
        pairs = zip(predictors[rate], times[rate], strict=True)
        return sum(math.log(predicted(rates | {rate: value}) / ns) ** 2 for predicted, ns in pairs)

    for rate in list(predictors) * _SWEEPS:
        best, (least, most) = calibration.defaults[rate], calibration.limits.get(rate, (0, math.inf))
        for step in (2, 1.15, 1.02):
            grid = (best * step**power for power in sorted(range(-6, 7), key=abs))
            best = min((min(max(value, least), most) for value in grid), key=partial(error, rate))
        rates[rate] = float(f"{best:.3g}")
    return rates


def calibrate(
    sections: Sequence[str] = tuple(BY_MODEL),
    *,
    threads: int = 1,
    timer: Timer = _TIMER,
    progress: Callable[[str], None] = lambda message: None,
) -> Profile:
    """`threads` applies to a model that has no notion of them; the others are measured on one."""
    for name in sections:
        if name not in BY_MODEL:
            raise EqsatError(f"there is nothing to measure for {name!r}{suggestion(name, BY_MODEL)}")
        BY_MODEL[name].expect_installed()
    measured = {"environment": environment() | {"threads": threads}}
    for name in sections:
        progress(f"measuring for {name}")
        target = BY_MODEL[name]
        calibration = target.calibration()
        programs = [program for each in calibration.probes.values() for program in each]
        own = 1 if target.cost_model(Profile(), 1).knows_threads else threads
        times = iter(timed(target, programs, own, timer))
        by_rate = {rate: [next(times) for _ in each] for rate, each in calibration.probes.items()}
        measured[name] = calibration.section(fitted(calibration, by_rate))
    return Profile(measured, "the new profile")
