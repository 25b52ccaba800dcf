"""Symbolic sizes that may be 0 or small, and how they are written."""

import itertools

import numpy as np
import pytest
from isolated import outcomes
from onnx_helpers import op_types, optimized, parsed

import eqsat
from lowering import ops
from lowering.formats.onnx import to_model
from lowering.formats.onnx.target import Target
from lowering.ir import dims
from lowering.ir.program import as_program

SIZES = "b=Shape<end=1>(x) s=Shape<start=1,end=2>(x) "
CONSTANTS = "<int64[1] rest={-1}, int64[1] two={2}, int64[1] four={4}, int64[3] flat={0,0,-1}>"


def counting(shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def assert_agree_where_the_source_runs(source, model, sizes=(0, 1, 2, 3)):
    declared = [
        [dim.dim_param or dim.dim_value for dim in v.type.tensor_type.shape.dim] for v in source.graph.input
    ]
    symbols = sorted({dim for shape in declared for dim in shape if isinstance(dim, str)})
    bindings = [
        dict(zip(symbols, each, strict=True)) for each in itertools.product(sizes, repeat=len(symbols))
    ]
    feeds = [
        {
            v.name: counting([given.get(d, d) for d in shape])
            for v, shape in zip(source.graph.input, declared, strict=True)
        }
        for given in bindings
    ]
    runs = [
        pair
        for pair in zip(outcomes(source, feeds), outcomes(model, feeds), strict=True)
        if not isinstance(pair[0], str)
    ]
    assert runs
    for expected, actual in runs:
        assert not isinstance(actual, str), actual
        for want, got in zip(expected, actual, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, strict=True)


# The input's shape, nodes that compute `r`, and how many Shape nodes are left besides the one of the result.
RESHAPES = {
    "copied axes beside fixed ones": ("b,s,4", "t=Concat<axis=0>(b,s,two,two) r=Reshape(x,t)", 0),
    "a -1 that can be worked out": ("b,s,4", "t=Concat<axis=0>(b,s,rest,two) r=Reshape<allowzero=1>(x,t)", 0),
    "rows": ("b,s,4", "m=Mul(s,four) t=Concat<axis=0>(b,m) r=Reshape<allowzero=1>(x,t)", 0),
    "a moved unit axis": ("b,1,s,4", "r=Transpose<perm=[0,2,1,3]>(x)", 0),
    "a -1 that the source has": ("b,s,h,2", "r=Reshape(x,flat)", 0),
    "a size that a later -1 proves not 0": (
        "b,4,s", "l=Shape<start=2>(x) t=Concat<axis=0>(b,two,two,l) u=Reshape(x,t) n=Softmax(u) r=Reshape(n,flat)", 0,
    ),
    "merged heads": (
        "b,s,h,2", "h=Shape<start=2,end=3>(x) m=Mul(h,two) t=Concat<axis=0>(b,s,m) r=Reshape(x,t)", 3,
    ),
    "a computed 0 that copies": ("b,s,4", "t=Concat<axis=0>(s,rest) r=Reshape(x,t)", 1),
    "swapped sizes": ("b,s,h", "h=Shape<start=2>(x) t=Concat<axis=0>(s,b,h) r=Reshape(x,t)", 3),
}  # fmt: skip


@pytest.mark.parametrize("name", RESHAPES)
def test_reshape_runs_wherever_it_did(name):
    shape, nodes, left = RESHAPES[name]
    source = parsed(f"(float[{shape}] x) => (float[] r) {CONSTANTS} {{{SIZES}{nodes}}}")
    model = eqsat.optimize(source).to_onnx()
    assert op_types(model).count("Shape") == left
    assert_agree_where_the_source_runs(source, model)
    measured = parsed(
        f"(float[{shape}] x) => (int64[?] y) {CONSTANTS} {{{SIZES}{nodes} z=Shape(r) y=Neg(z)}}"
    )
    assert_agree_where_the_source_runs(measured, optimized(measured))


def test_reshape_in_a_branch_proves_nothing_outside_it():
    source = parsed(
        f"""(float[b,s,h,2] x) => (float[] r, float[] y) {CONSTANTS} {{{SIZES}
        m=Min(b,s) c=Less(m,two) h=Shape<start=2,end=3>(x) w=Mul(h,two) t=Concat<axis=0>(b,s,w)
        y=If(c)<then_branch=p () => (float[] u) {{u=Neg(x)}}, else_branch=q () => (float[] v) {{v=Reshape(x,flat)}}>
        r=Reshape(x,t)}}"""
    )
    assert_agree_where_the_source_runs(source, eqsat.optimize(source).to_onnx())


@pytest.mark.parametrize(
    "pool",
    [
        "MaxPool<kernel_shape=[3],strides=[3]>",
        "AveragePool<kernel_shape=[4],strides=[3],pads=[1,0]>",
        "MaxPool<kernel_shape=[2],strides=[3],dilations=[2]>",
        "LpPool<kernel_shape=[3],strides=[3]>",
    ],
)
@pytest.mark.parametrize("length", ["n", 2])
def test_pool_of_a_short_axis_has_the_runtimes_size(pool, length):
    source = parsed(
        f"""(float[1,1,{length}] x) => (int64[3] y) <int64[3] by={{1,1,3}}>
        {{p={pool}(x) a=Shape(p) s=Shape(x) b=Div(s,by) y=Sub(a,b)}}""",
        18,
    )
    assert_agree_where_the_source_runs(source, optimized(source), range(8))


def test_parts_of_a_split_end_with_a_short_axis():
    parts = ops.split(eqsat.var("x", ("n",)), [2, 5]).type.fields
    for n in range(8):
        sizes = [dims.size_of(part.shape[0], {"n": n}) for part in parts]
        assert sizes == list(map(len, np.split(np.zeros(n), [2, 5])))


X = eqsat.var("x", ("b", "s", 4))
BUILT = {
    "rows and back": lambda: ops.reshape_like(-ops.reshape(X, (-1, 4)), X, lhs_end=1, rhs_end=2),
    "merged axes": lambda: ops.reshape(ops.reshape(X, (0, 0, 2, 2)), (0, -1, 2)),
    "merged symbols": lambda: ops.reshape(ops.expand_dims(X, 0), (1, 0, -1)),
    "a product of symbols": lambda: ops.reshape(X * ops.sum_(X, 2, True), (-3, 2, -1)),
    "broadcast": lambda: ops.broadcast_to_like(ops.sum_(X, 1, True), X),
    "fill": lambda: ops.ones_like(X),
}


@pytest.mark.parametrize("name", BUILT)
def test_symbolic_shape_is_written_for_every_size(name):
    program = as_program(BUILT[name]())
    feeds = [{"x": counting((b, s, 4))} for b in (0, 1, 3) for s in (0, 1, 2)]
    for feed, results in zip(feeds, outcomes(to_model(program), feeds), strict=True):
        np.testing.assert_array_equal(results[0], eqsat.run(program, feed)[0], strict=True)


def test_rewrite_gets_a_computed_shape_only_by_asking_for_it():
    back, merged = BUILT["rows and back"](), BUILT["merged axes"]()
    assert Target(14).admits(back) and not Target(13).admits(back)
    assert not Target(14).admits(merged) and Target(13, nonzero={X.shape[0]}).admits(merged)
