"""The scheduler: which of the true rewrites are worth adding, and when. No rule controls the search itself."""

from __future__ import annotations

import enum
import math
import operator
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from eqsat.rules.language import Choice, Loops, Option, Rule
from eqsat.search.futility import Futility
from lowering.egraph.engine import Match
from lowering.egraph.snapshot import Viewpoint
from lowering.egraph.terms import EClass, Term
from lowering.ir import dims
from lowering.ir.expr import Expr
from lowering.ir.operator import Kind, Trait
from lowering.ir.types import byte_size, elements
from lowering.sizing import EverySize, typical

MUCH_WORSE = 3  # times the work of the nodes that a form replaces
LEAST_FIRINGS = (
    1000  # that a rule may make in one iteration before it is banned; one more for each input node
)
LESS_WORK = 0.95  # of what it replaces, for one of a rule's many results to be added
_BEST_OPTIONS = 3
CROWDED = 6000  # terms
_SLIGHT = 1e-4  # of the bytes that the input moves: a value whose layout cannot matter much
BAN = 2  # iterations; like the number of firings, it doubles with each ban
_TRIFLE = 4096  # steps or bytes, about what starting a kernel costs


class Phase(enum.IntEnum):
    """A phase starts when the rules before it have nothing left to do. They go on running beside it."""

    NORMALIZE = enum.auto()  # towards one form, which is never worse
    EXPLORE = enum.auto()  # other forms, which may or may not pay
    REGROUP = enum.auto()  # rules that look far back, and would have to look again at each new form
    SPELL = enum.auto()  # forms that pay only by a target's kernels


class HeldBack(Exception):
    """The schedule does not want a rewrite, true though it may be. The argument says why."""


def worthwhile(condition: object, otherwise: str) -> None:
    if not condition:
        raise HeldBack(otherwise)


@dataclass(frozen=True, eq=False)
class Policy:
    """How some rules are scheduled. Rules that share one share its limits."""

    phase: Phase = Phase.EXPLORE
    forms: float = math.inf  # that they may add to one class
    generations: float = math.inf  # how often they may feed on values that they brought about
    depth: float = math.inf  # how many kinds of exploring may have brought about a value that they work on
    settles: bool = False  # whether rules that have such a depth leave alone what these add
    gated: bool = False  # whether a form must not be much more work than the best of its class
    worst: float = MUCH_WORSE  # how many times the work is much more
    tidies: bool = (
        False  # their forms do the same work in fewer operators, so their prices need not be doubted
    )
    hint: Callable[[Mapping[str, Term]], None] | None = None  # raises HeldBack for a match that cannot pay
    final: bool = False  # whether exploring rules leave alone the values that they bring about


class Work(NamedTuple):
    steps: float = 0
    bytes: float = 0


NO_WORK = Work()


@dataclass(frozen=True, slots=True)
class _Origin:
    policy: Policy | None = None  # of the rule that added the term to an older class
    lineage: tuple[Policy, ...] = ()  # of the exploring that brought its class about
    excess: Work = NO_WORK  # over the oldest form of its class


_FIRST = _Origin()
_UNLISTED = Policy()


