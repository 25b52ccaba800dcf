"""Equality saturation: egglog finds matches, rules guard them, and their results go back into the e-graph."""

from __future__ import annotations

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from eqsat.rules.language import Declined, Rule
from lowering.egraph.engine import Engine
from lowering.egraph.explain import looked_up
from lowering.egraph.graph import FOLD, Context, EGraph, Union
from lowering.egraph.patterns import Pattern
from lowering.egraph.terms import Term
from lowering.errors import TypeCheckError
from lowering.ir import dtypes
from lowering.ir.expr import CONST
from lowering.ir.operator import Trait
from lowering.ir.program import Function
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType
from lowering.scratch import scratch_folder

Match = tuple[int, ...]  # a pattern's number, a term for each of its nodes, and positions
SATURATED = "saturated"


@dataclass(frozen=True)
class Budget:
    nodes: float = math.inf
    iterations: float = math.inf
    deadline: float = math.inf  # on time.monotonic's clock


@dataclass
class Saturation:
    graph: EGraph
    stopped: str = SATURATED  # or the budget that ran out: "nodes", "iterations" or "time"
    growth: list[int] = field(default_factory=list)  # nodes before the first iteration, and after each
    declined: Counter[tuple[str, str]] = field(default_factory=Counter)  # by rule and reason


def saturate(
    function: Function,
    rules: Sequence[Rule],
    context: Context,
    budget: Budget,
    progress: Callable[[str], None] = lambda message: None,
) -> Saturation:
    # Exact rules go first, so that a range that they rely on is pinned before a rounding rule can widen it.
    ordered = sorted(rules, key=lambda rule: not rule.exact or rule.unspecified)
    patterns = [(rule, pattern) for rule in ordered for pattern in rule.patterns]
    with (
        scratch_folder() as folder,
        closing(Engine([pattern for _, pattern in patterns], folder)) as engine,
        np.errstate(all="ignore"),  # guards compute with constants that may overflow, and check the result
    ):
        return _Search(EGraph(function, engine, context), patterns).run(budget, progress)


