"""One function through the optimizer: saturate once, then extract under any cost model."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from eqsat.cost.protocol import CostModel
from eqsat.cost.traffic import Traffic
from eqsat.extract import extract
from eqsat.extract.build import Built, build
from eqsat.extract.grouping import as_planned, grouped, ungrouped
from eqsat.extract.plan import Candidate, improves, in_order, total
from eqsat.options import KINDS, Options
from eqsat.requirements import admission, meeting_requirements, promised_ranges
from eqsat.saturate import Budget, Saturation, saturate
from lowering.egraph.explain import rules_used
from lowering.egraph.graph import FOLD, Context, usual_fold_limit
from lowering.egraph.snapshot import Snapshot, Viewpoint, snapshot_of_egraph, snapshot_of_function
from lowering.egraph.terms import Term
from lowering.ir.program import Function


@dataclass
class Run:
    """What the functions of one call share."""

    options: Options
    # The format that the result must be written in, if it limits rewrites: `admits`, `sizes` and `fold_limit`.
    target: Any = None
    progress: Callable[[str], None] = lambda message: None
    started: float = field(default_factory=time.monotonic)
    seconds: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def view(self) -> Viewpoint:
        kinds = {name: KINDS[kind] for name, kind in self.options.op_kinds.items()}
        return Viewpoint(self.target.sizes if self.target else {}, kinds)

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
        (lambda node: required(node) and target.admits(node)) if target else required,
        None if FOLD in options.skip_rules else fold_limit,
    )
    rules = options.active_rules()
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
        found = extract(
            snapshot, model, [nodes for nodes in given if nodes], extractor=run.options.extractor,
            deadline=run.started + run.options.time_limit, progress=run.progress,
        )  # fmt: skip
    with run.phase("build"):
        before = _built(function, written, baseline, model, run)
        if found.is_sum and improves(total(baseline), total(found.kernels)):
            return Chosen(before.function, before, found.bound, Counter(), found.timed_out)
        built = build(function, snapshot, found.kernels)
        terms = {node: term for node, term in built.origin.items() if isinstance(term, Term)}
        rules = rules_used(explored.saturation.graph, built.function.result, terms)
        return Chosen(before.function, _regrouped(built, model, run), found.bound, rules, found.timed_out)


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
