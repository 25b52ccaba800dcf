"""The e-graph as people use it: `saturate`, its exports, `prove` and `why`."""

import json
import re
import shutil

import numpy as np
import onnx.parser
import pytest

import eqsat
from eqsat import ops
from eqsat.cli import main
from lowering.egraph.library import new_egraph


def clipped():
    return ops.clip(ops.transpose(ops.cast(eqsat.var("x", (1024, "batch"), "uint8"), "float32")), 0, 255)


def network():
    x = eqsat.var('an "odd" name\\', (2, 8, 6, 6), "int8")
    gamma = eqsat.const(np.linspace(1, 2, 8), "float32")
    wide = ops.relu(ops.cast(ops.max_pool2d(x, 2), "float32")) * 0.5 * 3
    parts = [ops.layer_norm(ops.transpose(wide, (0, 2, 3, 1)), gamma, gamma) + i for i in range(20)]
    return [ops.concatenate(parts), ops.clip(ops.clip(wide, 1, 50), 0, 9), ops.log2(wide) - ops.log(wide)]


def run_egglog(text):
    egraph = new_egraph()
    egraph.run_program(*egraph.parse_program(text))


def status_of(*arguments):
    with pytest.raises(SystemExit) as exit:
        main(list(map(str, arguments)))
    return exit.value.code


def model(body):
    return onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[n,4] x) => (float[n,4] y) {body}'
    )


@pytest.mark.parametrize("cost_model", ["traffic", "op-count", "tree", "roofline"])
def test_one_egraph_gives_what_optimize_gives_under_each_model(cost_model):
    saturated = eqsat.saturate(network())
    saturated.extract("width")
    assert saturated.extract(cost_model).program == eqsat.optimize(network(), cost_model=cost_model).program


def test_forms_of_a_value_come_cheapest_first_and_are_equal():
    program = clipped()
    forms = eqsat.saturate(program).forms(program.operands[0], 5, cost_model="width")
    assert [form.program.function().result.op.name for form in forms] == ["cast", "transpose"]
    assert forms[0].cost < forms[1].cost
    x = np.arange(2048, dtype="uint8").reshape(1024, 2)
    assert all(np.array_equal(eqsat.run(form.program, {"x": x})[0], x.T) for form in forms)


def test_an_onnx_value_goes_by_its_name():
    saturated = eqsat.saturate(model("{a = Relu(x) b = Relu(a) y = Neg(b)}"))
    assert {form.program.function().result.op.name for form in saturated.forms("b")} == {"nn.relu", "clip"}
    with pytest.raises(eqsat.EqsatError, match="no value 'c'"):
        saturated.forms("c")
    with pytest.raises(eqsat.EqsatError, match="no node of the program"):
        saturated.forms(clipped())


@pytest.mark.parametrize(
    "program", [clipped, network, lambda: model("{a = Relu(x) b = Softplus(a) y = Relu(b)}")]
)
def test_the_egglog_program_passes_in_stock_egglog(program, tmp_path):
    eqsat.saturate(program()).save(tmp_path / "g.egg", cost_model="op-count")
    text = (tmp_path / "g.egg").read_text()
    assert text.splitlines()[-1].startswith("(check (= ")
    run_egglog(text)


@pytest.mark.parametrize("line", [r"\(rewrite .*", r"\(inside_bounds .*"])
def test_the_egglog_program_needs_its_rules_and_facts(line, tmp_path):
    eqsat.save(clipped(), tmp_path / "in.relay")
    assert status_of("egraph", tmp_path / "in.relay", "-o", tmp_path / "g.egg") == 0
    with pytest.raises(Exception, match="Check failed"):
        run_egglog(re.sub(f"(?m)^{line}", "", (tmp_path / "g.egg").read_text()))


@pytest.mark.parametrize("program", [network, lambda: model("{a = Relu(x) b = Relu(a) y = Exp(b)}")])
def test_the_serialized_egraph_is_closed_and_priced(program, tmp_path):
    eqsat.saturate(program()).save(tmp_path / "g.json")
    document = json.loads((tmp_path / "g.json").read_text())
    nodes = document["nodes"]
    assert {child for node in nodes.values() for child in node["children"]} <= set(nodes)
    assert {*document["root_eclasses"], *document["class_data"]} == {
        node["eclass"] for node in nodes.values()
    }
    assert all(node["cost"] > 0 for node in nodes.values() if node["op"].startswith(("nn.relu", "exp")))


