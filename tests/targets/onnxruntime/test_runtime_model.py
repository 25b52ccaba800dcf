"""The onnxruntime cost model against the graphs that ONNX Runtime saves, and the choices that it makes."""

import json
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx_helpers import IS_OLDER_RUNTIME, op_types, parsed
from runtime_graphs import (
    GRAPHS,
    IMAGE,
    PADDED,
    ROWS,
    SEQUENCES,
    TOKENS,
    bert,
    layer_norm,
    model_of,
    rms_norm,
)

import eqsat
from eqsat.check import compare_programs
from eqsat.measure.calibration import fitted
from eqsat.targets.onnxruntime.calibration import block_size, calibration, saved_graph
from eqsat.targets.onnxruntime.model import OnnxRuntimeModel
from eqsat.targets.onnxruntime.prediction import Prediction
from eqsat.targets.onnxruntime.prices.work import PRICES
from eqsat.targets.onnxruntime.rates import Rates
from lowering.egraph.snapshot import Viewpoint, snapshot_of_function
from lowering.formats.onnx import read_onnx, to_model
from lowering.formats.onnx.layers import LAYERS
from lowering.formats.onnx.resizes import RESIZES
from lowering.formats.onnx.spellings import SPELLINGS
from lowering.ir.operator import Trait


@pytest.fixture(scope="module")
def block():
    return block_size()


@pytest.mark.parametrize("name", GRAPHS)
def test_predicted_kernels_are_those_that_onnx_runtime_saves(name, block):
    if IS_OLDER_RUNTIME and name in ("blocked batch norm", "skip connection", "quantized weights"):
        pytest.skip("older runtimes lack this fusion")
    program = read_onnx(model_of(*GRAPHS[name]))
    snapshot = snapshot_of_function(program.function(), Viewpoint())
    predicted = Prediction(Rates.of(None, block=block)).kernels(snapshot)
    saved = Counter(op_types(saved_graph(to_model(program))))
    # The runtime puts reshapes around a Gemm, and transposes around a run of quantized convolutions.
    added = saved["Reshape"] * bool(saved["Gemm"]) + saved["Transpose"] * bool(saved["QLinearConv"])
    saved["Conv"] += saved.pop("FusedConv", 0)
    assert predicted.total() == saved.total() - added, saved
    assert all(saved[kernel] == count for kernel, count in predicted.items() if kernel[0].isupper()), saved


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
    result = eqsat.optimize(model_of(TOKENS, layer_norm(), 11))
    assert op_types(saved_graph(result.to_onnx())) == ["LayerNormalization"]


@pytest.mark.parametrize(
    "spelling", [{}, {"square": "Mul(x, x)"}, {"quotient": "i = Div(one, r) n = Mul(x, i)"}], ids=str
)
def test_an_rms_norm_ends_up_fused_although_its_scale_could_fold(spelling):
    model = model_of(SEQUENCES, rms_norm(last="p = Mul(g, n) y = MatMul(p, m)", **spelling))
    assert op_types(saved_graph(eqsat.optimize(model).to_onnx())) == [
        "SimplifiedLayerNormalization",
        "MatMul",
    ]


@pytest.mark.parametrize(
    ("body", "kernel"),
    [
        (GRAPHS["tanh gelu, halved last"][1], "FastGelu"),
        ("c = Neg(x) d = Div(c, root) e = Erf(d) a = Add(e, one) f = Mul(a, half) y = Mul(c, f)", "Gelu"),
    ],
)
def test_a_gelu_is_respelled_until_it_fuses(body, kernel):
    model = model_of(SEQUENCES, body)
    assert kernel not in op_types(saved_graph(model))
    assert kernel in op_types(saved_graph(eqsat.optimize(model).to_onnx()))


def test_an_attention_that_the_runtime_fuses_is_kept():
    result = eqsat.optimize(model := bert())
    assert all("Attention" in op_types(saved_graph(each)) for each in (model, result.to_onnx()))
    assert result.report.answer.kept_fusions["Attention"]


def test_a_sum_is_kept_out_of_the_layer_norm_after_it():
    model = model_of("1,128,32", "u = Neg(x) a = Add(u, x) y = LayerNormalization(a, g, b)")
    assert "SkipLayerNormalization" in op_types(saved_graph(model))
    assert "LayerNormalization" in op_types(saved_graph(eqsat.optimize(model).to_onnx()))


