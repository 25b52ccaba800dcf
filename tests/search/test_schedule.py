"""The scheduler, and what keeps egglog's own rewrites from going where they must not."""

import inspect
import time

import numpy as np
import pytest

import eqsat
from eqsat import ops, rule
from eqsat.rules import builtin_rules
from eqsat.search import schedule
from eqsat.search.policies import POLICIES
from eqsat.search.saturate import Budget, saturate
from eqsat.search.schedule import Phase, Policy, Scheduler
from lowering.egraph.graph import Context
from lowering.egraph.snapshot import Viewpoint, snapshot_of_egraph
from lowering.ir import ranges
from lowering.ir.program import function_of

X = eqsat.var("x", (256, 256), "int32")


@rule("abs(x)", exact=True)
def negate_inside(x):
    """It feeds itself for ever."""
    return abs(-x)


@rule("negative(x)", exact=True)
def negate_by_product(x):
    """Far more work than a negation."""
    return ops.matmul(x, eqsat.const(-np.eye(256), "int32"))


def saturated(program, policies, *rules, **context):
    return saturate(
        function_of(program), rules, Context(**context), Budget(iterations=40), Scheduler(policies)
    )


def reasons(saturation):
    return {refusal.reason for refusal in saturation.refused}


def test_every_built_in_rule_has_a_policy_and_none_controls_the_search():
    assert set(POLICIES) == set(builtin_rules())
    sources = {inspect.getsource(inspect.getmodule(each.build)) for each in builtin_rules().values()}
    assert not [
        word for word in ("is_input", "worthwhile", "HeldBack") if any(word in text for text in sources)
    ]


def test_an_equation_has_no_guard_but_its_facts():
    equations = [each for each in builtin_rules().values() if each.is_equation]
    assert {"move_before_cast", "drop_clip_within_range", "decompose_norm"} <= {
        each.name for each in equations
    }
    assert not [each.name for each in equations if "require" in inspect.getsource(each.build)]


def test_a_quota_of_forms_ends_a_rule_that_feeds_itself():
    assert saturated(abs(X), {}, negate_inside).stopped == "iterations"
    limited = saturated(abs(X), {"negate_inside": Policy(forms=3)}, negate_inside)
    assert (limited.stopped, len(limited.graph.root.eclass.members)) == ("saturated", 4)


def test_the_gate_keeps_out_a_form_that_is_much_more_work():
    assert len(saturated(-X, {}, negate_by_product).graph.unions) == 1
    small = eqsat.var("x", (2, 256), "int32")
    gated = saturated(-small, {"negate_by_product": Policy(gated=True)}, negate_by_product)
    assert (gated.graph.unions, reasons(gated)) == ([], {"the form is much more work"})


def test_a_later_phase_waits_for_the_earlier_ones():
    cancel = builtin_rules()["cancel_negations"]
    policies = {"negate_inside": Policy(Phase.SPELL, forms=1), "cancel_negations": Policy(Phase.NORMALIZE)}
    unions = saturated(abs(ops.negative(-X)), policies, negate_inside, cancel).graph.unions
    assert [union.reason for union in unions[:2]] == ["cancel_negations", "negate_inside"]


def test_a_busy_rule_backs_off_and_then_finishes(monkeypatch):
    monkeypatch.setattr(schedule, "LEAST_FIRINGS", -18)  # 3 firings, with the 21 nodes of the input
    inputs = [abs(eqsat.var(f"x{i}", (4,))) for i in range(10)]
    growth = saturated(inputs, {"negate_inside": Policy(forms=1)}, negate_inside).growth
    assert np.diff(growth).tolist() == [6, 12, 2]


def test_a_rule_fires_on_another_rules_result():
    x, rng = eqsat.var("x", (64, 256)), np.random.default_rng(0)
    heads = [
        ops.dense(ops.negative(-x) * 0.5, eqsat.const(rng.normal(size=(4, 256)), "float32")) for _ in range(3)
    ]
    counts = eqsat.optimize(heads, cost_model="traffic").report.after.operator_counts
    assert counts == {"nn.dense": 1, "split": 1}


def test_an_equation_adds_no_node_that_is_not_admitted():
    x = eqsat.var("x", (4, 8), "int8")
    program, move = ops.transpose(ops.cast(x, "float32")), builtin_rules()["move_before_cast"]
    assert saturated(program, {}, move).graph.unions[0].instance is not None
    found = saturated(program, {}, move, admits=lambda node: node.dtype != "int8")
    assert (len(found.graph.terms), found.graph.unions) == (3, [])


@rule("multiply(x, c := const())", exact=False)
def overshoot(x, c):
    """One rounding error more."""
    eqsat.require(c.range.only == 1, "not 1")
    return ops.abs(x) * np.nextafter(np.float32(1), np.float32(2))


