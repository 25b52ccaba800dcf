"""The result of an optimization, and the making of its report."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from eqsat.check.verdict import Verdict
from eqsat.cost.protocol import CostModel, kernels_of
from eqsat.options import Options
from eqsat.report import figures
from eqsat.report.page import result_html
from eqsat.report.record import Report, RuleUse, Search
from eqsat.report.traces import traces
from eqsat.search.choose import Chosen, Explored, program_with
from eqsat.search.regions import Difference
from eqsat.search.run import Run
from eqsat.targets.models import ModelTarget
from lowering.egraph.graph import SHARE
from lowering.formats import onnx
from lowering.ir.program import Program

if TYPE_CHECKING:
    from onnx import ModelProto


@dataclass(frozen=True)
class Result:
    program: Program
    report: Report
    before: Program = field(repr=False)  # the input as the requirements leave it, with kernels
    verdict: Verdict | None = field(
        default=None, repr=False, compare=False
    )  # of the check, if one was asked for

    def to_onnx(self) -> ModelProto:
        """The program as an ONNX model, with all of its weights in memory."""
        return onnx.to_model(self.program)

    def _repr_html_(self) -> str:
        return result_html(self.report, self.before, self.program)


def result_of(
    model: CostModel,
    explored: Mapping[str, Explored],
    chosen: Mapping[str, Chosen],
    run: Run,
    *,
    tries_promises: bool = False,
) -> Result:
    program = run.program
    with run.phase("report"):
        if isinstance(run.target, ModelTarget) and onnx.is_onnx(program):
            predicted = (kernel for each in chosen.values() for kernel in each.kernels[0])
            model = run.target.reporting_model(model, program, predicted)
        report = _report(model, explored, chosen, run)
        promised = {name: json.dumps(value) for name, value in report.promises.items()}
        result = onnx.with_promises(program_with(program, chosen), promised | {"target": report.target})
        if onnx.is_onnx(program):
            from eqsat.report.answer import answer_of  # imports the ONNX libraries

            differences = {
                name: Difference(explored[name], each, model, run) for name, each in chosen.items()
            }
            report = replace(report, answer=answer_of(list(differences.values()), result, run))
    main = program.functions[0].name
    if tries_promises and report.answer and model.name == report.target and main in chosen:
        from eqsat.search.what_if import promised_gains  # imports the ONNX libraries

        with run.phase("try promises"):
            gains = promised_gains(explored[main], differences[main], model, run)
        report = replace(report, answer=report.answer.offering(gains))
    before = tuple(chosen[f.name].before if f.name in chosen else f for f in program.functions)
    return Result(result, replace(report, seconds=dict(run.seconds)), replace(program, functions=before))


def promises(options: Options) -> dict[str, Any]:
    made: dict[str, Any] = {"assume_finite": True} if options.assume_finite else {}
    if options.input_ranges:
        made["input_ranges"] = {
            name: list(map(_plain, bounds)) for name, bounds in options.input_ranges.items()
        }
    return made


def _plain(bound: Any) -> int | float | str:
    """A number as JSON can hold it."""
    return str(float(bound)) if math.isinf(bound) else int(bound) if bound == int(bound) else float(bound)


def _rule_use(name: str, count: int, options: Options) -> RuleUse:
    if name == SHARE:
        return RuleUse(name, count, True, "Equal operators on equal operands are computed once.")
    rule = options.known_rules()[name]
    return RuleUse(name, count, rule.exact, rule.reason)


def _search(function: str, explored: Explored, chosen: Chosen) -> Search:
    if explored.saturation is None or explored.snapshot is None:
        return Search(function, "time", (len(explored.function.nodes),), len(explored.written.values))
    stopped = "time" if chosen.timed_out else explored.saturation.stopped
    return Search(function, stopped, tuple(explored.saturation.growth), len(explored.snapshot.values))


def _report(
    model: CostModel, explored: Mapping[str, Explored], chosen: Mapping[str, Chosen], run: Run
) -> Report:
    before = [
        kernel for each in chosen.values() for kernel in each.kernels[0] or kernels_of(each.before, run.view)
    ]
    kernels = {
        name: each.kernels[1] or kernels_of(each.built.function, run.view) for name, each in chosen.items()
    }
    after = figures.figures_of([kernel for each in kernels.values() for kernel in each], model)
    bounds = [each.bound for each in chosen.values() if each.bound is not None]
    gap = max(1 - math.fsum(bounds) / after.cost, 0.0) if after.cost else 0.0
    used: Counter[str] = sum((each.rules for each in chosen.values()), Counter())
    summaries = [
        summary for name, each in kernels.items() for summary in figures.summaries(name, each, model)
    ]
    return Report(
        cost_model=model.name,
        before=figures.figures_of(before, model),
        after=after,
        gap=round(gap, 9) if len(bounds) == len(chosen) else None,
        rules=tuple(
            _rule_use(name, count, run.options)
            for name, count in sorted(used.items(), key=lambda r: (-r[1], r[0]))
        ),
        duplicates=tuple(
            d for name, each in chosen.items() for d in figures.duplicates(each.built, kernels[name])
        ),
        kernels=tuple(sorted(summaries, key=lambda summary: -summary.cost)),
        promises=promises(run.options),
        warnings=tuple(run.warnings),
        searches=tuple(_search(name, each, chosen[name]) for name, each in explored.items()),
        seconds={},
        target=run.target.name or "",
        why=tuple(traces(explored, chosen, model, run)),
    )
