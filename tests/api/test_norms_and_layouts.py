"""Norms and layouts, through the public interface."""

import numpy as np
import pytest
from test_optimize import kernels, optimized

import eqsat
from eqsat import ops
from eqsat.check import compare_programs
from lowering.formats.relay import write_relay
from lowering.ir.program import as_program


def weights(*shape, dtype="float32", seed=0):
    return eqsat.const(np.random.default_rng([seed, *shape]).uniform(0.5, 1.5, shape), dtype)


def normed(x, channels, **attrs):
    return ops.batch_norm(x, *(weights(channels, dtype=x.dtype, seed=i) for i in range(4)), **attrs)[0]


def counts(result):
    return result.report.after.operator_counts


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("momentum", [None, 0.25])
def test_training_batch_norm_follows_the_formula(axis, momentum):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(3, 2, (5, 5, 5)), **{name: rng.uniform(0.5, 2, 5) for name in "gbmv"}}
    data = {name: array.astype("float32") for name, array in data.items()}
    given = {} if momentum is None else {"momentum": momentum}
    norm = ops.batch_norm(*(eqsat.var(name, array.shape) for name, array in data.items()), axis=axis, **given)
    result = eqsat.optimize(norm, mode="training")
    assert "nn.batch_norm" not in counts(result)

    x, share = np.moveaxis(data["x"], axis, -1), momentum or 0.1
    mean, variance = x.mean((0, 1)), x.var((0, 1))
    y = np.moveaxis((x - mean) / np.sqrt(variance + 1e-5) * data["g"] + data["b"], -1, axis)
    wanted = [y, (1 - share) * data["m"] + share * mean, (1 - share) * data["v"] + share * variance]
    kept = eqsat.parse(write_relay(eqsat.optimize(norm, mode="training", keep=["nn.batch_norm"]).program))
    for program in (result.program, kept, eqsat.optimize(kept).program):
        for have, want in zip(eqsat.run(program, data), wanted, strict=True):
            np.testing.assert_allclose(have, want, rtol=1e-4, atol=1e-5)


def test_dropout_goes_in_inference_and_stays_in_training():
    y = ops.dropout(eqsat.var("x", (64,)))[0]
    assert counts(eqsat.optimize(y)) == {}
    saved = eqsat.parse(write_relay(eqsat.optimize(y, mode="training").program))
    (dropped,) = eqsat.run(eqsat.optimize(saved).program, {"x": np.ones(64, "float32")})
    assert set(dropped) == {0, 2}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("name", ["batch_norm", "layer_norm", "instance_norm", "group_norm", "rms_norm"])
def test_every_norm_decomposes(name, affine, axis, dtype):
    x, v = eqsat.var("x", ("batch", 4, 5, 4), dtype), eqsat.var("v", (4,), dtype)
    attrs = {"axis": axis, "scale": affine, **({} if name == "rms_norm" else {"center": affine})}
    vectors = {"batch_norm": 4, "rms_norm": 1}.get(name, 2)
    norm = getattr(ops, name)(
        x, *[v] * vectors, **attrs, **({"num_groups": 2} if name == "group_norm" else {})
    )
    result = eqsat.optimize(norm, decompose=[f"nn.{name}"], extractor="greedy")
    assert f"nn.{name}" not in counts(result)
    assert compare_programs(as_program(norm), result.program, most_trials=8).differences == ()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    "linear",
    [
        lambda x: ops.conv2d(x, weights(8, 4, 3, 3, dtype=x.dtype), padding=1),
        lambda x: ops.conv2d(x, weights(8, 2, 3, 3, dtype=x.dtype), groups=2),
        lambda x: ops.conv2d(x, weights(4, 2, 3, 3, dtype=x.dtype), groups=4),
        lambda x: ops.conv2d_transpose(x, weights(4, 4, 2, 2, dtype=x.dtype), groups=2, strides=2),
        lambda x: ops.dense(ops.batch_flatten(x), weights(8, 144, dtype=x.dtype)),
    ],
)
def test_batch_norm_folds_into_the_weights_before_it(linear, dtype):
    result = optimized(normed(linear(eqsat.var("x", (2, 4, 6, 6), dtype)), 8))
    assert kernels(result)[-1].split()[1:] == ["add"]


