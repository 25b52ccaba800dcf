"""A result loads if its source did, or else it is refused with the cause."""

import numpy as np
import onnx
import pytest
from onnx_helpers import op_types, parsed, run

import eqsat
from lowering.formats.onnx import runtime
from lowering.formats.onnx.graphs import subgraphs

LOCAL = '<domain: "local", opset_import: ["": 10]> '
IMPORTS = ', "local": 1, "com.microsoft": 1, "acme": 1'
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def same_results(source, feed, **options):
    model = eqsat.optimize(source, **options).to_onnx()
    for got, want in zip(run(model, feed), run(source, feed), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, strict=True)
    return model


# With a width of 3, `k` is 4 and `z` is 0.
INVALID = {
    "split": "p=Concat<axis=0>(k,k) u,j=Split<axis=1>(x,p)",
    "remainder": "q=Mod(s,z) u=Cast<to=1>(q)",
    "a zero that a rule finds": "q=Cast<to=7>(x) o=Sub(q,q) d=Div(q,o) u=Cast<to=1>(d)",
    "product": "p=Concat<axis=0>(k,k) m=ConstantOfShape(p) u=MatMul(x,m)",
    "axis": "u=ReduceSum(x,k)",
    "reshape": "o=ConstantOfShape(k) u=Reshape(o,w)",
    "function": "m=ConstantOfShape(k) u=local.add(x,m)",
}


@pytest.mark.parametrize("name", INVALID)
@pytest.mark.parametrize(
    "holder",
    [
        "y=If(c)<then_branch=t () => (float[] u) {%s}, else_branch=e () => (float[] v) {v=Neg(x)}>",
        "y=Loop(one,c,x)<body=b (int64 i, bool g, float[] v) => (bool h, float[] u) {h=Identity(g) %s}>",
    ],
)
def test_invalid_node_in_code_that_does_not_run(name, holder):
    source = parsed(
        f"""(bool c, float[n,3] x) => (float[] y, float[] r) <int64[1] one={{1}}, int64[1] three={{3}}>
        {{s=Shape(x) w=Gather(s,one) k=Add(w,one) z=Sub(w,three) {holder % INVALID[name]} a=Abs(x) r=Abs(a)}}
        <domain: "local", opset_import: ["": 17]> add (p,q) => (o) {{o=Add(p,q)}}""",
        imports=IMPORTS,
    )
    model = same_results(source, {"c": np.array(False), "x": X})
    assert op_types(model).count("Abs") == 1


def test_shape_that_makes_a_branch_invalid_is_refused():
    source = parsed("""(bool c, float[n] x) => (float[] y) <float[2] w={1,2}>
        {y=If(c)<then_branch=t () => (float[] u) {u=Add(x,w)}, else_branch=e () => (float[] v) {v=Neg(x)}>}""")
    same_results(source, {"c": np.array(True), "x": X[0, :2]}, fix_shape={"x": [2]})
    with pytest.raises(eqsat.EqsatError, match=r"would not load .* fix_shape .* \(Add\)"):
        eqsat.optimize(source, fix_shape={"x": [3]})


def test_branches_of_different_ranks_before_opset_11():
    source = parsed(
        """(bool c, float[2,3] x) => (float[] y) {s=Shape(x) a=Abs(s) r=Reshape(x,a)
        y=If(c)<then_branch=t () => (float[] u) {u=Neg(r)},
                else_branch=e () => (float[] v) {v=Unsqueeze<axes=[0]>(x)}>}""",
        10,
    )
    with pytest.warns(UserWarning, match="stays as it was written"):
        same_results(source, {"c": np.array(True), "x": X})


def test_scan_whose_rank_came_from_a_dropped_reshape():
    source = parsed(
        """(float[n,3] x) => (float[] y) <int64[2] same={0,0}> {s=Shape(x) c=Abs(s) r=Reshape(x,c)
        y=Scan<num_scan_inputs=1, body=b (float[3] e) => (float[] o) {o=Reshape(r,same)}>(x)}""",
        13,
    )
    same_results(source, {"x": X})


def test_weight_of_a_branch_under_ir_version_3():
    source = parsed(
        """(bool c, float[2,3] x) => (float[2,3] y) {y=If(c)<
        then_branch=t (float[1] w) => (float[2,3] u) <float[1] w={2}> {u=Mul(x,w)},
        else_branch=e () => (float[2,3] v) {v=Neg(x)}>}""",
        9,
        ir=3,
    )
    onnx.checker.check_model(same_results(source, {"c": np.array(True), "x": X}))


