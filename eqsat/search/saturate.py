"""Equality saturation. In each iteration egglog finds matches, the scheduler picks those that are due, the rules
guard them and build their results, and egglog joins each result to its match."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from eqsat.rules.language import Declined, Rule, is_finite
from eqsat.search.schedule import NO_WORK, HeldBack, Scheduler
from lowering.deadline import NEVER, Deadline
from lowering.egraph.bounds import differs_by_rounding, is_float, stays_inside
from lowering.egraph.engine import MAX_ARITY, Engine, Match
from lowering.egraph.explain import looked_up
from lowering.egraph.graph import FOLD, Context, EGraph, Union
from lowering.egraph.language import instance_of
from lowering.egraph.patterns import Pattern
from lowering.egraph.terms import TERMS, EClass, Term
from lowering.errors import TypeCheckError
from lowering.ir.expr import CONST, Expr, postorder
from lowering.ir.operator import Trait
from lowering.ir.program import Function
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType
from lowering.ops.custom import CustomOperator
from lowering.scratch import scratch_folder

SATURATED = "saturated"
DECLINED, HELD_BACK = "declined", "held back"


@dataclass(frozen=True)
class Budget:
    nodes: float = math.inf
    iterations: float = math.inf
    deadline: Deadline = NEVER
    goal: Callable[[EGraph], bool] = lambda graph: False  # at which there is no need to go on


class Refusal(NamedTuple):
    rule: str
    outcome: str  # DECLINED or HELD_BACK
    reason: str


@dataclass
class Saturation:
    graph: EGraph
    stopped: str = SATURATED  # or the budget that ran out: "nodes", "iterations" or "time"
    growth: list[int] = field(default_factory=list)  # nodes before the first iteration, and after each
    refused: defaultdict[Refusal, list[Term]] = field(default_factory=lambda: defaultdict(list))  # roots


def saturate(
    function: Function,
    rules: Sequence[Rule],
    context: Context,
    budget: Budget,
    scheduler: Scheduler | None = None,
    progress: Callable[[str], None] = lambda message: None,
) -> Saturation:
    """Without a scheduler every match fires. Raises OutOfTime if not even the input fits in before the deadline."""
    patterns = [(rule, pattern) for rule in rules for pattern in rule.patterns]
    with (
        scratch_folder() as folder,
        closing(Engine([pattern for _, pattern in patterns], folder)) as engine,
        np.errstate(all="ignore"),  # guards compute with constants that may overflow, and check the result
    ):
        graph = EGraph(function, engine, context, budget.deadline)
        result = _Search(graph, patterns, scheduler or Scheduler()).run(budget, progress)
        graph.read_all()
    return result


class _Binding(NamedTuple):
    matched: dict[
        Pattern, tuple[Term, Sequence[int]]
    ]  # each node's term, and where its pattern's operands are
    names: dict[str, Term]
    premises: list[tuple[Term, Term]]  # operands, and the equal terms that were matched in their place


class _Search:
    def __init__(self, graph: EGraph, patterns: list[tuple[Rule, Pattern]], scheduler: Scheduler) -> None:
        self.graph, self.patterns, self.scheduler = graph, patterns, scheduler
        self.result = Saturation(graph, growth=[len(graph.terms)])
        self.yielding = [scheduler.may_give_up(rule) for rule, _ in patterns]
        self.seen: set[Match] = set()
        # Matches that a rule declined, by the terms whose members, or whose range as it then was, it looked at.
        self.waiting: defaultdict[Term, list[tuple[Match, Range | None]]] = defaultdict(list)

    def run(self, budget: Budget, progress: Callable[[str], None]) -> Saturation:
        result, graph, scheduler = self.result, self.graph, self.scheduler
        scheduler.start(graph.terms)
        self._offer(*graph.advance(search=not budget.deadline.passed))
        while result.stopped == SATURATED and not budget.goal(graph) and (matches := scheduler.due()):
            before = len(graph.terms), len(graph.unions)
            for match in matches:
                result.stopped = self._exhausted(budget)
                if result.stopped != SATURATED:
                    break
                if not scheduler.postponed(self.patterns[match[0]][0], match):
                    self._try(match)
            if (len(graph.terms), len(graph.unions)) != before:
                result.growth.append(len(graph.terms))
                progress(f"rewriting: iteration {len(result.growth) - 1}, {len(graph.terms):,} nodes")
                self._offer(*graph.advance(search=result.stopped == SATURATED))
        return result

    def _exhausted(self, budget: Budget) -> str:
        if len(self.result.growth) > budget.iterations:
            return "iterations"
        if len(self.graph.terms) >= budget.nodes:
            return "nodes"
        return "time" if budget.deadline.passed else SATURATED

    def _offer(self, grown: Iterable[EClass], found: Iterable[Match]) -> None:
        """Gives the scheduler the new matches, and the declined ones that may fare better now."""
        matches = set(found) - self.seen
        self.seen |= matches
        for eclass in grown:
            for term in eclass.members:
                if waiting := self.waiting.pop(term, None):
                    self.waiting[term] = [entry for entry in waiting if entry[1] == eclass.range]
                    matches.update(match for match, seen in waiting if seen != eclass.range)
        for match in matches:
            self.scheduler.offer(self.patterns[match[0]][0], match)

    def _try(self, match: Match) -> None:
        graph = self.graph
        rule, pattern = self.patterns[match[0]]
        terms = [graph.terms[i] for i in match[1 : 1 + len(pattern.nodes)]]
        root = terms[0]
        if (root.is_constant and root.op is not CONST) or not isinstance(root.type, TensorType):
            return
        for term in terms:
            if term not in term.eclass.live:
                return
        futility = self.scheduler.futility if self.yielding[match[0]] else None
        if futility and futility.gives_up(match[0], terms):
            self.result.refused[Refusal(rule.name, HELD_BACK, "many such matches came to nothing")].append(
                root
            )
            return
        graph.ranges_read.clear()
        graph.members_read.clear()
        graph.rebuilt.clear()
        try:
            self._rewrite(rule, pattern, terms, match)
        except (Declined, TypeCheckError, HeldBack) as reason:
            outcome = HELD_BACK if isinstance(reason, HeldBack) else DECLINED
            self.result.refused[Refusal(rule.name, outcome, str(reason))].append(root)
            for term in set(graph.members_read):
                self.waiting[term].append((match, None))
            for term in set(graph.ranges_read):
                self.waiting[term].append((match, term.eclass.range))
        else:
            if futility:
                futility.fired()

    def _rewrite(self, rule: Rule, pattern: Pattern, matched: list[Term], match: Match) -> None:
        graph = self.graph
        names = {
            name: matched[at]
            if index is None
            else matched[at].operands[index ^ match[first] if first else index]
            for name, (at, index, first) in pattern.places.items()
        }
        self.scheduler.expect_room(rule, matched)
        self.scheduler.expect_promising(rule, names)
        graph.running = rule.name
        found = rule.apply(names)
        if isinstance(found, Expr):
            self._join(rule, pattern, matched, match, found)
            return
        refusals = []
        for options in (sums := self.scheduler.chosen(rule, found)):
            try:
                self._join(rule, pattern, matched, match, reduce(add, (each.build() for each in options)))
            except (Declined, TypeCheckError, HeldBack) as reason:
                refusals.append(reason)
        if len(refusals) == len(sums):
            raise refusals[0]

    def _join(
        self, rule: Rule, pattern: Pattern, matched: list[Term], match: Match, replacement: Expr
    ) -> None:
        graph, root = self.graph, matched[0]
        if replacement.type != root.type:
            raise Declined("the result's type is not known to be the same")
        if rule.finite:
            read = (x for node in (*matched, *postorder([replacement], stop=TERMS)) for x in node.operands)
            for term in (root, replacement, *read):
                if isinstance(term, Term):
                    is_finite.require(term)
        if not rule.exact and graph.counting.forbids(root, replacement):
            raise Declined("a decision rests on this arithmetic of whole numbers")
        missing = graph.missing(replacement)
        if not all(map(graph.context.admits, missing)):
            raise Declined("the result has an operator that is not admitted")
        excess = self.scheduler.admitted(rule, matched, missing) if missing else NO_WORK
        count = len(graph.terms)
        terms = graph.add(replacement, rule.name if root.op is CONST else FOLD)
        result = terms[replacement]
        if result.same(root):
            raise HeldBack("the e-graph has the result already")
        if not rule.exact and is_float(root):
            if result.id >= count and any(isinstance(node.op, CustomOperator) for node in missing):
                # A user's operator has a rough range at best, so the form is taken to keep to that of the match.
                result.bounds = result.bounds._replace(bare=root.bounds.bare)
            _expect_only_rounding(root, result, is_new=result.id >= count)
        if missing:
            self.scheduler.fired(rule, root, graph.terms[count:], result, excess)
            if self.scheduler.policy(rule).tidies and all(map(self._is_familiar, matched)):
                graph.tidied.update(terms.values())
        binding = _bind(pattern, matched, match)
        premises = binding.premises + looked_up(replacement, graph.members_read, binding.names.values())
        premises += _found_through(terms)
        instance = None
        if rule.guards is not None and all(len(x.operands) < MAX_ARITY for x in (*matched, *terms)):
            atoms = [guard.atom for guard in rule.guards]
            instance = instance_of(
                rule.name, pattern, binding.matched, atoms, replacement, terms, graph.rebuilt
            )
        graph.union(Union(root, result, rule.name, premises, instance))

    def _is_familiar(self, term: Term) -> bool:
        moves = term.op is CONST or Trait.MOVES in term.op.traits
        return term.is_input or moves or term in self.graph.tidied


def _expect_only_rounding(root: Term, result: Term, *, is_new: bool) -> None:
    """Each side must keep to the other's range, on which rewrites may have relied."""
    eclass, form = root.eclass, result.eclass.range if not is_new else result.bounds.bare
    # A whole norm has no range rule, so its range reveals no overflow.
    if Trait.NORMALIZES not in result.op.traits and not differs_by_rounding(form, eclass):
        raise Declined("the result's range is wider")
    if is_new and result.constant is None:
        result.bounds = result.bounds._replace(range=eclass.range, sharp=eclass.sharp_range)
        result.graph.classes.pop(result, None)
    elif not stays_inside(root.bounds.bare, result.eclass):
        raise Declined("the result's range is narrower")


def _bind(pattern: Pattern, terms: list[Term], match: Match) -> _Binding:
    term_at = dict(zip(pattern.nodes, terms, strict=True))
    first_at = dict(zip(pattern.floating, match[1 + len(terms) :], strict=False))
    binding = _Binding({}, {}, [])
    for node, term in term_at.items():
        if node.name is not None:
            binding.names[node.name] = term
        places = [first_at.get(node, 0) ^ index for index in range(len(node.operands))]
        binding.matched[node] = term, places
        for place, part in zip(places, node.operands, strict=True):
            operand = term.operands[place]
            other = binding.names.setdefault(part, operand) if isinstance(part, str) else term_at[part]
            if other is not operand:
                binding.premises.append((operand, other))
    return binding


def _found_through(terms: dict[Expr, Term]) -> Iterable[tuple[Term, Term]]:
    """The equalities by which nodes of a result were found to be there already."""
    for node, term in terms.items():
        for given, own in zip(node.operands, term.operands, strict=False):
            if (given := terms.get(given, given)) is not own and isinstance(given, Term):
                yield given, own
