"""What version 0.1.0 offered still works, and the files beside this one, which it wrote, still open.

These tests use only the public interface, so no change to the code's layout is a reason to edit them.
"""

import inspect
import json
import math
import re
import runpy
import sys
import tomllib
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import eqsat

HERE = Path(__file__).parent
SURFACE = tomllib.loads((HERE / "surface.toml").read_text())
SMALL, PROFILE = HERE / "small.relay", HERE / "profile.json"
MODEL = """<ir_version: 8, opset_import: ["": 17]>
    g (float[n,m] x) => (float[n,m] y) {r=Relu(x) s=Relu(r) y=Neg(s)}"""


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Gives what `eqsat ...` or `python -m benchmarks ...` prints, once it has succeeded."""
    monkeypatch.chdir(tmp_path)

    def run(program, *arguments):
        monkeypatch.setattr(sys, "argv", [program, *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            if program == "eqsat":
                entry_points(group="console_scripts")["eqsat"].load()(sys.argv[1:])
            else:
                runpy.run_module(program, run_name="__main__")
        printed = capsys.readouterr()
        assert not exit.value.code, printed.err
        return printed.out

    return run


@pytest.mark.parametrize(("module", "names"), [(eqsat, "names"), (eqsat.ops, "operators")])
def test_names(module, names):
    present = {name for name in module.__all__ if hasattr(module, name)}
    assert set(SURFACE[names].split()) - present == set()


@pytest.mark.parametrize("function", SURFACE["parameters"])
def test_parameters_keep_their_names_and_order(function):
    released = SURFACE["parameters"][function].split()
    assert [
        name for name in inspect.signature(getattr(eqsat, function)).parameters if name in released
    ] == released


@pytest.mark.parametrize("command", [*SURFACE["commands"], "benchmarks"])
def test_flags(command, run):
    text = run("benchmarks", "--help") if command == "benchmarks" else run("eqsat", command, "--help")
    released = (SURFACE["commands"] | {"benchmarks": SURFACE["benchmarks"]})[command].split()
    assert set(released) - set(re.findall(r"--?[a-z][\w-]*", text)) == set()


def test_each_rule_can_be_skipped(run):
    rules = SURFACE["rules"].split()
    run("eqsat", "optimize", SMALL, "--report", "report.json", *(f"--skip-rule={name}" for name in rules))
    assert [
        rule for rule in json.loads(Path("report.json").read_text())["rules"] if rule["name"] in rules
    ] == []
    assert "clip(" in str(eqsat.optimize(eqsat.load(SMALL), skip_rules=rules).program)
    assert "clip(" not in str(eqsat.optimize(eqsat.load(SMALL)).program)


def test_options():
    result = eqsat.optimize(
        eqsat.load(SMALL), cost_model="roofline", profile=PROFILE, extractor="local-search", exact=True,
        assume_finite=True, input_ranges={"x": (0, 9)}, drop_barriers=True, skip_rules=[], rules=[],
        mode="training", decompose=["nn.layer_norm"], keep=["nn.batch_norm"], layouts={"nn.conv2d": ["NHWC"]},
        op_kinds={"cast": "opaque"}, functions=["main"], max_nodes=999, max_iterations=99, time_limit=99,
    )  # fmt: skip
    assert [array.tolist() for array in eqsat.run(result.program, {"x": np.ones((64, 64), "uint8")})] == [
        [64] * 64,
        [1] * 64,
    ]
    assert result.report.after.cost <= result.report.before.cost


def test_options_for_onnx():
    result = eqsat.optimize(
        onnx.parser.parse_model(MODEL), profile=PROFILE, measure=False, threads=1, typical_shape={"x": (2, 3)},
        fix_shape={"x": (2, 3)}, outputs=["s"], opset=18, freeze_initializers=True, fold_limit=100,
        custom_op_library=None,
    )  # fmt: skip
    model = result.to_onnx()
    assert (model.opset_import[0].version, [value.name for value in model.graph.output]) == (18, ["s"])


def test_commands(run):
    run("eqsat", "optimize", SMALL, "-o", "out.relay", "--fused", "--check", "--report", "report.html")
    assert "agree" in run("eqsat", "verify", SMALL, "out.relay")
    assert "output1: float32[64]" in run("eqsat", "run", "out.relay")
    assert "digraph" in run("eqsat", "show", "out.relay")
    assert "drop_clip_within_range" in run("eqsat", "rules")


@pytest.mark.parametrize("saved_again", [False, True])
def test_relay_text(saved_again, tmp_path):
    def loaded(name):
        program = eqsat.load(HERE / name)
        if saved_again:
            eqsat.save(program, tmp_path / name, fused=True)
        return eqsat.load(tmp_path / name) if saved_again else program

    dense, total = eqsat.run(loaded("fused.relay"), {"input:0": np.ones((1, 4), "uint8")})
    assert (dense.tolist(), total.tolist()) == ([[7, 23]], [4])
    inputs = {"h": np.float16([-1, 2]), "d": np.float64([-1, math.inf]), "type": np.float32([-1, math.inf])}
    expected = [
        [-1, 2], [-1, math.inf], [math.nan, math.inf], [-1, np.finfo("float32").max], [5e-324, 1e300],
        -(2**63), 5e-324, [0, 0],
    ]  # fmt: skip
    program = loaded("spellings.relay")
    np.testing.assert_equal([array.tolist() for array in eqsat.run(program, inputs)], expected)
    assert eqsat.run(program, {"0": 3}, function="other") == [-3]


def missing(released, today, place="file"):
    """The fields that today's document lacks, or holds as another type. Counts by operator may come and go."""
    if isinstance(released, dict) and isinstance(today, dict):
        keys = released.keys() - {"operator_counts", "seconds"}
        return [f"{place}.{key}" for key in released.keys() - today.keys()] + [
            field
            for key in keys & today.keys()
            for field in missing(released[key], today[key], f"{place}.{key}")
        ]
    if isinstance(released, list) and isinstance(today, list):
        return missing(released[0], today[0], place) if released and today else []
    types = {float if type(value) is int else type(value) for value in (released, today) if value is not None}
    return [place] * (len(types) > 1)


def expect_same_format(name):
    released, today = (json.loads(path.read_text()) for path in (HERE / name, Path(name)))
    assert (today["format"], today["version"]) == (released["format"], 1)
    assert missing(released, today) == []


def test_report(run):
    assert "drop_clip_within_range x1" in run("eqsat", "show", HERE / "report.json")
    run("eqsat", "show", HERE / "report.json", "-o", "page.html")
    assert "drop_clip_within_range" in Path("page.html").read_text()
    run("eqsat", "optimize", SMALL, "--cost-model", "traffic", "--report", "report.json")
    expect_same_format("report.json")


def test_profile_changes_the_prices():
    for program in (eqsat.load(SMALL), onnx.parser.parse_model(MODEL)):
        default, measured = (eqsat.optimize(program, profile=each).report for each in (None, PROFILE))
        assert 0 < measured.before.cost != default.before.cost


def test_comparison(run):
    """Only people's own scripts read one, so it is the writer that must keep the fields."""
    run("eqsat", "compare", SMALL, "-o", "comparison.json")
    expect_same_format("comparison.json")


def test_benchmark_results(run):
    printed = run("benchmarks", "diff", HERE / "benchmarks.json", HERE / "benchmarks.json")
    assert "small" in printed
    assert "optimizer: residual 20" in printed
