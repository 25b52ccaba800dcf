"""A program through the optimizer, with its report."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from eqsat import figures
from eqsat.collector import young_collections_only
from eqsat.cost import cost_model
from eqsat.cost.onnxruntime import OnnxRuntime
from eqsat.cost.protocol import CostModel
from eqsat.options import Options
from eqsat.report import Report, RuleUse, Search
from eqsat.search import Chosen, Explored, Run, choose, explore
from lowering import ops
from lowering.egraph.graph import SHARE
from lowering.errors import EqsatError, suggestion
from lowering.formats import onnx
from lowering.ir.program import Function, Program

if TYPE_CHECKING:
    from onnx import ModelProto


@dataclass(frozen=True)
class Result:
    program: Program
    report: Report
    before: Program = field(repr=False)  # the input as the requirements leave it, with kernels

    def to_onnx(self) -> ModelProto:
        """The program as an ONNX model, with all of its weights in memory."""
        return onnx.to_model(self.program)

    def _repr_html_(self) -> str:
        from eqsat.views import result_html  # the views build on this module

        return result_html(self)


def start(program: Program, options: Options, progress: Callable[[str], None] | None = None) -> Run:
    run = Run(options, getattr(program.origin, "target", None), getattr(program.origin, "typical_sizes", {}))
    return replace(run, progress=progress) if progress else run


def explore_program(program: Program, run: Run) -> dict[str, Explored]:
    """The e-graph of each function that is to be optimized."""
    options = run.options
    selected = program.functions if options.functions is None else map(program.function, options.functions)
    entries = _entries(program, run)
    inputs = [name for function in entries for name in function.inputs]
    for name in options.input_ranges:
        if name not in inputs:
            raise EqsatError(f"input_ranges: there is no input {name!r}{suggestion(name, inputs)}")
    names = {function.name for function in entries}
    return {function.name: explore(function, run, is_entry=function.name in names) for function in selected}


def _entries(program: Program, run: Run) -> list[Function]:
    """The functions that only the user calls."""
    if run.target is not None:
        return [program.function()]
    called = {node.attrs["function"] for f in program.functions for node in f.nodes if node.op is ops.call}
    return [function for function in program.functions if function.name not in called]


def result_under(model: CostModel, program: Program, explored: Mapping[str, Explored], run: Run) -> Result:
    chosen = {name: choose(each, model, run) for name, each in explored.items()}
    return result_of(model, program, explored, chosen, run)


def result_of(
    model: CostModel,
    program: Program,
    explored: Mapping[str, Explored],
    chosen: Mapping[str, Chosen],
    run: Run,
) -> Result:
    functions = tuple(chosen[f.name].built.function if f.name in chosen else f for f in program.functions)
    with run.phase("report"):
        report = _report(model, explored, chosen, run)
    promised = {name: json.dumps(value) for name, value in report.promises.items()}
    before = tuple(chosen[f.name].before if f.name in chosen else f for f in program.functions)
    return Result(
        onnx.with_promises(replace(program, functions=functions), promised),
        replace(report, seconds=dict(run.seconds)),
        replace(program, functions=before),
    )


@young_collections_only()
def optimize_program(
    program: Program, options: Options, progress: Callable[[str], None] | None = None
) -> Result:
    model = cost_model(options.cost_model, program, options.profile, options.threads)
    if options.threads > 1 and not options.measure and not isinstance(model, OnnxRuntime):
        raise EqsatError(
            f"threads applies only with measure, since the cost model {model.name} is for one thread"
        )
    run = start(program, options, progress)
    if not options.measure:
        return result_under(model, program, explore_program(program, run), run)
    if not onnx.is_onnx(program):
        raise EqsatError(
            "measure applies only to ONNX models; `eqsat compare --measure` times other programs"
        )
    from eqsat.measured import measured_result  # imports ONNX Runtime

    return measured_result(model, program, explore_program(program, run), run)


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


def _report(
    model: CostModel, explored: Mapping[str, Explored], chosen: Mapping[str, Chosen], run: Run
) -> Report:
    before = [kernel for each in chosen.values() for kernel in figures.kernels_of(each.before, run.view)]
    kernels = {name: figures.kernels_of(each.built.function, run.view) for name, each in chosen.items()}
    after = figures.figures_of([kernel for each in kernels.values() for kernel in each], model)
    bounds = [each.bound for each in chosen.values() if each.bound is not None]
    gap = max(1 - math.fsum(bounds) / after.cost, 0.0) if after.cost else 0.0
    used: Counter[str] = sum((each.rules for each in chosen.values()), Counter())
    summaries = [
        summary for name, each in kernels.items() for summary in figures.summaries(name, each, model)
    ]
    searches = tuple(
        Search(
            name,
            "time" if chosen[name].timed_out else each.saturation.stopped,
            tuple(each.saturation.growth),
            len(each.snapshot.values),
        )
        for name, each in explored.items()
    )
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
        searches=searches,
        seconds={},
    )
