"""`eqsat bench` on programs, cost models and rules of the user's own."""

import csv
import json
import shutil
import sys
from pathlib import Path

import onnx
import pytest
from cost_samples import MODEL_FILE, onnx_model, saved, status_of

from eqsat.bench import plans, plots
from eqsat.cli import bench

PROGRAMS = """
import eqsat
x = eqsat.var("x", (8, 8))
programs = {"=sum": abs(-x), "broken": lambda: x[9]}
"""
WRONG_RULE = """
import eqsat

@eqsat.rule("abs(x)", exact=True)
def drop_abs(x):
    return x
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Without TVM, charts or much effort. It gives the status and the results."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "tvm", None)
    monkeypatch.setattr(plots, "draw", lambda results, folder: None)
    monkeypatch.setattr(bench, "installed_peers", lambda: ["onnxsim", "onnxslim"])

    def run(*arguments):
        status = status_of("bench", *arguments, "--seconds", 0, "--rounds", 2, "--cost-models", "traffic")
        results = Path("bench-results/results.json")
        return status, json.loads(results.read_text()) if results.exists() else None

    return run


def test_a_folder_of_programs_and_a_cost_model(run, tmp_path, capsys):
    saved(tmp_path)
    Path("many.py").write_text(PROGRAMS)
    Path("mine.py").write_text(MODEL_FILE)
    status, found = run(".", "--cost-model", "mine.py:Writes")
    assert (status, [each["name"] for each in found["workloads"]]) == (2, ["in.relay", "many.py:=sum"])
    assert "many.py:4: the index 9 is out of range" in found["failures"]["many.py:broken (file)"]
    assert list(found["geometric_means"]["file, timed in numpy"]) == ["unfused", "traffic", "Writes"]
    out, err = capsys.readouterr()
    assert "[3/3] many.py:broken" in err and "| geometric mean |" in out and "fuses nothing" in out
    assert Path("bench-results/results.md").read_text() == out
    lines = list(csv.DictReader(Path("bench-results/results.csv").read_text().splitlines()))
    assert [line["workload"] for line in lines[-2:]] == ["geometric mean", "many.py:broken (file)"]
    assert float(lines[1]["default_speedup_low"]) <= float(lines[1]["default_speedup"])


def test_the_plan_of_a_wrong_rule_is_not_timed(run):
    Path("many.py").write_text(PROGRAMS)
    Path("wrong.py").write_text(WRONG_RULE)
    status, found = run("many.py", "--match", "sum", "--rules", "wrong.py")
    assert (status, found["workloads"]) == (1, [])
    assert "the default plan is wrong" in found["failures"]["many.py:=sum (file)"]


def test_a_peer_is_timed_unless_its_result_is_wrong(run, monkeypatch):
    def optimized(peer, source, target, options):
        model = onnx.load(shutil.copy(source, target))
        if peer == "onnxslim":
            model.graph.node[-1].op_type = "Cos"
        onnx.save(model, target)

    monkeypatch.setattr(plans, "optimized", optimized)
    onnx.save(onnx_model(), "net.onnx")
    status, found = run("net.onnx")
    (workload,) = found["workloads"]
    assert (status, list(workload["plans"])) == (0, ["default", "input", "traffic", "onnxsim"])
    assert "onnxslim is left out: its result is wrong" in workload["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cast"], "did you mean 'casts'"),
        (["--match", "nothing"], "no program has"),
        (["--size", "cach"], "did you mean 'cache'"),
        (["--cost-model", "trafic"], "did you mean 'traffic'"),
        (["--cost-model", "absent.py:Model"], "no such file"),
        (["--rules", "absent.py"], "cannot load rules from absent.py"),
        (["--rules", "rules.txt"], "its name must end in .py"),
        (["--skip-rule", "nothing"], "unknown rule"),
        (["--peers", "onnxscript"], "is not installed"),
    ],
)
def test_bad_usage_is_refused_before_anything_is_timed(arguments, message, run, capsys):
    assert run(*arguments) == (2, None)
    assert message in capsys.readouterr().err
