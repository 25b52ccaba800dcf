"""The optimizer from top to bottom: each function is explored once, and then chosen under a cost model."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from eqsat.cost.protocol import CostModel
from eqsat.rules.language import Rule
from eqsat.search import growth, requirements
from eqsat.search.choose import Chosen, Explored, choose
from eqsat.search.fusion_net import keeping_fusions
from eqsat.search.policies import POLICIES
from eqsat.search.run import Run
from eqsat.search.saturate import Budget, saturate
from eqsat.search.schedule import Scheduler
from eqsat.targets import rules_for
from lowering.deadline import OutOfTime
from lowering.egraph.snapshot import snapshot_of_egraph, snapshot_of_function
from lowering.ir.program import Function

_REWRITING_SHARE = 1 / 3  # of the time; extraction has no result until it has gone through the whole e-graph
_FINISHING = (
    12  # pricing, reporting and writing a function take about this many times as long as preparing it
)


def explore(run: Run, model: CostModel) -> dict[str, Explored]:
    """The e-graph of each function that is to be optimized, with the rules that can pay under this model."""
    if getattr(run.program.origin, "as_written", False):
        run.warnings.append(
            "the model stays as it was written: ONNX Runtime infers wrong or invalid shapes in it, "
            "and may fail once it is simpler"
        )
    rules = run.options.active_rules(rules_for(model))
    entries = requirements.entry_functions(run.program, run.options)
    prepared = [_prepared(function, run) for function in requirements.selected(run.program, run.options)]
    fold_room = growth.room(run) / 2 / max(len(prepared), 1)
    return {
        each.function.name: _saturated(each, rules, run, fold_room, is_entry=each.function.name in entries)
        for each in prepared
    }


def _prepared(function: Function, run: Run) -> Explored:
    """Requirements are met before the search, so that there is a legal answer however soon it must stop."""
    start = time.thread_time()
    with run.phase("prepare"):
        function = requirements.meeting_requirements(function, run.options, run.warnings.append)
        written = snapshot_of_function(function, run.view)
    run.reserved += min(_FINISHING * (time.thread_time() - start), run.options.time_limit)
    return Explored(function, written)


def _saturated(
    prepared: Explored, rules: Sequence[Rule], run: Run, fold_room: float, *, is_entry: bool
) -> Explored:
    function, options = prepared.function, run.options
    context = requirements.context_for(function, run, fold_room, is_entry=is_entry)
    budget = Budget(
        options.node_budget(len(function.nodes)), options.max_iterations, run.deadline.part(_REWRITING_SHARE)
    )
    try:
        with run.phase("saturate"):
            saturation = saturate(
                function, rules, context, budget, Scheduler(POLICIES, run.view), run.progress
            )
        with run.phase("snapshot"):
            snapshot = snapshot_of_egraph(saturation.graph, function, run.view, run.deadline)
    except OutOfTime:
        return prepared
    return replace(prepared, saturation=saturation, snapshot=snapshot)


def choose_all(explored: Mapping[str, Explored], model: CostModel, run: Run) -> dict[str, Chosen]:
    """The cheapest form of each function. What one adds to the constants, the others cannot."""
    chosen, room = {}, growth.room(run)
    for name, each in explored.items():
        chosen[name] = choose(each, model, run, room)
        room -= growth.of(each.function, chosen[name].built.function)
    return keeping_fusions(explored, chosen, model, run)
