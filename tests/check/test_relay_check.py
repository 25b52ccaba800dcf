"""Relay programs are compared in the NumPy reference, on the same sizes and values as ONNX models."""

import numpy as np
import pytest

import eqsat
from eqsat.check import compare_programs, differences, generated_inputs


def verdict(first, second, params="%x: Tensor[(1000), float32]", **keywords):
    a, b = (eqsat.parse(f"fn ({params}) {{ {body} }}") for body in (first, second))
    return compare_programs(a, b, **keywords)


@pytest.mark.parametrize(
    ("first", "second"), [("%x / 3f", "%x * 0.33333334f"), ("%x * 0f", "zeros_like(%x)")]
)
def test_rounding_and_the_sign_of_zero_count_only_when_exact(first, second):
    assert not verdict(first, second).differences
    assert verdict(first, second, exact=True).differences


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("%x", "%x * 1.001f"),
        ("%x", "clip(%x, a_min=-127f, a_max=127f)"),
        ("%x", 'cast(%x, dtype="float64")'),
        ("%x", "(%x, %x)"),
        ("sqrt(%x)", "sqrt(abs(%x))"),
        ('cast(%x, dtype="int32")', 'cast(round(%x), dtype="int32")'),
        ("%x > 0.3f", "%x >= 0.3f"),
        ("floor(%x + 0.5f)", "round(%x)"),
        ("argmax(%x)", "argmax(%x, select_last_index=True)"),
        ("max(%x)", "max(nn.relu(%x))"),
        ("concatenate((%x * 100000f, sigmoid(%x)))", "concatenate((%x * 100000f, sigmoid(-%x)))"),
    ],
)
def test_a_real_change_is_found(first, second):
    assert verdict(first, second).differences


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("(%x / 255f - 0.4f) / 0.2f", "%x * 0.019607844f - 2f"),
        ("floor(%x / 41f)", "floor(%x * 0.024390243f)"),
        ("argmax(nn.softmax(%x))", "argmax(%x)"),
        ("sum(%x * 0.1f)", "sum(%x) * 0.1f"),
    ],
)
def test_amplified_rounding_is_no_difference(first, second):
    found = verdict(first, second)
    assert not found.differences and found.trials > 15


def test_nan_equals_nan():
    assert not verdict("log(%x)", "log(%x)", exact=True).differences


def test_nothing_but_nan_is_no_pass():
    with pytest.raises(eqsat.EqsatError, match=r"nothing was checked.*every result is NaN"):
        verdict("sqrt(-1f - abs(%x))", "sqrt(-2f - abs(%x))")


def test_an_overflowing_product_decides_nothing():
    found = verdict("%x * 1e35f * 1e-7f", "%x * 1e28f")
    assert not found.differences and found.undecided and found.trials


def test_a_symbol_gets_a_size_that_the_program_takes():
    shaped = "reshape(%x, newshape=[4, 4])"
    assert verdict(shaped, f"-{shaped}", "%x: Tensor[(n), float32]").differences


def test_each_symbol_gets_a_size_of_its_own():
    params = "%x: Tensor[(n, m), int32]"
    assert verdict("shape_of(%x)", "shape_of(transpose(%x))", params).differences


def test_the_fields_of_a_tuple_are_varied():
    params = "%t: (Tensor[(3), int8], (Tensor[(3), float32],))"
    assert verdict("%t.1.0", "abs(%t.1.0)", params).differences
    given = {"t": (np.int8([1, 2, 3]), (np.float32([1, 2, 3]),))}
    assert not verdict("%t.1.0", "abs(%t.1.0)", params, inputs=given).differences


def test_every_function_is_checked():
    text = "def @main(%x: int8) {{ %x }}\ndef @other(%x: int8) {{ {} }}"
    (found,) = compare_programs(eqsat.parse(text.format("%x")), eqsat.parse(text.format("-%x"))).differences
    assert found.startswith("@other: output 0 differs")


def test_ordinary_inputs_keep_to_promises_and_tables():
    program = eqsat.parse(
        'fn (%x: Tensor[(7, n), float16], %i: Tensor[(n), int64]) { take(%x, %i, axis=0, mode="fast") }'
    )
    inputs = generated_inputs(program, ranges={"x": (3, 4)})
    assert inputs["x"].shape == (7, 64) and 3 <= inputs["x"].min() < inputs["x"].max() <= 4
    assert set(inputs["i"]) == set(range(7))


def test_large_integers_differ_by_one():
    assert differences([np.int64([2**62])], [np.int64([2**62 + 1])])
