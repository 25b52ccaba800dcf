"""Runs the cases in the .rules files; README.md has their format."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat.rules import builtin_rules
from eqsat.saturate import Budget, saturate
from eqsat.verify import verify_rule
from eqsat.verify.equality import sampled_difference
from eqsat.verify.values import Values
from lowering.egraph.graph import Context
from lowering.formats.relay.syntax import spell_value
from lowering.ir import ranges
from lowering.ir.expr import CONST, VAR
from lowering.ir.program import function_of

INPUT = re.compile(r"(\w+): (\w+)\[(.*)\](?: in (.*))?")


@dataclass(frozen=True)
class Case:
    path: Path
    text: str
    fires: bool
    rule: str
    reason: str
    lines: list[str]
    expected: str


def read_cases():
    for path in sorted(Path(__file__).parent.glob("*.rules")):
        for block in re.findall(r"^=== .*?(?=\s*^=== |\s*\Z)", path.read_text(), re.M | re.S):
            head, _, rest = block.partition("\n")
            verb, rule, reason = re.fullmatch(r"=== (fires|declines) (\w+)(?:: (.*))?", head).groups("")
            body, _, expected = rest.partition("\n---")
            yield Case(path, block, verb == "fires", rule, reason, body.splitlines(), expected.strip())


CASES = list(read_cases())


def build(case, values):
    rng = np.random.default_rng(0)
    scope = {name: getattr(eqsat.ops, name) for name in eqsat.ops.__all__}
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


@pytest.mark.parametrize(
    "case", CASES, ids=lambda case: f"{'fires' if case.fires else 'declines'}-{case.rule}"
)
def test_case(case, request):
    values, known = Values(0), builtin_rules()
    function, others, options = build(case, values)
    rule = known[case.rule]
    rules = [rule, *(known[name] for name in others)]
    result = saturate(
        function, rules, Context(values.promised, **options), Budget(iterations=8 if others else 1)
    )
    unions = [union for union in result.graph.unions if union.reason == rule.name]
    if not case.fires:
        reasons = {reason for name, reason in result.declined if name == rule.name}
        assert not unions
        assert case.reason in reasons if case.reason else not reasons, reasons
        return
    assert unions, dict(result.declined)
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
    assert {case.fires for case in CASES if case.rule == name} == {True, False}


@pytest.mark.parametrize("name", builtin_rules())
def test_rule_holds_on_generated_instances(name):
    verdict = verify_rule(builtin_rules()[name], thorough=False)
    assert verdict.passed, verdict.failure
