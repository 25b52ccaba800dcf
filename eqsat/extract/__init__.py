"""Extraction: covering an e-graph with the kernels that cost least. One extractor serves every cost model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from eqsat.cost.protocol import MAX_OPERATORS, CostModel
from eqsat.extract.candidates import KEEP, Pool
from eqsat.extract.local_search import improve, reroute
from eqsat.extract.plan import Candidate, Plan, candidate_of, improves, in_order, single, total
from eqsat.extract.solver import solve
from lowering.deadline import NEVER, Deadline, OutOfTime
from lowering.egraph.snapshot import Node, Snapshot, Value

EXTRACTORS = ("greedy", "local-search", "solver")


@dataclass(frozen=True)
class Extraction:
    kernels: list[Candidate] | None  # each after those whose results it reads; None if no plan was found
    bound: float | None  # no plan made of the candidates costs less
    timed_out: bool = False
    is_sum: bool = True  # whether the model's price is the sum of the kernels' costs


def extract(
    snapshot: Snapshot,
    model: CostModel,
    given: Sequence[Sequence[Node]] = (),
    *,
    extractor: str = "solver",
    deadline: Deadline = NEVER,
    prune: bool = True,
    progress: Callable[[str], None] = lambda message: None,
) -> Extraction:
    """`given` holds the input program's kernels. Without `prune`, every kernel is tried and the plan is the best.

    Raises OutOfTime if the deadline passes before there is a first plan.
    """
    if (selected := model.select(snapshot)) is not None:
        alone = {value: single(node, model) for value, node in selected.items() if value.source is None}
        return Extraction(_complete(alone, snapshot.root), None, is_sum=False)
    progress(f"finding kernels among {len(snapshot.values):,} classes")
    pool = Pool(snapshot, model, KEEP if prune else None, deadline)
    for nodes in deadline.checking(given):
        if (seed := _seed(nodes, pool)) is not None:
            pool.add(seed)
    choice = pool.enumerate(_always_stored(pool))
    if extractor == "greedy" or snapshot.root not in choice:
        return Extraction(_complete(choice, snapshot.root), None if choice else 0.0)

    def better(other: Plan) -> Plan:
        improve(pool, other)
        new, old = (total(in_order(plan, snapshot.root)) for plan in (other, choice))
        return other if improves(new, old) else choice

    bound = None
    with suppress(OutOfTime):
        improve(pool, choice)
        if prune:
            # What is worth fusing depends on what else is stored, which a first plan tells better than a guess.
            choice = better(pool.enumerate({kernel.root for kernel in in_order(choice, snapshot.root)}))
        reroute(pool, choice)
        if extractor == "solver" and not deadline.passed:
            progress("solving for the best cover")
            solved, bound = solve(pool, choice, deadline, full=not prune)
            if solved is not None:
                choice = better(choice | {kernel.root: kernel for kernel in in_order(solved, snapshot.root)})
                reroute(pool, choice)
    return Extraction(_complete(choice, snapshot.root), bound, deadline.passed)


def _complete(choice: Plan, root: Value) -> list[Candidate] | None:
    kernels = in_order(choice, root)
    needed = (root, *(value for kernel in kernels for value in kernel.inputs))
    return kernels if all(value in choice or value.source is not None for value in needed) else None


def _seed(nodes: Sequence[Node], pool: Pool) -> Candidate | None:
    """An input kernel, less the nodes that its root no longer needs."""
    needed, kept = {nodes[-1].value}, []
    for node in reversed(nodes):
        if node.value in needed:
            kept.append(node)
            needed = needed - {node.value} | set(node.operands)
    return candidate_of(kept[::-1], pool.model)


def _always_stored(pool: Pool) -> set[Value]:
    """The result, and what the input's operators that no rewrite avoids can only read from memory."""
    stored = {pool.root}
    alike = (entries for entries in pool.unavoidable if len({node.kind for node in entries}) == 1)
    for node in pool.deadline.checking(node for entries in alike for node in entries if node.is_input):
        alone = pool.singles[node]
        if len(node.operands) >= MAX_OPERATORS:
            stored.update(alone.inputs)
            continue
        for operand in alone.inputs:
            states = (pool.singles[producer].state for producer in operand.nodes)
            fused = (
                [state if x is operand else None for x in node.operands]
                for state in states
                if state is not None
            )
            if alone.state is None or all(pool.model.fuse(node, operands) is None for operands in fused):
                stored.add(operand)
    return stored
