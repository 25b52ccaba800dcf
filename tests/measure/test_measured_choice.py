"""`measure`: regions and whole models really run, and a clock of the test's own decides between them."""

import json
from pathlib import Path

import onnx
import pytest
from onnx_helpers import op_types, parsed

import eqsat
from eqsat.cli import main
from eqsat.measure import timing
from eqsat.measure.cache import read_speedups
from eqsat.measure.timing import Measurement, Ratio, Timing
from eqsat.targets.onnxruntime import OnnxRuntime

# Two equal regions on 8 columns, and one on 24. Each is a pair of transposes that cancel.
GRAPH = """(float[n,8] x, float[n,24] z) => (float[n,8] y, float[n,24] w) {
    a = Sin(x) b = Transpose(a) c = Transpose(b) d = Cos(c)
    e = Sin(d) f = Transpose(e) g = Transpose(f) y = Cos(g)
    h = Sin(z) i = Transpose(h) j = Transpose(i) w = Cos(j) }"""


class Clock:
    """Each subject takes 100 ns unless it is given another time. A new region goes by its columns."""

    def __init__(self):
        self.times, self.regions = {}, []

    def measure(self, subjects, *, control=None, **effort):
        shapes = {name: call()[0].shape for name, call in subjects.items()}
        assert len(set(shapes.values())) == 1
        keys = {name: shape[1] if name == "new" else name for name, shape in shapes.items()}
        self.regions += [shapes["new"]] if "new" in shapes else []
        timings = {name: Timing((self.times.get(key, 100.0),) * 15) for name, key in keys.items()}
        return Measurement(timings, Timing((self.times.get("control", 100.0),) * 15))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EQSAT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(timing, "measure", (clock := Clock()).measure)
    return clock


def result(rows=50, **options):
    return eqsat.optimize(parsed(GRAPH), measure=True, typical_shape={"x": (rows, 8)}, **options)


def transposes(found):
    return op_types(found.to_onnx()).count("Transpose")


def test_equal_regions_are_timed_once_and_decided_together(clock):
    clock.times = {8: 150, 24: 50, "region by region": 80}
    found = result()
    assert sorted(clock.regions) == [(50, 8), (50, 24)]
    assert transposes(found) == 4
    measured = found.report.measured
    assert (measured.chosen, measured.faster, measured.candidates[-1].speedup) == (
        "region by region",
        True,
        1.25,
    )
    assert (measured.regions.changed, measured.regions.restored, measured.regions.timed) == (3, 2, 2)


def test_fewer_nodes_stay_on_a_tie(clock):
    found = result()
    assert (transposes(found), found.report.measured.faster) == (0, False)


def test_more_nodes_must_be_faster(clock):
    graph = "(float[1,32,2000] x) => (float[1,32,?] y) { a = Conv(x, w) r = Relu(a) y = Conv(r, w) }"
    model = parsed(graph, w=(32, 32, 3))
    assert len(op_types(eqsat.optimize(model, threads=1).to_onnx())) > 3
    assert op_types(eqsat.optimize(model, threads=1, measure=True).to_onnx()) == ["Conv", "Relu", "Conv"]


@pytest.mark.parametrize(
    ("times", "chosen", "left"),
    [
        ({"as predicted": 70}, "as predicted", 0),
        ({"as predicted": 120, "region by region": 110}, "original", 6),
        ({"as predicted": 97, "control": 105}, "region by region", 4),
    ],
)
def test_the_whole_model_has_the_last_word(clock, times, chosen, left):
    clock.times = {8: 150, **times}
    found = result()
    assert (found.report.measured.chosen, transposes(found)) == (chosen, left)


def test_timings_are_kept_for_one_setting(clock, monkeypatch):
    clock.times = {8: 150}
    result()
    clock.times, clock.regions = {}, []
    again = result()
    assert (clock.regions, again.report.measured.regions.cached, transposes(again)) == ([], 2, 4)
    assert result(rows=51).report.measured.regions.cached == 0
    assert result(threads=2).report.measured.regions.cached == 0
    monkeypatch.setattr(OnnxRuntime, "version", lambda self: "0.1")
    assert result().report.measured.regions.cached == 0


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format": "eqsat-timings", "version": 1, "speedups": {"a": [1]}}']
)
def test_a_damaged_cache_is_replaced(clock, cache, text):
    result()
    (file,) = cache.iterdir()
    file.write_text(text)
    assert result().report.measured.regions.timed == 2
    assert len(read_speedups(file)) == 2


def test_a_cache_that_cannot_be_written(clock, cache):
    cache.write_text("a file, where the folder should be")
    assert result().report.measured.regions.timed == 2


def test_a_cache_of_version_1_is_read():
    assert list(read_speedups(Path(__file__).with_name("timings-1.json")).values()) == [Ratio(1.25, 1.2, 1.3)]


def test_without_time_the_prediction_stands(clock):
    clock.times = {8: 150}
    found = result(measure_time=0)
    assert (clock.regions, found.report.measured.regions.untimed, transposes(found)) == ([], 2, 0)


def test_a_region_in_a_subgraph_is_timed(clock):
    graph = """(float[5,8] x, bool c) => (float[5,8] y) { y = If(c) <
        then_branch = a () => (float[5,8] r) { s = Sin(x) t = Transpose(s) u = Transpose(t) r = Cos(u) },
        else_branch = b () => (float[5,8] q) { q = Cos(x) } > }"""
    clock.times = {8: 150}
    assert transposes(eqsat.optimize(parsed(graph), measure=True)) == 2


def test_the_command_reports_the_real_clock(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(parsed(GRAPH), "in.onnx")
    with pytest.raises(SystemExit) as exit:
        main(
            [
                "optimize",
                "in.onnx",
                "--measure",
                "--measure-time",
                "0.3",
                "--threads",
                "2",
                "--report",
                "r.json",
            ]
        )
    out = capsys.readouterr().out
    assert not exit.value.code and "A/A control" in out and "Changed regions: 3" in out
    assert "easured" in out.splitlines()[0] and "in ONNX Runtime on 2 threads at x=1,8 z=1,24" in out
    stored = json.loads((tmp_path / "r.json").read_text())["measured"]
    assert stored["threads"] == 2 and all(each["median_ns"] > 0 for each in stored["candidates"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"measure": True}, "only to ONNX"),
        ({"threads": 2}, "only with measure"),
        ({"threads": 0}, "from 1 up"),
        ({"measure_time": -1}, "from 0 up"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(eqsat.EqsatError, match=cause):
        eqsat.optimize(-eqsat.var("x", (3,)), **options)
