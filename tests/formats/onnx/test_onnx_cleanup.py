"""What the clean-up removes, and what it must leave."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_helpers import cleaned, op_types, optimized, optimized_program, parsed, run

from lowering.formats.onnx import read_onnx, to_model

I8 = np.arange(-8, 8, dtype=np.int8).reshape(4, 4)
GELU = "(float[n,8] x) => (float[n,8] y) <float r={1.4142135}, float one={1}, float h={0.5}> "
ERF = "d=Div(x,r) e=Erf(d) g=Add(e,one) "
TANH = """(float[n,8] x) => (float[n,8] y)
    <float k={0.7978846}, float c={%s}, float three={3}, float one={1}, float h={0.5}>
    {p=Pow(x,three) q=Mul(p,c) s=Add(x,q) u=Mul(k,s) t=Tanh(u) g=Add(one,t) m=Mul(h,x) y=Mul(m,g)}"""

# The source, and the nodes that are left.
CASES = {
    "shape_arithmetic": (
        parsed("""(float[b,s,6] x) => (float[b,s,2,3] y)
            <int64 i={0}, int64 j={1}, int64[1] z={0}, int64[2] t={2,3}>
            {d=Shape(x) p=Gather(d,i) q=Gather(d,j) u=Unsqueeze(p,z) v=Unsqueeze(q,z)
             c=Concat<axis=0>(u,v,t) y=Reshape(x,c)}"""),
        ["Reshape"],
    ),
    "swapped_symbols_stay_dynamic": (
        parsed("""(float[a,b] x) => (float[b,a] y) <int64[2] i={1,0}>
            {d=Shape(x) c=Gather(d,i) y=Reshape(x,c)}"""),
        ["Shape", "Gather", "Reshape"],
    ),
    "question_marks_are_different_sizes": (
        parsed("""(float[QUESTION_MARK,QUESTION_MARK] x) => (bool y) <int64 i={0}, int64 j={1}>
            {d=Shape(x) p=Gather(d,i) q=Gather(d,j) y=Equal(p,q)}"""),
        ["Shape", "Gather", "Gather", "Equal"],
    ),
    "conv_absorbs_bias_and_batch_norm": (
        parsed(
            "(float[n,2,5,5] x) => (float[n,3,5,5] y)"
            '{c=Conv<auto_pad="SAME_UPPER">(x,w) a=Add(c,k) y=BatchNormalization(a,s,s,s,s)}',
            w=(3, 2, 2, 2), k=(3, 1, 1), s=(3,),
        ),
        ["Conv"],
    ),
    "bias_along_the_width_stays": (
        parsed("(float[1,3,3,3] x) => (float[1,3,3,3] y) {c=Conv(x,w) y=Add(c,k)}", w=(3, 3, 1, 1), k=(3,)),
        ["Conv", "Add"],
    ),
    "shared_conv_is_computed_once": (
        parsed(
            "(float[1,2,3] x) => (float[1,2,3] y, float[1,2,3] z) {c=Conv(x,w) y=Add(c,a) z=Add(c,b)}",
            w=(2, 2, 1), a=(2, 1), b=(2, 1),
        ),
        ["Conv", "Add", "Add"],
    ),
    "gemm": (
        parsed("(float[n,3] x) => (float[n,4] y) {m=MatMul(x,w) y=Add(b,m)}", w=(3, 4), b=(4,)),
        ["Gemm"],
    ),
    "no_gemm_for_a_bias_that_widens": (
        parsed("(float[1,3] x) => (float[5,4] y) {m=MatMul(x,w) y=Add(m,b)}", w=(3, 4), b=(5, 4)),
        ["MatMul", "Add"],
    ),
    "unknown_operators_merge_and_fold": (
        parsed("(float[3] x) => (float[3] y) {a=Elu(x) b=Elu(x) c=Softplus(w) y=Sum(a,b,c)}", w=(3,)),
        ["Elu", "Sum"],
    ),
    "random_operators_neither_merge_nor_fold": (
        parsed("() => (float[3] y) {a=RandomNormalLike(w) b=RandomNormalLike(w) y=Add(a,b)}", w=(3,)),
        ["RandomNormalLike", "RandomNormalLike", "Add"],
    ),
    "dequantized_weights_stay": (
        parsed(
            "(float[2,4] x) => (float[2,4] y) <float s={0.1}>"
            "{d=DequantizeLinear(q,s) m=MatMul(x,d) y=Add(m,b)}",
            q=I8, b=(4,),
        ),
        ["DequantizeLinear", "MatMul", "Add"],
    ),
    "constant_if_is_inlined": (
        parsed("""(float[n,2] x) => (float[n,2] y) <int64 i={1}, int64 two={2}>
            {d=Shape(x) w=Gather(d,i) c=Equal(w,two)
             y=If(c)<then_branch=t () => (float[n,2] a) {a=Neg(x)},
                     else_branch=e () => (float[n,2] b) {b=Abs(x)}>}"""),
        ["Neg"],
    ),
    "branches_are_optimized_and_keep_captures": (
        parsed("""(bool c, float[2] x) => (float[2] y) <float[2] k={1,2}>
            {r=Exp(x) y=If(c)<then_branch=t () => (float[2] a) {m=Neg(r) a=Neg(m)},
                              else_branch=e () => (float[2] b) {b=Neg(k)}>}"""),
        ["Exp", "If", "Identity"],
    ),
    "loop_variable_that_grows": (
        parsed("""(float[1] x) => (float[?] y, int64[?,1] z) <int64 n={12}>
            {y,z=Loop(n,"",x)<body=b (int64 i, bool c, float[1] v) => (bool d, float[?] w, int64[1] s)
                {d=Identity(c) w=Concat<axis=0>(v,x) s=Shape(v)}>}"""),
        ["Loop", "Concat", "Shape", "Identity"],
    ),
    "sequences_and_strings": (
        parsed("""(float[2] x, string[2] t) => (float[2] y, string[2] u)
            {i=Identity(x) s=SequenceConstruct(i,x) k=ArgMax<keepdims=0>(x) y=SequenceAt(s,k) u=Identity(t)}"""),
        ["SequenceConstruct", "ArgMax", "SequenceAt", "Identity"],
    ),
    "unsorted_and_dead_nodes": (
        parsed("(float[2] x) => (float[2] y) {y=Exp(a) dead=Log(x) a=Dropout(x)}"),
        ["Exp"],
    ),
    "no_kernel_for_the_narrower_type": (
        parsed("(int16[4] x) => (float[4] y) {c=Cast<to=1>(x) y=Relu(c)}", 13),
        ["Cast", "Relu"],
    ),
    "gelu": (parsed(GELU + "{" + ERF + "m=Mul(x,g) y=Mul(m,h)}", 20, ir=9), ["Gelu"]),
    "gelu_halved_first": (parsed(GELU + "{" + ERF + "m=Mul(g,h) y=Mul(x,m)}", 20, ir=9), ["Gelu"]),
    "gelu_by_tanh": (parsed(TANH % 0.044715, 20, ir=9), ["Gelu"]),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_nodes_left(name):
    source, expected = CASES[name]
    assert op_types(cleaned(source)) == expected


@pytest.mark.parametrize("source", [parsed(TANH % 0.045, 20, ir=9), parsed(TANH % 0.044715, 19, ir=9)])
def test_no_gelu_for_another_constant_or_an_older_opset(source):
    assert "Gelu" not in op_types(cleaned(source))


def test_branch_that_cannot_run_is_dropped():
    source = parsed(
        """(float[n,4,t] x) => (float[n,3] y) <int64[1] last={-1}, int64[1] one={1}>
        {d=Shape(x) w=Gather(d,last) c=Equal(w,one)
         s=If(c)<then_branch=t () => (float[] a) {a=Squeeze(x,last)},
                 else_branch=e () => (float[] b) {b=Identity(x)}>
         y=Gemm(s,k)}""",
        k=(4, 3),
    )
    assert op_types(cleaned(source)) == ["Squeeze", "MatMul"]


def test_reshape_of_an_empty_selection():
    source = parsed("""(float[4,6] x, bool[4] keep) => (float[?,2,3] y) <int64[1] i={0}, int64[2] t={2,3}>
        {s=Compress<axis=0>(x,keep) d=Shape(s) n=Gather(d,i) c=Concat<axis=0>(n,t) y=Reshape(s,c)}""")
    (result,) = run(optimized(source), {"x": np.ones((4, 6), np.float32), "keep": np.zeros(4, bool)})
    assert result.shape == (0, 2, 3)


def test_duplicate_weights_are_written_once():
    weight = np.arange(600, dtype=np.float32).reshape(20, 30)
    source = parsed(
        "(float[2,20] x, float[2,20] u) => (float[2,30] y, float[2,30] z) {y=MatMul(x,a) z=MatMul(u,b)}",
        a=weight,
        b=weight,
    )
    assert [tensor.name for tensor in cleaned(source).graph.initializer] == ["a"]


def test_tied_weight_is_not_folded_into_a_second_copy():
    source = parsed(
        "(int64[3] i) => (float[3,300] y) {e=Gather(w,i) t=Transpose(w) y=MatMul(e,t)}", w=(300, 100)
    )
    assert cleaned(source).ByteSize() < source.ByteSize() + 1000


@pytest.mark.parametrize(("limit", "folds"), [(1000, False), (100_000, True)])
def test_fold_limit(limit, folds):
    source = parsed("() => (int64[5000] y) <int64 a={0}, int64 b={5000}, int64 c={1}> {y=Range(a,b,c)}")
    assert op_types(cleaned(source, fold_limit=limit)) == ([] if folds else ["Range"])


@pytest.mark.parametrize("length", [60, 1000])
def test_reading_keeps_to_one_budget(length):
    """Each Range is within the limit on one constant, and one of 60 elements would pass for a shape."""
    nodes = " ".join(
        f"a{i}=Constant<value_int={i}>() b{i}=Add(a{i},n) r{i}=Range(a{i},b{i},one)" for i in range(150)
    )
    parts = ",".join(f"r{i}" for i in range(150))
    source = parsed(
        f"(int64[1] x) => (int64[?] y) <int64 n={{{length}}}, int64 one={{1}}> {{{nodes} y=Concat<axis=0>(x,{parts})}}"
    )
    program, feed = read_onnx(source), {"x": np.zeros(1, np.int64)}
    model, budget = to_model(program), (source.ByteSize() + 65536) // 2
    growth = sum(len(tensor.raw_data) for tensor in model.graph.initializer) - program.origin.weight_bytes
    assert budget / 2 < growth <= budget
    np.testing.assert_array_equal(run(model, feed), run(source, feed))


def test_quantized_group_stays_intact():
    source = parsed(
        """(uint8[1,2,4] x) => (uint8[1,2,4] y) <float s={0.1}, uint8 z={0}>
        {d=DequantizeLinear(x,s,z) k=DequantizeLinear(q,s) c=Conv(d,k) r=Relu(c) y=QuantizeLinear(r,s,z)}""",
        q=I8[:2, :2].reshape(2, 2, 1),
    )
    assert op_types(cleaned(source)) == op_types(source)


def test_weights_of_types_that_programs_lack():
    source = parsed(
        "(float[4] x) => (float[4] y) <float s={0.5}> {d=DequantizeLinear(q,s) a=Add(x,d) y=Mul(a,few)}",
        21,
        ir=10,
    )
    source.graph.initializer.append(helper.make_tensor("q", TensorProto.INT4, [4], [1, -2, 3, -8]))
    values = helper.make_tensor("few", TensorProto.FLOAT, [2], [2, 3])
    indices = helper.make_tensor("at", TensorProto.INT64, [2], [0, 3])
    source.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    (result,) = run(to_model(optimized_program(source)), {"x": np.ones(4, np.float32)})
    assert result.tolist() == [3, 0, 0, -9]


@pytest.mark.parametrize("opset", [9, 13])
def test_clip_without_a_bound_treats_infinity_as_before(opset):
    clip = "Clip<min=0.0>(x)" if opset < 11 else "Clip(x,low)"
    source = parsed(f"(float[3] x) => (float[3] y) <float low={{0}}> {{r={clip} y=Relu(r)}}", opset)
    feed = {"x": np.array([np.inf, -np.inf, np.nan], np.float32)}
    np.testing.assert_array_equal(run(optimized(source), feed), run(source, feed))