class _Search:
    def __init__(self, graph: EGraph, patterns: list[tuple[Rule, Pattern]]) -> None:
        self.graph, self.patterns = graph, patterns
        self.result = Saturation(graph, growth=[len(graph.terms)])
        self.seen: set[Match] = set()
        # Matches that a rule declined, by the terms whose members, or whose range as it then was, it looked at.
        self.waiting: defaultdict[Term, list[tuple[Match, Range | None]]] = defaultdict(list)

    def run(self, budget: Budget, progress: Callable[[str], None]) -> Saturation:
        result, graph = self.result, self.graph
        while matches := self._next_matches():
            if len(result.growth) > budget.iterations:
                result.stopped = "iterations"
            for match in matches:
                if len(graph.terms) >= budget.nodes:
                    result.stopped = "nodes"
                elif time.monotonic() >= budget.deadline:
                    result.stopped = "time"
                if result.stopped != SATURATED:
                    self._note_congruences(graph.engine.step(search=False)[0])
                    return result
                self._try(match)
            result.growth.append(len(graph.terms))
            progress(f"rewriting: iteration {len(result.growth) - 1}, {len(graph.terms):,} nodes")
        return result

    def _note_congruences(self, pairs: list[tuple[int, ...]]) -> None:
        for left, right in pairs:
            self.graph.note_congruence(self.graph.terms[left], self.graph.terms[right])

    def _next_matches(self) -> list[Match]:
        same, found = self.graph.engine.step()
        self._note_congruences(same)
        matches = set(found) - self.seen
        self.seen |= matches
        for eclass in {term.eclass for term in self.graph.changed}:
            for term in eclass.members:
                if waiting := self.waiting.pop(term, None):
                    self.waiting[term] = [entry for entry in waiting if entry[1] == eclass.range]
                    matches.update(match for match, seen in waiting if seen != eclass.range)
        self.graph.changed.clear()
        return sorted(matches)

    def _try(self, match: Match) -> None:
        graph = self.graph
        rule, pattern = self.patterns[match[0]]
        terms = [graph.terms[i] for i in match[1 : 1 + len(pattern.nodes)]]
        root = terms[0]
        if (root.is_constant and root.op is not CONST) or not isinstance(root.type, TensorType):
            return
        if not all(map(graph.is_live, terms)):
            return
        binding = _bind(pattern, terms, match)
        graph.ranges_read.clear()
        graph.members_read.clear()
        try:
            self._rewrite(rule, root, *binding)
        except (Declined, TypeCheckError) as reason:
            self.result.declined[rule.name, str(reason)] += 1
            for term in graph.members_read:
                self.waiting[term].append((match, None))
            for term in graph.ranges_read:
                self.waiting[term].append((match, term.eclass.range))

    def _rewrite(
        self, rule: Rule, root: Term, bound: dict[str, Term], premises: list[tuple[Term, Term]]
    ) -> None:
        graph = self.graph
        replacement = rule.apply(bound)
        if replacement.type != root.type:
            raise Declined("the result's type is not known to be the same")
        if (term := graph.add(replacement, rule.name if root.op is CONST else FOLD)) is None:
            raise Declined("the result has an operator that is not admitted")
        # A whole norm has no range rule, so its range reveals no overflow.
        checked = not rule.exact and Trait.NORMALIZES not in term.op.traits
        # The bounds of a long sum are so rough that another grouping may have quite different ones.
        rough = Trait.ACCUMULATES in root.op.traits and term.eclass.range.finite
        if checked and not rough and not _within_rounding(term.eclass.range, root.eclass.range, root.dtype):
            raise Declined("the result's range is wider")
        if not term.same(root):
            premises += looked_up(replacement, graph.members_read, bound.values())
            if not graph.union(
                Union(root, term, rule.name, premises), loose=not rule.exact or rule.unspecified
            ):
                raise Declined("a rewrite relies on the narrower range")
            for read in graph.ranges_read:
                read.eclass.pinned = True


def _bind(
    pattern: Pattern, terms: list[Term], match: Match
) -> tuple[dict[str, Term], list[tuple[Term, Term]]]:
    """The names of a match, and the equalities between operands and the terms matched in their place."""
    term_at = dict(zip(pattern.nodes, terms, strict=True))
    first_at = dict(zip(pattern.floating, match[1 + len(terms) :], strict=False))
    bound: dict[str, Term] = {}
    premises = []
    for node, term in term_at.items():
        if node.name is not None:
            bound[node.name] = term
        for index, part in enumerate(node.operands):
            operand = term.operands[first_at[node] ^ index if node in first_at else index]
            other = bound.setdefault(part, operand) if isinstance(part, str) else term_at[part]
            if other is not operand:
                premises.append((operand, other))
    return bound, premises


def _within_rounding(new: Range, old: Range, dtype: str) -> bool:
    """Whether a range exceeds another by rounding alone: it has no new overflow, NaN, fraction or sign."""
    if not dtypes.is_float(dtype):
        return True
    sizes = [abs(bound) for bound in (old.low, old.high) if math.isfinite(bound)]
    slack = 64 * dtypes.epsilon(dtype) * max(sizes, default=0)
    low = max(old.low - slack, 0) if old.low >= 0 else old.low - slack
    high = min(old.high + slack, 0) if old.high <= 0 else old.high + slack
    # Under the promise of finite values, "unbounded" is the dtype's limit, or some multiple of it.
    greatest = dtypes.limits(dtype)[1]
    low, high = (
        side * max(greatest, side * bound) if side * bound >= math.sqrt(greatest) else bound
        for side, bound in ((-1, low), (1, high))
    )
    return new.within(low, high) and new.nan <= old.nan and new.whole >= old.whole
