"""Saved text keeps to what TVM 0.15 can parse."""

import math

import numpy as np
import pytest
from tvm_syntax import tvm_complaints

import eqsat
from eqsat import ops
from lowering.formats.relay import write_relay
from lowering.ir.program import as_program

X = eqsat.var("x", (2, 3))


def saved(value):
    text = write_relay(as_program(value))
    assert tvm_complaints(text) == []
    return text


@pytest.mark.parametrize(
    "text",
    [
        "f(inff16)",
        "f(-inff64)",
        "f(%x, alpha=nanf)",
        "f(3.4028235e+38f)",
        "f(%x, a_max=1e+300f)",
        "f(5e-324f64)",
        "f(-9223372036854775808i64)",
        'f(%"a:0")',
        "f(%type)",
        "f(%0: int8)",
        "f(%x: bfloat16)",
        "f(%x: Tensor[(n), int8])",
        "{ %0 = 1; } { %0 = 2; }",
        "f(%x /* a/*b */)",
    ],
)
def test_the_checks_refuse_what_tvm_does(text):
    assert tvm_complaints(f"{text};")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int16", "int32", "int64"])
def test_scalars_at_the_edges(dtype):
    if "float" in dtype:
        limits = np.finfo(dtype)
        edges = [math.inf, math.nan, limits.max, limits.tiny, limits.smallest_subnormal, 0.0]
        edges += [-edge for edge in edges]
    else:
        edges = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    arrays = [np.array(edge, dtype) for edge in edges]
    results = eqsat.run(eqsat.parse(saved([eqsat.const(array) for array in arrays])))
    assert [result.tobytes() for result in results] == [array.tobytes() for array in arrays]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_slope_of_nan_is_spelled_out(dtype):
    leaky = ops.leaky_relu(eqsat.var("x", 5, dtype), math.nan)
    inputs = {"x": np.array([-1, 0, 2, math.nan, math.inf], dtype)}
    for fused in (False, True):
        text = write_relay(eqsat.optimize(leaky + 1).program, fused=fused)
        assert tvm_complaints(text) == []
        np.testing.assert_array_equal(eqsat.run(eqsat.parse(text), inputs), eqsat.run(leaky + 1, inputs))


def test_another_attribute_of_nan_is_refused():
    with pytest.raises(eqsat.EqsatError, match="has nan in its alpha"):
        saved(ops.hard_sigmoid(X, math.nan))


def test_a_slice_that_runs_past_64_bits():
    backwards = ops.strided_slice(X, begin=[2**64], end=[-(2**63)], strides=[-1])
    inputs = {"x": np.arange(6, dtype="float32").reshape(2, 3)}
    assert eqsat.run(eqsat.parse(saved(backwards)), inputs)[0].tolist() == inputs["x"][::-1].tolist()


@pytest.mark.parametrize(
    ("value", "attribute"),
    [
        (ops.zeros((2,)), 'dtype="float32"'),
        (ops.shape_of(X), 'dtype="int32"'),
        (ops.repeat(X, 2), "axis=0"),
        (ops.slice_like(X, X), "axes="),
        (ops.strided_slice(X, [0], [1]), "strides="),
        (ops.dense(X, eqsat.var("w", ("n", 3))), "units=None"),
        (ops.quantize(X, eqsat.const(0.5), eqsat.const(0)), 'out_dtype="int8"'),
        (ops.upsampling(eqsat.var("x", (1, 1, 2, 2)), scale_h=2), "scale_w=1f"),
    ],
)
def test_a_default_that_tvm_lacks_is_written(value, attribute):
    assert attribute in saved(value)


def test_names_that_would_become_the_same_stay_apart():
    names = ["a:0", "a.0", "a_0", "va_0", "0"]
    program = as_program(ops.stack([eqsat.var(name, (), "bfloat16") for name in names]))
    text = saved(program)
    assert eqsat.parse(text) == program
    assert len(eqsat.parse(text.replace("name=", "")).function().inputs) == len(names)


def test_a_function_does_not_refer_to_metadata_that_is_not_written():
    program = eqsat.parse('def @main(%x: int8, device=meta[VirtualDevice][0], hash="a") { %x }')
    assert 'def @main(%x: int8, hash="a")' in saved(program)
