"""Checking rules from the definitions that run.

Instances are generated from a rule's pattern and put through the real search, so the query, the guards and the
result are all under test. Each equality that the rule then asserts is checked.
"""

from __future__ import annotations

import importlib.util
import random
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from eqsat.rules import builtin_rules
from eqsat.rules.language import Rule
from eqsat.saturate import Budget, saturate
from eqsat.verify import equality, instances
from eqsat.verify.values import Values
from eqsat.verify.verdict import EXHAUSTED, PROVED, SAMPLED, Verdict, described
from lowering.egraph.graph import Context, Union
from lowering.errors import EqsatError
from lowering.formats.relay import read_relay
from lowering.ir.expr import CONST, Expr, postorder
from lowering.ir.program import function_of

WANTED = 60  # instances on which the rule fires, for each pattern
BATCH = 200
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
        place = traceback.extract_tb(error.__traceback__)[-1]
        failure = f"{type(error).__name__} in {place.name}, line {place.lineno}: {error}"
    if not counts and not failure:
        failure = "no instance was found on which the rule fires; give it examples="
    methods = {method: counts[method] for method in (PROVED, EXHAUSTED, SAMPLED) if counts[method]}
    return Verdict(rule.name, methods, failure, counts["left out"], counts["undecided"])


def _first_failure(rule: Rule, values: Values, thorough: bool, counts: Counter[str]) -> str | None:
    settled: set[object] = set()
    for left, right, *_ in _equalities(rule, values, thorough):
        counts[SAMPLED] += 1
        failure = equality.sampled_difference(left, right, values, exact=rule.exact)
        if not failure and thorough and rule.exact and equality.acts_on_elements(left, right):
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
    from eqsat.verify import smt

    try:
        failure = smt.proof_difference(left, right, values.range_of)
    except smt.Undecided:
        counts["undecided"] += 1
        return None
    counts[PROVED] += 1
    return failure


def _equalities(rule: Rule, values: Values, thorough: bool) -> Iterator[Union]:
    examples = list(_examples(rule, values.random))
    for example in examples:
        # An example may need other rules to bring it into the rule's form.
        yield from _fired(rule, [example], values) or _fired(
            rule, [example], values, builtin_rules().values()
        )
    for pattern in rule.patterns:
        if thorough and rule.exact and instances.is_elementwise(pattern):
            yield from _fired(rule, list(instances.every_dtype(pattern, values, REPEATS_BY_DTYPE)), values)
        count = 0
        for _ in range(1 if examples else MAX_BATCHES):
            found = _fired(rule, list(instances.instances(pattern, values, BATCH)), values)
            yield from found
            if (count := count + len(found)) >= (WANTED if thorough else WANTED // 4):
                break


def _examples(rule: Rule, rng: random.Random) -> Iterator[Expr]:
    for example in rule.examples:
        if isinstance(example, str):
            yield read_relay(example, f"an example of {rule.name}").function().result
        else:
            yield from (example(rng) for _ in range(EXAMPLE_DRAWS))


def _fired(rule: Rule, roots: Sequence[Expr], values: Values, others: Iterable[Rule] = ()) -> list[Union]:
    if not roots:
        return []
    rules = list(dict.fromkeys([rule, *others]))
    budget = Budget(iterations=1 if len(rules) == 1 else 8)
    graph = saturate(function_of(list(roots)), rules, Context(values.promised), budget).graph
    return [union for union in graph.unions if union.reason == rule.name]
