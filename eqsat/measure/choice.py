"""Letting the clock choose among a few extractions of an ONNX model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from eqsat.check import runnable_inputs
from eqsat.cost.protocol import CostModel
from eqsat.extract.build import Built
from eqsat.measure.comparison.plans import representatives
from eqsat.measure.timing import Measurement, measure
from eqsat.report.record import CLEAN_UP, ORIGINAL, Latency, Measured
from eqsat.report.result import Result, result_of
from eqsat.search.choose import Chosen, Explored
from eqsat.search.pipeline import choose_all
from eqsat.search.run import Run
from eqsat.targets import cost_model
from eqsat.targets.models import load_written
from eqsat.targets.onnxruntime.model import OnnxRuntimeModel
from lowering.formats.onnx.runtime import Session
from lowering.formats.onnx.writer import write_model
from lowering.ir.program import Program

_SECONDS_A_CANDIDATE = 1.0
_LEAST_ROUNDS = 15
# Margins on kernels unlike the input's: one takes what the model thinks slightly worse, one only clear gains.
_DOUBTS = {"bold": -0.05, "cautious": 0.3}


def measured_result(model: CostModel, explored: Mapping[str, Explored], run: Run) -> Result:
    program = run.program
    models = {CLEAN_UP: cost_model("op-count", program), model.name: model}
    if isinstance(model, OnnxRuntimeModel):
        models |= {name: model.with_doubt(doubt) for name, doubt in _DOUBTS.items()}
    choices = {name: choose_all(explored, by, run) for name, by in models.items()}
    programs = {name: _program(program, chosen) for name, chosen in choices.items()}
    distinct = dict.fromkeys(representatives(programs, by_kernels=False).values())
    run.progress("measuring")
    with run.phase("measure"):
        times = _timed(program, {name: programs[name] for name in distinct}, run)
    name = fastest(times)
    chosen = _unchanged(choices[model.name]) if name == ORIGINAL else choices[name]
    result = result_of(models.get(name, model), explored, chosen, run)
    return replace(
        result, report=replace(result.report, measured=_summary(times, name, run.options.threads or 1))
    )


def fastest(times: Measurement) -> str:
    """The clean-up, unless something beats it beyond noise."""
    rivals = [name for name in times.timings if name != CLEAN_UP and times.is_faster(name, CLEAN_UP)]
    return max(rivals, key=lambda name: times.speedup(name, CLEAN_UP).value, default=CLEAN_UP)


def _program(program: Program, chosen: Mapping[str, Chosen]) -> Program:
    functions = (chosen[f.name].built.function if f.name in chosen else f for f in program.functions)
    return replace(program, functions=tuple(functions))


def _unchanged(chosen: Mapping[str, Chosen]) -> dict[str, Chosen]:
    return {
        name: replace(each, built=Built(each.before, {}, []), bound=None, rules=Counter())
        for name, each in chosen.items()
    }


def _timed(original: Program, candidates: Mapping[str, Program], run: Run) -> Measurement:
    feed, threads = runnable_inputs(original, None, run.options.input_ranges), run.options.threads or 1
    subjects = {
        name: _runner(each, feed, threads) for name, each in {ORIGINAL: original, **candidates}.items()
    }
    return measure(
        subjects,
        control=_runner(original, feed, threads),
        seconds=_SECONDS_A_CANDIDATE * (len(subjects) + 1),
        min_rounds=_LEAST_ROUNDS,
    )


def _runner(program: Program, feed: Mapping[str, Any], threads: int) -> Callable[[], object]:
    """A model that is as it was read runs from its source, since reading already cleans it up a little."""
    origin = program.origin
    library = origin.options.custom_op_library
    session: Any
    if program.functions is origin.functions and not origin.options.outputs:
        folder = origin.path and origin.path.parent
        session = Session(origin.model.SerializeToString(), threads=threads, library=library, folder=folder)
    else:
        session = load_written(Session, write_model(program), threads, library)
    return partial(session.run, feed)


def _summary(times: Measurement, chosen: str, threads: int) -> Measured:
    latencies = []
    for name, timing in times.timings.items():
        ratio = times.speedup(name, ORIGINAL)
        latencies.append(Latency(name, timing.median, ratio.value, ratio.low, ratio.high))
    return Measured(threads, chosen, times.is_faster(chosen, ORIGINAL), times.noise, tuple(latencies))
