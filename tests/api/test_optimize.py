"""What `optimize` promises, through the public interface."""

import gc
import json
import subprocess
import sys

import numpy as np
import pytest

import eqsat
from eqsat import ops
from eqsat.check import compare_programs
from lowering.formats.relay import write_relay
from lowering.ops import negative

BOTH_MODELS = pytest.mark.parametrize("cost_model", ["traffic", "roofline"])


def optimized(expression, **options):
    """The result, once its values are checked."""
    result = eqsat.optimize(expression, **options)
    promises = {name: options[name] for name in ("input_ranges", "assume_finite") if name in options}
    assert compare_programs(result.before, result.program, most_trials=8, **promises).differences == ()
    return result


def kernels(result, function=None):
    return [" ".join(node.op.name for node in kernel) for kernel in result.program.function(function).kernels]


def residual(blocks):
    x = eqsat.var("x", (1, 8, 16, 16), "int8")
    for i in range(blocks):
        y = ops.conv2d(x, eqsat.var(f"w{i}", (8, 8, 1, 1), "int8"), out_dtype="int32")
        x = ops.cast(ops.clip((ops.relu(y) >> 4) + ops.cast(x, "int32"), -127, 127), "int8")
    return x


@BOTH_MODELS
def test_the_clip_goes_and_the_transpose_moves_bytes(cost_model):
    x = eqsat.var("x", (32, "width"), "uint8")
    result = optimized(ops.clip(ops.transpose(ops.cast(x, "float32")), 0, 255), cost_model=cost_model)
    assert kernels(result) == ["transpose cast"]
    assert {rule.name for rule in result.report.rules} == {"drop_clip_within_range", "move_before_cast"}


@BOTH_MODELS
def test_an_upcast_is_duplicated_and_the_copies_survive(cost_model):
    wide = ops.cast(eqsat.var("x", (512, 512), "int8"), "float32")
    result = optimized([wide + 1, wide * 3, -wide], cost_model=cost_model)
    assert [kernel.split()[0] for kernel in kernels(result)] == ["cast"] * 3
    assert (
        write_relay(result.program).count("cast(")
        == write_relay(result.program, fused=True).count("cast(")
        == 3
    )
    (duplicate,) = result.report.duplicates
    assert (duplicate.operator, duplicate.copies) == ("cast", 3)
    assert (
        duplicate.bytes_saved == result.report.before.traffic - result.report.after.traffic == 14 * 512 * 512
    )


@BOTH_MODELS
def test_a_large_downcast_stays_shared(cost_model):
    narrow = ops.cast(eqsat.var("x", (512, 512), "float32"), "int8")
    result = optimized([narrow + 1, narrow * 3, -narrow], cost_model=cost_model)
    assert sorted(kernels(result)) == ["add", "cast", "multiply", "negative"]


def test_a_value_is_stored_narrow_though_the_input_has_no_such_cast():
    x, w = eqsat.var("x", (64, 64), "int32"), eqsat.var("w", (64, 64), "int32")
    small = ops.clip(ops.dense(x, w), 0, 100)
    result = optimized([ops.sum(small, 0), ops.sum(small, 1)], cost_model="traffic")
    assert result.program.function().kernels[0][-1].dtype == "int8"


def test_promises_remove_clips_and_are_reported():
    x = eqsat.var("x", (8,), "float32")
    assert kernels(optimized(ops.clip(x * 2, 0, 2))) == ["multiply clip"]
    result = optimized(ops.clip(x * 2, 0, 2), input_ranges={"x": (0, 1)})
    assert kernels(result) == ["multiply"]
    assert result.report.promises == {"input_ranges": {"x": [0, 1]}}
    limits = ops.clip(ops.cast(x, "float16"), -65504, 65504)
    assert kernels(optimized(limits)) == ["cast clip"]
    assert kernels(optimized(limits, assume_finite=True)) == ["cast"]


