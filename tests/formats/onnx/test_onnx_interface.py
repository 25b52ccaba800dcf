"""What a model keeps besides its computation, the options, and programs from other formats."""

import numpy as np
import onnx
import pytest
from onnx_helpers import cleaned, op_types, optimized, parsed, run

import eqsat
from eqsat.targets.onnxruntime import OnnxRuntime
from lowering import ops
from lowering.errors import EqsatError
from lowering.formats.onnx import OnnxOptions, read_onnx, reread, to_model, with_promises
from lowering.ir.program import as_program

CHAIN = "(float[batch,w] x, float[batch,1] u) => (float[batch,w] y) {[first] e=Exp(x) [second] y=Add(e,u)}"
DEFAULTED = "(float[1] x, float[1] k={2}) => (float[1] y) {n=Neg(k) y=Mul(x,n)}"
ONE = np.ones(1, np.float32)


def test_names_and_descriptions_are_kept():
    source = parsed(CHAIN, ir=10, imports=', "ai.onnx.ml": 2')
    source.doc_string, source.graph.doc_string, source.producer_name = "model", "graph", "exporter"
    source.graph.input[0].doc_string = source.graph.node[0].doc_string = "described"
    source.metadata_props.add(key="labels", value="a\nb")
    source.graph.node[1].metadata_props.add(key="scope", value="layer.0")
    model = cleaned(source)
    assert model.graph.input == source.graph.input and model.graph.output == source.graph.output
    assert model.metadata_props[:-1] == source.metadata_props[:] and model.opset_import == source.opset_import
    assert (model.doc_string, model.graph.doc_string, model.producer_name) == ("model", "graph", "exporter")
    assert [(node.name, node.doc_string, node.output, node.metadata_props) for node in model.graph.node] == [
        (node.name, node.doc_string, node.output, node.metadata_props) for node in source.graph.node
    ]


def test_promises_go_into_the_metadata_once():
    program = with_promises(read_onnx(parsed(CHAIN)), {"assume_finite": "true"})
    again = to_model(with_promises(read_onnx(to_model(program)), {"assume_finite": "true"}))
    assert [(entry.key, entry.value) for entry in again.metadata_props] == [("eqsat.assume_finite", "true")]


@pytest.mark.parametrize(
    ("ir", "freeze", "inputs"), [(8, False, ["x", "k"]), (8, True, ["x"]), (3, False, ["x"])]
)
def test_initializer_that_is_an_input(ir, freeze, inputs):
    model = cleaned(parsed(DEFAULTED, 9, ir=ir), freeze_initializers=freeze)
    assert [value.name for value in model.graph.input] == inputs
    assert run(model, {"x": ONE}) == [-2]


def test_fix_shape_reaches_every_input_with_the_dimension():
    model = cleaned(parsed(CHAIN), fix_shape={"x": (2, 5)})
    values = (*model.graph.input, *model.graph.output)
    assert [[d.dim_value for d in v.type.tensor_type.shape.dim] for v in values] == [[2, 5], [2, 1], [2, 5]]


def test_typical_shape_leaves_the_model_dynamic():
    program = reread(read_onnx(parsed(CHAIN)), OnnxOptions(typical_shape={"x": (2, 5)}))
    assert program.origin.typical_sizes == {"batch": 2, "w": 5}
    assert to_model(program).graph.input == parsed(CHAIN).graph.input
    assert reread(program, OnnxOptions(typical_shape={"x": (2, 5)})) is program


def test_outputs_cut_the_model():
    model = cleaned(parsed(CHAIN), outputs=["e"])
    assert op_types(model) == ["Exp"] and [value.name for value in model.graph.input] == ["x"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fix_shape": {"xx": (1, 2)}}, "did you mean 'x'"),
        ({"fix_shape": {"u": (1, 2)}}, "does not fit"),
        ({"fix_shape": {"x": (1, 2), "u": (3, 1)}}, "cannot be both 1 and 3"),
        ({"typical_shape": {"x": (1, -2)}}, "from 0 up"),
        ({"typical_shape": {"x": 3}}, "from 0 up"),
        ({"outputs": ["nothing"]}, "no value 'nothing'"),
        ({"opset": 11}, "from the model's own, 17"),
        ({"opset": "new"}, "must be an integer"),
        ({"fold_limit": -1}, "from 0 up"),
    ],
)
def test_bad_option(options, message):
    with pytest.raises(EqsatError, match=message):
        read_onnx(parsed(CHAIN), OnnxOptions(**options))


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (9, "y=Softmax<axis=1>(x)"),
        (9, "y=Hardmax(x)"),
        (9, "y=Clip<min=0.25>(x)"),
        (9, "y=Pad<pads=[0,0,1,0,0,0,0,2], value=3.0>(x)"),
        (9, "y=Slice<starts=[1], ends=[3], axes=[3]>(x)"),
        (9, "y,i=TopK<k=2>(x)"),
        (9, "y=Upsample(x,s)"),
        (10, 'y=Resize<mode="linear">(x,s)'),
        (11, "y=ReduceL2<axes=[1]>(x)"),
        (11, "y,z=Split<axis=3, split=[1,3]>(x)"),
        (13, "y,z=Split<axis=3>(x)"),
    ],
)
@pytest.mark.parametrize("wrapped", [False, True])
def test_raised_opset_keeps_the_meaning(opset, node, wrapped):
    signature = "(float[n,2,3,4] x) => (float[?,?,?,?] y) <float[4] s={1,1,2,1.5}>"
    function = f'<domain: "local", opset_import: ["": {opset}]> F (x,s) => (y) {{{node}}}'
    body = f"{{y=local.F(x,s)}} {function}" if wrapped else f"{{{node}}}"
    model = cleaned(
        parsed(f"{signature} {body}", opset, imports=', "local": 1'), opset=21, keep_functions=True
    )
    assert model.opset_import[0].version == 21


