"""The harness runs, refuses to time wrong plans, and draws the right figures from its results."""

import json
import sys
from functools import partial

import onnx
import onnx.parser
import pytest
from cost_samples import fan_out, needs_plots, needs_tvm, onnx_model, saved

import eqsat
from benchmarks import bandwidth, harness, networks, onnx_suite, prices, workloads
from benchmarks import plots as own_plots
from benchmarks import tables as own_tables
from benchmarks.onnx_models import Input, Model
from eqsat.bench import plans, plots, results, tables
from eqsat.bench.workloads import workloads as named_workloads
from eqsat.cost.machine import Machine
from eqsat.measure.calibration import fitted
from eqsat.measure.timing import Measurement, Timing, measure
from eqsat.targets.onnxruntime import probes
from lowering.ir.program import as_program
from lowering.ir.types import byte_size

BUILT_IN = named_workloads(workloads.SUITES, workloads.SUITES)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the harness with little effort, and gives its status and its results."""
    profile = tmp_path / "profile.json"
    profile.write_text('{"format": "eqsat-profile", "version": 1, "roofline": {}, "onnxruntime": {}}')
    monkeypatch.setattr(plots, "draw", lambda results, folder: None)
    monkeypatch.setattr(own_plots, "draw_optimizer", lambda results, path: None)
    monkeypatch.setattr(harness, "installed_peers", list)

    def run(*arguments):
        effort = ["--profile", profile, "--seconds", 0, "--rounds", 3, "-o", tmp_path / "out"]
        status = harness.main([str(each) for each in (*arguments, *effort)])
        return status, json.loads((tmp_path / "out" / "results.json").read_text())

    return run


def plan(measured, predicted=1.0, same_as=None, speedup=1.0, bound=True):
    return {
        "measured_ns": measured, "predicted_ns": predicted, "same_as": same_as, "default_speedup": speedup,
        "memory_bound": bound, "spread": 0.01, "default_speedup_interval": [speedup / 1.05, speedup * 1.05],
    }  # fmt: skip


def document(default_ns=100):
    timed = {
        "default": plan(default_ns, 110),
        "unfused": plan(400, 300, speedup=4),
        "tvm": plan(90, 200, speedup=0.9, bound=False),
        "op-count": plan(default_ns, 110, "default"),
    }
    case = {"operators": 20, "phases": {"extract": 1}, "peak_bytes": 1e8, "budget_exhausted": None}
    return {
        "format": results.FORMAT, "version": 1, "command": "", "failures": {}, "bandwidth": [], "onnx": [],
        "environment": {"processor": "", "cores": 1, "system": "", "threads": 1, "clock": "", "versions": {}},
        "workloads": [{"name": "a|b", "size": "memory", "noise": 0.02, "backend": "tvm", "notes": [], "plans": timed}],
        "optimizer": [case | {"name": "residual 20", "seconds": 2}, case | {"name": "residual 200", "seconds": 25}],
    }  # fmt: skip


def test_workloads_are_as_large_as_their_size_says():
    for each in BUILT_IN:
        nodes = each.build().function().operators
        largest = max(byte_size(node.type) for node in nodes)
        assert largest <= 2e6 if each.size == "cache" else largest >= 12e6, each


def test_the_generated_network_has_the_size_asked_for():
    assert len(as_program(networks.residual_network(400)).function().operators) == pytest.approx(400, abs=10)


@needs_tvm
def test_a_suite_is_timed_against_both_baselines(run, capsys):
    status, found = run("casts", "--size", "cache", "--match", "four")
    (workload,) = found["workloads"]
    timed = workload["plans"]
    assert (status, workload["rounds"]) == (0, 3 * plans.BUILDS)
    assert (timed["default"]["kernels"], timed["tvm"]["kernels"], timed["unfused"]["kernels"]) == (4, 5, 5)
    assert timed["tvm"]["traffic"] / timed["default"]["traffic"] == 37 / 20
    assert timed["traffic"]["same_as"] == "default"
    assert {"python", "apache-tvm", "numpy"} <= found["environment"]["versions"].keys()
    assert "| upcast_four_consumers |" in capsys.readouterr().out


@needs_tvm
def test_a_wrong_plan_is_not_timed(run, tmp_path, monkeypatch):
    wrong = as_program([*fan_out()[:3], fan_out()[3] * 1.01])
    monkeypatch.setattr(plans, "tvm_pipeline_plan", lambda program: wrong)
    status, found = run(saved(tmp_path))
    assert (status, found["workloads"]) == (1, [])
    assert "the tvm plan is wrong" in found["failures"]["in.relay (file)"]


def test_a_folder_with_one_bad_program(run, tmp_path):
    (folder := tmp_path / "programs").mkdir()
    onnx.save(onnx_model(), folder / "good.onnx")
    (folder / "bad.relay").write_text("def @main(")
    status, found = run(folder)
    assert (status, list(found["failures"])) == (2, ["bad.relay (file)"])
    assert {"default", "input", "op-count"} <= found["workloads"][0]["plans"].keys()


@needs_tvm
def test_bandwidth_is_a_share_of_the_best_reference(monkeypatch):
    monkeypatch.setattr(bandwidth, "_kernels", lambda count: {"scale": eqsat.var("x", (count,)) * 3})
    found = bandwidth.measured(plans.Bench(Machine(), partial(measure, seconds=0)), elements=1000)
    assert 1 in [each["share"] for each in found if each["reference"]]
    assert (found[-1]["name"], found[-1]["traffic"]) == ("scale", 8000)


def test_the_optimizer_is_timed_by_phase(run):
    status, found = run("optimizer", "--match", "expression")
    (case,) = found["optimizer"]
    assert (status, case["operators"]) == (0, 10)
    assert {"saturate", "extract"} <= case["phases"].keys()
    assert sys.platform != "linux" or case["peak_bytes"] > 1e7


@pytest.fixture
def cached_model(tmp_path, monkeypatch):
    """In place of the suite's models, one that needs no download."""
    text = """<ir_version: 8, opset_import: ["": 17]> g (float[n] x) => (float[n] y) { r = Relu(x) y = Relu(r) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "twice.onnx")
    monkeypatch.setenv("EQSAT_CACHE", str(tmp_path))
    monkeypatch.setattr(harness, "MODELS", {"twice": Model("twice", "", "", {"x": Input((64,), (3,))})})


def test_prices_are_held_against_probes_and_models_that_the_fit_has_not_seen(
    run, cached_model, monkeypatch, capsys
):
    monkeypatch.setattr(probes, "FAMILIES", {"resampling": probes.FAMILIES["resampling"]})
    fitted_to = []
    monkeypatch.setattr(prices, "fitted", lambda fit, times: fitted_to.append(times) or fitted(fit, times))
    status, found = run("prices")
    *kernels, model = found["prices"]
    assert (status, model["name"], len(kernels)) == (0, "twice", len(fitted_to[0]["resampling"]))
    assert [each["measured_ns"] for each in kernels] != fitted_to[0]["resampling"]
    assert all(each["predicted_ns"] != each["default_ns"] for each in kernels)
    assert f"| all kernels | {len(kernels)} |" in capsys.readouterr().out


def test_the_onnx_suite_shows_size_effort_and_latency(run, cached_model, capsys):
    status, found = run("onnx", "--peers", "--threads", 2)
    (model,) = found["onnx"]
    assert (status, model["tools"]["original"]["nodes"], model["tools"]["eqsat"]["nodes"]) == (0, 2, 1)
    assert [each["threads"] for each in model["latencies"]] == [1, 2]
    out = capsys.readouterr().out
    assert "| twice | 2 | 1 |" in out and "threads: 2" in out and "Optimizer time" in out
    assert "with --threads 2" in out


@pytest.mark.parametrize("wrong", ["onnxsim", "eqsat"])
def test_a_wrong_onnx_result_is_not_timed(wrong, run, cached_model, monkeypatch):
    def optimized(tool, source, target, options):
        model = onnx.load(source)
        model.graph.node[0].op_type = "Abs" if tool == wrong else "Relu"
        onnx.save(model, target)
        return {}

    monkeypatch.setattr(onnx_suite, "optimized", optimized)
    status, found = run("onnx", "--peers", "onnxsim")
    if wrong == "eqsat":
        assert (status, found["onnx"], list(found["failures"])) == (1, [], ["twice"])
    else:
        (model,) = found["onnx"]
        assert (list(model["failures"]), list(model["tools"])) == (["onnxsim"], ["original", "eqsat"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cast"], "did you mean 'casts'"),
        (["onnx", "--match", "nothing"], "no workload"),
        (["casts", "--match", "nothing"], "no workload"),
        (["."], "holds no .relay"),
        (["casts", "--clock", "cpu", "--threads", "2"], "needs --threads 1"),
        (["diff", "a.json", "b.json"], "cannot read a.json"),
    ],
)
def test_bad_usage(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert harness.main(arguments) == 2
    assert message in capsys.readouterr().err


def test_accuracy_by_hand():
    found = results.accuracy([plan(10, 11), plan(20, 30), plan(40, 30), plan(80, 80)])
    assert found == pytest.approx((4, 0.9**0.5, (0.1 + 0.25) / 2))
    assert results.accuracy([plan(10, 11)]) is None


def test_the_tables_count_a_shared_plan_once_and_show_the_worst_case():
    text = tables.markdown(document(), own_tables.sections(document()))
    assert "| a\\|b | 100 ns | 4.00 (3.81 to 4.20) | 0.90 (0.86 to 0.95) | = | 2% |" in text
    assert "lowest speedup is 0.900x, over tvm" in text
    assert "| memory, memory-bound | 2 | 1.000 | 17.5% |" in text and "| memory, all | 3 |" in text
    assert "residual 200 takes 12.5 times" in text


def test_geometric_means_by_hand():
    timed = [{"plans": {"rival": plan(1, speedup=speedup)}} for speedup in (1, 2, 4, 8)] + [{"plans": {}}]
    mean = results.mean_speedup(timed, "rival")
    assert (mean["default_speedup"], mean["workloads"]) == (pytest.approx(8**0.5), 4)
    assert mean["default_speedup_interval"] == pytest.approx([(8 / 1.05) ** 0.5, (8 * 1.05) ** 0.5])


@needs_plots
def test_plots(tmp_path):
    plots.draw(document(), tmp_path)
    own_plots.draw_optimizer(document(), tmp_path / "optimizer.png")
    starts = {path.name: path.read_bytes()[:4] for path in tmp_path.iterdir()}
    assert starts == dict.fromkeys(["predicted.png", "speedups.png", "optimizer.png"], b"\x89PNG")


@pytest.mark.parametrize(("ns", "verdict"), [(50, "2.00x | faster"), (103, "within noise"), (125, "slower")])
def test_two_runs_are_compared_with_their_noise(ns, verdict, tmp_path, capsys):
    new = document(ns)
    new["environment"]["threads"] = 2
    del new["workloads"][0]["plans"]["tvm"]
    for name, content in (("old", document()), ("new", new)):
        (tmp_path / name).write_text(json.dumps(content))
    assert harness.main(["diff", str(tmp_path / "old"), str(tmp_path / "new")]) == 0
    out, err = capsys.readouterr()
    assert verdict in next(line for line in out.splitlines() if "default" in line)
    assert "removed" in out and "differ in threads" in err


def test_a_damaged_results_file(tmp_path, capsys):
    (tmp_path / "a").write_text(json.dumps(document() | {"workloads": [{"name": "x"}]}))
    assert harness.main(["diff", str(tmp_path / "a"), str(tmp_path / "a")]) == 2
    assert "is damaged" in capsys.readouterr().err


def test_one_slow_build_does_not_decide_a_ratio():
    times = iter([130, *[100] * (3 * plans.BUILDS - 1)])  # of each build of a, b and the control

    def timer(subjects, control):
        timings = {name: Timing((subject(),) * 3) for name, subject in subjects.items()}
        return Measurement(timings, Timing((control(),) * 3))

    found = plans.pooled(["a", "b"], lambda name: partial(int, next(times)), timer)
    assert (found.speedup("a", "b").value, max(found.timings["a"].samples)) == (1, 130)
