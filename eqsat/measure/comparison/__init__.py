"""Cost models side by side: an extraction under each, from one saturation for each set of rules."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from eqsat.cost.profile import read_profile
from eqsat.cost.protocol import CostModel, kernels_of
from eqsat.measure.comparison import clock, plans
from eqsat.measure.comparison.results import Comparison, Row
from eqsat.measure.tables import over
from eqsat.measure.timing import Measurement, environment
from eqsat.options import Options
from eqsat.report.result import Result, result_of
from eqsat.rules.language import Rule
from eqsat.search.choose import Explored
from eqsat.search.collector import young_collections_only
from eqsat.search.pipeline import choose_all, explore
from eqsat.search.run import Run
from eqsat.targets import cost_model, model_names, rules_for
from lowering.egraph.snapshot import Viewpoint
from lowering.errors import EqsatError, suggestion
from lowering.formats.onnx import is_onnx
from lowering.ir.program import Program

__all__ = ["Comparison", "Row", "compare_program"]

INPUT = "input"


@young_collections_only()
def compare_program(
    run: Run,
    cost_models: Any = None,
    *,
    measure: bool = False,
    inputs: Mapping[str, Any] | None = None,
    judge: str | None = None,
) -> Comparison:
    program, options, threads = run.program, run.options, run.options.threads or 1
    if inputs is not None and not (measure and isinstance(inputs, Mapping)):
        raise EqsatError("inputs are a dict from names to arrays, and are used only with measure")
    if measure:
        run.target.expect_timeable()
    models = _models(program, options, cost_models, run.warnings.append)
    judge = _judge(judge, models, run, measure)
    searches: dict[tuple[Rule, ...], tuple[dict[str, Explored], Run, float]] = {}
    results = {}
    for name, model in models.items():
        if (rules := tuple(rules_for(model))) not in searches:
            own = replace(run, started=time.monotonic(), seconds={})
            searches[rules] = explore(own, model), own, time.monotonic() - own.started
        explored, own, seconds = searches[rules]
        # Each model gets the time that `optimize` would have left it.
        own = replace(own, started=time.monotonic() - seconds, seconds={})
        results[name] = result_of(model, explored, choose_all(explored, model, own), own)
    searched = sum(seconds for _, _, seconds in searches.values())
    given = results.get(run.target.model_name or "", next(iter(results.values()))).before
    programs = {INPUT: given} | {name: result.program for name, result in results.items()}
    first = plans.representatives(programs, by_kernels=not is_onnx(program))
    rows: dict[str, Row] = {}
    for name, plan in programs.items():
        row = _row(name, plan, explored, models, run.view, None if first[name] == name else first[name])
        rows[name] = _with_search(row, results[name], run.warnings.append) if name in results else row
    conditions = None
    if measure:
        run.progress("measuring")
        measured = clock.timed({name: programs[name] for name in first.values()}, options, inputs, threads)
        rows = {name: _with_time(row, first[name], measured) for name, row in rows.items()}
        conditions = {
            "backend": run.target.backend,
            "threads": threads,
            "rounds": len(measured.control.samples),
            "noise": measured.noise,
            "environment": environment(),
        }
    if judge is not None:
        best = min(row.prices[judge] for row in rows.values())
        rows = {name: replace(row, regret=over(row.prices[judge], best)) for name, row in rows.items()}
    noted = tuple(dict.fromkeys(run.warnings))
    return Comparison(
        rows.pop(INPUT), tuple(rows.values()), options.extractor, searched, noted, conditions, judge
    )


def _judge(wanted: str | None, models: Mapping[str, CostModel], run: Run, measure: bool) -> str | None:
    """The model whose prices say which plan is best; None if the clock does."""
    if wanted is None:
        own = run.target.model_name
        return None if measure else own if own in models else next(iter(models))
    if not isinstance(wanted, str) or wanted not in models:
        raise EqsatError(f"the judge {wanted!r} is not among the models compared{suggestion(wanted, models)}")
    return wanted


def _with_time(row: Row, plan: str, measured: Measurement) -> Row:
    """A plan that the clock cannot tell from the fastest has no regret."""
    timing, speedup = measured.timings[plan], measured.speedup(plan, INPUT)
    fastest = max(measured.timings, key=lambda name: measured.speedup(name, INPUT).value)
    slower = measured.is_faster(fastest, than=plan)
    return replace(
        row,
        measured_ns=timing.median,
        spread=timing.spread,
        speedup=speedup.value,
        speedup_interval=(speedup.low, speedup.high),
        slower_than=tuple(name for name in measured.timings if measured.is_faster(name, than=plan)),
        regret=measured.speedup(fastest, plan).value if slower else 1.0,
    )


def _models(
    program: Program, options: Options, wanted: Any, warn: Callable[[str], None]
) -> dict[str, CostModel]:
    """By the names of their rows."""
    if wanted is None:
        wanted = model_names(program, options.target)
    elif isinstance(wanted, str) or not isinstance(wanted, Iterable):
        wanted = [wanted]
    wanted = list(wanted)
    if options.cost_model is not None and options.cost_model not in wanted:
        wanted.append(options.cost_model)
    if not wanted:
        raise EqsatError("cost_models is empty; leave it out to compare every built-in model")
    models: dict[str, CostModel] = {}
    for each in wanted:
        profile = options.profile
        # A profile made without TVM still serves ONNX, where roofline is only there to be compared with.
        if each == "roofline" and is_onnx(program) and profile and each not in read_profile(profile).sections:
            warn(f"{profile} has no section 'roofline', so that model has its defaults")
            profile = None
        model = cost_model(each, program, profile, options.threads)
        names = (model.name if count == 1 else f"{model.name} {count}" for count in range(1, len(wanted) + 2))
        models[next(name for name in names if name not in models and name != INPUT)] = model
    return models


def _row(
    name: str,
    program: Program,
    optimized: Iterable[str],
    models: Mapping[str, CostModel],
    view: Viewpoint,
    same_as: str | None,
) -> Row:
    functions = [program.function(each) for each in optimized]
    kernels = [kernel for function in functions for kernel in kernels_of(function, view)]
    return Row(
        name,
        program,
        operators=sum(len(kernel.nodes) for kernel in kernels),
        kernels=sum(not kernel.only_reshapes for kernel in kernels),
        casts_duplicated=sum(map(plans.casts_duplicated, functions)),
        traffic=sum(kernel.traffic for kernel in kernels),
        prices={
            title: math.fsum(plans.price(f, model, view, binding=not is_onnx(program)) for f in functions)
            for title, model in models.items()
        },
        same_as=same_as,
        plan=tuple(str(kernel) for kernel in kernels if not kernel.only_reshapes),
    )


def _with_search(row: Row, result: Result, warn: Callable[[str], None]) -> Row:
    report = result.report
    if report.budget_exhausted:
        warn(f"the budget of {report.budget_exhausted} ran out; these are the best programs found so far")
    return replace(row, extraction_seconds=report.seconds.get("extract"), gap=report.gap)
