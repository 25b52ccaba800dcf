"""The facts in the operators' records hold, and the check of them finds a false one."""

import math
from dataclasses import replace

import pytest

from eqsat.check.rules import samplers
from eqsat.check.rules.facts import operators_with_facts, verify_facts
from lowering import ops
from lowering.ir.facts import Order
from lowering.ops import lanes


@pytest.mark.parametrize("op", operators_with_facts(), ids=str)
def test_facts_hold(op):
    assert verify_facts(op).failure is None


@pytest.mark.parametrize(
    ("op", "claim", "failure"),
    [
        (ops.softmax, {"lanes": lanes.elementwise}, "is not computed from the parts"),
        (ops.relu, {"linear": slice(1)}, "not linear in operand 0"),
        (ops.abs_, {"order": lambda node, x: Order(strict=False)}, "does not keep the order"),
        (ops.relu, {"order": lambda node, x: Order()}, "unequal values become equal"),
        (ops.exp, {"order": lambda node, x: Order(inverse=math.log2)}, "its inverse is wrong"),
    ],
)
def test_a_false_fact_is_found(op, claim, failure, monkeypatch):
    false = replace(op, **claim)
    if op in samplers._SAMPLERS:
        monkeypatch.setitem(samplers._SAMPLERS, false, samplers._SAMPLERS[op])
    assert failure in verify_facts(false).failure
