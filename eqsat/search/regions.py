"""Where a result differs from its input, in regions of which each can be taken back on its own.

Both programs are choices from one e-graph. A value that both compute is a boundary, so any mixture of their regions
is such a choice too.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from eqsat.cost.protocol import CostModel, Kernel, Runtime
from eqsat.search.choose import Chosen, Explored, chosen_as
from eqsat.search.run import Run
from lowering import ops
from lowering.egraph.graph import Union
from lowering.egraph.snapshot import Node, snapshot_of_function
from lowering.egraph.terms import EClass, Term
from lowering.ir.expr import CONST, VAR, Expr
from lowering.ir.operator import Kind
from lowering.ir.program import Function

_REACH = 3  # operators from a term of the e-graph to a value of the result that it is taken to belong to


@dataclass(frozen=True, eq=False)
class Step:
    """A kernel that the target is predicted to run."""

    nodes: tuple[Expr, ...]
    anchor: Expr  # the node that does most of its work
    is_product: bool
    ns: float


@dataclass(frozen=True, eq=False)
class Side:
    """The input or the result."""

    function: Function
    steps: Sequence[Step]

    @cached_property
    def step_of(self) -> Mapping[Expr, Step]:
        return {node: step for step in self.steps for node in step.nodes}

    @cached_property
    def readers(self) -> Mapping[Expr, Sequence[Expr]]:
        readers: dict[Expr, list[Expr]] = {node: [] for node in self.function.nodes}
        for node in self.function.nodes:
            for operand in dict.fromkeys(node.operands):
                readers[operand].append(node)
        return readers

    def neighbours(self, nodes: Iterable[Expr]) -> Iterator[Expr]:
        return (x for node in nodes for x in (*node.operands, *self.readers[node]))


@dataclass(eq=False)
class Region:
    """Nodes of the input and those that replace them, operands first. Both are whole kernels."""

    before: list[Expr] = field(default_factory=list)
    after: list[Expr] = field(default_factory=list)
    saved_ns: float = 0.0  # with what the kernels next to it gain or lose
    firings: list[Union] = field(default_factory=list)  # of the rules that lead from the one to the other

    @property
    def rules(self) -> Counter[str]:
        return Counter(firing.reason for firing in self.firings)


def timing_model(model: CostModel, run: Run) -> Runtime:
    """The target's own cost model, whatever the search minimised."""
    own = model if model.name == run.target.model_name else run.model(run.target.model_name)
    assert isinstance(own, Runtime)
    return own


def side_of(function: Function, known: Sequence[Kernel], model: Runtime, run: Run) -> Side:
    """`known` are the function's kernels under the model, if they have been worked out."""
    groups = () if known else model.groups(snapshot_of_function(function, run.view))
    folded: set[Expr] = set()  # by the runtime, when it loads the model
    for node in function.nodes:
        if node.op is not VAR and node.op is not ops.opaque and folded.issuperset(node.operands):
            folded.add(node)
    steps = []
    for kernel in known or [Kernel.of(nodes) for nodes in groups if nodes[-1].kind is not Kind.FREE]:
        anchor = max(reversed(kernel.nodes), key=_weight)
        nodes = tuple(node.expr for node in kernel.nodes)
        ns = 0.0 if nodes[-1] in folded else model.cost(kernel)
        steps.append(Step(nodes, anchor.expr, "multiply_add" in anchor.work, ns))
    return Side(function, steps)


def _weight(node: Node) -> tuple[bool, bool, float]:
    """Products come first, and then whatever does more than simple steps."""
    is_simple = node.work.keys() <= {"simple"}
    return "multiply_add" in node.work, not is_simple, node.value.elements * sum(node.work.values())