def test_a_promise_about_main_does_not_reach_a_function_that_it_calls():
    program = eqsat.parse("""
        def @inner(%x: Tensor[(4), float32]) { clip(%x, a_min=0f, a_max=1f) }
        def @main(%x: Tensor[(4), float32]) { @inner(multiply(%x, 9f)) }""")
    assert kernels(optimized(program, input_ranges={"x": (0, 1)}), "inner") == ["clip"]


def test_rounding_cannot_widen_a_range_that_a_dropped_clip_relied_on():
    x = eqsat.var("x", (4,), "float32")
    for a, b in np.random.default_rng(0).uniform(0.1, 3, (30, 2)).astype("float32"):
        top = np.float32(7) * a * b
        program = eqsat.optimize(ops.clip(x * a * b, 0, float(top)), input_ranges={"x": (0, 7)}).program
        assert eqsat.run(program, {"x": np.full(4, 7, "float32")})[0].max() <= top


def test_exact_keeps_the_sign_of_zero():
    y = 1 / (eqsat.var("x", (2,), "float32") + 0)
    assert kernels(eqsat.optimize(y)) == ["divide"]
    assert kernels(eqsat.optimize(y, exact=True)) == ["add divide"]


def test_a_skipped_rule_does_not_fire():
    y = ops.clip(ops.cast(eqsat.var("x", (8,), "int8"), "int32"), -128, 127)
    assert kernels(optimized(y)) == ["cast"]
    assert "clip" in kernels(optimized(y, skip_rules=["drop_clip_within_range"]))[0]


def test_barriers_stop_kernels_and_rewrites_but_not_ranges():
    x = eqsat.var("x", (64,), "int8")
    y = ops.cast(ops.clip(ops.stop_fusion(ops.cast(x, "int32")), -128, 127), "int8")
    result = optimized(y, cost_model="traffic")
    assert kernels(result) == ["cast", "cast"]
    assert all("stop_fusion" in write_relay(result.program, fused=fused) for fused in (False, True))
    dropped = optimized(y, drop_barriers=True)
    assert kernels(dropped) == []
    assert "stop_fusion" not in str(dropped.program)


def test_unknown_and_random_operators_are_never_merged():
    program = eqsat.parse("""def @main(%x: Tensor[(4), float32]) {
        %a = my.noise(%x) /* ty=Tensor[(4), float32] */;
        %b = my.noise(%x) /* ty=Tensor[(4), float32] */;
        (%a - %b, nn.dropout(%x).0 - nn.dropout(%x).0) }""")
    counts = eqsat.optimize(program, mode="training").report.after.operator_counts
    assert (counts["my.noise"], counts["nn.dropout"]) == (2, 2)


def test_a_kernel_holds_at_most_256_operators():
    x = eqsat.var("x", (16,))
    for _ in range(600):
        x = ops.tanh(x)
    sizes = [len(kernel) for kernel in eqsat.optimize(x, cost_model="traffic").program.function().kernels]
    assert (len(sizes), sum(sizes)) == (3, 600)
    assert max(sizes) <= 256


@pytest.mark.parametrize(
    ("budget", "name"),
    [({"max_nodes": 1}, "nodes"), ({"max_iterations": 1}, "iterations"), ({"time_limit": 0}, "time")],
)
def test_a_budget_that_runs_out_gives_a_legal_program_and_says_so(budget, name):
    result = optimized(residual(3), layouts={"nn.conv2d": ["NHWC", "HWIO"]}, **budget)
    assert result.report.budget_exhausted == json.loads(result.report.to_json())["budget_exhausted"] == name
    assert result.report.after.cost <= result.report.before.cost
    assert str(result.program).count('data_layout="NHWC"') == 3


def test_the_result_is_the_same_in_every_process(tmp_path):
    eqsat.save(residual(6), tmp_path / "in.relay")
    command = [
        sys.executable,
        "-m",
        "eqsat",
        "optimize",
        tmp_path / "in.relay",
        "--fused",
        "--layout",
        "nn.conv2d=NCHW4c",
    ]
    outputs = {subprocess.run(command, capture_output=True, check=True).stdout for _ in range(3)}
    assert len(outputs) == 1


