"""One workload: every plan of it is checked, and then timed against the others."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import eqsat
from benchmarks.tvm_baseline import tvm_pipeline_plan
from benchmarks.workloads import Workload
from eqsat import compare
from eqsat.check import compare_programs, runnable_inputs
from eqsat.check.expectation import Expectation, Variants
from eqsat.check.runners import reference_runners
from eqsat.check.tolerance import numbered
from eqsat.cost.machine import Machine
from eqsat.cost.protocol import kernels_of
from eqsat.cost.roofline import Roofline
from eqsat.measure.comparison.plans import representatives
from eqsat.measure.timing import Measurement, Timer, Timing
from eqsat.options import ModelLike
from eqsat.targets import model_names, target_of
from lowering.egraph.snapshot import Viewpoint
from lowering.formats.onnx import is_onnx
from lowering.ir.dtypes import Array
from lowering.ir.program import Program

DEFAULT, UNFUSED, TVM, CALIBRATED = "default", "unfused", "tvm", "calibrated"
BUILDS = 5
_MOSTLY = 0.75  # of a memory-bound plan's predicted time is in kernels that wait for memory


class WrongResult(Exception):
    """A plan does not compute what its program does, so its time would mean nothing."""


@dataclass(frozen=True)
class Bench:
    """What the measurements of one run share."""

    machine: Machine
    timer: Timer
    threads: int = 1


def plans_of(program: Program, machine: Machine) -> dict[str, Program]:
    """The default plan comes first, then the baselines, then each other model's plan."""
    calibrated, names = Roofline(machine), model_names(program)
    calibrated.name = CALIBRATED
    models: Sequence[ModelLike] = names if is_onnx(program) else [*names, calibrated]
    chosen = {row.name: row.program for row in compare(program, cost_models=models).rows}
    plans = {DEFAULT: chosen.pop(names[-1])}
    if is_onnx(program):
        return plans | {"input": program} | chosen
    unfused = tuple(replace(f, kernels=tuple((node,) for node in f.operators)) for f in program.functions)
    return plans | {UNFUSED: Program(unfused), TVM: tvm_pipeline_plan(program)} | chosen


def pooled(names: Sequence[str], built: Callable[[str], Callable[[], object]], timer: Timer) -> Measurement:
    """The rounds of several builds of each subject, since where its memory lies can slow one build for good."""
    runs = [timer({name: built(name) for name in names}, control=built(names[0])) for _ in range(BUILDS)]

    def joined(timings: Iterable[Timing]) -> Timing:
        return Timing(tuple(sample for timing in timings for sample in timing.samples))

    timings = {name: joined(run.timings[name] for run in runs) for name in names}
    return Measurement(timings, joined(run.control for run in runs))


def measured(workload: Workload, bench: Bench) -> dict[str, Any]:
    program = workload.build()
    plans = plans_of(program, bench.machine)
    first = representatives(plans, by_kernels=not is_onnx(program))
    inputs = runnable_inputs(program)

    def built(name: str) -> Callable[[], list[Array]]:
        return partial(target_of(program).compile(plans[name], threads=bench.threads), inputs)

    distinct = list(dict.fromkeys(first.values()))
    check(program, plans, {name: built(name) for name in distinct}, inputs)
    measurement = pooled(distinct, built, bench.timer)
    records = {}
    for name, plan in plans.items():
        timing, gain = measurement.timings[first[name]], measurement.speedup(DEFAULT, over=first[name])
        records[name] = {
            "same_as": None if first[name] == name else first[name],
            "measured_ns": timing.median,
            "spread": timing.spread,
            "default_speedup": gain.value,
            "default_speedup_interval": [gain.low, gain.high],
            **({} if is_onnx(program) else predicted(plan, bench.machine)),
        }
    return {
        "suite": workload.suite,
        "name": workload.name,
        "size": workload.size,
        "rounds": len(measurement.control.samples),
        "control": measurement.control_ratio.value,
        "noise": measurement.noise,
        "plans": records,
    }


def predicted(plan: Program, machine: Machine) -> dict[str, Any]:
    """Whether a plan is memory-bound is the model's claim, and owes nothing to the measurement."""
    model = Roofline(machine)
    kernels = [k for f in plan.functions for k in kernels_of(f, Viewpoint()) if not k.only_reshapes]
    waiting = [kernel for kernel in kernels for memory, compute in [model.times(kernel)] if memory >= compute]
    return {
        "kernels": len(kernels),
        "traffic": sum(kernel.traffic for kernel in kernels),
        "predicted_ns": model.total(kernels),
        "memory_bound": model.total(waiting) > _MOSTLY * model.total(kernels),
    }


def check(
    program: Program,
    plans: Mapping[str, Program],
    subjects: Mapping[str, Callable[[], list[Array]]],
    inputs: Mapping[str, Any],
) -> None:
    """What is about to be timed, on the inputs that it is timed on, against the reference."""
    if is_onnx(program):
        found = {
            name: compare_programs(program, plans[name], inputs=inputs, rewritten=True).differences
            for name in subjects
        }
    else:
        variants = Variants(reference_runners(program, program, program.function().name))
        expected = Expectation(variants, inputs, numbered(eqsat.run(program, inputs)))
        found = {name: expected.judge(numbered(subject())).faults for name, subject in subjects.items()}
    for name, faults in found.items():
        if faults:
            raise WrongResult(f"the {name} plan is wrong: {'; '.join(faults)}")
