"""The smallest program of each kind of fault that random programs and real models have shown."""

import numpy as np
import pytest

import eqsat
from eqsat import const, ops, var
from eqsat.check import compare_programs
from lowering.formats.onnx import to_model
from lowering.ir.program import as_program


def weights(*shape):
    return const(np.random.default_rng(0).normal(size=shape), "float32")


ENDLESS = {
    "a large constant that is transposed there and back": lambda: ops.transpose(
        ops.transpose(var("x", (80, 70))) + weights(70, 80)
    ),
    "a reshape that gains an axis each time": lambda: ops.expand_dims(
        ops.layout_transform(var("x", (1, 4, 1, 2)), "NCHW", "NCHW4c"), 0
    ),
    "a scale of 1 that folds into weights": lambda: ops.dense(var("x", (2, 80)) * 1, weights(70, 80)) * 1,
}


@pytest.mark.parametrize("name", ENDLESS)
def test_rewriting_comes_to_an_end(name):
    program = as_program(ENDLESS[name]())
    result = eqsat.optimize(program, max_iterations=12)
    assert result.report.budget_exhausted is None
    assert compare_programs(program, result.program, most_trials=8).differences == ()


def test_an_operand_that_only_an_identity_reads():
    x = var("x", (3,), "int32")
    result = eqsat.optimize(ops.minimum(ops.clip(x, 0, 1), ops.clip(var("y", (3,), "int32"), 5, 9)))
    assert eqsat.run(result.program, {"x": [-4, 1, 7], "y": [0, 0, 0]})[0].tolist() == [0, 1, 1]


def test_a_promise_of_finite_values_does_not_stop_a_scale_from_folding():
    result = eqsat.optimize(ops.dense(var("x", (64, 8)), weights(64, 8)) * 0.25, assume_finite=True)
    assert result.report.after.operator_counts == {"nn.dense": 1}


def test_an_empty_backward_slice_is_empty_in_onnx_runtime():
    program = as_program(ops.strided_slice(var("x", (4,)), [1], [2**31 - 1], [-1]))
    (result,) = eqsat.compile(to_model(program), "onnxruntime")({"x": np.ones(4, "float32")})
    assert result.shape == (0,)


@pytest.mark.parametrize(
    ("written", "rewritten"),
    [
        (
            lambda x, v: ops.batch_norm(x, v, v, v, v, axis=0, epsilon=0.5)[0],
            lambda x, v: (x - v) * (ops.rsqrt(v + 0.5) * v) + v,
        ),
        (lambda x, v: ops.sigmoid(x), lambda x, v: ops.tanh(x / 2) / 2 + 0.5),
    ],
)
def test_rounding_before_an_upcast_is_judged_in_the_narrow_dtype(written, rewritten):
    x, v = var("x", (64,)), const(1.25 * np.ones(64), "float32")
    original, other, wrong = (
        as_program(ops.cast(y, "float64")) for y in (written(x, v), rewritten(x, v), rewritten(x, v) * 1.001)
    )
    assert compare_programs(original, other, most_trials=8).differences == ()
    assert compare_programs(original, wrong, most_trials=8).differences != ()


def test_a_norm_of_bounded_data_is_recognised():
    x = ops.tanh(var("x", (4, 32)))
    y = x - ops.mean(x, -1, keepdims=True)
    spelled = as_program(y / ops.sqrt(ops.mean(y * y, -1, keepdims=True) + 1e-5) * weights(32) + weights(32))
    result = eqsat.optimize(spelled, cost_model="op-count")
    assert result.report.after.operator_counts == {"tanh": 1, "nn.layer_norm": 1}
    assert compare_programs(spelled, result.program, most_trials=8).differences == ()
