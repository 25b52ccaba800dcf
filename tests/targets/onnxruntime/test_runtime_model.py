"""The onnxruntime cost model against the graphs that ONNX Runtime saves, and the choices that it makes."""

import json
import math

import numpy as np
import onnx
import pytest
from onnx_helpers import op_types, parsed

import eqsat
from eqsat.check import compare_programs
from eqsat.measure.calibration import fitted
from eqsat.targets.onnxruntime.calibration import block_size, calibration, saved_graph
from eqsat.targets.onnxruntime.model import OnnxRuntimeModel
from eqsat.targets.onnxruntime.prediction import Prediction
from eqsat.targets.onnxruntime.rates import DEFAULTS, Rates
from lowering.egraph.snapshot import Viewpoint, snapshot_of_function
from lowering.formats.onnx import read_onnx, to_model
from lowering.ir.operator import Kind

NUMBERS = {
    "zero": 0,
    "half": 0.5,
    "one": 1,
    "two": 2,
    "three": 3,
    "six": 6,
    "root": math.sqrt(2),
    "eps": 1e-5,
}
WEIGHTS = {
    "w": (32, 32, 1, 1), "v": (32, 32, 1, 1), "w3": (32, 32, 3, 3), "depthwise": (32, 1, 3, 3),
    "grouped": (32, 4, 1, 1), "b": (32,), "g": (32,), "channel": (32, 1, 1), "m": (32, 32), "line": (32, 32, 3),
    "margins": np.array([0, 0, 1, 1] * 2),
}  # fmt: skip
IMAGE, ROWS, TOKENS = "1,32,24,24", "16,32", "2,16,32"
PADDED = "<pads=[1,1,1,1]>"


def model_of(shape, body, opset=17, **weights):
    known = WEIGHTS | {name: np.array(number, np.float32) for name, number in NUMBERS.items()} | weights
    words = set(body.replace("(", " ").replace(")", " ").replace(",", " ").split())
    rank = ",".join("?" * len(shape.split(",")))
    graph = f"(float[{shape}] x) => (float[{rank}] y) {{ {body} }}"
    return parsed(graph, opset, **{name: value for name, value in known.items() if name in words})


HARD_SWISH = "a = Add(c, three) r = Clip(a, zero, six) p = Mul(c, r) h = Div(p, six)"
GELU = "d = Div(c, root) e = Erf(d) a = Add(e, one) p = Mul(c, a) y = Mul(p, half)"
NORM = """mean = ReduceMean<axes=[-1]>(x) d = Sub(x, mean) s = Pow(d, two) var = ReduceMean<axes=[-1]>(s)
    e = Add(var, eps) r = Sqrt(e) n = Div(d, r) p = Mul(n, g) y = Add(p, b)"""
GRAPHS = {
    "conv and relu": (IMAGE, "c = Conv(x, w, b) y = Relu(c)"),
    "affine, clip": (IMAGE, "c = Conv(x, w) s = Mul(c, channel) t = Add(s, channel) y = Clip(t, zero, six)"),
    "conv and batch norm": (IMAGE, "c = Conv(x, w) n = BatchNormalization(c, g, b, b, g) y = Relu(n)"),
    "padded": (IMAGE, "p = Pad(x, margins) c = Conv(p, w3) y = Relu(c)"),
    "residual": (IMAGE, f"c = Conv(x, w) r = Relu(c) d = Conv{PADDED}(r, w3) s = Add(d, r) y = Relu(s)"),
    "dynamic and dilated": (
        "n,32,h,w_", "c = Conv(x, w) d = Conv<pads=[2,2,2,2], dilations=[2,2]>(c, w3) s = Add(d, c) y = Conv(s, v)"
    ),
    "dynamic and interrupted": ("n,32,h,w_", "c = Conv<strides=[2,2]>(x, w) e = Exp(c) d = Conv(e, v) y = Add(d, c)"),
    "shared conv": (IMAGE, "c = Conv(x, w) r = Relu(c) y = Mul(r, c)"),
    "interrupted": (IMAGE, "c = Conv(x, w) e = Exp(c) y = Conv(e, v)"),
    "spelled hard swish": (IMAGE, f"c = Conv(x, w) {HARD_SWISH} y = Conv(h, v)"),
    "gated": (IMAGE, "c = Conv(x, w) s = HardSigmoid(c) h = Mul(c, s) y = Conv(h, v)"),
    "hard swish": (IMAGE, "c = Conv(x, w) h = HardSwish(c) y = Conv(h, v)"),
    "silu": (IMAGE, "c = Conv(x, w) s = Sigmoid(c) h = Mul(c, s) y = Conv(h, v)"),
    "shift between convs": (IMAGE, "c = Conv(x, w) r = Relu(c) s = Add(r, channel) y = Conv(s, v)"),
    "depthwise and pool": (IMAGE, "c = Conv<group=32>(x, depthwise) y = MaxPool<kernel_shape=[2,2]>(c)"),
    "narrow groups": (IMAGE, "c = Conv<group=8>(x, grouped) y = Relu(c)"),
    "joined": (IMAGE, "c = Conv(x, w) d = Conv(x, v) j = Concat<axis=1>(c, d) y = GlobalAveragePool(j)"),
    "one-dimensional": ("1,32,50", "c = Conv(x, line) y = LeakyRelu(c)"),
    "gemm": (ROWS, "p = MatMul(x, m) s = Add(p, b) y = Relu(s)"),
    "scaled product": (TOKENS, "t = Transpose<perm=[0,2,1]>(x) p = MatMul(x, t) y = Softmax(p)"),
    "gelu": (TOKENS, f"c = Neg(x) {GELU}"),
    "gelu after a bias": (TOKENS, f"c = Add(x, b) {GELU}"),
    "layer norm": (TOKENS, NORM),
}  # fmt: skip