class Difference:
    """Between a function and its chosen form, priced by the target."""

    def __init__(self, explored: Explored, chosen: Chosen, model: CostModel, run: Run) -> None:
        self._explored, self._chosen, self._model, self._run = explored, chosen, model, run
        clock = timing_model(model, run)
        known = chosen.kernels if clock is model else ((), ())
        self.before = self.after = side_of(explored.function, known[0], clock, run)
        self.regions: list[Region] = []
        self.region_of: dict[Expr, Region] = {}
        self.changed: set[Expr] = set()  # the nodes that only one side has
        self._terms: dict[Expr, Term] = {}
        self._twins: dict[Expr, Expr] = {}  # the input's node for each unchanged one of the result
        self._first: list[dict[EClass, Expr]] = [{}, {}]  # of each value, in the input and in the result
        if chosen.extracted is not None and explored.saturation is not None:
            self.after = side_of(chosen.extracted, known[1], clock, run)
            self._terms = {**explored.saturation.graph.term_of, **chosen.term_of}
            self._pair()
            self._divide()
            self._price()
            self._explain(chosen.firings)
        elif explored.saturation is not None:
            self._terms = dict(explored.saturation.graph.term_of)
            self._first = [{self.value(node): node for node in reversed(explored.function.nodes)}] * 2

    def value(self, node: Expr) -> EClass:
        return self._terms[node].eclass

    def in_result(self, node: Expr) -> Expr | None:
        """The node of the result that has the same value."""
        return node if self.after is self.before else self._first[1].get(self.value(node))

    def places_of(self, term: Term) -> list[Expr]:
        """Where in the result a term of the e-graph belongs: at its value, or at those that are made of it."""
        ring = [term]
        for _ in range(_REACH):
            if found := [self._first[1][x.eclass] for x in ring if x.eclass in self._first[1]]:
                return found
            ring = [user for x in ring for user in x.eclass.users(())[:2]]
        return []

    def changed_near(self, nodes: Sequence[Expr]) -> list[Expr]:
        """The changed nodes of either side that are next to these unchanged ones, which are of one side."""
        twins = [self._counterparts[node] for node in nodes if node in self._counterparts]
        old, new = (twins, nodes) if nodes and nodes[0] in self._twins else (nodes, twins)
        return [x for x in (*self.before.neighbours(old), *self.after.neighbours(new)) if x in self.changed]

    @cached_property
    def fixed(self) -> set[Expr]:
        """The nodes of either side that depend on no input."""
        found: set[Expr] = set()
        for node in (*self.before.function.nodes, *self.after.function.nodes):
            if node.op is not VAR and found.issuperset(node.operands):
                found.add(node)
        return found

    @cached_property
    def _counterparts(self) -> Mapping[Expr, Expr]:
        return {old: new for new, old in self._twins.items()} | self._twins

    def _pair(self) -> None:
        unpaired: defaultdict[Hashable, list[Expr]] = defaultdict(list)
        for side, first in zip((self.before, self.after), self._first, strict=True):
            for node in side.function.nodes:
                first.setdefault(self.value(node), node)
                if node.op is CONST or node.op is VAR:
                    continue
                alike = unpaired[self.value(node), self._terms[node].head, *map(self.value, node.operands)]
                if side is self.after and alike:
                    self._twins[node] = alike.pop(0)
                    self.changed.remove(self._twins[node])
                else:
                    alike += [node] * (side is self.before)
                    self.changed.add(node)

    def _divide(self) -> None:
        """Nodes stay together if a value that only one side has, a changed value, or a kernel joins them."""
        links: defaultdict[object, list[object]] = defaultdict(list)

        def link(a: object, b: object) -> None:
            links[a].append(b)
            links[b].append(a)

        for node in self.changed:
            link(node, self.value(node))
            for x in node.operands:
                if x in self.changed and any(self.value(x) not in first for first in self._first):
                    link(node, x)
        for pair in self._twins.items():
            link(*pair)
        for step in (*self.before.steps, *self.after.steps):
            for node in step.nodes[1:]:
                link(node, step.nodes[0])
        found: dict[object, Region] = {}
        for start in (*self.before.function.nodes, *self.after.function.nodes):
            if start in self.changed and start not in found:
                self.regions.append(Region())
                pending: list[object] = [start]
                while pending:
                    if (item := pending.pop()) not in found:
                        found[item] = self.regions[-1]
                        pending += links[item]
        self.region_of = {node: region for node, region in found.items() if isinstance(node, Expr)}
        for node in filter(found.__contains__, self.before.function.nodes):
            found[node].before.append(node)
        for node in filter(found.__contains__, self.after.function.nodes):
            found[node].after.append(node)

    def _price(self) -> None:
        """An unchanged kernel's time changes with its neighbours' layouts, so it counts for the region beside it."""
        for step in self.before.steps:
            if region := self.region_of.get(step.nodes[0]):
                region.saved_ns += step.ns
            elif twin := self._twin_step(step):
                for node in self.changed_near(step.nodes)[:1]:
                    self.region_of[node].saved_ns += step.ns - twin.ns
        for step in self.after.steps:
            if region := self.region_of.get(step.nodes[0]):
                region.saved_ns -= step.ns

    def _twin_step(self, step: Step) -> Step | None:
        twin = self.after.step_of.get(self._counterparts[step.nodes[-1]])
        return twin if twin and len(twin.nodes) == len(step.nodes) else None

    def _explain(self, firings: Sequence[Union]) -> None:
        """A firing on a value that neither side has counts for the region of a later one that rests on it."""
        home = {self.value(node): self.region_of[node] for node in self.changed}
        for firing in reversed(firings):
            if (owner := home.get(firing.left.eclass)) is not None:
                owner.firings.append(firing)
                for x in (
                    *firing.left.operands,
                    *firing.right.operands,
                    *(pair[0] for pair in firing.premises),
                ):
                    for y in (x, *x.operands):
                        home.setdefault(y.eclass, owner)

    def standing_for(self, node: Expr, restored: Collection[Region]) -> Expr:
        """The node that gives this one's value, if these regions are as the input has them and the others not."""
        if node in self.changed:
            is_new = node in self.after.readers
            if is_new == (self.region_of[node] in restored):
                node = self._first[0 if is_new else 1][self.value(node)]
        return self._twins.get(node, node)

    def copied(
        self,
        roots: Sequence[Expr],
        restored: Collection[Region],
        given: Callable[[Expr], Expr | None] = lambda node: None,
    ) -> dict[Expr, Expr]:
        """Copies of what the roots need, which end at the nodes that are `given`. Raises CycleError."""
        operands: dict[Expr, list[Expr]] = {}
        copies: dict[Expr, Expr] = {}
        pending = [self.standing_for(root, restored) for root in roots]
        while pending:
            if (node := pending.pop()) not in operands:
                if (leaf := node if node.op is CONST else given(node)) is not None or node.op is VAR:
                    copies[node], operands[node] = node if leaf is None else leaf, []
                else:
                    operands[node] = [self.standing_for(x, restored) for x in node.operands]
                    pending += operands[node]
        for node in TopologicalSorter(operands).static_order():
            if node not in copies:
                copies[node] = Expr(node.op, tuple(copies[x] for x in operands[node]), node.attrs, node.type)
        return copies

    def without(self, regions: Iterable[Region]) -> Chosen:
        """The choice with these regions as the input has them."""
        restored, old, new = set(regions), self.before.function, self.after.function
        if not restored:
            return self._chosen
        while True:
            try:
                copies = self.copied([old.result], restored)
                break
            except CycleError as error:  # the two sides compute some values in opposite orders
                around = (x for node in error.args[1] for x in (node, *node.operands) if x in self.changed)
                restored.update({self.region_of[x] for x in around} - restored or self.regions)
        known = {**new.labels, **old.labels}
        labels = {copy: known[node] for node, copy in copies.items() if node in known}
        labels |= {param: known[param] for param in old.params if param in known}
        mixed = replace(
            old, result=copies[self.standing_for(old.result, restored)], kernels=(), labels=labels
        )
        terms = {copy: self._terms[node] for node, copy in copies.items()}
        return chosen_as(mixed, terms, self._explored, self._chosen, self._model, self._run)
