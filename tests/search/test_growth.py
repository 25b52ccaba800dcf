"""One budget covers the growth of all constants together."""

import numpy as np
import pytest
from onnx_helpers import parsed, run

import eqsat


def heads(count):
    nodes = " ".join(f"y{i} = MatMul(e, w{i})" for i in range(count))
    outputs = ", ".join(f"float[B,S,64] y{i}" for i in range(count))
    weights = {f"w{i}": (16, 64) for i in range(count)}
    return parsed(f"(int64[B,S] x) => ({outputs}) {{e = Gather(t, x) {nodes}}}", t=(256, 16), **weights)


def scales(count):
    nodes = " ".join(f"a{i} = Mul(v{i}, c{i}) v{i + 1} = Sin(a{i})" for i in range(count))
    weights = {f"c{i}": (256, 1) for i in range(count)}
    return parsed(f"(float[8,256,15] v0) => (float[8,256,15] v{count}) {{{nodes}}}", **weights)


def copies(count):
    """Each fold is no larger than its operand, but the operand is shared."""
    nodes = " ".join(f"s{i} = Mul(w, k{i}) a{i} = Add(v{i}, s{i}) v{i + 1} = Sin(a{i})" for i in range(count))
    weights = {f"k{i}": (1,) for i in range(count)}
    return parsed(f"(float[96,96] v0) => (float[96,96] v{count}) {{{nodes}}}", w=(96, 96), **weights)


@pytest.mark.parametrize(
    ("model", "feed"),
    [
        (heads(12), {"x": np.arange(6).reshape(2, 3)}),
        (scales(20), {"v0": np.ones((8, 256, 15), "float32")}),
        (copies(12), {"v0": np.ones((96, 96), "float32")}),
    ],
)
def test_a_file_at_most_doubles_unless_more_is_allowed(model, feed):
    limit = 2 * model.ByteSize() + 65536
    assert eqsat.optimize(model, max_growth=10**8).to_onnx().ByteSize() > limit
    result = eqsat.optimize(model).to_onnx()
    assert result.ByteSize() <= limit
    assert eqsat.optimize(model, max_growth=0).to_onnx().ByteSize() < model.ByteSize() + 2000
    for got, wanted in zip(run(result, feed), run(model, feed), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4)


def test_what_fits_is_still_taken_when_not_all_does():
    nodes = "a = Mul(x, c) b = Sin(a) r = Neg(b) y = Neg(r) e = Gather(t, i) z = MatMul(e, w)"
    head = "(float[64,256,2] x, int64[64,64] i) => (float[64,256,2] y, float[64,64,64] z)"
    model = parsed(f"{head} {{{nodes}}}", c=(256, 1), t=(256, 16), w=(16, 64))
    rules = {use.name for use in eqsat.optimize(model, max_growth=4096).report.rules}
    assert {"widen_constant", "cancel_negations"} <= rules
    assert "extend_table" not in rules


def test_a_weight_whose_parts_are_all_folded_takes_no_room():
    x, rng = eqsat.var("x", (128, 128)), np.random.default_rng(0)
    for _ in range(8):
        w = eqsat.const(rng.normal(size=(128, 128)), "float32")
        parts = [eqsat.ops.strided_slice(w, [i], [i + 64]) for i in (64, 0)]
        x = eqsat.ops.dense(x, eqsat.ops.concatenate(parts))
    assert [node.op.name for node in eqsat.optimize(x).program.function().operators] == ["nn.dense"] * 8
