"""One function through the optimizer: saturate once, then extract under any cost model."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from eqsat.cost.protocol import CostModel, Kernel
from eqsat.cost.traffic import Traffic
from eqsat.extract import Extraction, extract
from eqsat.extract.build import Built, build
from eqsat.extract.grouping import as_planned, grouped, ungrouped
from eqsat.extract.plan import Candidate, improves, in_order, single, total
from eqsat.options import KINDS, Options
from eqsat.requirements import admission, meeting_requirements, promised_ranges
from eqsat.saturate import Budget, Saturation, saturate
from lowering import ops
from lowering.egraph.explain import rules_used
from lowering.egraph.graph import FOLD, Context, usual_fold_limit
from lowering.egraph.snapshot import (
    Node,
    Snapshot,
    Value,
    Viewpoint,
    snapshot_of_egraph,
    snapshot_of_function,
)
from lowering.egraph.terms import Term
from lowering.ir.operator import Kind
from lowering.ir.program import Function

_BEYOND_RELAY = (ops.hard_sigmoid, ops.hard_swish, ops.gelu)


@dataclass
class Run:
    """What the functions of one call share."""

    options: Options
    # The format that the result must be written in, if it limits rewrites: `admits` and `fold_limit`.
    target: Any = None
    sizes: Mapping[str, int] = field(default_factory=dict)  # typical ones, for costs
    progress: Callable[[str], None] = lambda message: None
    started: float = field(default_factory=time.monotonic)
    seconds: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def view(self) -> Viewpoint:
        kinds = {name: KINDS[kind] for name, kind in self.options.op_kinds.items()}
        return Viewpoint(self.sizes, kinds)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.monotonic() - start


@dataclass(frozen=True)
class Explored:
    function: Function  # the input, as the user's requirements leave it
    written: Snapshot  # of that function
    saturation: Saturation
    snapshot: Snapshot  # of the e-graph


@dataclass(frozen=True)
class Chosen:
    before: Function  # the input, with kernels
    built: Built
    bound: float | None
    rules: Counter[str]
    timed_out: bool


@runtime_checkable
class Runtime(Protocol):
    """The cost model of a runtime that makes its own kernels and layouts of whatever program it is given."""

    def cost(self, kernel: Kernel) -> float: ...

    def groups(self, snapshot: Snapshot) -> Iterable[Sequence[Node]]: ...

    def search(
        self,
        snapshot: Snapshot,
        extractor: Callable[[Snapshot, CostModel, Sequence[Sequence[Node]]], Iterable[Node]],
    ) -> Mapping[Value, Node]: ...


def explore(function: Function, run: Run, *, is_entry: bool = True) -> Explored:
    """`is_entry` says that the function's inputs come from the user, whose promises therefore hold for them."""
    options, target = run.options, run.target
    with run.phase("prepare"):
        function = meeting_requirements(function, options, run.warnings.append)
        written = snapshot_of_function(function, run.view)
    required = admission(function, options, any_norm=target is not None)
    fold_limit = (lambda operand_bytes: int(target.fold_limit)) if target else usual_fold_limit
    context = Context(
        promised_ranges(function, options.input_ranges if is_entry else {}),
        options.assume_finite,
        frozenset(options.keep),
        lambda node: required(node) and (target.admits(node) if target else node.op not in _BEYOND_RELAY),
        None if FOLD in options.skip_rules else fold_limit,
    )
    rules = options.active_rules(for_onnx=target is not None)
    # Extraction has no result until it has gone through the e-graph, so rewriting gets only part of the time.
    budget = Budget(
        options.node_budget(len(function.nodes)), options.max_iterations, run.started + options.time_limit / 3
    )
    with run.phase("saturate"):
        saturation = saturate(function, rules, context, budget, run.progress)
    with run.phase("snapshot"):
        return Explored(
            function, written, saturation, snapshot_of_egraph(saturation.graph, function, run.view)
        )