def test_with_threads_left_open_a_large_gain_on_one_does_not_buy_a_loss_on_several(tmp_path):
    """Under this profile the blocked form is over twice as fast on one thread, and cannot use four."""
    slow = {"block": 16, "product": 0.045, "stream": 0.01, "activation": 0.01}
    (path := tmp_path / "profile.json").write_text(
        json.dumps({"format": "eqsat-profile", "version": 1, "onnxruntime": slow})
    )
    model = model_of("1,32,4000", "y = Conv(x, long)", long=(32, 32, 9))
    assert optimized(model, profile=path) == ["Conv"] != optimized(model, profile=path, threads=1)


def test_no_record_that_computes_is_priced_as_a_copy():
    by_trait = {Trait.POINTWISE, Trait.POOLS, Trait.RESHAPES}
    unpriced = {
        op.name for op in SPELLINGS | LAYERS | RESIZES if op.name not in PRICES and not op.traits & by_trait
    }
    copies = {"annotation.stop_fusion", "retype", "layout_transform", "nn.dropout"}
    assert unpriced == {*copies, "shape_of", "ndarray_size"}


def test_a_coarse_entry_scales_its_family():
    usual, given = Rates.of(None).each, Rates.of({"reorder": 0.4, "upsample": 7}).each
    assert (given["relayout"], given["upsample"]) == (2 * usual["relayout"], 7)
    assert given["stream"] == usual["stream"] != Rates.of({"block": 16}).each["stream"]


def test_calibration_recovers_the_rates_that_made_the_times():
    fit = calibration()
    true = {name: 2 * rate for name, rate in fit.defaults.items()} | {"span": 90, "product": 0.03, "erf": 4}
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


def test_one_row_times_weights_that_outgrow_the_cache_is_cheapest_with_them_packed():
    def cost(shape, node):
        model = parsed(
            f"(float{shape} x) => (float[] y) {{ y = {node} }}", w=np.ones((16384, 256), np.float32)
        )
        return eqsat.optimize(model, max_iterations=1).report.before.cost

    assert cost([1, 256], "Gemm<transB=1>(x, w)") < 0.7 * cost([256, 1], "MatMul(w, x)")


@pytest.mark.skipif(IS_OLDER_RUNTIME, reason="older runtimes lack this fusion")
@pytest.mark.parametrize("hidden", [False, True])
def test_no_gain_is_claimed_from_a_skip_norm_that_the_runtime_never_made(hidden):
    """A Reshape to a computed shape hides from the runtime that the summands are alike."""
    other = "s = Shape(x) t = Abs(s) v = Neg(x) u = Reshape(v, t)" if hidden else "u = Neg(x)"
    nodes = f"{other} a = Add(u, x) y = LayerNormalization(a, g, g)"
    model = parsed(f"(float[n,64,256] x) => (float[n,64,256] y) {{ {nodes} }}", g=(256,))
    assert ("SkipLayerNormalization" in op_types(saved_graph(model))) != hidden
    result = eqsat.optimize(model, typical_shape={"x": (4, 64, 256)})
    assert "SkipLayerNormalization" not in op_types(saved_graph(result.to_onnx()))
    assert (result.report.before.cost < 1.2 * result.report.after.cost) == hidden


@pytest.mark.parametrize(("shape", "axes"), [([8, 512, 256], [2]), ([4, 512, 40, 40], [2, 3])])
def test_a_slice_of_an_input_goes_before_a_reduction_that_threads_divide(shape, axes):
    bounds = {name: np.array([n]) for name, n in {"begin": 0, "end": 64, "axis": 1}.items()}
    nodes = f"m = ReduceMean<axes={axes}>(x) y = Slice(m, begin, end, axis)"
    model = parsed(f"(float{shape} x) => (float[] y) {{ {nodes} }}", 17, **bounds)
    assert op_types(eqsat.optimize(model).to_onnx()) == ["Slice", "ReduceMean"]


def test_an_activation_goes_before_a_last_resize_that_no_thread_shares():
    nodes = 'u = Resize<mode="nearest">(x, "", factors) s = Sigmoid(u) y = Mul(u, s)'
    model = parsed(f"(float[1,24,40,40] x) => (float[] y) {{ {nodes} }}", factors=np.float32([1, 1, 4, 4]))
    assert op_types(eqsat.optimize(model).to_onnx())[-1] == "Resize"