def test_other_domains_subgraph_keeps_its_names():
    """It reads an input and an output of the model, which are named as two of its own values."""
    source = parsed(
        """(float[2] x) => (float[2] y, float[2] z) {a=Identity(x) b=Exp(x)
        z=acme.Search<step=s (float[2] x) => (float[2] y, float[2] w) {y=Sum(x,a,b) w=Identity(y)}>(x)
        y=Identity(b)}""",
        imports=IMPORTS,
    )
    model = eqsat.optimize(source).to_onnx()
    onnx.checker.check_model(model)
    (body,) = (graph for node in model.graph.node for graph in subgraphs(node))
    assert [value.name for value in (*body.input, *body.output)] == ["x", "y", "w"]
    producers = {node.output[0]: node.op_type for node in model.graph.node}
    assert [producers.get(name) for name in body.node[0].input] == [None, "Identity", "Exp"]


CLIP = "Clip<min=1.0,max=4.0>"
RAISED = {
    "mask": ("(float[2,3] x) => (float[] y, bool[] m) {y,m=Dropout(x)}", 13),
    "after another domain": (
        """(float[2,3] x) => (double[] y)
        {d=Cast<to=11>(x) a=com.microsoft.Trilu(d) y=Pad<pads=[1,0,0,1],value=2.0>(a)}""", 13,
    ),
    "in a function of one dtype": (
        f"(float[2,3] x) => (float16[] y) {{h=Cast<to=10>(x) y=local.f(h)}} {LOCAL} f (p) => (q) {{q={CLIP}(p)}}", 12,
    ),
    "in a function of two dtypes": (
        f"""(float[2,3] x) => (float16[] y, float[] z) {{h=Cast<to=10>(x) y=local.f(h) z=local.f(x)}}
        {LOCAL} f (p) => (q) {{q={CLIP}(p)}}""", 15,
    ),
    **{
        f"softmax to {opset}": ("(float[a,b,c] x) => (float[] y) {y=Softmax(x)}", opset) for opset in (13, 14)
    },
}  # fmt: skip


@pytest.mark.parametrize("name", RAISED)
def test_raised_model_gives_the_same(name):
    text, opset = RAISED[name]
    for x in (X[None], X[None, :, :0], X[None, :0, :0]) if "softmax" in name else (X,):
        same_results(parsed(text, 10, imports=IMPORTS), {"x": x}, opset=opset, keep_functions=True)


@pytest.mark.parametrize(
    ("text", "opset", "message"),
    [
        (RAISED["in a function of two dtypes"][0], 13, "Clip node 'q': the dtype of its min is not known"),
        ("(float[2] x) => (float[2] y) {y=Neg(x)}", 99, f"up to {runtime.newest_opset()}, the last"),
    ],
)
def test_opset_is_refused(text, opset, message):
    with pytest.raises(eqsat.EqsatError, match=message):
        eqsat.optimize(parsed(text, 10, imports=IMPORTS), opset=opset)


@pytest.mark.parametrize("op_type", ["RandomNormalLike", "GlobalLpPool"])
def test_operator_that_the_runtime_lacks_is_refused(op_type, monkeypatch):
    kernel_types = runtime.kernel_types
    monkeypatch.setattr(runtime, "kernel_types", lambda name, since: kernel_types(name, since) * (since < 22))
    with pytest.raises(
        eqsat.EqsatError, match=f"{op_type} node 'y': ONNX Runtime does not have it in opset 22"
    ):
        eqsat.optimize(parsed(f"(float[1,1,2] x) => (float[] y) {{y={op_type}(x)}}"), opset=22)


def test_nodes_after_a_function_are_optimized_by_its_real_types():
    source = parsed(
        f"""(float[2,3] x) => (float[] y) <float[6] a> {{a=local.f<order=[1,0]>(x) t=Transpose(a) y=Transpose(t)}}
        {LOCAL} f <order> (p) => (q) {{q=Transpose<perm: ints=@order>(p)}}""",
        10,
        imports=IMPORTS,
    )
    assert op_types(same_results(source, {"x": X}, keep_functions=True)) == ["f"]


def test_function_is_read_in_its_own_opset():
    source = parsed(
        """(float[2,3] x) => (float[] y) {a=local.f(x) y=local.f(a)}
        <domain: "local", opset_import: ["": 13]> f (p) => (q) {s=Shape(p) q=Reshape(p,s)}""",
        imports=IMPORTS,
    )
    del source.opset_import[0]
    assert eqsat.optimize(source).program.function().result.shape == (2, 3)


def test_function_that_calls_itself_passes_through():
    source = parsed(
        f"(float[2] x) => (float[] y) {{y=local.f(x)}} {LOCAL} f (p) => (q) {{q=local.f(p)}}",
        10,
        imports=IMPORTS,
    )
    assert op_types(eqsat.optimize(source).to_onnx()) == ["f"]
