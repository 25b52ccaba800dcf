"""Operators and rules that a user defines, through the public interface alone."""

import math
import re

import numpy as np
import pytest
from cost_samples import needs_tvm, status_of

import eqsat
from eqsat import EqsatError, ops, require, var

x = var("x", (64, 32))
VALUES = {"x": np.random.default_rng(0).normal(size=(64, 32)).astype("float32")}


def softplus(**claims):
    @eqsat.operator(**claims)
    def softplus(x, beta=1.0):
        """A smooth relu."""
        require(beta > 0, "beta must be positive")
        return np.logaddexp(0, beta * x)

    return softplus


def running_sum(**claims):
    @eqsat.operator(**{"signature": "(n)->(n)"} | claims)
    def running_sum(x):
        return np.cumsum(x, -1)

    return running_sum


def product(**claims):
    @eqsat.operator(signature="(m,k),(k,n)->(m,n)", **claims)
    def product(a, b):
        return a @ b

    return product


def optimized(program, **options):
    """The operators of the result, which is checked, with their shapes."""
    result = eqsat.optimize(program, check=True, check_time=0.01, **options)
    return [(node.op.name, node.shape) for node in result.program.function().operators]


def test_it_prints_parses_runs_and_fuses(tmp_path):
    program = softplus()(x * 2, beta=0.5) + 1
    result = eqsat.optimize(program)
    assert "softplus(%0, beta=0.5f)" in str(result.program) and result.report.after.kernels == 1
    eqsat.save(result.program, tmp_path / "p.relay", fused=True)
    assert eqsat.load(tmp_path / "p.relay") == result.program
    np.testing.assert_allclose(eqsat.run(result.program, VALUES)[0], np.log1p(np.exp(VALUES["x"])) + 1, 1e-6)
    assert eqsat.optimize(program, op_kinds={"softplus": "opaque"}).report.after.kernels == 3
    with pytest.raises(EqsatError, match="softplus"):
        eqsat.save(result.program, tmp_path / "p.onnx")


def test_a_slice_moves_through_the_axes_that_are_apart_and_no_other():
    scan = running_sum()
    assert optimized(scan(x)[:2])[-1] == ("running_sum", (2, 32))
    assert optimized(scan(x)[:, 4:])[0] == ("running_sum", (64, 32))
    w = var("w", (32, 48))
    assert optimized(product(lanes=["m", "n"])(x, w)[:2, :3])[-1] == ("product", (2, 3))
    assert optimized(product()(x, w)[:2, :3])[0] == ("product", (64, 48))


def test_range_order_and_linearity_reach_the_built_in_rules():
    for claims, program, gone in [
        ({"range": (0, math.inf)}, ops.relu, "nn.relu"),
        ({"order": "rises"}, lambda y: ops.argmax(y, 1), "softplus"),
    ]:
        assert gone in dict(optimized(program(softplus()(x)), assume_finite=True))
        assert gone not in dict(optimized(program(softplus(**claims)(x)), assume_finite=True))
    for linear, count in (([], 2), (["x"], 1)):
        scan = running_sum(linear=linear, work={"exp": 8})
        found = optimized(scan(x) + scan(var("y", x.shape)), assume_finite=True)
        assert found.count(("running_sum", x.shape)) == count


def test_a_rule_brings_it_in_where_values_are_bounded():
    smooth = softplus()

    @eqsat.rule("log(add(exp(x), one))", exact=False, finite=True)
    def recognize(x, one):
        require(one.range.only == 1, "the shift is not 1")
        return smooth(x)

    assert (
        optimized(ops.log(ops.exp(ops.tanh(x)) + 1), rules=[recognize], assume_finite=True)[-1][0]
        == "softplus"
    )


def test_attributes_and_functions_give_shapes():
    @eqsat.operator(signature="(n)->(k)")
    def largest(x, k=2):
        return np.sort(x)[..., -k:]

    @eqsat.operator(infer=lambda x: (x.shape, "bool"), kind="elemwise")
    def sign_bit(x):
        return np.signbit(x)

    y = sign_bit(largest(var("x", ("n", 32)), 3))
    assert str(y.type) == "bool[n, 3]" and eqsat.run(y, VALUES)[0].shape == (64, 3)
    with pytest.raises(
        TypeError, match=re.escape("product(float32[64, 32], float32[64, 32]): k is 32 and 64")
    ):
        product()(x, x)


@needs_tvm
def test_native_kernels_run_its_lowering():
    with pytest.raises(EqsatError, match="give its definition lower="):
        eqsat.compile(softplus()(x))
    smooth, times = softplus(lower=lambda x, beta: ops.log(1 + ops.exp(x * beta))), product(lower=ops.matmul)
    program = eqsat.optimize(times(smooth(x + 1, 2.0), x.T)).program
    np.testing.assert_allclose(eqsat.compile(program)(VALUES)[0], eqsat.run(program, VALUES)[0], atol=1e-3)


