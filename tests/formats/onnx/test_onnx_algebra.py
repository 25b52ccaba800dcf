"""The general algebra from end to end: each model of algebra.cases gets cheaper, and keeps its values at any size."""

import re
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx_helpers import op_types, parsed, run

import eqsat
from lowering.formats.onnx.runtime import kernel_types

TEXT = Path(__file__).with_name("algebra.cases").read_text()
CASES = {name: rest for name, *rest in re.findall(r"=== ([\w ]*)(: finite)?\n(.*)\n(.*)", TEXT)}
TYPICAL = {"b": 2, "n": 256}


def constant(text):
    numbers = np.array(text.lstrip("sfF").split(","), np.float32 if text[0] in "fF" else np.int64)
    return numbers[0, ...] if text[0] in "sf" else numbers


def random(value, sizes, rng):
    tensor = value.type.tensor_type
    shape = [dim.dim_value or sizes[dim.dim_param] for dim in tensor.shape.dim]
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return (rng.normal(size=shape) / 4 if dtype.kind == "f" else rng.integers(0, 2, shape)).astype(dtype)


def model_of(signature, body, opset=18):
    names = {text: f"k{i}" for i, text in enumerate(re.findall(r"\{(.*?)\}", body))}
    body = re.sub(r"\{(.*?)\}", lambda found: names[found[1]], body)
    model = parsed(f"{signature} {{{body}}}", opset, **{name: constant(text) for text, name in names.items()})
    for value in [value for value in model.graph.input if value.name.isupper()]:
        array = random(value, {}, np.random.default_rng(len(model.graph.initializer)))
        model.graph.initializer.append(numpy_helper.from_array(array, value.name))
        model.graph.input.remove(value)
    return model


def optimized_alike(model, **options):
    rng = np.random.default_rng(0)
    feeds = [
        {x.name: random(x, sizes, rng) for x in model.graph.input} for sizes in (TYPICAL, {"b": 3, "n": 2})
    ]
    shapes = {name: array.shape for name, array in feeds[0].items()}
    result = eqsat.optimize(model, typical_shape=shapes, threads=1, **options)
    for feed in feeds:
        for got, want in zip(run(result.to_onnx(), feed), run(model, feed), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-4 * float(np.abs(want).max()), strict=True)
    return result


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    finite, signature, body = CASES[name]
    report = optimized_alike(model_of(signature, body), assume_finite=bool(finite)).report
    assert report.before.cost > 1.2 * report.after.cost


SEQUENCES = "(float[b,n,64] q, float[b,n,64] k, float[b,n,64] v) => (float[b,n,64] y)"
ATTENTION = """a=Reshape(q,{0,0,-1,16}) qh=Transpose<perm=[0,2,1,3]>(a) c=Reshape(k,{0,0,-1,16})
    kh=Transpose<perm=[0,2,3,1]>(c) d=Reshape(v,{0,0,-1,16}) vh=Transpose<perm=[0,2,1,3]>(d) s=MatMul(qh,kh)
    p=Softmax(s) o=MatMul(p,vh) t=Transpose<perm=[0,2,1,3]>(o) y=Reshape(t,{0,0,64})"""


@pytest.mark.parametrize(
    ("opset", "body", "options", "kernel"),
    [
        (20, ATTENTION, {}, None),
        (20, ATTENTION, {"contrib_ops": True}, "MultiHeadAttention"),
        (23, ATTENTION, {}, "Attention"),
        (
            23,
            ATTENTION.replace("-1", "4"),
            {},
            None,
        ),  # without the -1 it runs on no positions, and Attention does not
    ],
)
def test_attention_is_one_kernel_only_where_that_is_allowed(opset, body, options, kernel):
    if opset > 22 and not kernel_types("Attention", opset):
        pytest.skip("this ONNX Runtime has no Attention")
    model = model_of(SEQUENCES, body, opset)
    written = op_types(optimized_alike(model, assume_finite=True, **options).to_onnx())
    assert [name for name in written if "Attention" in name] == [kernel] * bool(kernel)