def test_a_small_egraph_is_drawn_and_a_large_one_refused(tmp_path):
    small = eqsat.saturate(clipped())
    small.save(tmp_path / "g.dot")
    assert (tmp_path / "g.dot").read_text().count("subgraph cluster_") == 4
    assert ("<svg" if shutil.which("dot") else "Graphviz") in small._repr_html_()
    x = eqsat.var("x", (4,))
    for _ in range(500):
        x = ops.sin(x)
    with pytest.raises(eqsat.EqsatError, match="a drawing at most"):
        eqsat.saturate(x).save(tmp_path / "large.dot")
    with pytest.raises(eqsat.EqsatError, match="ends in one of"):
        small.save(tmp_path / "g.txt")


def test_a_proof_gives_its_steps_in_order():
    other = ops.cast(ops.transpose(eqsat.var("x", (1024, "n"), "uint8")), "float32")
    proof = eqsat.prove(clipped(), other)
    assert proof
    assert [step.rule for step in proof.steps] == ["drop_clip_within_range", "move_before_cast"]
    assert proof.steps[0].after == proof.steps[1].before
    assert "bit for bit" in str(proof)


def test_a_proof_keeps_to_the_promises():
    x = eqsat.var("x", (8,))
    assert "up to rounding" in str(eqsat.prove(x * 3 * 5, x * 15))
    assert not eqsat.prove(x * 3 * 5, x * 15, exact=True)
    assert not eqsat.prove(ops.relu(x), x)
    assert eqsat.prove(ops.relu(x), x, input_ranges={"x": (1, 2)})
    with pytest.raises(eqsat.EqsatError, match="input 'x' is"):
        eqsat.prove(x, eqsat.var("x", (9,)))


def test_an_optimized_program_is_proved_equal_to_its_input():
    x, w = eqsat.var("x", (4, 80)), eqsat.const(np.random.default_rng(0).normal(size=(80, 80)), "float32")
    program = [ops.dense(x, w) * 0.3, ops.relu(ops.relu(x))]
    assert eqsat.prove(program, eqsat.optimize(program, cost_model="op-count").program)


def test_the_command_exits_1_for_what_it_cannot_prove(tmp_path, capsys):
    x = eqsat.var("x", (8,))
    for name, program in {"a": ops.negative(-x), "b": x, "c": -x}.items():
        eqsat.save(program, tmp_path / f"{name}.relay")
    assert status_of("prove", tmp_path / "a.relay", tmp_path / "b.relay") == 0
    assert "cancel_negations: Two negations cancel." in capsys.readouterr().out
    assert status_of("prove", tmp_path / "a.relay", tmp_path / "c.relay") == 1
    assert "no claim that the programs differ" in capsys.readouterr().out


def outcomes(program, rule, **options):
    return [
        (trace.outcome, trace.reason) for trace in eqsat.optimize(program, why=rule, **options).report.why
    ]


def test_why_tells_each_outcome():
    x = eqsat.var("x", (64, 64))
    assert outcomes(clipped(), "drop_clip_within_range")[0][0] == "used"
    assert outcomes(ops.clip(x, 0, 1), "drop_clip_within_range") == [
        ("declined", "a value can lie outside the bounds")
    ]
    assert outcomes(x + x * x, "factor_gated_sum") == [("held back", "the gate is as large as the data")]
    assert outcomes(-x, "merge_clips") == [("no match", "no node has its pattern")]
    assert "it is off" in outcomes(x * 2 * 3, "combine_scales", exact=True)[0][1]


def test_why_says_by_how_much_a_form_lost(tmp_path, capsys):
    x, gamma = eqsat.var("x", (64, 64)), eqsat.var("gamma", (64,))
    norm = ops.layer_norm(x, gamma, gamma)
    result = eqsat.optimize(norm, cost_model="traffic", why=["decompose_norm"])
    apart = eqsat.optimize(norm, cost_model="traffic", decompose=["nn.layer_norm"])
    assert result.report.why[0].outcome == "lost"
    # One more pass over the tensor at least, and no more than when the whole norm is forbidden.
    assert (
        2 * 4 * 64 * 64
        <= result.report.why[0].extra_cost
        <= apart.report.after.cost - result.report.after.cost
    )
    (tmp_path / "report.json").write_text(result.report.to_json())
    assert status_of("show", tmp_path / "report.json") == 0
    assert "lost by" in capsys.readouterr().out