def test_batch_norm_folds_into_the_weights_after_it_unless_padding_forbids():
    x = normed(eqsat.var("x", (1, 4, 16, 16)), 4)
    assert kernels(optimized(ops.conv2d(x, weights(8, 4, 3, 3)))) == ["nn.conv2d add"]
    assert kernels(optimized(ops.conv2d(x, weights(8, 4, 3, 3), padding=1))) == ["add", "nn.conv2d"]


def test_a_shared_weight_is_scaled_for_each_reader():
    w, x, y = weights(4, 4, 1, 1), eqsat.var("x", (1, 4, 8, 8)), eqsat.var("y", (1, 4, 8, 8))
    result = optimized(
        [normed(ops.conv2d(x, w), 4), normed(ops.conv2d(y, w), 4, epsilon=0.5), ops.conv2d(y * y, w)]
    )
    assert counts(result) == {"add": 2, "multiply": 1, "nn.conv2d": 3}


def test_a_spelled_out_layer_norm_becomes_one_operator():
    x, g, b = eqsat.var("x", ("batch", 256)), weights(256), weights(256, seed=1)
    mean = ops.mean(x, -1, keepdims=True)
    variance = ops.mean((x - mean) ** 2, -1, keepdims=True) + 1e-5
    scale = ops.rsqrt(variance) * g
    for y in (
        (x - mean) / ops.sqrt(variance) * g + b,
        b + g * (1 / ops.sqrt(variance)) * (x - mean),
        x * scale + (b - mean * scale),
    ):
        assert kernels(optimized(y, cost_model="traffic")) == ["nn.layer_norm"]
        assert "nn.layer_norm" not in counts(optimized(y, mode="training"))


def test_rms_norm_is_written_only_on_request():
    x = eqsat.var("x", (64, 256))
    y = x * ops.rsqrt(ops.mean(x * x, -1, keepdims=True) + 1e-6) * weights(256)
    assert "nn.rms_norm" not in counts(optimized(y, cost_model="traffic"))
    assert kernels(optimized(y, cost_model="traffic", keep=["nn.rms_norm"])) == ["nn.rms_norm"]


def test_transforms_are_pushed_to_the_edges():
    x = eqsat.var("x", ("batch", 8, 12, 12))
    y = ops.relu(normed(ops.conv2d(x, weights(8, 8, 3, 3), padding=1), 8))
    y = ops.pad(ops.max_pool2d(y, 2, strides=2), 0, [(0, 0), (0, 0), (1, 1), (1, 1)], "edge")
    left, right = ops.split(y, 2, axis=1)
    y = ops.concatenate([ops.upsampling(right, 2, 2), ops.resize2d(left, 16)], 1)
    result = optimized(
        ops.conv2d(y, weights(8, 8, 1, 1)),
        layouts={"nn.conv2d": ["NCHW4c", "OIHW4i4o"]},
        cost_model="traffic",
    )
    assert counts(result)["layout_transform"] == 2
    assert str(result.program).count('data_layout="NCHW4c"') == 2


def test_a_program_with_nothing_to_gain_gets_no_transform():
    y = ops.resize1d(ops.mean(ops.resize2d(eqsat.var("x", (1, 2, 3, 3)), (4, 6)), -1), 2)
    assert kernels(optimized(y, layouts={"nn.conv2d": ["NHWC"]})) == ["image.resize2d mean", "image.resize1d"]


def test_a_blocking_that_does_not_divide_leaves_the_operator_with_a_warning():
    y = ops.conv2d(ops.conv2d(eqsat.var("x", (1, 3, 8, 8)), weights(16, 3, 1, 1)), weights(16, 16, 1, 1))
    with pytest.warns(UserWarning, match=r"nn.conv2d\(float32\[1, 3, 8, 8\].* is left as it is"):
        result = optimized(y, layouts={"nn.conv2d": ["NCHW16c", "default"]})
    assert len(result.report.warnings) == str(result.program).count('data_layout="NCHW16c"') == 1
