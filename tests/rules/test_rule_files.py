"""Runs the cases in the .rules files; README.md has their format."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat.check.rules import verify_rule
from eqsat.check.rules.equality import sampled_difference
from eqsat.check.rules.values import Values
from eqsat.rules import builtin_rules
from eqsat.search.policies import POLICIES
from eqsat.search.saturate import DECLINED, HELD_BACK, Budget, saturate
from eqsat.search.schedule import Scheduler
from lowering.egraph.graph import Context
from lowering.formats.relay.syntax import spell_value
from lowering.ir import ranges
from lowering.ir.expr import CONST, VAR
from lowering.ir.program import function_of
from lowering.ops import OPERATORS

INPUT = re.compile(r"(\w+): (\w+)\[(.*)\](?: in (.*))?")


@dataclass(frozen=True)
class Case:
    path: Path
    text: str
    verb: str
    rule: str
    reason: str
    lines: list[str]
    expected: str


def read_cases():
    for path in sorted(Path(__file__).parent.glob("*.rules")):
        for block in re.findall(r"^=== .*?(?=\s*^=== |\s*\Z)", path.read_text(), re.M | re.S):
            head, _, rest = block.partition("\n")
            verb, rule, reason = re.fullmatch(
                r"=== (fires|declines|holds back) (\w+)(?:: (.*))?", head
            ).groups("")
            body, _, expected = rest.partition("\n---")
            yield Case(path, block, verb, rule, reason, body.splitlines(), expected.strip())


CASES = list(read_cases())


def build(case, values):
    rng = np.random.default_rng(0)
    scope = {op.name: op for op in OPERATORS.values() if op.internal}
    scope |= {name: getattr(eqsat.ops, name) for name in eqsat.ops.__all__}
    scope |= {"np": np, "const": eqsat.const, "inf": np.inf, "dict": dict}
    scope["weights"] = lambda *shape, dtype="float32": eqsat.const(rng.uniform(0.25, 2, shape), dtype)
    others, options, code = [], {}, []
    for line in case.lines:
        if line.startswith("with: "):
            others = line[6:].split(", ")
        elif line.startswith("options: "):
            options = eval(f"dict({line[9:]})")
        elif found := INPUT.fullmatch(line):
            name, dtype, dims, bounds = found.groups()
            shape = [int(dim) if dim.isdigit() else dim for dim in dims.split(", ") if dim]
            scope[name] = eqsat.var(name, shape, dtype)
            if bounds:
                values.promised[name] = ranges.between(*eval(bounds, scope), dtype)
        else:
            code.append(line)
    exec("\n".join(code[:-1]), scope)
    return function_of(eval(code[-1], scope)), others, options


def spelled(node):
    if node.op is VAR:
        return node.attrs["name"]
    if node.op is CONST:
        return f"const({node.type})" if node.rank else str(node.attrs["value"].array())
    attrs = [f"{k}={spell_value(v)}" for k, v in node.attrs.items() if v != node.op.attributes[k].default]
    return f"{node.op.name}({', '.join([*map(spelled, node.operands), *attrs])})"


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.verb}-{case.rule}")
def test_case(case, request):
    values, known = Values(0), builtin_rules()
    function, others, options = build(case, values)
    rule = known[case.rule]
    rules = [rule, *(known[name] for name in others)]
    scheduler = Scheduler(POLICIES) if others or case.verb == "holds back" else None
    budget = Budget(iterations=8 if scheduler else 1)
    result = saturate(function, rules, Context(values.promised, **options), budget, scheduler)
    unions = [union for union in result.graph.unions if union.reason == rule.name]
    reasons = {(each.outcome, each.reason) for each in result.refused if each.rule == rule.name}
    if case.verb == "holds back":
        assert (HELD_BACK, case.reason) in reasons, reasons
        return
    if case.verb == "declines":
        assert not unions
        assert (DECLINED, case.reason) in reasons if case.reason else not reasons, reasons
        return
    assert unions, reasons
    # An equation is joined by egglog's own rewrite, and by nothing else.
    assert all(u.left.same(u.right) and (u.instance is not None) == rule.is_equation for u in unions)
    if options.get("assume_finite"):
        values.promised |= {name: result.graph.term_of[x].eclass.range for name, x in function.inputs.items()}
    for union in unions:
        assert sampled_difference(union.left, union.right, values, exact=rule.exact) is None
    got = " ; ".join(spelled(union.right) for union in unions)
    if request.config.getoption("--update"):
        fresh = case.text.partition("\n---")[0] + f"\n--- {got}"
        case.path.write_text(case.path.read_text().replace(case.text + "\n", fresh + "\n", 1))
    else:
        assert got == case.expected


@pytest.mark.parametrize("name", builtin_rules())
def test_rule_has_both_kinds_of_case(name):
    assert {case.verb for case in CASES if case.rule == name} >= {"fires", "declines"}


@pytest.mark.parametrize("name", builtin_rules())
def test_rule_holds_on_generated_instances(name):
    verdict = verify_rule(builtin_rules()[name], thorough=False)
    assert verdict.passed, verdict.failure