@pytest.mark.parametrize(
    ("define", "failure"),
    [
        (lambda: softplus(range=(0, math.inf), order="never falls"), None),
        (lambda: product(lanes=["m", "n"], linear=["a", "b"], lower=ops.matmul), None),
        (lambda: softplus(range=(0, 1)), "lies outside"),
        (lambda: softplus(order="falls"), "does not keep the order"),
        (lambda: softplus(linear=["x"]), "not linear"),
        (lambda: softplus(lower=lambda x, beta: ops.relu(x * beta)), "the lowering gives"),
        (lambda: running_sum(lanes=["n"]), "is not computed from the parts"),
        (lambda: running_sum(signature="(n)->()"), "the reference of running_sum gave"),
    ],
)
def test_the_verifier_finds_a_false_claim(define, failure):
    verdict = eqsat.verify_operator(define())
    assert failure in verdict.failure if failure else verdict.failure is None


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: softplus(kind="elemwize"), "did you mean 'elemwise'"),
        (lambda: softplus(linear=["y"]), "unknown operand 'y'"),
        (lambda: softplus(range=(1, 0)), "the lower first"),
        (lambda: softplus(signature="n->n"), "is no signature"),
        (lambda: softplus(signature="(n)->(m)"), "nothing gives the size of m"),
        (lambda: product(lanes=["k"]), "unknown axis of an operand and of the result 'k'"),
        (lambda: product(order="rises"), "order needs one operand"),
        (lambda: eqsat.operator()(lambda x: x), "a name is a letter"),
        (lambda: eqsat.operator()(ops.relu), "that of a built-in operator"),
    ],
)
def test_a_bad_definition(define, message):
    with pytest.raises(EqsatError, match=re.escape(message)):
        define()


def test_an_equation_with_a_fact_and_an_operator_of_one_s_own(tmp_path):
    smooth = softplus(range=lambda x, beta: (0, abs(beta) * x.magnitude + 1))
    large = eqsat.fact("the operand can be small")(lambda x, root: x.range.low * root.attrs["beta"] >= 100)

    @eqsat.equation("softplus(max)", when=[large("max", "root")], exact=False, finite=True)
    def straighten(max, root):
        """Far to the right, a softplus is a straight line."""
        return max * root.attrs["beta"]

    assert "softplus" in dict(optimized(smooth(x), rules=[straighten], input_ranges={"x": (0, 200)}))
    saturated = eqsat.saturate(smooth(x), rules=[straighten], input_ranges={"x": (100, 200)})
    assert saturated.extract().report.after.operators == 0
    saturated.save(tmp_path / "g.egg")
    assert "is_finite" in (tmp_path / "g.egg").read_text()


@pytest.mark.parametrize("form", [eqsat.rule, eqsat.equation])
def test_a_rule_for_finite_data(form):
    def cancel(x):
        return ops.zeros_like(x)

    always, finite = (form("subtract(x, x)", exact=False, finite=flag)(cancel) for flag in (False, True))
    assert "nan" in eqsat.verify_rule(always, thorough=False).failure
    assert eqsat.verify_rule(finite, thorough=False).passed
    assert "subtract" in dict(optimized(x - x, rules=[finite]))
    for promise in ({"assume_finite": True}, {"input_ranges": {"x": (-9, 9)}}):
        assert "subtract" not in dict(optimized(x - x, rules=[finite], **promise))


def test_a_rule_looks_through_a_class():
    @eqsat.rule("cos(y)", exact=True)
    def even(y):
        signs = y.producers(ops.negative, ops.abs)
        require(signs, "the operand changes no sign")
        return ops.cos(signs[0].operands[0])

    assert optimized(ops.cos(-x * 1), rules=[even]) == [("cos", (64, 32))]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: 1 / 0, r"failed: test_own_operators.py:\d+: ZeroDivisionError"),
        (lambda x: None, "gave None"),
    ],
)
def test_a_rule_s_mistake_names_it(body, message):
    with pytest.raises(EqsatError, match=message):
        eqsat.optimize(ops.exp(x), rules=[eqsat.rule("exp(x)", exact=True)(body)])


RULES = """
import numpy as np
import eqsat

@eqsat.operator(dtypes=["int8"])
def flip(x):
    return np.invert(x)

@eqsat.equation("flip(flip(x))", exact=True)
def flip_twice(x):
    "Two flips cancel."
    return x
"""


def test_a_file_of_rules_on_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flips.py").write_text("\ufeff" + RULES, newline="\r\n")
    for name, body in (("a", "flip(flip(%x))"), ("b", "%x")):
        (tmp_path / name).write_text(f"def @main(%x: Tensor[(4), int8]) {{ {body} }}")
    for command, printed in [
        ("optimize a --check", "flip_twice x1"),
        ("compare a", "regret"),
        ("prove a b", "flip_twice: Two flips cancel."),
        ("verify a b", "agree"),
        ("run a", "int8[4]"),
        ("rules", "Two flips cancel."),
        ("rules --verify", "ok   flip_twice"),
    ]:
        assert status_of(*command.split(), "--rules", "flips.py") == 0
        assert printed in "".join(capsys.readouterr())
    (tmp_path / "flips.py").write_text(RULES.replace("flip(flip(x))", "flip(x)"))
    assert status_of("rules", "--verify", "--rules", "flips.py") == 1
    (tmp_path / "flips.py").write_text(RULES.replace("flip(flip(x))", "flop(x)"))
    assert status_of("optimize", "a", "--rules", "flips.py") == 2
    assert "flips.py:9: pattern 'flop(x)': unknown operator 'flop'" in capsys.readouterr().err
