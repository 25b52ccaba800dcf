"""Where a rule matched, and what became of each match."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from eqsat.cost.protocol import CostModel
from eqsat.report.record import Trace
from eqsat.search.choose import Chosen, Explored
from eqsat.search.forms import extra_cost, is_copy
from eqsat.search.run import Run
from eqsat.targets import rules_for
from lowering.egraph.explain import spelled
from lowering.egraph.graph import Union
from lowering.egraph.terms import EClass, Term

MAX_PRICED = 10  # places a rule; each takes an extraction


def traces(
    explored: Mapping[str, Explored], chosen: Mapping[str, Chosen], model: CostModel, run: Run
) -> Iterator[Trace]:
    active = {rule.name for rule in run.options.active_rules(rules_for(model))}
    for rule in dict.fromkeys(run.options.why):
        found = Counter(
            t for name in explored for t in _in_function(rule, explored[name], chosen[name], model, run)
        )
        yield from (replace(trace, count=count) for trace, count in found.items())
        if not found:
            cause = (
                "no node has its pattern"
                if rule in active
                else "it is off under these options and this cost model"
            )
            yield Trace(rule, "", "", "no match", cause)


def _in_function(
    rule: str, explored: Explored, chosen: Chosen, model: CostModel, run: Run
) -> Iterator[Trace]:
    if explored.saturation is None:
        return
    function, graph = explored.function, explored.saturation.graph
    names = {
        graph.term_of[node].eclass: getattr(label, "value", "") for node, label in function.labels.items()
    }

    def trace(root: Term, outcome: str, reason: str = "", extra: float | None = None) -> Trace:
        place = f"{name} = " if (name := names.get(root.eclass)) else ""
        return Trace(rule, function.name, f"{place}{spelled(root)}: {root.type}", outcome, reason, 1, extra)

    used = {id(union) for union in chosen.firings}
    picked = {term.eclass: term for term in chosen.term_of.values()}

    def is_used(union: Union) -> bool:
        return id(union) in used or is_copy(picked.get(union.left.eclass), union.right)

    done: set[EClass] = set()
    for union in sorted((u for u in graph.unions if u.reason == rule), key=lambda union: not is_used(union)):
        if union.left.eclass not in done:
            if is_used(union):
                yield trace(union.left, "used", f"it became {spelled(union.right)}")
            else:
                extra = (
                    extra_cost(union.right, explored, chosen, model, run) if len(done) < MAX_PRICED else None
                )
                yield trace(union.left, "lost", f"the result does without {spelled(union.right)}", extra)
            done.add(union.left.eclass)
    refusals = (
        (root, why)
        for why, roots in explored.saturation.refused.items()
        if why.rule == rule
        for root in roots
    )
    for root, why in sorted(refusals, key=lambda pair: pair[0].id):
        if root.eclass not in done:
            yield trace(root, why.outcome, why.reason)
            done.add(root.eclass)
