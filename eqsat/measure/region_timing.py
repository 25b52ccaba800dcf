"""Timing each changed region of a model against what it replaces."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from graphlib import CycleError
from typing import Any

import numpy as np

from eqsat.measure import timing
from eqsat.measure.cache import TimingCache
from eqsat.measure.sessions import loaded
from eqsat.measure.timing import Ratio
from eqsat.search.regions import Difference, Region
from eqsat.search.run import Run
from eqsat.search.windows import Window, signature, window_of
from eqsat.targets.models import ModelTarget
from lowering import ops
from lowering.deadline import Deadline
from lowering.errors import EqsatError
from lowering.formats.onnx.parts import as_model
from lowering.ir import dims, dtypes
from lowering.ir.expr import Expr
from lowering.ir.program import Function
from lowering.ir.types import TensorType
from lowering.sizing import typical

_MOST_SECONDS = 0.5  # for one region
_LEAST_ROUNDS = 11
_VAGUE = 1.25  # an interval that is this wide, and has 1 in it, says less than the prediction
_LOSS = 0.98  # two sessions of one model differ by about this much


@dataclass
class _Kind:
    """Regions that are equal but for names and weights."""

    window: Window
    difference: Difference
    regions: list[Region] = field(default_factory=list)


@dataclass
class Decisions:
    losers: set[Region] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)  # of kinds: "timed", "cached" or "untimed"


def decide(
    differences: Iterable[Difference],
    feed: Mapping[str, Any],
    target: ModelTarget,
    run: Run,
    deadline: Deadline,
) -> Decisions:
    """The kinds on which most depends come first. Where the time runs out, the prediction stands."""
    kinds = sorted(
        _kinds(differences).items(), key=lambda item: -sum(abs(r.saved_ns) for r in item[1].regions)
    )
    decisions, threads = Decisions(), run.options.threads or 1
    cache = TimingCache(target.runtime, target.version())
    values = _values([kind for _, kind in kinds], feed, target, run)
    try:
        for done, (name, kind) in enumerate(kinds):
            inputs: dict[str, Any] = {f"input{i}": values.get(x) for i, x in enumerate(kind.window.sources)}
            key = (
                f"{name} {run.program.origin.target.opset} {threads} {[np.shape(x) for x in inputs.values()]}"
            )
            outcome = "cached" if key in cache.speedups else "untimed"
            if outcome == "untimed" and not deadline.passed:
                run.progress(f"timing region {done + 1} of {len(kinds)}")
                seconds = min(deadline.left / (len(kinds) - done) / 2, _MOST_SECONDS)
                with suppress(EqsatError):  # it does not run apart from the rest
                    speedup = _speedup(kind.window, inputs, target, run, seconds)
                    if speedup.high < _VAGUE * speedup.low or not speedup.low <= 1 <= speedup.high:
                        cache.speedups[key], outcome = speedup, "timed"
            decisions.counts[outcome] += 1
            if key in cache.speedups and _loses(kind.window, cache.speedups[key]):
                decisions.losers.update(kind.regions)
    finally:
        if decisions.counts["timed"]:
            cache.save()
    return decisions


def _loses(window: Window, speedup: Ratio) -> bool:
    """Fewer nodes stay unless they are clearly slower. More nodes must be faster."""
    if len(window.new.operators) < len(window.old.operators):
        return speedup.high < 1 and speedup.value < _LOSS
    return speedup.value <= 1


def _kinds(differences: Iterable[Difference]) -> dict[str, _Kind]:
    kinds: dict[str, _Kind] = {}
    for difference in differences:
        for region in difference.regions:
            with suppress(CycleError):
                window = window_of(region, difference)
                kinds.setdefault(signature(window.new, window.old), _Kind(window, difference)).regions.append(
                    region
                )
    return kinds


def _values(
    kinds: Sequence[_Kind], feed: Mapping[str, Any], target: ModelTarget, run: Run
) -> dict[Expr, Any]:
    """What the windows read. One run of the model gives it for the main graph; a subgraph's values are made up."""
    values: dict[Expr, Any] = {}
    main = [kind for kind in kinds if kind.difference.after.function.name == run.program.functions[0].name]
    if wanted := list(dict.fromkeys(x for kind in main for x in kind.window.sources)):
        function = main[0].difference.after.function
        probe = replace(function, result=ops.tuple_(wanted), kernels=())
        with suppress(EqsatError):
            results = loaded(as_model(probe, run.program), target.loader(), run.options.threads or 1).run(
                feed
            )
            values |= zip(wanted, results, strict=True)
    for x in (x for kind in kinds for x in kind.window.sources if x not in values):
        if isinstance(type := typical(x.type, run.view.sizes), TensorType):
            values[x] = np.full(tuple(map(dims.fixed, type.shape)), 0.5).astype(
                dtypes.numpy_dtype(type.dtype)
            )
    return values


def _speedup(
    window: Window, inputs: Mapping[str, Any], target: ModelTarget, run: Run, seconds: float
) -> Ratio:
    def call(function: Function) -> Callable[[], object]:
        session = loaded(as_model(function, run.program), target.loader(), run.options.threads or 1)
        return partial(session.run, inputs)

    subjects = {"old": call(window.old), "new": call(window.new)}
    clock = timing.clock_for(run.options.threads or 1)
    return timing.measure(subjects, seconds=seconds, min_rounds=_LEAST_ROUNDS, clock=clock).speedup(
        "new", "old"
    )