@pytest.fixture(scope="module")
def block():
    return block_size()


@pytest.mark.parametrize("name", GRAPHS)
def test_predicted_kernels_are_those_that_onnx_runtime_saves(name, block):
    program = read_onnx(model_of(*GRAPHS[name]))
    prediction, snapshot = Prediction(Rates(block)), snapshot_of_function(program.function(), Viewpoint())
    steps = [s for s in prediction.steps(snapshot) if any(part.kind is not Kind.FREE for part in s.parts)]
    reordered = {x for step in steps for x in prediction.reorders(step)}
    reordered |= prediction.blocked & {snapshot.root}
    saved = op_types(saved_graph(to_model(program)))
    reorders = sum(each.startswith("Reorder") for each in saved)
    assert (len(steps), len(reordered)) == (len(saved) - reorders, reorders), saved


def test_a_batch_norm_that_the_runtime_folds_is_no_gain():
    report = eqsat.optimize(model_of(*GRAPHS["conv and batch norm"])).report
    assert report.before.cost == pytest.approx(report.after.cost)


def optimized(model, **options):
    result = eqsat.optimize(model, **options)
    onnx.checker.check_model(out := result.to_onnx(), full_check=True)
    ranges = options.get("input_ranges")
    assert (
        compare_programs(read_onnx(model), read_onnx(out), input_ranges=ranges, most_trials=8).differences
        == ()
    )
    assert result.report.after.cost <= result.report.before.cost
    return op_types(out)


@pytest.mark.parametrize(("opset", "gate"), [(11, "HardSigmoid"), (14, "Hard")])
def test_a_hard_swish_stays_in_the_blocked_layout(opset, gate):
    found = optimized(model_of(*GRAPHS["spelled hard swish"], opset))
    assert any(each.startswith(gate) for each in found) and not {"Clip", "Div", "Add"} & set(found)


def test_a_shift_that_padding_stops_becomes_a_depthwise_conv():
    body = f"c = Conv(x, w) r = Relu(c) s = Add(r, channel) y = Conv{PADDED}(s, w3)"
    assert optimized(model_of(IMAGE, body)) == ["Conv", "Relu", "Conv", "Conv"]


def test_the_extra_axis_is_carried_between_convs():
    body = "a = Conv(x, line) r = LeakyRelu(a) c = Conv(r, line) t = Tanh(c) y = Conv(t, line)"
    found = optimized(model_of("1,32,n", body), typical_shape={"x": (1, 32, 4000)}, threads=1)
    assert found[1:-1] == ["Conv", "LeakyRelu", "Conv", "Tanh", "Conv"]


def test_a_conv_of_height_one_is_not_chosen_where_it_would_leave_threads_idle():
    model = model_of("1,32,4000", "a = Conv(x, line) r = LeakyRelu(a) y = Conv(r, line)")
    assert optimized(model, threads=4) == ["Conv", "LeakyRelu", "Conv"] != optimized(model, threads=1)


def test_a_conv_with_one_filter_is_given_more():
    found = optimized(model_of("1,32,64,64", f"y = Conv{PADDED}(x, lone)", lone=(1, 32, 3, 3)))
    assert found.count("Conv") == 1 and len(found) > 1


def test_a_one_hot_product_is_a_table_only_under_a_promise():
    graph = """(int32[1,500,1] x) => (float[1,500,16] y) {
        e = Equal(x, symbols) h = Cast<to=1>(e) p = MatMul(h, m) y = Tanh(p) }"""
    model = parsed(graph, symbols=np.arange(50, dtype=np.int32), m=(50, 16))
    assert "MatMul" in optimized(model)
    assert {"Gather"} == set(optimized(model, input_ranges={"x": (0, 49)})) - {"Reshape", "Squeeze"}


def test_a_gain_within_the_models_error_changes_nothing():
    graph = "(float[512,512] x) => (float[512,512] y) { a = MatMul(x, p) b = MatMul(x, q) y = Mul(a, b) }"
    assert optimized(parsed(graph, p=(512, 512), q=(512, 512))) == ["MatMul", "MatMul", "Mul"]


def test_a_layer_norms_epsilon_and_fusion_survive():
    result = eqsat.optimize(model_of(TOKENS, NORM, 11))
    assert op_types(saved_graph(result.to_onnx())) == ["LayerNormalization"]


def test_calibration_recovers_the_rates_that_made_the_times():
    true = {name: 2 * rate for name, rate in DEFAULTS.items()} | {"span": 90, "product": 0.03, "erf": 4}
    fit = calibration()
    times = {kind: [fit.predictor(program)(true) for program in each] for kind, each in fit.probes.items()}
    found = fitted(fit, times)
    for name in ("span", "product", "erf", "stream", "blocked", "launch"):
        assert found[name] == pytest.approx(true[name], rel=0.1)


def test_a_profile_changes_the_prices(tmp_path):
    (path := tmp_path / "profile.json").write_text(
        json.dumps({"format": "eqsat-profile", "version": 1, "onnxruntime": {"launch": 1e9}})
    )
    assert eqsat.optimize(model_of(ROWS, "y = Relu(x)"), profile=path).report.after.cost > 1e9


@pytest.mark.parametrize(
    ("section", "cause"),
    [({"lanch": 1}, "did you mean 'launch'"), ({"span": 0}, "above 0"), ({"block": 8.5}, "whole number")],
)
def test_a_bad_profile(section, cause):
    with pytest.raises(eqsat.EqsatError, match=cause):
        OnnxRuntimeModel(section)


def test_the_model_is_for_onnx_alone():
    with pytest.raises(eqsat.EqsatError, match="only to ONNX"):
        eqsat.optimize(-eqsat.var("x", (3,)), cost_model="onnxruntime")
