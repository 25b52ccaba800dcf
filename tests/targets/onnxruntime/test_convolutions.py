"""Blocks of convolutional networks, from ONNX to ONNX: the rules, their schedule and the prices together."""

import numpy as np
import pytest
from onnx_helpers import op_types, parsed, run

import eqsat
from lowering.formats.onnx import read_onnx, to_model

PADDED = "<pads=[1,1,1,1]>"
# The input's shape, the nodes, the weights, the rule that must be used, and whether it needs the promise.
BLOCKS = {
    "odd channels": (
        (1, 16, 16, 16),
        f"a = Conv(x, u) b = Relu(a) c = Conv{PADDED}(b, v) d = Add(c, b) e = Relu(d) y = Conv(e, w)",
        {"u": (30, 16, 1, 1), "v": (30, 30, 3, 3), "w": (16, 30, 1, 1)},
        "fill_blocks",
        False,
    ),
    "branches": (
        (1, 32, 16, 16),
        f"a = Conv{PADDED}(x, u) b = Conv<pads=[0,1,0,1]>(x, v) c = Add(a, b) y = Add(c, x)",
        {"u": (32, 32, 3, 3), "v": (32, 32, 1, 3)},
        "merge_linear_paths",
        True,
    ),
    "a bias under padding": (
        (1, 16, 40, 40),
        f"a = Conv(x, u, p) y = Conv{PADDED}(a, v)",
        {"u": (64, 16, 1, 1), "p": (64,), "v": (16, 64, 3, 3)},
        "convolve_shift_apart",
        True,
    ),
    "a pool after a 1x1": (
        (1, 64, 16, 16),
        "a = Conv(x, u) y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(a)",
        {"u": (64, 64, 1, 1)},
        "average_before_pointwise_conv",
        False,
    ),
    "a mask head": (
        (1, 32, 24, 24),
        "a = ConvTranspose<strides=[2,2]>(x, u) b = Relu(a) y = Conv(b, v)",
        {"u": (32, 32, 2, 2), "v": (2, 32, 1, 1)},
        "transposed_conv_by_phases",
        False,
    ),
    "box decoding": (
        (1, 32, 20, 20),
        "s = Constant<value_ints=[-1, 8]>() a = Transpose<perm=[0,2,3,1]>(x) b = Reshape(a, s) "
        "c = Softmax<axis=1>(b) y = MatMul(c, u)",
        {"u": (8, 1)},
        "weigh_before_normalizing",
        False,
    ),
    "a wide 3x3": (
        (1, 128, 16, 16),
        f"y = Conv{PADDED}(x, u)",
        {"u": (128, 128, 3, 3)},
        "winograd_rows",
        True,
    ),
}


def optimized(shape, nodes, weights, **options):
    """The rules that were used and the model, once it is seen to give the same values."""
    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(0, 0.1, each).astype(np.float32) for name, each in weights.items()}
    source = parsed(f"(float{list(shape)} x) => (float[] y) {{ {nodes} }}", **arrays)
    result = eqsat.optimize(read_onnx(source), **options)
    model, inputs = to_model(result.program), {"x": rng.normal(size=shape).astype(np.float32)}
    (got,), (want,) = run(model, inputs), run(source, inputs)
    np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())
    return {use.name for use in result.report.rules}, model


@pytest.mark.parametrize("name", BLOCKS)
def test_the_faster_form_is_found(name):
    *block, rule, needs_promise = BLOCKS[name]
    assert rule in optimized(*block, assume_finite=needs_promise)[0]


@pytest.mark.parametrize("name", ["branches", "a wide 3x3"])
def test_a_form_that_moves_an_inf_needs_the_promise(name):
    *block, rule, _ = BLOCKS[name]
    assert rule not in optimized(*block)[0]


def test_a_form_whose_slices_and_pads_lose_on_several_threads_is_taken_only_for_one():
    block = (1, 256, 33, 33), "y = Conv<dilations=[18,18], pads=[18,18,18,18]>(x, u)", {"u": (128, 256, 3, 3)}
    assert "convolve_columns_apart" in optimized(*block, threads=1)[0]
    assert not optimized(*block)[0]


def test_matrices_that_the_file_has_no_room_for_are_left_to_the_runtime():
    nodes = 's = Constant<value_ints=[1, 8, 257, 257]>() y = Resize<mode="linear">(x, "", "", s)'
    _, model = optimized((1, 8, 33, 33), nodes, {}, assume_finite=True, max_growth=20_000)
    assert op_types(model).count("MatMul") == 2
    assert model.ByteSize() < 20_000
