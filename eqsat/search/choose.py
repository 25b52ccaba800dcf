"""From an explored function to its cheapest form under a cost model, which never costs more than the input."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from eqsat.cost.protocol import CostModel, Kernel, Runtime
from eqsat.cost.traffic import Traffic
from eqsat.extract import Extraction, extract
from eqsat.extract.build import Built, build
from eqsat.extract.grouping import as_planned, grouped, ungrouped
from eqsat.extract.plan import Candidate, improves, in_order, price, single, total
from eqsat.extract.refusal import refusal
from eqsat.search import growth
from eqsat.search.run import Run
from eqsat.search.saturate import Saturation
from lowering.deadline import OutOfTime
from lowering.egraph.explain import firings_behind, rules_used
from lowering.egraph.graph import Union
from lowering.egraph.snapshot import Node, Snapshot, snapshot_of_function
from lowering.egraph.terms import Term
from lowering.errors import EqsatError
from lowering.ir.expr import Expr
from lowering.ir.operator import Kind
from lowering.ir.program import Function, Program

_SURCHARGE_ROUNDS = 5


@dataclass(frozen=True)
class Explored:
    function: Function  # the input, as the user's requirements leave it
    written: Snapshot  # of that function
    saturation: Saturation | None = None  # None: there was no time for an e-graph
    snapshot: Snapshot | None = None  # of the e-graph


@dataclass(frozen=True)
class Priced:
    """A function with kernels, and what it costs."""

    built: Built
    cost: tuple[float, int]  # and the tie-breaker
    terms: Mapping[Expr, Term] = field(default_factory=dict)  # of its nodes as they were extracted
    extracted: Function | None = None  # of those nodes
    bound: float | None = None
    timed_out: bool = False
    is_sum: bool = True  # whether the model's price is that cost, the sum over the kernels
    kernels: Sequence[Kernel] = ()  # as a runtime priced them, which takes too long to do again


@dataclass(frozen=True)
class Chosen:
    before: Function  # the input, with kernels
    built: Built
    cost: float
    bound: float | None = None
    timed_out: bool = False
    extracted: Function | None = None  # its nodes before they were grouped, unless the input is kept
    term_of: Mapping[Expr, Term] = field(default_factory=dict)  # of those
    firings: Sequence[Union] = ()  # that lead to it
    rules: Counter[str] = field(default_factory=Counter)
    kernels: tuple[Sequence[Kernel], Sequence[Kernel]] = (
        (),
        (),
    )  # before and after, if a runtime priced them


def choose(explored: Explored, model: CostModel, run: Run, room: float) -> Chosen:
    """`room` is the bytes by which the function's constants may grow."""
    with run.phase("group input"):
        before, kernels = as_written(explored, model, run)
    unchanged = Chosen(
        before.built.function,
        before.built,
        before.cost[0],
        timed_out=True,
        kernels=(before.kernels, before.kernels),
    )
    if explored.saturation is None or explored.snapshot is None:
        return unchanged
    try:
        found = _best(room, before, explored, model, run, kernels)
    except OutOfTime:
        return unchanged
    if found is None and before.cost[0] == math.inf:
        raise EqsatError(refusal(explored.snapshot, model))
    if found is None or found.extracted is None or (found.is_sum and improves(before.cost, found.cost)):
        return replace(unchanged, bound=found.bound if found else None, timed_out=run.deadline.passed)
    return _explained(unchanged, found, explored, run)


def program_with(program: Program, chosen: Mapping[str, Chosen]) -> Program:
    functions = (chosen[f.name].built.function if f.name in chosen else f for f in program.functions)
    return replace(program, functions=tuple(functions))


def chosen_as(
    function: Function,
    terms: Mapping[Expr, Term],
    explored: Explored,
    other: Chosen,
    model: CostModel,
    run: Run,
) -> Chosen:
    """Another program of the same e-graph in place of a choice."""
    priced, _ = as_written(Explored(function, snapshot_of_function(function, run.view)), model, run)
    return _explained(
        other, replace(priced, terms=terms, extracted=function, timed_out=other.timed_out), explored, run
    )


def _explained(other: Chosen, found: Priced, explored: Explored, run: Run) -> Chosen:
    assert explored.saturation is not None and found.extracted is not None
    with run.phase("build"):
        graph = explored.saturation.graph
        firings = firings_behind(graph, found.extracted.result, found.terms)
        rules = rules_used(graph, firings, found.terms.values())
    return Chosen(
        other.before,
        found.built,
        found.cost[0],
        found.bound,
        found.timed_out,
        found.extracted,
        found.terms,
        firings,
        rules,
        (other.kernels[0], found.kernels),
    )


def as_written(explored: Explored, model: CostModel, run: Run) -> tuple[Priced, list[Candidate]]:
    """The input with nothing recomputed, and its kernels."""
    function, written = explored.function, explored.written
    if isinstance(model, Runtime):
        return _as_run(function, written, model, tie=1), []
    plan = ungrouped(written, model)
    if model.knows_fusion:
        plan = as_planned(function, written, model) or grouped(written, model, run.deadline)
    kernels = in_order(plan, written.root)
    return Priced(_regrouped(build(function, written, kernels), model, run), _total(kernels)), kernels


