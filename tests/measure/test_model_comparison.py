"""`eqsat.compare` and `eqsat compare`."""

import csv
import io
import json
import math
import re
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from cost_samples import (
    BUILT_IN,
    MODEL_FILE,
    Writes,
    fan_out,
    needs_plots,
    needs_tvm,
    onnx_model,
    saved,
    status_of,
)

import eqsat
from eqsat import EqsatError, ops, var
from eqsat.measure.comparison import clock
from eqsat.measure.timing import Measurement, Timing
from eqsat.search import pipeline
from eqsat.targets.native import Native


@pytest.fixture(scope="module")
def comparison():
    return eqsat.compare(fan_out())


@pytest.fixture
def few_rounds(monkeypatch):
    monkeypatch.setattr(clock, "_SECONDS_A_PLAN", 0)


def test_each_row_is_what_optimize_gives(comparison):
    assert [row.name for row in comparison.rows] == BUILT_IN
    for row in comparison.rows:
        result = eqsat.optimize(fan_out(), cost_model=row.name)
        after = result.report.after
        assert row.program == result.program
        assert (row.operators, row.kernels, row.traffic) == (after.operators, after.kernels, after.traffic)
        assert (row.prices[row.name], row.gap) == (after.cost, result.report.gap)


def test_every_model_prices_its_own_choice_lowest(comparison):
    for name in BUILT_IN:
        assert comparison[name].prices[name] == min(row.prices[name] for row in comparison.all_rows)
    shared, copied = comparison["op-count"], comparison["traffic"]
    assert (shared.casts_duplicated, copied.casts_duplicated) == (0, 3)
    assert (shared.prices["traffic"], copied.prices["op-count"]) == (37_000, 8)
    assert (shared.same_as, copied.same_as) == ("input", "fusion")


def test_there_is_one_saturation(monkeypatch):
    calls, saturate = [], pipeline.saturate
    monkeypatch.setattr(pipeline, "saturate", lambda *a, **k: calls.append(a) or saturate(*a, **k))
    eqsat.compare(fan_out())
    assert len(calls) == 1


def test_options_reach_the_optimizer():
    x = ops.exp(ops.stop_fusion(ops.relu(var("x", (8,)))))
    assert eqsat.compare(x)["traffic"].kernels == 2
    greedy = eqsat.compare(x, drop_barriers=True, extractor="greedy")
    assert (greedy.extractor, greedy["traffic"].kernels, greedy["traffic"].gap) == ("greedy", 1, None)
    with pytest.warns(UserWarning, match="budget of iterations ran out"):
        eqsat.compare(fan_out(), max_iterations=0)


def test_models_can_be_chosen_and_added():
    def names(**options):
        return [row.name for row in eqsat.compare(fan_out(), **options).rows]

    assert names(cost_models=["traffic", Writes, Writes()]) == ["traffic", "Writes", "Writes 2"]
    assert names(cost_models="tree") == ["tree"]
    assert names(cost_model=Writes) == [*BUILT_IN, "Writes"]
    assert names(cost_model="tree") == BUILT_IN


def test_a_model_regroups_kernels_that_it_does_not_allow():
    class Alone(Writes):
        def fuse(self, node, operands):
            return None if any(operands) else "alone"

    result = eqsat.compare(fan_out(), cost_models=["traffic", Alone])
    assert result["traffic"].prices["Alone"] == 8 * 4000


def test_a_plan_that_a_model_cannot_run_has_no_price_in_json():
    class NoClips(eqsat.CostModel):
        def cost(self, kernel):
            return math.inf if any(node.name == "clip" for node in kernel.nodes) else 1

    result = eqsat.compare(ops.clip(-var("x", (8,), "uint8"), 0, 255), cost_models=["traffic", NoClips])
    assert result.input.prices["NoClips"] == math.inf
    assert json.loads(result.to_json())["input"]["prices"] == {"traffic": 16, "NoClips": None}


