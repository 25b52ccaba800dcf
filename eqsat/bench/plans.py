"""One workload: every plan of it is checked, and then timed against the others."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from eqsat import api
from eqsat.bench.peers import optimized
from eqsat.bench.tvm_baseline import tvm_pipeline_plan
from eqsat.bench.workloads import Workload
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
from eqsat.targets import backend, model_names, target_of
from eqsat.targets.models import ModelTarget
from lowering.egraph.snapshot import Viewpoint
from lowering.errors import EqsatError
from lowering.formats.onnx import is_onnx, source_file
from lowering.ir.dtypes import Array
from lowering.ir.program import Program
from lowering.scratch import scratch_folder

Subject: TypeAlias = Callable[[], list[Array]]  # a build of a plan, with its inputs
DEFAULT, INPUT, UNFUSED, TVM, CALIBRATED = "default", "input", "unfused", "tvm", "calibrated"
BUILDS = 5
_MOSTLY = 0.75  # of a memory-bound plan's predicted time is in kernels that wait for memory


class WrongResult(Exception):
    """A plan does not compute what its program does, so its time would mean nothing."""


@dataclass(frozen=True)
class Bench:
    """What the measurements of one run share."""

    machine: Machine | None  # None: it was not calibrated
    timer: Timer
    threads: int = 1
    cost_models: Sequence[ModelLike] | None = None  # to time beside the default; None for the built-in ones
    more_models: Sequence[ModelLike] = ()
    peers: Sequence[str] = ()
    options: Mapping[str, Any] = field(default_factory=dict)  # of `optimize`

    def options_for(self, program: Program) -> dict[str, Any]:
        """One run may hold ONNX models and other programs, so each gets the options that apply to it."""
        if is_onnx(program):
            return {**self.options, "threads": self.threads if self.threads > 1 else None}
        return {
            name: value for name, value in self.options.items() if name not in ("target", *api.ONNX_OPTIONS)
        }


def plans_of(program: Program, bench: Bench, notes: list[str]) -> dict[str, Program]:
    """The default plan comes first, then the baselines, then each other model's plan."""
    options = bench.options_for(program)
    target = options.get("target")
    default = target_of(program, target).model_name
    others = [
        *(model_names(program, target) if bench.cost_models is None else bench.cost_models),
        *bench.more_models,
    ]
    if bench.machine is not None and not is_onnx(program):
        others.append(calibrated := Roofline(bench.machine))
        calibrated.name = CALIBRATED
    comparison = api.compared(program, options | {"cost_models": list(dict.fromkeys([default, *others]))})
    notes += comparison.warnings
    plans = {DEFAULT: comparison.rows[0].program}
    if is_onnx(program):
        plans[INPUT] = program
    else:
        plans[UNFUSED] = Program(
            tuple(replace(f, kernels=tuple((node,) for node in f.operators)) for f in program.functions)
        )
        try:
            plans[TVM] = tvm_pipeline_plan(program)
        except EqsatError as error:
            notes.append(f"TVM's pipeline is left out: {error}")
    return plans | {
        f"{row.name} 2" if row.name in plans else row.name: row.program for row in comparison.rows[1:]
    }


def pooled(names: Sequence[str], built: Callable[[str], Callable[[], object]], timer: Timer) -> Measurement:
    """The rounds of several builds of each subject, since where its memory lies can slow one build for good."""
    runs = [timer({name: built(name) for name in names}, control=built(names[0])) for _ in range(BUILDS)]

    def joined(timings: Iterable[Timing]) -> Timing:
        return Timing(tuple(sample for timing in timings for sample in timing.samples))

    timings = {name: joined(run.timings[name] for run in runs) for name in names}
    return Measurement(timings, joined(run.control for run in runs))


def measured(workload: Workload, bench: Bench) -> dict[str, Any]:
    program, notes = workload.build(), list[str]()
    program, options = api.prepared(program, bench.options_for(program))
    target = target_of(program, options.target)
    plans = plans_of(program, bench, notes)
    inputs = runnable_inputs(program, ranges=options.input_ranges)
    if isinstance(target, ModelTarget):
        target.expect_timeable()
    else:
        try:
            for plan in plans.values():
                target.compile(plan, threads=bench.threads)
        except EqsatError as error:
            target = backend("numpy")
            notes.append(f"timed in the NumPy reference, which fuses nothing: {error}")
    source = source_file(program) if is_onnx(program) else None
    first = representatives(
        {k: v for k, v in plans.items() if not (source and k == INPUT)}, by_kernels=not is_onnx(program)
    )
    files = {INPUT: source} if source else {}  # these run as they are, untouched by eqsat's reader and writer

    def built(name: str) -> Subject:
        if name in files and isinstance(target, ModelTarget):
            library = program.origin.options.custom_op_library
            return partial(target.loader()(files[name], threads=bench.threads, library=library).run, inputs)
        return partial(target.compile(plans[name], threads=bench.threads), inputs)

    check(program, plans, {name: built(name) for name in dict.fromkeys(first.values())}, inputs)
    with scratch_folder() as folder:
        for peer in bench.peers if source else ():
            try:
                plans[peer] = _by_peer(peer, program, folder / f"{peer}.onnx", inputs)
                files[peer] = folder / f"{peer}.onnx"
            except (EqsatError, WrongResult) as error:
                notes.append(f"{peer} is left out: {error}")
        first |= {name: name for name in files}
        measurement = pooled(list(dict.fromkeys(first.values())), built, bench.timer)
    records = {}
    for name, plan in plans.items():
        timing, gain = measurement.timings[first[name]], measurement.speedup(DEFAULT, over=first[name])
        records[name] = {
            "same_as": None if first[name] == name else first[name],
            "measured_ns": timing.median,
            "spread": timing.spread,
            "default_speedup": gain.value,
            "default_speedup_interval": [gain.low, gain.high],
            **(predicted(plan, bench.machine or Machine()) if target.backend == "tvm" else {}),
        }
    return {
        "suite": workload.suite,
        "name": workload.name,
        "size": workload.size,
        "rounds": len(measurement.control.samples),
        "control": measurement.control_ratio.value,
        "noise": measurement.noise,
        "backend": target.backend,
        "notes": notes,
        "plans": records,
    }


def _by_peer(peer: str, program: Program, path: Path, inputs: Mapping[str, Any]) -> Program:
    optimized(peer, source_file(program) or path, path, {})
    result = api.load(path)
    if faults := compare_programs(program, result, inputs=inputs).differences:
        raise WrongResult(f"its result is wrong: {'; '.join(faults)}")
    return result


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
    subjects: Mapping[str, Subject],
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
        expected = Expectation(variants, inputs, numbered(api.run(program, inputs)))
        found = {name: expected.judge(numbered(subject())).faults for name, subject in subjects.items()}
    for name, faults in found.items():
        if faults:
            raise WrongResult(f"the {name} plan is wrong: {'; '.join(faults)}")