def cheapest(
    explored: Explored, snapshot: Snapshot, model: CostModel, run: Run, known: Sequence[Candidate] = ()
) -> Priced | None:
    """The best program in a snapshot of the e-graph, if it holds any. The input's kernels are `known` to try."""
    found: list[Extraction] = []

    def extractor(values: Snapshot, prices: CostModel, given: Sequence[Sequence[Node]]) -> list[Node]:
        method = run.options.extractor
        found.append(
            extract(values, prices, given, extractor=method, deadline=run.deadline, progress=run.progress)
        )
        return [node for kernel in found[-1].kernels or () for node in kernel.body.values()]

    with run.phase("extract"):
        if isinstance(model, Runtime):
            selected = model.search(snapshot, extractor, run.deadline)
        else:
            bodies = ([snapshot.node_of.get(node.expr) for node in each.body.values()] for each in known)
            prices = model.for_search(snapshot)
            extractor(snapshot, prices, [nodes for body in bodies if (nodes := list(filter(None, body)))])
            found[-1] = found[-1] if prices is model else _repriced(found[-1], model)
    if (kernels := found[-1].kernels) is None:
        return None
    with run.phase("build"):
        if isinstance(model, Runtime):
            kernels = in_order(
                {value: single(node, Traffic()) for value, node in selected.items()}, snapshot.root
            )
            built = build(explored.function, snapshot, kernels)
            # The search's prices include a margin for the model's error, so its bound is none on this cost.
            priced = _as_run(built.function, snapshot_of_function(built.function, run.view), model, tie=0)
        else:
            built = build(explored.function, snapshot, kernels)
            priced = Priced(_regrouped(built, model, run), _total(kernels), bound=found[-1].bound)
    terms = {node: term for node, term in built.origin.items() if isinstance(term, Term)}
    return replace(
        priced,
        terms=terms,
        extracted=built.function,
        timed_out=found[-1].timed_out,
        is_sum=found[-1].is_sum,
    )


def _repriced(found: Extraction, model: CostModel) -> Extraction:
    """Without the search's margins. The bound keeps its distance."""
    if found.kernels is None:
        return found
    kernels = [replace(k, cost=price(model, k.body, k.inputs)) if k.is_kernel else k for k in found.kernels]
    bound = None if found.bound is None else found.bound + total(kernels)[0] - total(found.kernels)[0]
    return replace(found, kernels=kernels, bound=bound)


def _best(
    room: float, before: Priced, explored: Explored, model: CostModel, run: Run, known: Sequence[Candidate]
) -> Priced | None:
    """The cheapest program whose constants fit, and that a runtime's model thinks slower nowhere."""
    assert explored.snapshot is not None
    found = cheapest(explored, explored.snapshot, model, run, known)
    if found is not None and growth.of(explored.function, found.built.function) > room:
        found = _within(room, before, found, explored, model, run, known)
    if found and isinstance(model, Runtime) and (warier := model.warier(before.kernels, found.kernels)):
        return _best(room, before, explored, warier, run, known)
    return found


def _within(
    room: float,
    fitting: Priced,
    large: Priced,
    explored: Explored,
    model: CostModel,
    run: Run,
    known: Sequence[Candidate],
) -> Priced:
    """The best program found whose constants fit. Each byte is charged what it bought between the two so far."""
    assert explored.snapshot is not None

    def grown(priced: Priced) -> int:
        return growth.of(explored.function, priced.built.function)

    for _ in range(_SURCHARGE_ROUNDS):
        rate = max(fitting.cost[0] - large.cost[0], 1e-6 * fitting.cost[0]) / (grown(large) - grown(fitting))
        charged = explored.snapshot.edited(byte_price=1.05 * rate, unfolds=isinstance(model, Runtime))
        found = cheapest(explored, charged, model, run, known)
        if found is None or grown(found) >= grown(large):
            break
        if grown(found) > room:
            large = found
        elif fitting.extracted is None or improves(found.cost, fitting.cost):
            fitting = replace(found, bound=None)
        else:
            break
    return fitting


def _total(kernels: Sequence[Candidate]) -> tuple[float, int]:
    """Without surcharges."""
    cost, tie = total(kernels)
    return cost - sum(
        value.surcharge for kernel in kernels if kernel.is_kernel for value in kernel.inputs
    ), tie


def _as_run(function: Function, snapshot: Snapshot, model: Runtime, *, tie: int) -> Priced:
    """The function with the runtime's kernels."""
    kernels = []
    for nodes in model.groups(snapshot):
        body = {node.value: node for node in nodes}
        inputs = tuple(dict.fromkeys(x for node in nodes for x in node.operands if x not in body))
        cost = 0.0 if nodes[-1].kind is Kind.FREE else model.cost(Kernel(nodes, inputs))
        kernels.append(Candidate(nodes[-1].value, body, inputs, None, cost, 0))
    launched = [each.kernel for each in kernels if each.is_kernel]
    return Priced(build(function, snapshot, kernels), (total(kernels)[0], tie), kernels=launched)


def _regrouped(built: Built, model: CostModel, run: Run) -> Built:
    """The choice of a model that knows no fusion is grouped afterwards."""
    if model.knows_fusion:
        return built
    snapshot = snapshot_of_function(built.function, run.view)
    return build(
        built.function, snapshot, in_order(grouped(snapshot, Traffic(), run.deadline), snapshot.root)
    )
