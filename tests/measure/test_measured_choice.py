"""`measure`: the candidates really run, and a clock of the test's own decides between them."""

import json

import onnx
import pytest
from onnx_helpers import op_types, parsed

import eqsat
from eqsat.cli import main
from eqsat.measure import choice as measured
from eqsat.measure.timing import Measurement, Timing


def model():
    graph = """(float[1,32,n] x) => (float[1,32,?] y) {
        i = Identity(x) a = Conv(i, w) r = Relu(a) s = Relu(r) y = Conv(s, w) }"""
    return parsed(graph, w=(32, 32, 3))


@pytest.fixture
def clock(monkeypatch):
    """Each subject takes 100 ns unless it is given another time."""
    times = {}

    def measure(subjects, *, control, **effort):
        assert {each()[0].shape for each in (*subjects.values(), control)} == {(1, 32, 1996)}
        timings = {name: Timing((times.get(name, 100.0),) * 15) for name in subjects}
        return Measurement(timings, Timing((times.get("control", 100.0),) * 15))

    monkeypatch.setattr(measured, "measure", measure)
    return times


def result():
    return eqsat.optimize(model(), measure=True, threads=1, typical_shape={"x": (1, 32, 2000)})


def test_the_fastest_is_kept(clock):
    clock["onnxruntime"] = 50
    found = result()
    assert (found.report.measured.chosen, found.report.measured.faster) == ("onnxruntime", True)
    assert {each.name: each.speedup for each in found.report.measured.candidates}["onnxruntime"] == 2
    assert len(op_types(found.to_onnx())) == 5


def test_a_gain_within_noise_keeps_the_clean_up(clock):
    clock |= {"onnxruntime": 97, "control": 105}
    found = result()
    assert (found.report.measured.chosen, found.report.measured.faster) == ("clean-up", False)
    assert op_types(found.to_onnx()) == ["Conv", "Relu", "Conv"]


def test_the_original_stays_if_everything_else_is_slower(clock):
    clock |= {"original": 50, "control": 50}
    assert op_types(result().to_onnx()) == ["Conv", "Relu", "Relu", "Conv"]


def test_the_command_reports_the_real_clock(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(measured, "_SECONDS_A_CANDIDATE", 0)
    monkeypatch.chdir(tmp_path)
    onnx.save(model(), "in.onnx")
    with pytest.raises(SystemExit) as exit:
        main(["optimize", "in.onnx", "-o", "out.onnx", "--measure", "--threads", "2", "--report", "r.json"])
    out = capsys.readouterr().out
    assert not exit.value.code and "A/A control" in out
    assert f"{len(model().graph.node)} read, {len(op_types(onnx.load('out.onnx')))} in the result" in out
    stored = json.loads((tmp_path / "r.json").read_text())["measured"]
    assert stored["threads"] == 2 and all(each["median_ns"] > 0 for each in stored["candidates"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"measure": True}, "only to ONNX"),
        ({"threads": 2}, "only with measure"),
        ({"threads": 0}, "from 1 up"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(eqsat.EqsatError, match=cause):
        eqsat.optimize(-eqsat.var("x", (3,)), **options)