class Scheduler:
    """One for each saturation. A rule without a policy explores, under no limit but its budget of firings."""

    def __init__(self, policies: Mapping[str, Policy] | None = None, view: Viewpoint | None = None) -> None:
        self._policies, self._sizes = policies or {}, view.sizes if view else {}
        self._size = cache(partial(dims.size_of, sizes=EverySize(listed=self._sizes)))
        self._phase = Phase.NORMALIZE
        self._queued: defaultdict[Rule, set[Match]] = defaultdict(set)
        self._iteration = 0
        self._limit = LEAST_FIRINGS
        self._traffic = 0.0  # of the input, in bytes
        self._bans: defaultdict[Rule, int] = defaultdict(int)
        self._banned_until: dict[Rule, int] = {}
        self._firings: defaultdict[Rule, int] = defaultdict(int)  # in this iteration
        self._added: Counter[tuple[Policy, EClass]] = Counter()  # likewise
        self._origins: dict[Term, _Origin] = {}
        self._work: dict[object, Work] = {}
        self._least: dict[Hashable, float] = {}  # work, by kind of choice
        self.futility = Futility()
        self._random = random.Random(0)

    def policy(self, rule: Rule) -> Policy:
        return self._policies.get(rule.name, _UNLISTED)

    def start(self, given: Sequence[Term]) -> None:
        self._limit += len(given)
        self._traffic = self._total(term for term in given if not term.is_constant).bytes

    def offer(self, rule: Rule, match: Match) -> None:
        self._queued[rule].add(match)

    def due(self) -> list[Match]:
        """The matches of the next iteration. They are sorted, since egglog's versions order rows differently."""
        self._iteration += 1
        self._firings.clear()
        self._added.clear()
        while self._queued:
            started = [rule for rule in self._queued if self.policy(rule).phase <= self._phase]
            if ready := [rule for rule in started if self._banned_until.get(rule, 0) < self._iteration]:
                return sorted(match for rule in ready for match in self._queued.pop(rule))
            if started:
                self._banned_until.clear()  # there is nothing else to wait for
            else:
                self._phase = Phase(self._phase + 1)
        return []

    def postponed(self, rule: Rule, match: Match) -> bool:
        """Whether the rule has used up its budget, as in egg's back-off. The match then waits for the ban's end."""
        if self._firings[rule] >= self._limit << self._bans[rule]:
            self._banned_until[rule] = self._iteration + (BAN << self._bans[rule])
            self._bans[rule] += 1
        if banned := self._banned_until.get(rule, 0) >= self._iteration:
            self.offer(rule, match)
        return banned

    def may_give_up(self, rule: Rule) -> bool:
        """Not on a user's rule, nor on a plain normal form: whether that applies depends on each constant's value."""
        policy = self.policy(rule)
        return policy is not _UNLISTED and (policy.phase > Phase.NORMALIZE or policy.forms < math.inf)

    def expect_room(self, rule: Rule, matched: Sequence[Term]) -> None:
        """Rules that move layouts about feed each other. As the e-graph fills, they leave first small values alone, and
        then each other's results."""
        count = len(matched[0].graph.terms)
        if self.policy(rule).depth == math.inf or count <= CROWDED // 2:
            return
        size = max(byte_size(typical(term.type, self._sizes)) for term in matched)
        worthwhile(size >= _SLIGHT * self._traffic, "the value is a very small part of a large program")
        if count > CROWDED:
            makers = (self._policies.get(term.author or "", _UNLISTED) for term in matched)
            worthwhile(any(each.depth == math.inf for each in makers), "the e-graph is crowded")

    def expect_promising(self, rule: Rule, bound: Mapping[str, Term]) -> None:
        """Before the rule runs."""
        policy = self.policy(rule)
        if policy.generations < math.inf:
            bred = self._lineage(bound["root"]).count(policy)
            worthwhile(bred < policy.generations, "the value comes from this rule")
        if policy.depth < math.inf:
            worthwhile(
                len(set(self._lineage(bound["root"]))) <= policy.depth, "the value is far from the input"
            )
            origins = [self._origins.get(term, _FIRST) for term in bound.values()]
            authors = (each for origin in origins for each in (origin.policy, *origin.lineage))
            worthwhile(
                not any(each and each.settles for each in authors), "the form was made as it should be"
            )
        if policy.phase is Phase.EXPLORE and self._phase is Phase.SPELL:
            makers = (each for x in bound.values() if not x.is_constant for each in self._lineage(x))
            worthwhile(not any(each.final for each in makers), "a value is part of a final spelling")
        if policy.hint is not None:
            policy.hint(bound)

    def chosen(self, rule: Rule, choices: Sequence[Choice]) -> list[list[Option]]:
        """The few options that save the most at the typical sizes. A rule without a policy gets a sample."""
        if self.policy(rule) is _UNLISTED:
            draws = [terms for each in choices if all(terms := each.terms())] * _BEST_OPTIONS
            worthwhile(draws, "no other form can be written")
            return [list(map(self._random.choice, terms)) for terms in draws]
        found = []
        for choice in choices:
            if choice.kind not in self._least:
                self._least[choice.kind] = min((amount for amount, _ in self._sums(choice)), default=math.inf)
            if self._least[choice.kind] < (enough := (before := self._amount(choice.replaced)) * LESS_WORK):
                found += [
                    (amount - before, options) for amount, options in self._sums(choice) if amount < enough
                ]
        worthwhile(found, "no other form is less work")
        return [options for _, options in sorted(found, key=lambda each: each[0])[:_BEST_OPTIONS]]

    def _sums(self, choice: Choice) -> list[tuple[int, list[Option]]]:
        """Each option for the first term, with the least for each of the others."""
        main, *sides = choice.terms()
        if not all(sides):
            return []
        rest = [min(options, key=lambda option: self._amount(option.work)) for options in sides]
        beside = sum(self._amount(option.work) for option in rest)
        return [(beside + self._amount(option.work), [option, *rest]) for option in main]

    def _amount(self, loops: Loops) -> int:
        return sum(
            [math.prod([dim if isinstance(dim, int) else self._size(dim) for dim in loop]) for loop in loops]
        )

    def admitted(self, rule: Rule, matched: Sequence[Term], missing: Sequence[Expr]) -> Work:
        """For a form that needs new nodes: its work, less that of its class's oldest form. It may be held back."""
        policy, root = self.policy(rule), matched[0]
        origins = [self._origins.get(term, _FIRST) for term in root.eclass.members]
        forms = sum(origin.policy is policy for origin in origins) + self._added[policy, root.eclass]
        worthwhile(forms < policy.forms, "the value has enough such forms")
        inherited = Work(
            *map(sum, zip(*(self._origins.get(x, _FIRST).excess for x in set(matched)), strict=True))
        )
        if not policy.gated:
            return inherited
        old, new = self._total(set(matched)), self._total(missing)
        excess = Work(*map(operator.add, inherited, map(operator.sub, new, old)))
        least = map(min, zip(NO_WORK, *(origin.excess for origin in origins), strict=True))
        room = (best + (policy.worst - 1) * before + _TRIFLE for best, before in zip(least, old, strict=True))
        worthwhile(any(map(operator.le, (*new, *excess), (*old, *room))), "the form is much more work")
        return excess

    def fired(self, rule: Rule, root: Term, made: Iterable[Term], result: Term, excess: Work) -> None:
        """`made` has the terms that the firing added."""
        policy, lineage = self.policy(rule), self._lineage(root)
        self._firings[rule] += 1
        self._added[policy, root.eclass] += 1
        counts = policy.phase > Phase.NORMALIZE and (policy.generations < math.inf or policy not in lineage)
        # A value that exists only for the sake of a form bears that form's excess.
        debt = Work(*(max(each, 0) for each in excess))
        inner = _Origin(None, (*lineage, policy) if counts else lineage, debt)
        for term in made:
            self._origins[term] = _Origin(policy, lineage, excess) if term is result else inner

    def _lineage(self, term: Term) -> tuple[Policy, ...]:
        return self._origins.get(term.eclass.members[0], _FIRST).lineage

    def _total(self, nodes: Iterable[Expr]) -> Work:
        each = [self._work_of(node) for node in nodes]
        return Work(sum([work.steps for work in each]), sum([work.bytes for work in each]))

    def _work_of(self, node: Expr) -> Work:
        op = node.op
        if op.kind is Kind.FREE or Trait.RESHAPES in op.traits:
            return NO_WORK
        key = (op, node.attrs, *[x.type for x in node.operands])
        if key not in self._work:
            types = [typical(x.type, self._sizes) for x in (node, *node.operands)]
            steps = op.work(node.attrs, *types) if callable(op.work) else op.work
            self._work[key] = Work(sum(steps.values()) * elements(types[0]), sum(map(byte_size, types)))
        return self._work[key]
