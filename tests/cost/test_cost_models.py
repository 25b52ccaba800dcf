"""What each model prefers, and how models are named."""

import json

import pytest
from cost_samples import BUILT_IN, MODEL_FILE, Writes, fan_out, onnx_model, saved, status_of

import eqsat
from eqsat import EqsatError, ops, var
from eqsat.check import compare_programs
from lowering.ir.program import as_program


def after(program, model, **options):
    return eqsat.optimize(program, cost_model=model, **options).report.after


@pytest.mark.parametrize("model", BUILT_IN)
def test_every_model_keeps_values_and_never_costs_more(model):
    x = ops.clip(ops.transpose(ops.cast(var("x", (6, 5), "uint8"), "float32")), 0, 255)
    program = as_program([x * 2 + x, ops.sum(x, 1)])
    result = eqsat.optimize(program, cost_model=model)
    assert result.report.cost_model == model
    assert result.report.after.cost <= result.report.before.cost
    assert "clip" not in result.report.after.operator_counts
    assert compare_programs(program, result.program, most_trials=8).differences == ()


@pytest.mark.parametrize(
    ("model", "cost", "casts"),
    [
        ("op-count", 5, 1),
        ("tree", 9, 1),  # x * x reaches the cast twice
        ("width", 37_000, 1),
        ("fusion", 4, 4),
        ("traffic", 20_000, 4),
    ],
)
def test_prices_of_a_shared_upcast(model, cost, casts):
    figures = after(fan_out(), model)
    assert (figures.cost, figures.operator_counts["cast"]) == (cost, casts)


@pytest.mark.parametrize("model", ["op-count", "tree", "width"])
def test_a_choice_made_without_fusion_is_grouped_afterwards(model):
    assert after(ops.exp(ops.relu(var("x", (64,)) + 1)), model).kernels == 1


def test_fusion_ignores_widths():
    x = ops.cast(var("x", (1000,), "int32"), "int8")
    outputs = [x + 1, abs(x), ops.relu(x)]
    assert (after(outputs, "fusion").kernels, after(outputs, "traffic").kernels) == (3, 4)


def test_tree_counts_every_path_to_a_result():
    y = ops.exp(var("x", (4,)))
    z = ops.stop_fusion(ops.tanh(y) * y)
    assert after([y, z, ops.sin(z)], "tree").cost == 1 + 4 + 5


def test_a_tree_too_large_for_a_float_is_chosen_and_reported():
    x = var("x", (4,))
    for _ in range(1100):
        x = ops.power(x, x)
    report = eqsat.optimize(ops.copy(x), cost_model="tree").report
    assert report.after.operator_counts == {"power": 1100}
    assert json.loads(report.to_json())["after"]["cost"] == 1e300


def test_the_default_depends_on_the_format():
    assert eqsat.optimize(fan_out()).report.cost_model == "roofline"
    assert eqsat.optimize(onnx_model()).report.cost_model == "onnxruntime"


def test_op_count_counts_the_nodes_of_an_onnx_model():
    result = eqsat.optimize(onnx_model(), cost_model="op-count")
    assert result.report.after.cost == len(result.to_onnx().graph.node) == 2


@pytest.mark.parametrize("model", [Writes, Writes(), "cost_samples:Writes"])
def test_a_users_model_goes_where_a_name_does(model):
    report = eqsat.optimize(fan_out(), cost_model=model).report
    assert (report.cost_model, report.after.cost) == ("Writes", 16_000)


def test_a_users_model_from_a_file(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(MODEL_FILE)
    assert status_of("optimize", saved(tmp_path), "--cost-model", f"{tmp_path / 'mine.py'}:Writes") == 0
    assert "cost model: Writes" in capsys.readouterr().err


class NeedsArguments(Writes):
    def __init__(self, rate):
        self.rate = rate


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("trafic", "did you mean 'traffic'"),
        ("onnxruntime", "only to ONNX"),
        ("mine.py", "name the class too"),
        ("absent.py:Model", "no such file"),
        ("mine.py:Write", "did you mean 'Writes'"),
        ("mine.py:eqsat", "a subclass or an instance"),
        ("broken.py:Model", "broken.py: SyntaxError"),
        ("no_such_module:Model", "No module named"),
        (3, "a subclass or an instance"),
        (eqsat.CostModel, "no method cost"),
        (NeedsArguments, "pass an instance"),
    ],
)
def test_a_bad_model_is_explained(model, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MODEL_FILE)
    (tmp_path / "broken.py").write_text("class")
    with pytest.raises(EqsatError, match=message):
        eqsat.optimize(fan_out(), cost_model=model)