def test_a_union_that_tightens_a_range_withdraws_the_forms_that_needed_its_allowance():
    x = eqsat.var("x", (8,))
    function = function_of(-(x * 1))
    policies = {"overshoot": Policy(Phase.NORMALIZE), "drop_one": Policy(Phase.EXPLORE)}

    def forms(*rules):
        context = Context({"x": ranges.between(0, 1, "float32")})
        graph = saturate(function, rules, context, Budget(), Scheduler(policies)).graph
        assert graph.unions[0].reason == "overshoot"
        (value,) = snapshot_of_egraph(graph, function, Viewpoint()).root.nodes[0].operands
        return len(value.nodes)

    assert forms(overshoot) == 2
    assert forms(overshoot, builtin_rules()["drop_one"]) == 0


@pytest.mark.parametrize("scale", [255, 127, 3, 7, 100])
def test_a_clip_goes_only_if_no_regrouping_can_pass_its_bound(scale):
    x = eqsat.var("x", (256,), "uint8")
    top = float(np.float32(255) / np.float32(scale))
    result = eqsat.optimize(ops.clip(ops.cast(x, "float32") / scale, 0, top))
    assert "clip" not in result.report.after.operator_counts
    assert eqsat.run(result.program, {"x": np.arange(256, dtype="uint8")})[0].max() <= top


SIZES = np.arange(4096, dtype="int32")


@pytest.mark.parametrize(
    "decide",
    [
        lambda n: ops.ceil(n / 7) * 7,
        lambda n: ops.cast(n * 3 / 7, "int32"),
        lambda n: ops.floor((n + 0.1) * 0.7 + 0.23),
        lambda n: ops.round(ops.transpose(n * 0.3) * 5),
        lambda n: ops.less(n / 49, ops.floor(n / 49) + 1e-7),
        lambda n: ops.ceil(ops.stop_fusion(ops.maximum(n / 7, 1))),
    ],
)
@pytest.mark.parametrize("cost_model", ["roofline", "op-count"])
def test_arithmetic_on_whole_numbers_keeps_every_bit_before_a_decision(decide, cost_model):
    program = decide(ops.cast(eqsat.var("n", (64, 64), "int32"), "float32"))
    result = eqsat.optimize(program, cost_model=cost_model)
    feed = {"n": SIZES.reshape(64, 64)}
    assert np.array_equal(eqsat.run(result.program, feed)[0], eqsat.run(program, feed)[0])


def test_the_same_arithmetic_is_regrouped_where_nothing_is_decided():
    n = ops.cast(eqsat.var("n", (64, 64), "int32"), "float32")
    assert eqsat.optimize(n * 3 / 7, cost_model="op-count").report.after.operators == 2


@pytest.mark.parametrize("ticks", [0, 20, 60, 150, 400, 700, 1000, 1500])
def test_the_input_is_an_answer_wherever_the_time_runs_out(ticks, monkeypatch):
    """The clock advances by a second each time that it is read."""
    x = eqsat.var("x", (8, 8), "uint8")
    program = ops.cast(x, "float32")
    for i in range(12):
        program = ops.relu(ops.transpose(program * 0.5 + i))
    clock = iter(range(10**6))
    monkeypatch.setattr(time, "monotonic", lambda: float(next(clock)))
    result = eqsat.optimize(program, time_limit=ticks, extractor="local-search")
    assert next(clock) < ticks + 80
    assert result.report.budget_exhausted == "time"
    feed = {"x": np.arange(64, dtype="uint8").reshape(8, 8)}
    np.testing.assert_allclose(eqsat.run(result.program, feed)[0], eqsat.run(program, feed)[0], rtol=1e-5)


@pytest.mark.parametrize(("large", "tried"), [(0, 8), (1000, 20)])
def test_a_large_search_gives_up_on_forms_that_a_rule_keeps_refusing(large, tried, monkeypatch):
    @rule("negative(x)", exact=True)
    def never(x):
        """It declines."""
        eqsat.require(False, "no")

    monkeypatch.setattr("eqsat.search.futility.LARGE", large)
    inputs = [eqsat.var(f"x{i}", (4,)) for i in range(20)]
    policies = {"negate_inside": Policy(forms=1), "never": Policy()}
    refused = saturated(
        [*map(abs, inputs), *(-abs(x) for x in inputs)], policies, negate_inside, never
    ).refused
    roots = refused["never", "declined", "no"]
    assert (sum(x.is_input for x in roots), sum(not x.is_input for x in roots)) == (20, tried)


@pytest.mark.parametrize(("crowded", "firings"), [(0, 1), (1000, 3)])
def test_a_crowded_egraph_keeps_moving_rules_from_their_own_results(crowded, firings, monkeypatch):
    monkeypatch.setattr(schedule, "CROWDED", crowded)
    unions = saturated(abs(X), {"negate_inside": Policy(forms=3, depth=9)}, negate_inside).graph.unions
    assert len(unions) == firings
