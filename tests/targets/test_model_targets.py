"""The targets of ONNX models: what each keeps, what it names, and where it runs."""

import importlib.util
import sys

import numpy as np
import onnx
import pytest
from command_line import command
from onnx_helpers import op_types, parsed, run

import eqsat
from eqsat.targets.openvino import session

OTHERS = ("openvino", "portable")
needs_openvino = pytest.mark.skipif(not importlib.util.find_spec("openvino"), reason="needs OpenVINO")

# As Paddle exports it. OpenVINO knows this spelling, and has no fast kernel for HardSigmoid.
HARD_SWISH = """(float[1,16,32,32] x) => (float[1,16,32,32] y) <float zero = {0}, float three = {3}, float six = {6}> {
    c = Conv(x, w) a = Add(c, three) k = Clip(a, zero, six) m = Mul(c, k) h = Div(m, six) y = Conv(h, v) }"""
SCALED = """(float[64,64] x) => (float[64,64] y) <float k = {3}> {
    t = Transpose(x) u = Transpose(t) m = MatMul(u, w) y = Mul(m, k) }"""


def hard_swish(opset):
    return parsed(HARD_SWISH, opset, w=(16, 16, 1, 1), v=(16, 16, 1, 1))


def optimized(model, target):
    result = eqsat.optimize(model, target=target).to_onnx()
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    feed = {"x": np.random.default_rng(0).normal(size=shape).astype("float32")}
    np.testing.assert_allclose(run(result, feed), run(model, feed), rtol=1e-3, atol=1e-2)
    return result


@pytest.mark.parametrize("target", OTHERS)
def test_work_is_removed(target):
    assert op_types(optimized(parsed(SCALED, w=(64, 64)), target)) == ["MatMul"]


@pytest.mark.parametrize("target", OTHERS)
@pytest.mark.parametrize(("opset", "middle"), [(11, ["Add", "Clip", "Mul", "Div"]), (14, ["HardSwish"])])
def test_an_activation_is_the_standard_operator_or_stays_as_spelled(target, opset, middle):
    assert op_types(optimized(hard_swish(opset), target)) == ["Conv", *middle, "Conv"]


@pytest.mark.parametrize("target", ["onnxruntime", *OTHERS])
def test_what_every_runtime_folds_is_folded_and_counts_for_no_gain(target):
    graph = """(float[1,16,32,32] x) => (float[1,16,32,32] y) {
        c = Conv(x, w) n = BatchNormalization(c, scale, shift, mean, variance) y = Relu(n) }"""
    vectors = dict.fromkeys(("scale", "shift", "mean", "variance"), (16,))
    result = eqsat.optimize(parsed(graph, w=(16, 16, 1, 1), **vectors), target=target)
    assert op_types(result.to_onnx()) == ["Conv", "Relu"]
    assert result.report.answer.speedup == pytest.approx(1, abs=0.01)


def test_onnx_runtime_gets_the_spelling_that_it_fuses():
    assert "HardSigmoid" in op_types(optimized(hard_swish(11), "onnxruntime"))


@pytest.mark.parametrize("target", OTHERS)
@pytest.mark.parametrize("opset", [13, 17])
def test_a_norm_is_the_standard_operator_or_stays_as_spelled(target, opset):
    graph = """(float[1,64,256] x) => (float[1,64,256] y) <float two = {2}, float eps = {1e-5}> {
        u = ReduceMean<axes = [-1]>(x) d = Sub(x, u) p = Pow(d, two) m = ReduceMean<axes = [-1]>(p)
        e = Add(m, eps) r = Sqrt(e) n = Div(d, r) s = Mul(n, gamma) y = Add(s, beta) }"""
    model = parsed(graph, opset, gamma=(256,), beta=(256,))
    assert op_types(optimized(model, target)) == (["LayerNormalization"] if opset >= 17 else op_types(model))


@pytest.mark.parametrize("target", OTHERS)
def test_no_form_is_taken_for_onnx_runtimes_sake(target):
    graph = "(float[1,32,2000] x) => (float[1,32,1996] y) { a = Conv(x, w) r = Relu(a) y = Conv(r, w) }"
    model = parsed(graph, w=(32, 32, 3))
    assert op_types(optimized(model, target)) == op_types(model)


@pytest.mark.parametrize(
    ("target", "words"),
    [(None, "in ONNX Runtime"), ("openvino", "in OpenVINO"), ("portable", "in a typical runtime (portable)")],
)
def test_the_summary_and_the_model_name_the_target(target, words, tmp_path):
    onnx.save(parsed(SCALED, w=(64, 64)), tmp_path / "m.onnx")
    flags = ["--target", target] if target else []
    done = command("optimize", tmp_path / "m.onnx", "-o", tmp_path / "out.onnx", *flags)
    assert words in done.out.splitlines()[0]
    metadata = {entry.key: entry.value for entry in onnx.load(tmp_path / "out.onnx").metadata_props}
    assert metadata == {"eqsat.target": target or "onnxruntime"}


def test_a_cost_model_can_still_be_chosen():
    report = eqsat.optimize(hard_swish(11), target="portable", cost_model="op-count").report
    assert (report.target, report.cost_model) == ("portable", "op-count")


@needs_openvino
def test_check_and_measure_run_in_openvino(tmp_path, monkeypatch):
    monkeypatch.setenv("EQSAT_CACHE", str(tmp_path))
    onnx.save(parsed(SCALED, w=(64, 64)), tmp_path / "m.onnx")
    flags = ["--target", "openvino", "--check", "--check-time", "1", "--measure", "--measure-time", "0.5"]
    done = command("optimize", tmp_path / "m.onnx", *flags)
    assert done.status == 0 and "and in OpenVINO with its optimizations on" in done.out
    assert "easured" in done.out.splitlines()[0] and "in OpenVINO" in done.out.splitlines()[0]


@needs_openvino
def test_openvino_is_a_back_end():
    model, feed = hard_swish(11), {"x": np.ones((1, 16, 32, 32), "float32")}
    np.testing.assert_allclose(eqsat.compile(model, "openvino")(feed), run(model, feed), rtol=1e-4)


def test_openvino_is_needed_only_to_run(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    session.import_openvino.cache_clear()
    onnx.save(hard_swish(11), tmp_path / "m.onnx")
    assert command("optimize", tmp_path / "m.onnx", "--target", "openvino").status == 0
    for flag in ("--check", "--measure"):
        done = command("optimize", tmp_path / "m.onnx", "--target", "openvino", flag)
        assert done.status == 2 and "eqsat[openvino]" in done.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": "openvion"}, "did you mean 'openvino'"),
        ({"target": "portable", "measure": True}, "no runtime to measure in"),
        ({"target": "portable", "contrib_ops": True}, "takes standard ONNX"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(eqsat.EqsatError, match=cause):
        eqsat.optimize(hard_swish(11), **options)


def test_other_programs_have_no_such_target():
    with pytest.raises(eqsat.EqsatError, match="only to ONNX"):
        eqsat.optimize(-eqsat.var("x", 3), target="openvino")
