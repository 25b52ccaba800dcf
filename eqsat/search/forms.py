"""Asking the e-graph about forms other than the cheapest."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from eqsat.cost.protocol import CostModel
from eqsat.search.choose import Chosen, Explored, Priced, cheapest
from eqsat.search.run import Run
from lowering.deadline import OutOfTime
from lowering.egraph.snapshot import Node, Value
from lowering.egraph.terms import Term


def forms_of(value: Value, explored: Explored, model: CostModel, run: Run) -> list[Priced]:
    """For each node of a value, the cheapest program that ends in it; the cheapest of them first."""
    assert explored.snapshot is not None
    nodes: list[Node | None] = [*value.nodes] if value.source is None else [None]
    found = (
        cheapest(explored, explored.snapshot.edited(root=value, only=node), model, run) for node in nodes
    )
    return sorted(filter(None, found), key=lambda priced: priced.cost)


def extra_cost(term: Term, explored: Explored, chosen: Chosen, model: CostModel, run: Run) -> float | None:
    """What it costs to leave the term's value no other form. None if no program can then have the value."""
    assert explored.snapshot is not None
    nodes = (node for value in explored.snapshot.values for node in value.nodes)
    wanted = next((node for node in nodes if is_copy(node.expr, term)), None)
    with suppress(OutOfTime):
        found = wanted and cheapest(
            explored, explored.snapshot.edited(only=wanted), model, replace(run, seconds={})
        )
        if found and any(each.same(term) for each in found.terms.values()):
            return max(found.cost[0] - chosen.cost, 0.0)
    return None


def is_copy(node: object, term: Term) -> bool:
    return (
        isinstance(node, Term)
        and node.head == term.head
        and all(map(Term.same, node.operands, term.operands))
    )