def test_only_the_named_functions_change():
    x = eqsat.var("x", (4,), "uint8")
    y = ops.clip(x, 0, 255) + 1
    before = eqsat.optimize({"a": y, "b": y}, functions=[]).program
    after = eqsat.optimize(before, functions=["a"]).program
    assert after.function("b") == before.function("b")
    assert [node.op.name for node in after.function("a").operators] == ["add"]


def test_a_fusion_kind_can_be_overridden():
    x, g = eqsat.var("x", (64, 64)), eqsat.var("g", (64,))
    y = ops.relu(ops.layer_norm(x, g, g))
    assert kernels(optimized(y, cost_model="traffic")) == ["nn.layer_norm", "nn.relu"]
    assert kernels(optimized(y, cost_model="traffic", op_kinds={"nn.layer_norm": "anchor"})) == [
        "nn.layer_norm nn.relu"
    ]


def test_siblings_merge_only_where_that_is_cheaper():
    def heads(rows, outputs):
        x, rng = eqsat.var("x", (rows, 256)), np.random.default_rng(0)
        return [ops.dense(x, eqsat.const(rng.normal(size=(outputs, 256)), "float32")) for _ in range(3)]

    assert optimized(heads(64, 4), cost_model="traffic").report.after.operator_counts["nn.dense"] == 1
    assert optimized(heads(64, 512), cost_model="traffic").report.after.operator_counts["nn.dense"] == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost_modle": "traffic"}, "unknown option 'cost_modle'; did you mean 'cost_model'"),
        ({"cost_model": "trafic"}, "did you mean 'traffic'"),
        ({"skip_rules": ["drop_clip"]}, "unknown rule 'drop_clip'"),
        ({"input_ranges": {"y": (0, 1)}}, "there is no input 'y'"),
        ({"input_ranges": {"x": (1, 0)}}, "the lower first"),
        ({"input_ranges": {"x": (300, 400)}}, "no uint8 lies in the range"),
        ({"layouts": {"nn.conv2d": ["NCHWW"]}}, "must name each of the axes NCHW once"),
        ({"layouts": {"add": ["NCHW"]}}, "unknown operator with a layout 'add'"),
        ({"decompose": ["nn.layer_norm"], "keep": ["nn.layer_norm"]}, "in both decompose and keep"),
        ({"functions": ["other"]}, "no function 'other'"),
        ({"mode": "train"}, "did you mean 'training'"),
        ({"op_kinds": {"add": "heavy"}}, "unknown fusion kind 'heavy'"),
        ({"max_nodes": -1}, "from 0 up"),
        ({"opset": 20}, "applies only to ONNX"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(eqsat.EqsatError, match=message):
        eqsat.optimize(eqsat.var("x", (4,), "uint8") + 1, **options)


def test_report_names_the_rule_behind_a_form_that_another_rule_looked_up():
    @eqsat.rule("negative(x)", exact=True)
    def undo(x):
        """Two negations cancel."""
        eqsat.require(x.producers(negative), "the operand is no negation")
        return x.producers(negative)[0].operands[0]

    twice = -ops.clip(-ops.abs(eqsat.var("x", (8,), "int8")), -128, 127)
    result = optimized(twice, rules=[undo], skip_rules=["cancel_negations"])
    assert {rule.name for rule in result.report.rules} == {"undo", "drop_clip_within_range"}


def test_collector_is_left_as_it_was_even_after_an_error():
    thresholds, x = gc.get_threshold(), eqsat.var("x", (8,))
    eqsat.optimize(-x)
    with pytest.raises(eqsat.EqsatError, match="no input 'y'"):
        eqsat.optimize(-x, input_ranges={"y": (0, 1)})
    assert gc.get_threshold() == thresholds
    assert thresholds[2] < 2**20
