"""Candidate kernels, built bottom-up: a node, with each operand read from memory or computed by a candidate."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Hashable, Iterator, Sequence
from typing import TypeAlias

from eqsat.cost.protocol import MAX_OPERATORS, CostModel
from eqsat.extract.components import components
from eqsat.extract.plan import Candidate, Plan, first_ready, improves, price, single, tie_of
from eqsat.extract.unavoidable import unavoidable
from lowering.deadline import NEVER, Deadline
from lowering.egraph.snapshot import Node, Snapshot, Value
from lowering.ir.operator import Kind

KEEP = 4  # extendable candidates for each value
MAX_COMBINATIONS = 40  # of operand choices, for each node
MAX_ROUNDS = 4  # over a cycle of values

Score: TypeAlias = tuple[float, float]  # a cost, and a tie-breaker
_FREE, _UNKNOWN = (0.0, 0.0), (math.inf, 0.0)
Choice: TypeAlias = tuple[Candidate | None, ...]


def operands_of(value: Value) -> list[Value]:
    return [operand for node in value.nodes for operand in node.operands]


class Pool:
    """Every candidate found so far. With `keep=None` nothing is pruned, which only small e-graphs can afford."""

    def __init__(
        self, snapshot: Snapshot, model: CostModel, keep: int | None = KEEP, deadline: Deadline = NEVER
    ) -> None:
        self.model, self.keep, self.root, self.deadline = model, keep, snapshot.root, deadline
        self.components = [_by_readiness(c) for c in components([snapshot.root], operands_of)]
        self.component_of = {value: i for i, members in enumerate(self.components) for value in members}
        self.unavoidable = unavoidable(self.components, self.component_of)
        self.entry_of = {node: i for i, nodes in enumerate(self.unavoidable) for node in nodes}
        self.uses = [
            max(1, *(value.uses or value.sharers for value in members)) for members in self.components
        ]
        self.singles = {
            node: single(node, model)
            for value in deadline.checking(self.component_of)
            for node in value.nodes
        }
        # Of kernels that read the same values, only the best can be in a best plan.
        self.kernels: dict[Value, dict[frozenset[Value], Candidate]] = {
            value: {} for value in self.component_of
        }
        for candidate in self.singles.values():
            self.add(candidate)
        self._built: dict[tuple[Node, Choice], Candidate | None] = {}
        self._fusable: dict[tuple[Node, Value, Hashable], bool] = {}
        self._extendable: dict[Value, list[Candidate]] = {}
        self._estimate: dict[Value, Score] = {}  # of computing and storing a value
        self._charge: dict[Value, Score] = {}  # the share of that for a reader outside its component

    def add(self, candidate: Candidate) -> Candidate:
        """Adds a kernel; gives it, or the better one that stands for it."""
        if candidate.cost == math.inf or candidate.root.source is not None:
            return candidate
        known, key = self.kernels[candidate.root], frozenset(candidate.inputs)
        if key not in known or improves((candidate.cost, candidate.tie), (known[key].cost, known[key].tie)):
            known[key] = candidate
        return known[key]

    def enumerate(self, stored: Container[Value]) -> Plan:
        """Adds the best candidates on the assumption that these values are stored anyway; gives a greedy choice."""
        choice: Plan = {}
        self._extendable.clear()
        self._estimate.clear()
        for members, uses in zip(self.components, self.uses, strict=True):
            rounds = 1 if len(members) == 1 else MAX_ROUNDS if self.keep else len(members) + 1
            for _ in range(rounds):
                if not [value for value in self.deadline.checking(members) if self._update(value, stored)]:
                    break
            self._choose(members, choice, stored)
            for value in members:
                cost, tie = _FREE if value in stored else self._estimate.get(value, _UNKNOWN)
                self._charge[value] = cost / uses, tie / uses
        return choice

    def routes(self, stored: Container[Value]) -> Plan:
        """The cheapest way to each value from these, among the candidates so far. Nothing else counts as shared."""
        choice: Plan = {}
        self._estimate.clear()
        for members in self.deadline.checking(self.components):
            for value in members * min(len(members), MAX_ROUNDS):
                scores = (self._score(kernel, stored) for kernel in self.kernels[value].values())
                self._estimate[value] = min(scores, default=_UNKNOWN) if value.source is None else _FREE
            self._choose(members, choice, stored)
            for value in members:
                self._charge[value] = _FREE if value in stored else self._estimate[value]
        return choice

    def _score(self, candidate: Candidate, stored: Container[Value]) -> Score:
        """Its cost, and its share of what it reads. Within a cycle nothing is shared, or going round would pay."""
        component_of = self.component_of
        here, cost, tie = component_of[candidate.root], candidate.cost, candidate.rough_tie
        for value in candidate.inputs:
            if component_of[value] != here:
                more, more_tie = self._charge[value]
            else:
                more, more_tie = _FREE if value in stored else self._estimate.get(value, _UNKNOWN)
            cost += more
            tie += more_tie
        # Fewer digits, so that the tie-breaker decides between sums that differ only in their order.
        return (cost * 4097 - (cost * 4097 - cost) if cost < 1e300 else cost), tie

    def _update(self, value: Value, stored: Container[Value]) -> bool:
        """Ranks the value's candidates anew, and says whether the kept ones changed."""
        if not value.nodes:
            self._estimate[value] = _FREE
            return False
        scores = {each: self._score(each, stored) for node in value.nodes for each in self._ending_in(node)}
        found = sorted(scores, key=lambda candidate: (scores[candidate], candidate.tie))
        self._estimate[value] = _FREE if value.source is not None else scores[found[0]]
        kept = self._pruned(found)
        for candidate in kept:
            self.add(candidate)
        kept = [candidate for candidate in kept if candidate.state is not None]
        changed = set(kept) != set(self._extendable.get(value, ()))
        self._extendable[value] = kept
        return changed

    def _pruned(self, ranked: list[Candidate]) -> list[Candidate]:
        """The best of each fusion state, and then the best of the rest."""
        if self.keep is None or len(ranked) <= 1:
            return ranked
        leaders: dict[Hashable, Candidate] = {}
        by_large: dict[Hashable, Candidate] = {}
        by_all: dict[Hashable, Candidate] = {}
        small = ranked[0].root.elements // 8
        for candidate in ranked:
            read = [x for x in candidate.inputs if not x.is_constant]
            leaders.setdefault(candidate.state, candidate)
            by_large.setdefault(
                (candidate.state, frozenset([x for x in read if x.elements > small])), candidate
            )
            by_all.setdefault((candidate.state, frozenset(read)), candidate)
        kept = set(list(leaders.values())[: 2 * self.keep])
        # Kernels that differ only in where a bias comes from would crowd out those that cut elsewhere.
        for candidate in (*by_large.values(), *by_all.values()):
            if len(kept) < self.keep:
                kept.add(candidate)
        return [candidate for candidate in ranked if candidate in kept]

    def _ending_in(self, node: Node) -> Iterator[Candidate]:
        yield self.singles[node]
        if node.kind is Kind.FREE or not self.model.knows_fusion or len(node.operands) >= MAX_OPERATORS:
            return
        operands = self.singles[node].inputs
        options = [
            [sub for sub in self._extendable.get(x, ()) if self._extends(node, x, sub)] for x in operands
        ]
        for choice in self._combinations(options) if any(options) else ():
            if (candidate := self._build(node, operands, choice)) is not None:
                yield candidate

    def _extends(self, node: Node, operand: Value, sub: Candidate) -> bool:
        """Whether the node can take this candidate, as far as the candidate alone can tell."""
        if node.value in sub.body or node.value in sub.inputs:
            return False
        if (key := (node, operand, sub.state)) not in self._fusable:
            states = [sub.state if x is operand else None for x in node.operands]
            self._fusable[key] = self.model.fuse(node, states) is not None
        return self._fusable[key]

    def _combinations(self, options: list[list[Candidate]]) -> Iterator[Choice]:
        open_count = sum(map(bool, options))
        if self.keep is not None and math.prod(len(o) + 1 for o in options) > MAX_COMBINATIONS:
            each = int(MAX_COMBINATIONS ** (1 / open_count)) - 1
            if each < 1:
                yield from self._wide_combinations(options)
                return
            options = [o[:each] for o in options]
        yield from itertools.islice(itertools.product(*([None, *o] for o in options)), 1, None)

    def _wide_combinations(self, options: list[list[Candidate]]) -> Iterator[Choice]:
        """For a node with many operands: the best for all of them, or for those that nothing else reads."""
        best = tuple(o[0] if o else None for o in options)
        yield best
        lone = tuple(sub if sub and self.uses[self.component_of[sub.root]] == 1 else None for sub in best)
        if any(lone) and lone != best:
            yield lone

    def _build(self, node: Node, operands: Sequence[Value], choice: Choice) -> Candidate | None:
        if (node, choice) not in self._built:
            self._built[node, choice] = self._joined(node, dict(zip(operands, choice, strict=True)))
        return self._built[node, choice]

    def _joined(self, node: Node, choice: dict[Value, Candidate | None]) -> Candidate | None:
        """None if the operands' candidates disagree on how a value is computed, or on whether it is."""
        state = self.model.fuse(node, [sub.state if (sub := choice[x]) else None for x in node.operands])
        if state is None:
            return None
        body: dict[Value, Node] = {}
        inputs: dict[Value, None] = {}
        tie = tie_of(node)
        for operand, sub in choice.items():
            if sub is None:
                inputs[operand] = None
                continue
            for shared in body.keys() & sub.body.keys() if body else ():
                if body[shared] is not sub.body[shared]:
                    return None
                tie -= tie_of(body[shared])
            body |= sub.body
            inputs |= dict.fromkeys(sub.inputs)
            tie += sub.tie
        if len(body) >= MAX_OPERATORS or not body.keys().isdisjoint(inputs):
            return None
        body[node.value] = node
        return Candidate(node.value, body, tuple(inputs), state, price(self.model, body, tuple(inputs)), tie)

    def _choose(self, members: list[Value], choice: Plan, stored: Container[Value]) -> None:
        """The best kernel for each value that reads only values chosen before it, so that there is no cycle."""
        here = self.component_of[members[0]]
        ranked = [kernel for value in members for kernel in self.kernels[value].values()]
        if len(ranked) > 1:
            ranked.sort(key=lambda kernel: (self._score(kernel, stored), kernel.tie))
        if len(members) == 1 and ranked and members[0] not in ranked[0].inputs:
            choice[members[0]] = ranked[0]
        else:
            choice |= first_ready(ranked, lambda x: x.source is not None or self.component_of[x] != here)


def _by_readiness(members: list[Value]) -> list[Value]:
    """A cycle's values, each after the operands of one of its nodes."""
    if len(members) == 1:
        return members
    waiting, order = dict.fromkeys(sorted(members, key=lambda value: value.id)), []
    while waiting:
        count = len(waiting)
        for value in list(waiting):
            if value.source is not None or any(
                waiting.keys().isdisjoint(node.operands) for node in value.nodes
            ):
                order.append(value)
                del waiting[value]
        if len(waiting) == count:
            break
    return order + list(waiting)
