"""The verifier must fail wrong rules, and users must be able to bring their own."""

import dataclasses
import itertools

import numpy as np
import pytest

import eqsat
import eqsat.check.rules
from benchmarks import guards
from eqsat import ops, require, rule, verify_rule
from eqsat.check.rules.equality import sampled_difference
from eqsat.check.rules.range_rules import operators_with_ranges, verify_range_rule
from eqsat.check.rules.values import Values, edge_values
from eqsat.cli import main
from eqsat.rules import builtin_rules, gates, gelu, norm_recognition
from lowering import ops as records
from lowering.evaluate import evaluate
from lowering.ir import dtypes
from lowering.ir.ranges import Range


@rule("cast(inner := cast(x))", exact=True)
def any_casts_collapse(root, inner, x):
    require(dtypes.width(inner.dtype) >= dtypes.width(x.dtype), "the inner cast narrows")
    return ops.cast(x, root.dtype)


@rule("cast(cast(clipped := clip(x)))", exact=True)
def clipped_values_survive_any_cast(root, clipped):
    require(root.dtype == clipped.dtype and clipped.range.within(0, 255), "the clip is too wide")
    return clipped


@rule("add(x, zero := const())", exact=True)
def zero_is_neutral(x, zero):
    require(zero.range.only == 0, "not 0")
    return x


@rule("add(add(x, a := const()), b := const())", exact=False)
def constants_always_combine(x, a, b):
    require(x.dtype == "float32" and a.range.finite and b.range.finite, "not finite float32")
    return x + (a + b)


@rule("multiply(add(x, a := const()), b := const())", exact=False)
def half_floats_distribute(x, a, b):
    require(x.dtype == "float16", "not float16")
    return x * b + a * b


@rule("argmax(dequantize(x))", exact=True)
def any_dequantize_keeps_order(root, x):
    return root.rebuilt(x)


@rule("max_pool2d(padded := pad(x, const()))", exact=True)
def any_pad_joins_a_max_pool(root, padded, x):
    (_, _, *widths), plain = padded.attrs["pad_width"], root.attrs["layout"] == "NCHW"
    require(plain and min(map(min, widths)) >= 0 and not any(root.attrs["padding"]), "not a spatial pad")
    return root.rebuilt(x, padding=[width[side] for side in (0, 1) for width in widths])


PLANTED = [
    any_casts_collapse,
    clipped_values_survive_any_cast,
    zero_is_neutral,
    half_floats_distribute,
    any_dequantize_keeps_order,
    any_pad_joins_a_max_pool,
    dataclasses.replace(constants_always_combine, examples=(lambda rng: eqsat.var("x", 8) + 1e8 + -1e8,)),
]


@pytest.mark.parametrize("wrong", PLANTED, ids=lambda wrong: wrong.name)
def test_a_planted_rule_fails(wrong):
    assert " -> " in verify_rule(wrong).failure


@pytest.mark.parametrize("name", ["drop_clip_within_range", "collapse_lossless_cast", "cast_before_select"])
def test_a_real_rule_fails_without_its_guards(name):
    unguarded = dataclasses.replace(builtin_rules()[name], guards=())
    assert " -> " in verify_rule(unguarded, thorough=False).failure


def roughly_equals(x, number):
    return x.range.only is not None and abs(x.range.only - number) < 0.02


def is_any_mean_of(mean, x, axis):
    return any(m.operands[0].same(x) for m in mean.producers(records.mean))


def is_mean_of_any_product(spread, y, axis):
    return any(y.same(product.operands[0]) for product in spread.operands[0].producers(records.multiply))


@pytest.mark.parametrize(
    ("name", "module", "helper", "careless"),
    [
        ("recognize_gelu", gelu, "_ULPS", 2**20),
        ("recognize_sigmoid", gates, "equals", roughly_equals),
        ("recognize_hard_sigmoid", gates, "_number", lambda constant: constant.range.low),
        ("recognize_norm", norm_recognition, "_is_mean_of", is_any_mean_of),
        ("recognize_norm", norm_recognition, "_is_mean_square", is_mean_of_any_product),
    ],
    ids=["constant", "one", "broadcast", "axis", "operand"],
)
def test_a_careless_recogniser_fails_on_a_near_miss(name, module, helper, careless, monkeypatch):
    monkeypatch.setattr(module, helper, careless)
    assert " -> " in (verify_rule(builtin_rules()[name]).failure or "")