def choose(explored: Explored, model: CostModel, run: Run) -> Chosen:
    """The cheapest program found, which never costs more than the input."""
    if isinstance(model, Runtime):
        return _choose_for_runtime(explored, model, run)
    function, written, snapshot = explored.function, explored.written, explored.snapshot
    with run.phase("group input"):
        plan = ungrouped(written, model)
        if model.knows_fusion:
            plan = as_planned(function, written, model) or grouped(written, model)
        baseline = in_order(plan, written.root)
    with run.phase("extract"):
        given = [
            [snapshot.node_of[n.expr] for n in k.body.values() if n.expr in snapshot.node_of]
            for k in baseline
        ]
        found = _extracted(snapshot, model, [nodes for nodes in given if nodes], run)
    with run.phase("build"):
        before = _built(function, written, baseline, model, run)
        if found.is_sum and improves(total(baseline), total(found.kernels)):
            return Chosen(before.function, before, found.bound, Counter(), found.timed_out)
        built = build(function, snapshot, found.kernels)
        rules = _rules_behind(built, explored)
        return Chosen(before.function, _regrouped(built, model, run), found.bound, rules, found.timed_out)


def _extracted(snapshot: Snapshot, model: CostModel, given: Sequence[Sequence[Node]], run: Run) -> Extraction:
    deadline = run.started + run.options.time_limit
    return extract(
        snapshot, model, given, extractor=run.options.extractor, deadline=deadline, progress=run.progress
    )


def _rules_behind(built: Built, explored: Explored) -> Counter[str]:
    terms = {node: term for node, term in built.origin.items() if isinstance(term, Term)}
    return rules_used(explored.saturation.graph, built.function.result, terms)


def _choose_for_runtime(explored: Explored, model: Runtime, run: Run) -> Chosen:
    """The search's prices include a margin for the model's error, so its bound is none on the result's cost."""
    found: list[Extraction] = []

    def extractor(snapshot: Snapshot, prices: CostModel, given: Sequence[Sequence[Node]]) -> list[Node]:
        found.append(_extracted(snapshot, prices, given, run))
        return [node for kernel in found[-1].kernels for node in kernel.body.values()]

    with run.phase("group input"):
        before, input_cost = _as_run(explored.function, model, run)
    with run.phase("extract"):
        selected = model.search(explored.snapshot, extractor)
    with run.phase("build"):
        alone = {value: single(node, Traffic()) for value, node in selected.items()}
        built = build(explored.function, explored.snapshot, in_order(alone, explored.snapshot.root))
        after, cost = _as_run(built.function, model, run)
        timed_out = any(each.timed_out for each in found)
        if improves((input_cost, 1), (cost, 0)):
            return Chosen(before.function, before, None, Counter(), timed_out)
        return Chosen(before.function, after, None, _rules_behind(built, explored), timed_out)


def _as_run(function: Function, model: Runtime, run: Run) -> tuple[Built, float]:
    """The function with the runtime's kernels, and their cost."""
    snapshot = snapshot_of_function(function, run.view)
    kernels = []
    for nodes in model.groups(snapshot):
        body = {node.value: node for node in nodes}
        inputs = tuple(dict.fromkeys(x for node in nodes for x in node.operands if x not in body))
        cost = 0.0 if nodes[-1].kind is Kind.FREE else model.cost(Kernel(nodes, inputs))
        kernels.append(Candidate(nodes[-1].value, body, inputs, None, cost, 0))
    return build(function, snapshot, kernels), total(kernels)[0]


def _built(
    function: Function, snapshot: Snapshot, kernels: list[Candidate], model: CostModel, run: Run
) -> Built:
    return _regrouped(build(function, snapshot, kernels), model, run)


def _regrouped(built: Built, model: CostModel, run: Run) -> Built:
    """The choice of a model that knows no fusion is grouped afterwards."""
    if model.knows_fusion:
        return built
    snapshot = snapshot_of_function(built.function, run.view)
    return build(built.function, snapshot, in_order(grouped(snapshot, Traffic()), snapshot.root))
