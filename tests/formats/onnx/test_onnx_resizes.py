"""Resizes, pixel shuffles and transposed convolutions mean as records what ONNX Runtime computes."""

import itertools

import numpy as np
import pytest
from onnx_helpers import IS_OLDER_RUNTIME, parsed, run

from lowering import ops
from lowering.evaluate import evaluate
from lowering.formats.onnx import read_onnx, to_model

RNG = np.random.default_rng(0)
MODES = ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn")
METHODS = (
    *(f'nearest_mode="{way}"' for way in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")),
    'mode="linear"',
    'mode="cubic",cubic_coeff_a=-0.5,exclude_outside=1',
)


def assert_read_as(record, model, **shapes):
    inputs = {name: RNG.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    program, (wanted,) = read_onnx(model), run(model, inputs)
    main = program.function()
    assert main.result.op is record
    np.testing.assert_array_equal(run(to_model(program), inputs)[0], wanted)
    known = {main.inputs[name]: array for name, array in inputs.items()}
    np.testing.assert_allclose(evaluate([main.result], known)[main.result], wanted, atol=2e-5)


@pytest.mark.parametrize(("mode", "method"), list(itertools.product(MODES, METHODS)))
def test_a_resize_reads_the_elements_that_the_runtime_reads(mode, method):
    if IS_OLDER_RUNTIME and mode == "tf_half_pixel_for_nn" and "prefer_ceil" in method:
        pytest.skip("older runtimes shift the axes that this mode does not resize")
    node = f'y = Resize<coordinate_transformation_mode="{mode}",{method}>'
    for size, scale in (("1,2,20,1", "1,1,2,3"), ("1,2,9,14", "1,1,0.6,1.7"), ("1,2,6,5", "1,1,1,1.0625")):
        for constant, operands in (
            (f"int64[4] s={{{size}}}", '"","",s'),
            (f"float[4] s={{{scale}}}", '"",s'),
        ):
            model = parsed(
                f"(float[1,2,6,7] x) => (float[?,?,?,?] y) <{constant}> {{{node}(x,{operands})}}", 18
            )
            assert_read_as(ops.interpolate, model, x=(1, 2, 6, 7))


LIKE = 'a=Shape<end=2>(x) b=Shape<start=2>(z) s=Concat<axis=0>(a,b) y=Resize<mode="linear">(x,"","",s)'


@pytest.mark.parametrize(
    ("record", "opset", "constants", "body"),
    [
        (ops.interpolate, 9, "float[4] s={1,1,2,1.5}", "y=Upsample(x,s)"),
        (ops.interpolate, 10, "float[4] s={1,1,0.5,2}", 'y=Resize<mode="linear">(x,s)'),
        (ops.interpolate, 11, "float[0] e={}, float[4] s={1,1,2,2}", "y=Resize(x,e,s)"),
        (ops.interpolate, 18, "int64[2] s={5,9}", 'y=Resize<axes=[-1,2]>(x,"","",s)'),
        (ops.interpolate, 17, "int64[4] k={1,1,2,3}", 'a=Shape(x) s=Mul(a,k) y=Resize(x,"","",s)'),
        (ops.interpolate_like, 17, "", LIKE),
        (ops.depth_to_space, 9, "", "y=DepthToSpace<blocksize=2>(x)"),
        (ops.depth_to_space, 17, "", 'y=DepthToSpace<blocksize=2,mode="CRD">(x)'),
        (ops.space_to_depth, 17, "", "y=SpaceToDepth<blocksize=2>(x)"),
        (ops.conv2d_transpose, 17, "", 'y=ConvTranspose<strides=[2,2],auto_pad="SAME_UPPER">(x,k4)'),
    ],
)
def test_an_image_of_symbolic_size_is_enlarged_by_a_record(record, opset, constants, body):
    if IS_OLDER_RUNTIME and "axes=[-1" in body:
        pytest.skip("older runtimes crash on a negative axis")
    text = f"(float[n,8,h,w] x, float[n,3,i,j] z) => (float[?,?,?,?] y) <{constants}> {{{body}}}"
    assert_read_as(record, parsed(text, opset, k4=(8, 2, 4, 4)), x=(2, 8, 4, 6), z=(2, 3, 7, 9))