def spelled_softmax(rng):
    raised = ops.exp(ops.clip(eqsat.var("x", (17, 9)), -60, 50))
    return raised / ops.sum(raised, 1, keepdims=True)


@pytest.mark.parametrize("forgotten", [None, "operator", "operand", "axis", "keepdims"])
def test_a_users_recogniser_needs_each_of_its_guards(forgotten):
    @rule("divide(exp(x), total := (sum | mean)(exp(y)))", exact=False, examples=[spelled_softmax])
    def recognize_softmax(x, y, total):
        require(x.rank == 2 and x.shape == y.shape, "not two matrices")
        require(x.dtype == "float32" and x.range.within(-60, 60), "the exponential can overflow")
        guards = {
            "operator": total.op is records.sum_,
            "operand": x.same(y),
            "axis": total.attrs["axis"] == (1,),
            "keepdims": total.attrs["keepdims"],
        }
        for name, holds in guards.items():
            require(holds or name == forgotten, f"another {name}")
        return ops.softmax(x, 1)

    failure = verify_rule(recognize_softmax, thorough=forgotten is not None).failure
    assert " -> " in (failure or "") if forgotten else failure is None, failure


ROWS, COLUMNS = eqsat.var("rows", ("batch", 2)), eqsat.var("columns", ("length", 2))


def count(x):
    return ops.sum(ops.ones_like(x), 0)


@pytest.mark.parametrize(
    ("left", "right", "where"),
    [
        (count(ROWS) / count(ROWS), ops.ones_like(count(ROWS)), "batch = 0"),
        (ops.abs(ops.sign(count(ROWS) - 1)), ops.ones_like(count(ROWS)), "batch = 1"),
        (count(ROWS) + count(COLUMNS), count(ROWS) * 2, "batch = 2, length = 3"),
        (ops.strided_slice(ROWS, [0], [9]), ROWS, "batch = 19"),
    ],
    ids=["empty", "one", "unequal", "long"],
)
def test_symbols_take_many_sizes(left, right, where):
    assert where in sampled_difference(left, right, Values(0), exact=True)


def test_a_rule_that_is_wrong_only_for_an_empty_symbol_fails():
    @rule("mean(x := zeros_like())", exact=False)
    def mean_of_zeros(root, x):
        require(0 not in x.shape, "the mean of nothing is NaN")
        return ops.sum(x, **root.attrs)

    assert " = 0" in verify_rule(mean_of_zeros, thorough=False).failure.rpartition(", with ")[2]


def test_a_large_element_hides_no_error_in_a_small_one():
    x = eqsat.var("x", (8, 2))
    left = x * eqsat.const([1e6, 1e-3])
    assert sampled_difference(left, x / eqsat.const([1e-6, 1e3]), Values(0), exact=False) is None
    assert "gives" in sampled_difference(left, x * eqsat.const([1e6, 1.001e-3]), Values(0), exact=False)


def test_cancellation_excuses_only_the_elements_that_cancel():
    x = eqsat.var("x", (64, 2))
    shift = eqsat.const([100.0, 0.0])
    assert sampled_difference(x + shift - shift, x, Values(0), exact=False) is None
    assert sampled_difference(x + shift - shift, x + eqsat.const([0, 1e-5]), Values(0), exact=False)


def test_the_guards_script_tells_the_checks_apart():
    found = guards.removals("drop_zero") + guards.removals("drop_inference_dropout")
    assert {removal.reason: removal.noticed_by for removal in found}.items() >= {
        "the constant is not 0": guards.WRONG,
        "the user keeps the operator whole": guards.FILE_TEST,
        "the shape to broadcast to is symbolic": guards.NOTHING,
    }.items()
    listed = {(removal.rule, removal.reason) for removal in found if removal.noticed_by == guards.NOTHING}
    assert listed <= guards.listed_guards()
    assert guards.report(found, listed)
    assert not guards.report(found, set())
    assert not guards.report(found, {*listed, ("drop_zero", "the constant is not 0")})