def test_text_json_and_csv_agree(comparison):
    document = json.loads(comparison.to_json())
    assert (document["format"], document["version"], document["measurement"]) == ("eqsat-comparison", 1, None)
    lines = list(csv.DictReader(io.StringIO(comparison.to_csv())))
    for line, row in zip(lines, [document["input"], *document["rows"]], strict=True):
        assert (line["name"], int(line["traffic"])) == (row["name"], row["traffic"])
        assert float(line["price_roofline"]) == row["prices"]["roofline"]
    assert str(comparison).splitlines()[1].split() == ["input", "5", "5", "0", "37", "kB"]


class Hostile(Writes):
    name = '=A1,"$\\x$"<b>'


def test_a_name_stays_text_in_csv():
    _, _, line = csv.reader(io.StringIO(eqsat.compare(fan_out(), cost_models=Hostile).to_csv()))
    assert line[0] == "'" + Hostile.name


@needs_plots
def test_a_name_stays_text_in_the_chart(tmp_path):
    eqsat.compare(fan_out(), cost_models=["traffic", Hostile]).save(tmp_path / "chart.svg")
    texts = [element.text for element in ElementTree.parse(tmp_path / "chart.svg").iterfind(".//{*}text")]
    assert Hostile.name in texts and "1.85" in texts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost_models": []}, "is empty"),
        ({"cost_models": ["trafic"]}, "did you mean"),
        ({"threads": 0}, "threads"),
        ({"inputs": {}}, "only with measure"),
        ({"exatc": True}, "did you mean 'exact'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(EqsatError, match=message):
        eqsat.compare(fan_out(), **options)


def test_the_command_prints_and_writes(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(MODEL_FILE)
    models = f"op-count,{tmp_path / 'mine.py'}:Writes"
    outputs = ["-o", tmp_path / "a.json", "-o", tmp_path / "a.csv"]
    assert (
        status_of("compare", saved(tmp_path), "--cost-models", models, "--extractor", "greedy", *outputs) == 0
    )
    out = capsys.readouterr().out
    assert "casts duplicated" in out and "priced by" in out and "extractor: greedy" in out
    assert [row["name"] for row in json.loads((tmp_path / "a.json").read_text())["rows"]] == [
        "op-count",
        "Writes",
    ]
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 4


@pytest.mark.parametrize(
    ("flags", "missing", "message"),
    [
        (["-o", "a.txt"], None, "must end in"),
        (["-o", "absent/a.csv"], None, "folder does not exist"),
        (["-o", "a.svg"], "matplotlib", "eqsat[plot]"),
        (["--measure"], "tvm", "eqsat[tvm]"),
    ],
)
def test_the_command_refuses_before_it_writes(flags, missing, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if missing:
        monkeypatch.setitem(sys.modules, missing, None)
    assert status_of("compare", saved(tmp_path), "-o", "a.json", *flags) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "a.json").exists()


@needs_tvm
def test_measuring_times_each_distinct_plan_once(few_rounds):
    result = eqsat.compare(fan_out("n"), measure=True)
    assert (result.measurement["backend"], result.input.speedup) == ("tvm", 1)
    assert result["op-count"].measured_ns == result.input.measured_ns > 0
    assert result["traffic"].measured_ns == result["fusion"].measured_ns > 0
    assert "A/A noise" in str(result)
    with pytest.raises(EqsatError, match="input 'x' must be int8"):
        eqsat.compare(fan_out(), measure=True, inputs={"x": np.ones(3)})


def test_an_onnx_model_is_measured_in_onnx_runtime(few_rounds):
    result = eqsat.compare(onnx_model(), measure=True, typical_shape={"x": [2, 8, 6, 6]})
    assert [row.name for row in result.rows] == [*BUILT_IN, "onnxruntime"]
    assert result.measurement["backend"] == "onnxruntime"
    assert (result.input.prices["op-count"], result["op-count"].prices["op-count"]) == (3, 2)
    assert all(row.measured_ns > 0 for row in result.all_rows)


def test_an_onnx_plan_has_one_price_whoever_grouped_it():
    result = eqsat.compare(onnx_model())
    assert result["onnxruntime"].prices["onnxruntime"] == eqsat.optimize(onnx_model()).report.after.cost
    twins = [row for row in result.rows if row.same_as]
    assert twins and all(row.prices == pytest.approx(result[row.same_as].prices) for row in twins)


def test_regret_is_against_the_judge_s_best_plan(comparison):
    assert (comparison.judge, comparison["roofline"].regret) == ("roofline", 1)
    by_traffic = eqsat.compare(fan_out(), cost_models=["op-count", "traffic"], judge="traffic")
    assert [row.regret for row in by_traffic.all_rows] == [37 / 20, 37 / 20, 1]
    assert str(by_traffic).split("\n\n")[-1].splitlines()[:3] == [
        "the plans of op-count and traffic share 0 kernels",
        "only op-count has:",
        "  cast(int8[1000]) -> float32[1000]",
    ]
    assert "traffic prices the plan of op-count at 37,000, 1.85x its own 20,000" in str(by_traffic)
    assert comparison.difference("fusion", "traffic") == "fusion and traffic choose the same plan"


def test_many_programs_give_a_geometric_mean():
    programs = {"fan": fan_out(), "plain": var("x", (8,)) + 1, "bad": "text"}
    with pytest.warns(UserWarning, match="bad is left out: expected a program"):
        survey = eqsat.compare_all(programs, cost_models=["traffic", "op-count"])
    assert survey.regret == pytest.approx({"input": 1.85**0.5, "traffic": 1, "op-count": 1.85**0.5})
    assert "geometric mean  1.36x    1.00x     1.36x" in str(survey)
    document = json.loads(survey.to_json())
    assert (document["format"], document["version"], list(document["failures"])) == (
        "eqsat-survey",
        1,
        ["bad"],
    )
    assert [line["program"] for line in csv.DictReader(io.StringIO(survey.to_csv()))] == ["fan"] * 3 + [
        "plain"
    ] * 3
    with pytest.raises(EqsatError, match="the judge 'tre' is not among"):
        eqsat.compare_all(programs, judge="tre")


@needs_plots
def test_the_command_goes_on_past_a_program_that_fails(tmp_path, capsys):
    saved(tmp_path)
    (tmp_path / "bad.relay").write_text("def @main(")
    assert status_of("compare", tmp_path, "--cost-models", "traffic,tree", "-o", tmp_path / "a.svg") == 2
    out, err = capsys.readouterr()
    assert "geometric mean" in out and "bad.relay is left out" in err
    assert "in.relay" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize(
    ("time", "control", "regret", "note"),
    [
        (50, 100, 2, None),
        (98, 105, 1, "the plans of input and traffic cannot be told apart"),
        (80, 140, 1, "too noisy to rank close plans: one plan differs from itself by up to 40%"),
    ],
)
def test_the_clock_ranks_only_plans_that_it_can_tell_apart(time, control, regret, note, monkeypatch):
    timings = {"input": Timing((100,) * 9), "traffic": Timing((time,) * 9)}
    monkeypatch.setattr(clock, "timed", lambda *arguments: Measurement(timings, Timing((control,) * 9)))
    monkeypatch.setattr(Native, "expect_timeable", lambda self: None)
    result = eqsat.compare(fan_out(), cost_models=["traffic"], measure=True)
    assert (result.judge, result.input.regret, result["traffic"].regret) == (None, regret, 1)
    assert result["traffic"].speedup_interval == (100 / time, 100 / time)
    assert note in str(result) if note else "told apart" not in str(result)


def _on_exp(price):
    class Odd(eqsat.CostModel):
        def cost(self, kernel):
            return price() if any(node.name == "exp" for node in kernel.nodes) else 1

    return Odd


@pytest.mark.parametrize("call", [eqsat.optimize, eqsat.compare])
@pytest.mark.parametrize(
    ("price", "message"),
    [
        (
            lambda: math.inf,
            "no way to compute the result of exp, float32[8]; it gave an infinite cost to:\n  exp(",
        ),
        (lambda: math.nan, "Odd gave nan for exp(float32[8]) -> float32[8]"),
        (lambda: -1, "Odd gave -1 for exp("),
        (lambda: None, "Odd gave None for exp("),
        (lambda: 1 / 0, "Odd failed on exp(float32[8]) -> float32[8]: test_model_comparison.py:"),
    ],
)
def test_a_model_s_mistake_names_the_kernel(call, price, message):
    with pytest.raises(EqsatError, match=re.escape(message)):
        call(ops.exp(ops.tanh(var("x", (8,)))) + 1, cost_model=_on_exp(price))
