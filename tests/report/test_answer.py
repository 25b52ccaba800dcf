"""What the summary and the page say of an ONNX model."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_line import command
from model_samples import HOSTILE, blocks, hostile, product
from onnx_helpers import op_types, parsed
from test_report_views import Page

import eqsat
from eqsat.report.files import read_report, report_text
from eqsat.search import what_if


@pytest.fixture
def summary(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def lines(model, *flags):
        onnx.save(model, "m.onnx")
        done = command("optimize", "m.onnx", *flags)
        assert done.status == 0, done.err
        return done.out.splitlines()

    return lines


def test_a_gain(summary):
    lines = summary(blocks(3), "--typical-shape", "v0=1,16,40,32", "-o", "out.onnx", "--report", "r.json")
    answer = read_report(Path("r.json")).answer
    assert answer.speedup > 1.2
    assert (
        lines[0]
        == f"Predicted to run {answer.speedup:.2f}x as fast in ONNX Runtime on one thread at v0=1,16,40,32."
    )
    assert lines[2] == " 100%  Conv, Add, Clip, Mul, Div -> Conv, HardSigmoid, Mul  (3 places)"
    assert "hard sigmoid" in lines[3]
    assert lines[4].startswith(f"Nodes: 16 -> {len(op_types(onnx.load('out.onnx')))}. File: ")
    assert answer.file_bytes == pytest.approx(
        [Path(name).stat().st_size for name in ("m.onnx", "out.onnx")], rel=0.01
    )
    assert lines[5:] == ["wrote out.onnx", "wrote r.json"]
    assert command("show", "r.json").out.splitlines() == lines[:5]


def test_a_change_that_removes_arithmetic_says_so(summary):
    graph = """(float[1,100,64] x) => (float[1,64] y) <int64 first = {0}> {
        a = MatMul(x, v) b = Add(a, c) t = Tanh(b) m = MatMul(t, w) y = Gather<axis = 1>(m, first) }"""
    model = parsed(graph, v=(64, 64), w=(64, 64), c=(64,))
    assert summary(model)[2].endswith("with 99% fewer multiply-adds")
    assert eqsat.optimize(model).report.answer.changes[0].rules[0].startswith("select")


def test_rule_names_need_verbose(summary):
    assert not any("recognize_" in line for line in summary(blocks(1)))
    assert any("recognize_" in line for line in summary(blocks(1), "--verbose"))


def test_no_gain_has_its_cause(summary):
    first, sizes, last = summary(product(), "--threads", "2")
    assert re.fullmatch(
        r"No speedup worth having is predicted in ONNX Runtime on 2 threads at x=128,256 w=256,256: "
        r"\d+% of the time is in MatMul( and Sin)?, which (is|are) unchanged.",
        first,
    )
    assert sizes.startswith("Nodes: 2 -> 2.") and "not written" in last and "-o" in last


def test_a_model_that_computes_nothing(summary):
    assert "computes nothing" in summary(parsed("(float[2] x) => (float[2] y) { y = Identity(x) }"))[0]


def test_guessed_sizes(summary):
    assert "The sizes of v0 were guessed. Give the usual ones with --typical-shape." in summary(blocks(1))


QUANTIZED = """(uint8[128,256] x) => (uint8[128,256] y) <float s = {0.1}, uint8 z = {0}> {
    a = DequantizeLinear(x, s, z) b = DequantizeLinear(w, s, z) m = MatMul(a, b) y = QuantizeLinear(m, s, z) }"""


@pytest.mark.parametrize(
    ("model", "word"),
    [(product("float16"), "Float16"), (parsed(QUANTIZED, w=np.ones((256, 256), "uint8")), "Quantized")],
)
def test_what_was_left_alone(summary, model, word):
    assert f"{word} nodes that take 100% of the predicted time were left alone." in summary(model)


def gated(count):
    """`x + x * s` is one pass over `x` only if `x` is finite."""
    block = """p{i} = GlobalAveragePool(v{i}) s{i} = Tanh(p{i})
        m{i} = Mul(v{i}, s{i}) a{i} = Add(v{i}, m{i}) v{j} = Exp(a{i})"""
    nodes = " ".join(block.format(i=i, j=i + 1) for i in range(count))
    return parsed(f"(float[1,8,64,64] x) => (float[1,8,64,64] v{count}) {{ v0 = Exp(x) {nodes} }}")


@pytest.mark.parametrize("most_nodes", [80, 5], ids=["whole", "sampled"])
def test_a_promise_of_finite_values_is_offered_with_its_gain(most_nodes, monkeypatch):
    monkeypatch.setattr(what_if, "_MOST_NODES", most_nodes)
    plain, promised = (eqsat.optimize(gated(6), assume_finite=flag).report.answer for flag in (False, True))
    (offer,) = plain.offers
    assert offer.flag == "--assume-finite" and not promised.offers
    assert offer.speedup == pytest.approx(promised.speedup / plain.speedup, rel=0.03)


def test_a_range_is_offered(summary):
    graph = """(int64[1,512,1] ids) => (float[1,512,32] y) {
        e = Equal(ids, symbols) c = Cast<to = 1>(e) m = MatMul(c, w) y = Tanh(m) }"""
    model = parsed(graph, symbols=np.arange(256), w=(256, 32))
    assert any("--input-range ids=0,255 is predicted to give a further" in line for line in summary(model))
    assert not any("promise" in line for line in summary(model, "--input-range", "ids=0,255"))


def test_the_page_speaks_onnx():
    result = eqsat.optimize(blocks(3), typical_shape={"v0": (1, 16, 40, 32)})
    for html in (report_text(result, Path("r.html")), result._repr_html_()):
        page = Page(html)
        assert page.text.index("Predicted to run") < page.text.index("Time by operator")
        for text in (
            "HardSigmoid",
            "/features/k",
            "[1,16,40,32]",
            "made in 3 places",
            "100% of the predicted gain",
        ):
            assert text in page.text
        assert html.count('class="change"') == 1
        assert not re.search(r"nn\.conv2d|bias_add\b|\?\d", page.text)


def test_names_stay_text(summary):
    assert not any("\x1b" in line for line in summary(hostile(1), "--report", "r.html"))
    page = Page(Path("r.html").read_text(encoding="utf-8"))
    assert HOSTILE.partition("\x1b")[0] in page.text
    assert (
        not page.tags["script"] and not page.tags["img"] and all(link.startswith("#") for link in page.links)
    )