def test_a_rule_that_crashes_fails():
    @rule("relu(x)", exact=True)
    def crashes(x):
        return x.attrs["missing"]

    assert "KeyError" in verify_rule(crashes).failure


def test_a_rule_that_never_fires_fails(monkeypatch):
    monkeypatch.setattr(eqsat.check.rules, "MAX_BATCHES", 2)

    @rule("relu(x)", exact=True)
    def never(x):
        require(x.rank > 9, "the rank is too low")
        return x

    assert "no instance" in verify_rule(never, thorough=False).failure


@pytest.mark.parametrize(("dtype", "needs"), [("int16", None), ("int32", "z3"), ("float32", "z3")])
def test_one_wrong_value_is_found(dtype, needs):
    if needs:
        pytest.importorskip(needs)

    @rule("relu(x)", exact=True)
    def wrong_once(root, x):
        require(x.dtype == dtype, "another dtype")
        return ops.where(x - 12345, root, x - x)

    assert verify_rule(wrong_once, thorough=False).passed
    assert "differs where" in verify_rule(wrong_once).failure or "= 12345" in verify_rule(wrong_once).failure


def test_the_command_says_what_it_left_out_without_z3(monkeypatch, capsys):
    monkeypatch.setattr(eqsat.check.rules, "has_z3", lambda: False)
    with pytest.raises(SystemExit) as stop:
        main(["rules", "--verify", "cancel_negations"])
    assert stop.value.code == 0
    assert "proofs were left out for: cancel_negations" in capsys.readouterr().out


def test_z3_encodings_agree_with_the_reference():
    z3 = pytest.importorskip("z3")
    from eqsat.check.rules import smt

    checked = set()
    rng = np.random.default_rng(0)
    for op, dtype in itertools.product(smt.ENCODINGS, dtypes.DTYPES):
        variants = {records.cast: [(d,) for d in dtypes.DTYPES], records.clip: [(-0.5, 6), (3, 1)]}.get(
            op, [()]
        )
        for attrs, _ in itertools.product(variants, range(4)):
            edges = edge_values(dtype)
            operands = [
                eqsat.const(np.array(edges[i], object).item(), dtype)
                for i in rng.integers(len(edges), size=op.arity)
            ]
            try:
                node = op(*operands, *attrs)
                term, specified = smt.encode(node, {})
            except (eqsat.EqsatError, smt.Undecided):
                continue
            if z3.is_true(z3.simplify(specified)):
                want = smt.literal(dtypes.widened(evaluate([node], {})[node]).item(), node.dtype)
                assert z3.is_true(z3.simplify(term == want)), (
                    op,
                    dtype,
                    attrs,
                    [x.attrs["value"].array() for x in operands],
                )
                checked.add(op)
    assert checked == set(smt.ENCODINGS)


@pytest.mark.parametrize("op", operators_with_ranges(), ids=str)
def test_range_rules_hold(op):
    assert verify_range_rule(op).failure is None


def test_a_range_rule_that_forgets_wrapping_fails(monkeypatch):
    def unwrapped(node, a, b):
        return Range(a.low + b.low, a.high + b.high, True, minus_zero=True)

    monkeypatch.setitem(vars(records.add), "bounds", unwrapped)
    assert "lies outside" in verify_range_rule(records.add).failure


def test_a_users_rule_runs_and_is_reported():
    @rule("abs(negative(x))", exact=True)
    def abs_of_negative(x):
        """A sign does not matter to a magnitude."""
        require(not x.dtype.startswith("uint"), "negating an unsigned integer wraps")
        return ops.abs(x)

    assert verify_rule(abs_of_negative, thorough=False).passed
    report = eqsat.optimize(abs(-eqsat.var("x", 8)), rules=[abs_of_negative]).report
    assert [(use.name, use.reason) for use in report.rules] == [("abs_of_negative", abs_of_negative.reason)]
    assert report.after.operator_counts == {"abs": 1}


def test_a_bad_pattern_is_explained():
    with pytest.raises(eqsat.EqsatError, match="unknown operator 'rleu'; did you mean 'relu'"):
        rule("rleu(x)", exact=True)(lambda x: x)
    with pytest.raises(eqsat.EqsatError, match="does not name 'y'"):
        rule("relu(x)", exact=True)(lambda y: y)
