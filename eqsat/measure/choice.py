"""Letting the clock choose: region by region, and then between the whole result and the original."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import astuple, replace
from functools import partial
from typing import Any

import numpy as np

from eqsat.check import runnable_inputs
from eqsat.cost.protocol import CostModel
from eqsat.measure import timing
from eqsat.measure.region_timing import decide
from eqsat.measure.sessions import loaded
from eqsat.measure.timing import Measurement
from eqsat.report.record import BY_REGION, ORIGINAL, PREDICTED, Latency, Measured, RegionCounts
from eqsat.report.result import Result, result_of
from eqsat.search.choose import Chosen, Explored, program_with
from eqsat.search.pipeline import choose_all
from eqsat.search.regions import Difference
from eqsat.search.run import Run
from eqsat.targets.models import ModelTarget
from lowering.deadline import Deadline

_FOR_REGIONS = 0.7  # of the time budget
_SECONDS_A_CANDIDATE = 1.5
_LEAST_ROUNDS = 11


def measured_result(model: CostModel, explored: Mapping[str, Explored], run: Run) -> Result:
    target = run.target
    assert isinstance(target, ModelTarget)
    choices = {PREDICTED: choose_all(explored, model, run)}
    differences = {
        name: Difference(explored[name], each, model, run) for name, each in choices[PREDICTED].items()
    }
    deadline = Deadline(min(time.monotonic() + run.options.measure_time, run.deadline.at))
    with run.phase("measure"):
        feed = runnable_inputs(run.program, None, run.options.input_ranges)
        decisions = decide(differences.values(), feed, target, run, deadline.part(_FOR_REGIONS))
        if decisions.losers:
            choices[BY_REGION] = {
                name: each.without(decisions.losers.intersection(each.regions))
                for name, each in differences.items()
            }
        run.progress("timing the whole model")
        times = _timed(choices, feed, target, run, deadline)
    name = winner(times)
    if name == ORIGINAL:
        choices[name] = {name: each.without(each.regions) for name, each in differences.items()}
    total = sum(len(each.regions) for each in differences.values())
    restored = {PREDICTED: 0, BY_REGION: len(decisions.losers), ORIGINAL: total}[name]
    counts = RegionCounts(total, restored, *(decisions.counts[key] for key in ("timed", "cached", "untimed")))
    latencies = [
        Latency(each, t.median, *astuple(times.speedup(each, ORIGINAL))) for each, t in times.timings.items()
    ]
    shapes = {name: tuple(np.shape(value)) for name, value in feed.items()}
    faster = times.is_faster(name, ORIGINAL)
    measured = Measured(run.options.threads or 1, name, faster, times.noise, tuple(latencies), counts, shapes)
    result = result_of(model, explored, choices[name], run, tries_promises=True)
    return replace(result, report=replace(result.report, measured=measured))


def winner(times: Measurement) -> str:
    """What the regions' timings chose, unless the whole model shows something else to be faster beyond noise."""
    best = BY_REGION if BY_REGION in times.timings else PREDICTED
    for rival in (PREDICTED, ORIGINAL):
        best = rival if times.is_faster(rival, best) else best
    return best


def _timed(
    choices: Mapping[str, Mapping[str, Chosen]],
    feed: Mapping[str, Any],
    target: ModelTarget,
    run: Run,
    deadline: Deadline,
) -> Measurement:
    programs = {ORIGINAL: run.program} | {
        name: program_with(run.program, each) for name, each in choices.items()
    }
    *calls, control = (
        partial(loaded(program, target.loader(), run.options.threads or 1).run, feed)
        for program in (*programs.values(), run.program)
    )
    seconds = min(_SECONDS_A_CANDIDATE * (len(calls) + 1), deadline.left)
    subjects = dict(zip(programs, calls, strict=True))
    return timing.measure(
        subjects,
        control=control,
        seconds=seconds,
        min_rounds=_LEAST_ROUNDS,
        clock=timing.clock_for(run.options.threads or 1),
    )
