"""Checking rules from the definitions that run.

Instances are generated from a rule's pattern and put through the real search, so the query, the guards and the
result are all under test. Those on which it fires, and its examples, are mutated into near misses, on which a rule
that lacks a guard fires too. Each equality that the rule asserts is checked.
"""

from __future__ import annotations

import importlib.util
import random
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from eqsat.check.rules import equality, instances, near_misses
from eqsat.check.rules.values import Values
from eqsat.check.rules.verdict import EXHAUSTED, PROVED, SAMPLED, Verdict, described
from eqsat.rules import builtin_rules
from eqsat.rules.language import Example, Rule
from eqsat.search.policies import POLICIES
from eqsat.search.saturate import Budget, saturate
from eqsat.search.schedule import Scheduler
from lowering.egraph.graph import Context
from lowering.errors import EqsatError
from lowering.formats.relay import read_relay
from lowering.ir.expr import CONST, Expr, postorder
from lowering.ir.program import function_of

Equality: TypeAlias = tuple[Expr, Expr]


class Effort(NamedTuple):
    draws: int  # from a pattern, in one batch
    wanted: int  # instances on which the rule fires, for each pattern
    rounds: int  # of near misses
    misses: int  # in each round
    near: int  # near misses on which the rule fires


QUICK = Effort(draws=50, wanted=3, rounds=5, misses=60, near=100)
THOROUGH = Effort(draws=200, wanted=20, rounds=8, misses=90, near=350)
MAX_BATCHES = 60
REPEATS_BY_DTYPE = 40
EXAMPLE_DRAWS = 12


def has_z3() -> bool:
    return importlib.util.find_spec("z3") is not None


def verify_rule(rule: Rule, *, seed: int = 0, thorough: bool = True) -> Verdict:
    """Without `thorough`, instances are only sampled, and dtypes are not gone through one by one."""
    if not isinstance(rule, Rule):
        raise EqsatError(f"expected a function decorated with eqsat.rule, not {type(rule).__name__}")
    counts: Counter[str] = Counter()
    try:
        failure = _first_failure(rule, Values(f"{seed}:{rule.name}"), thorough, counts)
    except Exception as error:  # the rule is someone's code, and a crash is a way to be wrong
        error = error.__cause__ if isinstance(error.__cause__, Exception) else error
        place = traceback.extract_tb(error.__traceback__)[-1]
        failure = f"{type(error).__name__} in {place.name}, line {place.lineno}: {error}"
    if not counts and not failure:
        failure = "no instance was found on which the rule fires; give it examples="
    methods = {method: counts[method] for method in (PROVED, EXHAUSTED, SAMPLED) if counts[method]}
    return Verdict(rule.name, methods, failure, counts["left out"], counts["undecided"])


def _first_failure(rule: Rule, values: Values, thorough: bool, counts: Counter[str]) -> str | None:
    settled: set[object] = set()
    for (left, right), settle in _equalities(rule, values, thorough):
        try:
            failure = equality.sampled_difference(left, right, values, exact=rule.exact)
        except equality.NeverRan:
            continue
        counts[SAMPLED] += 1
        if not failure and settle and rule.exact and equality.acts_on_elements(left, right):
            failure = _settle(left, right, values, counts, settled)
        if failure:
            return f"{described([left, right], values)} {failure}"
    return None


def _settle(
    left: Expr, right: Expr, values: Values, counts: Counter[str], settled: set[object]
) -> str | None:
    """Covers every input value, once for each combination of operators and dtypes, with and without promises."""
    promised = any(x.attrs["name"] in values.promised for x in equality.inputs_of(left))
    signature = (promised, *((node.op, node.dtype) for node in postorder([left]) if node.op is not CONST))
    if signature in settled:
        return None
    settled.add(signature)
    if equality.can_exhaust(left, right):
        counts[EXHAUSTED] += 1
        return equality.exhaustive_difference(left, right, values)
    if not has_z3():
        counts["left out"] += 1
        return None
    from eqsat.check.rules import smt

    try:
        failure = smt.proof_difference(left, right, values.range_of)
    except smt.Undecided:
        counts["undecided"] += 1
        return None
    counts[PROVED] += 1
    return failure


def _equalities(rule: Rule, values: Values, thorough: bool) -> Iterator[tuple[Equality, bool]]:
    """What the rule asserts, and whether to cover every input value of it."""
    effort = THOROUGH if thorough else QUICK
    examples: list[Expr] = []
    fired: list[Expr] = []
    for example in rule.examples:
        draws = [near_misses.renamed(draw, values) for draw in _draws(example, rule, values.random)]
        if found := _asserted(rule, draws, values):
            examples += draws
        else:  # it may need other rules to bring it into the rule's form
            found = _asserted(rule, draws, values, builtin_rules().values())
            misses = near_misses.near_misses(rule.patterns, draws, values, effort.misses // 2)
            yield from ((each, False) for each in _asserted(rule, misses, values, builtin_rules().values()))
        fired += (left for left, _ in found)
        yield from ((each, thorough) for each in found)
    for pattern in rule.patterns:
        if thorough and rule.exact and instances.is_elementwise(pattern):
            swept = list(instances.every_dtype(pattern, values, REPEATS_BY_DTYPE))
            yield from ((each, True) for each in _asserted(rule, swept, values))
        wanted = len(fired) + effort.wanted
        for _ in range(1 if rule.examples else MAX_BATCHES * THOROUGH.draws // effort.draws):
            found = _asserted(rule, list(instances.instances(pattern, values, effort.draws)), values)
            fired += (left for left, _ in found)
            yield from ((each, thorough) for each in found)
            if len(fired) >= wanted:
                break
    yield from ((each, False) for each in _near(rule, examples, fired, values, effort))


def _near(
    rule: Rule, examples: list[Expr], fired: list[Expr], values: Values, effort: Effort
) -> Iterator[Equality]:
    """What the rule asserts of near misses. The more of them it declines, the more are tried."""
    pool = list(fired)
    for _ in range(effort.rounds if fired else 0):
        parents = examples + near_misses.promising(pool, values, len(examples) or effort.misses)
        found = _asserted(
            rule, near_misses.near_misses(rule.patterns, parents, values, effort.misses), values
        )
        yield from found
        pool += (left for left, _ in found)
        if len(pool) >= len(fired) + effort.near:
            break


def _draws(example: Example, rule: Rule, rng: random.Random) -> list[Expr]:
    if isinstance(example, str):
        return [read_relay(example, f"an example of {rule.name}").function().result]
    return [example(rng) for _ in range(EXAMPLE_DRAWS)]


def _asserted(
    rule: Rule, roots: Sequence[Expr], values: Values, others: Iterable[Rule] = ()
) -> list[Equality]:
    """The equalities that the rule asserts in the real search. Nothing else here knows how that works."""
    if not roots:
        return []
    rules = list(dict.fromkeys([rule, *others]))
    budget = Budget(iterations=1 if len(rules) == 1 else 8)
    scheduler = Scheduler({name: policy for name, policy in POLICIES.items() if name != rule.name})
    graph = saturate(function_of(list(roots)), rules, Context(values.promised), budget, scheduler).graph
    return [(union.left, union.right) for union in graph.unions if union.reason == rule.name]