def test_opset_that_would_change_the_meaning_is_refused():
    source = parsed("(float[1,1,5,5] x) => (float[1,1,?,?] y) <float[4] s={1,1,0.6,0.6}> {y=Resize(x,s)}", 10)
    with pytest.raises(EqsatError, match="cannot raise the opset of Resize"):
        optimized(source, opset=13)


def test_custom_operator_passes_through():
    source = parsed(
        '(float[2] x) => (float[2] y) <float[2] a> {i=Identity(x) a=acme.Op<mode="fast">(i,"",x) '
        'b=acme.Op<mode="fast">(i,"",x) y=Add(a,b)}',
        imports=', "acme": 1',
    )
    graph = optimized(source).graph
    assert [(node.domain, list(node.input)) for node in graph.node[:2]] == [("acme", ["x", "", "x"])] * 2
    assert graph.node[0].attribute == source.graph.node[1].attribute
    assert graph.value_info == source.graph.value_info


def test_compiled_program_checks_inputs_and_knows_defaults():
    function = OnnxRuntime().compile(read_onnx(parsed(DEFAULTED)), threads=1)
    assert function({"x": ONE}) == [-2] and function({"x": ONE, "k": [5]}) == [-5]
    with pytest.raises(EqsatError, match="must be float32"):
        function({"x": np.ones(1)})


X = eqsat.var("x", (2, 4, 5, 3))
VECTOR = np.array([0.5, 1, 2], np.float32)
KERNEL = np.linspace(-1, 1, 36, dtype=np.float32)
BUILT = {
    "nhwc_conv": lambda: ops.conv2d(X, KERNEL.reshape(2, 2, 3, 3), data_layout="NHWC", kernel_layout="HWIO"),
    "depthwise_multiplier": lambda: ops.conv2d(X, KERNEL[:32].reshape(4, 2, 2, 2), groups=4),
    "nhwc_pool": lambda: ops.avg_pool2d(X, 2, padding=1, layout="NHWC"),
    "dense_with_bias": lambda: ops.bias_add(ops.dense(X, KERNEL[:9].reshape(3, 3)), VECTOR, -1),
    "batch_norm": lambda: ops.batch_norm(X, *[VECTOR] * 4, axis=3, center=False)[0],
    "layer_norm": lambda: ops.layer_norm(X, KERNEL[:4], KERNEL[4:8], axis=1),
    "prelu": lambda: ops.prelu(X, VECTOR, 3),
    "clipped_take": lambda: ops.take(X, np.array([-2, 9], np.int32), 1),
    "wrapped_take": lambda: ops.take(X, np.array([-2, 999], np.int32), mode="wrap"),
    "division_by_zero": lambda: [
        op(ops.cast(X, "int32"), np.int32([2, 0, -1])) for op in (ops.divide, ops.floor_mod)
    ],
    "argmax": lambda: ops.argmax(X, 2),
    "tuple": lambda: [ops.split(X, [1], 1)[1], ops.stack([X, -X], 2), ops.reverse(X, 1), X],
    "activations": lambda: [ops.gelu(X, "tanh"), ops.gelu(X), ops.hard_swish(X), ops.hard_sigmoid(X, 0.3)],
}


@pytest.mark.parametrize("name", BUILT)
def test_built_program_runs_as_the_reference_does(name):
    program = as_program(BUILT[name]())
    onnx.checker.check_model(to_model(program), full_check=True)
    inputs = {"x": np.random.default_rng(0).normal(0, 2, X.shape).astype(np.float32)}
    for got, want in zip(OnnxRuntime().compile(program)(inputs), eqsat.run(program, inputs), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


def test_operator_that_onnx_lacks_is_named():
    with pytest.raises(EqsatError, match=r"cannot express round\(float32"):
        to_model(as_program(ops.round_(X)))


NAMESAKES = """(float[seq] a, float[seq] b) => (float y, float z)
    {p=Sin(a) y=ReduceSum<keepdims=0>(p) c=Add(b,y) q=Cos(c) z=ReduceSum<keepdims=0>(q)}"""


def test_independent_dims_keep_the_runtime_from_sharing_memory_by_name():
    source, feed = parsed(NAMESAKES), {"a": np.zeros(2, np.float32), "b": np.zeros(50, np.float32)}
    model = optimized(source, independent_dims=True)
    assert model.graph.input == source.graph.input
    assert run(model, feed) == [0, 50]


def test_independent_dims_are_fixed_one_input_at_a_time():
    model = optimized(parsed(NAMESAKES), independent_dims=True, fix_shape={"a": (2,)})
    assert [v.type.tensor_type.shape.dim[0].dim_param for v in model.graph.input] == ["", "seq"]


def test_origin_has_the_sizes_of_the_source(tmp_path):
    source = parsed(
        """(bool c, float[600] x) => (float[600] y) {k=Constant<value_floats=[2.0]>()
        y=If(c)<then_branch=t () => (float[600] a) <float[1] h={3}> {a=Mul(x,h)},
                else_branch=e () => (float[600] b) {b=Sum(x,w,k)}>}""",
        w=(600,),
    )
    assert read_onnx(source).origin.file_bytes == pytest.approx(source.ByteSize(), abs=20)
    onnx.save(source, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    origin = read_onnx(tmp_path / "m.onnx").origin
    assert origin.file_bytes == sum(path.stat().st_size for path in tmp_path.iterdir())
    assert origin.weight_bytes == 4 * 602
