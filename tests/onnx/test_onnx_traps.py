"""Small graphs of the kinds that ONNX optimizers have got wrong."""

from math import inf

import numpy as np
import pytest
from onnx_helpers import optimized, parsed, run

# The graph, its inputs and its outputs. A lone number fills its shape.
TRAPS = {
    "float_to_int_to_bool_keeps_truncation": (
        """(float[3] x) => (bool[3] y) {a=Cast<to=6>(x) y=Cast<to=9>(a)}""",
        {"x": ([3], "float32", [0.75, -0.5, 2.0])},
        [([3], "bool", [False, False, True])],
    ),
    "narrowing_round_trip_stays": (
        """(float[3] x) => (float[3] y) {a=Cast<to=10>(x) y=Cast<to=1>(a)}""",
        {"x": ([3], "float32", [2049.0, 70000.0, 9.999999717180685e-10])},
        [([3], "float32", [2048.0, inf, 0.0])],
    ),
    "bool_in_a_cast_chain_stays": (
        """(int64[3] x) => (int32[3] y) {a=Cast<to=9>(x) y=Cast<to=6>(a)}""",
        {"x": ([3], "int64", [-3, 0, 7])},
        [([3], "int32", [1, 0, 1])],
    ),
    "relu_then_clip_in_float64": (
        """(double[3] x) => (double[3] y) <double lo={-2}, double hi={3}> {a=Relu(x) y=Clip(a,lo,hi)}""",
        {"x": ([3], "float64", [-5.0, 1.0, 9.0])},
        [([3], "float64", [0.0, 1.0, 3.0])],
    ),
    "clip_with_no_maximum": (
        """(float[2] x) => (float[2] y) <float lo={1}> {a=Relu(x) y=Clip(a,lo,"")}""",
        {"x": ([2], "float32", [-5.0, 9.0])},
        [([2], "float32", [1.0, 9.0])],
    ),
    "zero_pad_before_max_pool": (
        """(float[1,1,2] x) => (float[1,1,2] y) <int64[6] p={0,0,1,0,0,1}> {a=Pad(x,p)
        y=MaxPool<kernel_shape=[2],strides=[2]>(a)}""",
        {"x": ([1, 1, 2], "float32", [-3.0, -5.0])},
        [([1, 1, 2], "float32", [0.0, 0.0])],
    ),
    "cropping_pad_before_conv": (
        """(float[1,1,3] x) => (float[1,1,2] y) <int64[6] p={0,0,-1,0,0,0}, float[1,1,1] w={2}> {a=Pad(x,p)
        y=Conv(a,w)}""",
        {"x": ([1, 1, 3], "float32", [1.0, 2.0, 3.0])},
        [([1, 1, 2], "float32", [4.0, 6.0])],
    ),
    "looks_like_layer_norm_but_drops_the_axis": (
        """(float[2,2] x) => (float[2,2] y) <float two={2}, float e={0.00001}, float[2] s={1,2}, float[2]
        b={0,1}> {m=ReduceMean<axes=[-1],keepdims=0>(x) d=Sub(x,m) q=Pow(d,two)
        v=ReduceMean<axes=[-1],keepdims=0>(q) ve=Add(v,e) r=Sqrt(ve) n=Div(d,r) t=Mul(n,s) y=Add(t,b)}""",
        {"x": ([2, 2], "float32", [0.0, 2.0, 2.0, 4.0])},
        [([2, 2], "float32", [-1.0, -1.0, 1.0, 3.0])],
    ),
    "batch_norm_uses_stored_statistics": (
        """(float[1,1,1,2] x) => (float[1,1,1,2] y) <float[1] s={2}, float[1] b={1}, float[1] m={1},
        float[1] v={4}> {y=BatchNormalization<epsilon=0.0>(x,s,b,m,v)}""",
        {"x": ([1, 1, 1, 2], "float32", [3.0, 5.0])},
        [([1, 1, 1, 2], "float32", [3.0, 5.0])],
    ),
    "added_constants_that_cancel": (
        """(float[1] x) => (float[1] y) <float a={100000000}, float b={-100000000}>
        {t=Add(x,a) y=Add(t,b)}""",
        {"x": ([1], "float32", [1.0])},
        [([1], "float32", [0.0])],
    ),
    "identity_feeding_a_folded_product": (
        """(float[2] x) => (float[2] y) <float one={1}, float d={1}, float z={0}> {m=Identity(x)
        r=Div(one,d) t=Mul(m,r) y=Add(t,z)}""",
        {"x": ([2], "float32", [2.0, 3.0])},
        [([2], "float32", [2.0, 3.0])],
    ),
    "identity_transpose_before_matmul": (
        """(float[2,2] x) => (float[2,2] y) <float[2,2] w={1,0,0,2}, float[2] b={1,1}>
        {t=Transpose<perm=[0,1]>(x) m=MatMul(t,w) y=Add(m,b)}""",
        {"x": ([2, 2], "float32", [1.0, 2.0, 3.0, 4.0])},
        [([2, 2], "float32", [2.0, 5.0, 4.0, 9.0])],
    ),
    "two_convs_share_a_weight": (
        """(float[1,1,1,1] x, float[1,1,1,1] u) => (float[1,1,1,1] y, float[1,1,1,1] z) <float[1,1,1,1]
        w={2}, float[1] s={3}, float[1] s2={5}, float[1] b={0}, float[1] m={0}, float[1] v={1}>
        {c=Conv(x,w) y=BatchNormalization<epsilon=0.0>(c,s,b,m,v) d=Conv(u,w)
        z=BatchNormalization<epsilon=0.0>(d,s2,b,m,v)}""",
        {"x": ([1, 1, 1, 1], "float32", [1.0]), "u": ([1, 1, 1, 1], "float32", [1.0])},
        [([1, 1, 1, 1], "float32", [6.0]), ([1, 1, 1, 1], "float32", [10.0])],
    ),
    "initializer_that_is_also_an_input": (
        """(float[1] x, float[1] k={2}) => (float[1] y) {n=Neg(k) y=Add(x,n)}""",
        {"x": ([1], "float32", [10.0]), "k": ([1], "float32", [7.0])},
        [([1], "float32", [3.0])],
    ),
    "input_passed_through": (
        """(float[2] x) => (float[2] y) {y=Identity(x)}""",
        {"x": ([2], "float32", [1.0, 2.0])},
        [([2], "float32", [1.0, 2.0])],
    ),
    "input_that_is_also_an_output": (
        """(float[2] x) => (float[2] x, float[2] y) {y=Neg(x)}""",
        {"x": ([2], "float32", [1.0, 2.0])},
        [([2], "float32", [1.0, 2.0]), ([2], "float32", [-1.0, -2.0])],
    ),
    "two_outputs_with_one_value": (
        """(float[2] x) => (float[2] p, float[2] q) {r=Relu(x) p=Identity(r) q=Identity(r)}""",
        {"x": ([2], "float32", [-1.0, 2.0])},
        [([2], "float32", [0.0, 2.0]), ([2], "float32", [0.0, 2.0])],
    ),
    "folding_would_bloat_the_file": (
        """(float[1] x) => (float[300,300] y) <int64[2] s={300,300}>
        {c=ConstantOfShape<value=float[1]{3}>(s) y=Add(x,c)}""",
        {"x": ([1], "float32", [1.0])},
        [([300, 300], "float32", [4.0])],
    ),
    "clips_that_do_not_overlap": (
        """(float[2] x) => (float[2] y) <float a={0}, float b={1}, float c={2}, float d={3}> {t=Clip(x,a,b)
        y=Clip(t,c,d)}""",
        {"x": ([2], "float32", [-1.0, 5.0])},
        [([2], "float32", [2.0, 2.0])],
    ),
    "tiny_epsilon_is_not_zero": (
        """(float[2] x) => (float[2] y) <float e={1e-9}> {t=Add(x,e) y=Div(x,t)}""",
        {"x": ([2], "float32", [0.0, 1.0])},
        [([2], "float32", [0.0, 1.0])],
    ),
}


def array(shape, dtype, values):
    return np.resize(np.array(values, dtype), shape)


@pytest.mark.parametrize("opset", [None, 21])
@pytest.mark.parametrize("name", TRAPS)
def test_trap_gives_the_right_outputs(name, opset):
    graph, inputs, outputs = TRAPS[name]
    model = optimized(parsed(graph), opset=opset)
    results = run(model, {name: array(*value) for name, value in inputs.items()})
    for result, output in zip(results, outputs, strict=True):
        np.testing.assert_allclose(result, array(*output), rtol=1e-4, strict=True)
    assert model.ByteSize() < 2000
