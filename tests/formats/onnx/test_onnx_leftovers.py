"""Nodes that exporters leave, and near misses that must stay. leftovers.cases has the models."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from onnx_helpers import IS_OLDER_RUNTIME, op_types, parsed

import eqsat
from lowering.formats.onnx.runtime import Session

TEXT = Path(__file__).with_name("leftovers.cases").read_text()
CASES = {
    name: (left.split(), text) for name, left, text in re.findall(r"=== (.*): (.*)\n((?:[(<].*\n)+)", TEXT)
}
SIZES = [(0, 1, 2), (1, 1, 1), (2, 0, 3), (3, 4, 1), (5, 8, 2), (7, 6, 4)]


def constant(name):
    numbers = [int(each.replace("m", "-").replace("e", str(2**63 - 1))) for each in name[1:].split("_")]
    return np.array(numbers if name[0] == "v" else numbers[0], np.float32 if name[0] == "f" else np.int64)


def model_of(text):
    constants = {name: constant(name) for name in re.findall(r"\b[ivf]m?(?:e|\d[\d_m]*)\b", text)}
    return parsed(text, imports=', "local": 1' * ("local" in text), **constants)


def feeds(model):
    rng = np.random.default_rng(0)
    # Older kernels crash on an empty Einsum, and keep the axes of an empty reduction.
    is_fragile = IS_OLDER_RUNTIME and {"Einsum", "ReduceL2"} & set(op_types(model))
    for sizes in filter(all, SIZES) if is_fragile else SIZES:
        named, feed = {"N": sizes[0] + 1}, {}
        for value in model.graph.input:
            tensor = value.type.tensor_type
            shape = [
                d.dim_value or named.setdefault(d.dim_param, sizes[len(named) % 3]) for d in tensor.shape.dim
            ]
            numbers = rng.integers(-9, 9, shape if tensor.HasField("shape") else sizes[: sizes[0] % 4])
            feed[value.name] = np.asarray(numbers).astype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        yield feed


@pytest.mark.parametrize("name", CASES)
def test_what_is_left(name):
    expected, text = CASES[name]
    source = model_of(text)
    result = eqsat.optimize(source).to_onnx()
    before, after = (
        Session(model.SerializeToString(), optimized=False, threads=1) for model in (source, result)
    )
    runs = []
    for feed in feeds(source):
        with suppress(eqsat.EqsatError):
            runs.append((feed, before.run(feed)))
    assert runs
    for feed, wanted in runs:
        for got, want in zip(after.run(feed), wanted, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, strict=True)
    assert sorted(op_types(result)) == sorted(expected)
    assert {function.name for function in result.functions} == set(expected) & {
        f.name for f in source.functions
    }


def test_functions_can_be_kept():
    source = model_of(CASES["nested functions with an attribute"][1])
    result = eqsat.optimize(source, keep_functions=True).to_onnx()
    assert op_types(result) == ["Outer", "Transpose"] and result.functions == source.functions


def test_a_portable_product_between_reshapes_takes_its_bias():
    source = parsed(
        "(float[4,48] x) => (float[4,6,2,8] y) {r=Reshape(x,s) m=MatMul(r,w) a=Add(m,b) y=Reshape(a,t)}",
        s=np.array([4, 6, 8]), t=np.array([4, 6, 2, 8]), w=(8, 16), b=(16,),
    )  # fmt: skip
    assert op_types(eqsat.optimize(source, target="portable").to_onnx()) == ["Reshape", "Gemm", "Reshape"]
