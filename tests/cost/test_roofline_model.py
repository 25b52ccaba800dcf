"""The roofline model's arithmetic, its profile, and the fit that calibration makes."""

import json
import math
import sys
from dataclasses import replace

import pytest
from cost_samples import fan_out, needs_tvm, onnx_model, status_of

import eqsat
from eqsat import EqsatError, ops, var
from eqsat.cost.machine import Machine
from eqsat.cost.profile import read_profile
from eqsat.cost.protocol import kernels_of
from eqsat.cost.roofline import Roofline
from eqsat.measure.calibration import fitted
from eqsat.targets.native import probes
from lowering.egraph.snapshot import Viewpoint
from lowering.ir.operator import WORK_UNITS

PLAIN = Machine(launch_ns=100, memory_bytes_per_ns=10, cache_bytes_per_ns=50, cache_bytes=0, exposed=0.25)
LARGE = (4000, 4000)


def kernels(expression):
    return kernels_of(probes.fused(expression).function(), Viewpoint())


def price(expression, machine=PLAIN):
    return Roofline(machine).total(kernels(expression))


def profile(folder, **sections):
    path = folder / "profile.json"
    path.write_text(json.dumps({"format": "eqsat-profile", "version": 1, **sections}))
    return path


def test_a_kernel_costs_its_launch_and_about_the_longer_of_two_times():
    x, steps = var("x", (1000,)), PLAIN.step_ns
    assert price(-x) == pytest.approx(100 + 800 + 0.25 * 1000 * steps["simple"])
    assert price(ops.exp(ops.exp(x))) == pytest.approx(100 + 2000 * steps["exp"] + 0.25 * 800)
    assert price(ops.reshape(x, (10, 100))) == 0


def test_every_unit_of_work_has_a_rate():
    assert {*PLAIN.step_ns, "shuffle"} == {*WORK_UNITS, "gather"}


def test_a_small_tensor_moves_at_the_speed_of_the_cache():
    machine = replace(PLAIN, cache_bytes=1000)
    assert machine.ns_per_byte(1000) == 1 / 50 < machine.ns_per_byte(2000) < 1 / 10
    assert machine.ns_per_byte(1e6) == pytest.approx(1 / 10, rel=1e-3)


def test_a_transpose_costs_by_what_is_read_and_less_along_a_short_axis():
    x = var("x", LARGE, "uint8")
    early, late = ops.cast(ops.transpose(x), "float32"), ops.transpose(ops.cast(x, "float32"))
    short = ops.cast(ops.transpose(var("x", (4_000_000, 4), "uint8")), "float32")
    assert price(ops.cast(x, "float32")) < price(short) < price(early) == price(late)


def test_cheap_work_is_recomputed_and_dear_work_is_stored():
    def copies(function, name):
        y = function(var("x", LARGE))
        return eqsat.optimize([y + 1.5, y * 0.37, ops.floor(y)]).report.after.operator_counts[name]

    assert (copies(abs, "abs"), copies(ops.erf, "erf")) == (3, 1)


def test_dear_work_is_not_inlined_under_a_broadcast():
    y = ops.exp(var("v", (4000,))) + var("x", LARGE)
    assert eqsat.optimize(y).report.after.kernels == 2
    assert eqsat.optimize(y, cost_model="traffic").report.after.kernels == 1


def test_a_profile_changes_the_plan_and_the_modelled_time(tmp_path):
    slow = profile(tmp_path, roofline={"operator_ns": {"cast": 50}})
    usual, measured = (eqsat.optimize(fan_out(), profile=each).report.after for each in (None, slow))
    assert (usual.operator_counts["cast"], measured.operator_counts["cast"]) == (4, 1)
    assert measured.modelled_ns == measured.cost > 50_000


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"format": "other"}, "not an eqsat-profile file"),
        ({"version": 2}, "has version 2"),
        ({}, "no section 'roofline'"),
        ({"roofline": {"launch": 1}}, "did you mean 'launch_ns'"),
        ({"roofline": {"launch_ns": -1}}, "roofline.launch_ns must be a number from 0 up"),
        ({"roofline": {"launch_ns": "1"}}, "must be a number"),
        ({"roofline": {"exposed": math.nan}}, "must be a number"),
        ({"roofline": {"memory_bytes_per_ns": 0}}, "above 0"),
        ({"roofline": {"step_ns": 1}}, "step_ns must be an object"),
        ({"roofline": {"operator_ns": {"nn.sofmax": 1}}}, "did you mean 'nn.softmax'"),
    ],
)
def test_a_bad_profile_is_explained(sections, message, tmp_path):
    with pytest.raises(EqsatError, match=f"profile.json.*{message}"):
        eqsat.optimize(fan_out(), profile=profile(tmp_path, **sections))


def test_a_profile_that_cannot_be_read(tmp_path):
    (tmp_path / "cut.json").write_text('{\n"format":')
    for path, message in (
        (tmp_path / "cut.json", "cut.json:2:10"),
        (tmp_path / "no", "cannot read"),
        (3, "path"),
    ):
        with pytest.raises(EqsatError, match=message):
            eqsat.optimize(fan_out(), profile=path)


def test_the_fit_recovers_a_machine_from_its_times():
    usual = Machine()
    true = replace(
        usual, launch_ns=900, memory_bytes_per_ns=9, cache_bytes_per_ns=80, cache_bytes=7e6, exposed=0.3,
        shuffle_passes=2, short_shuffle_passes=1,
        step_ns={unit: 2 * ns for unit, ns in usual.step_ns.items()},
        operator_ns={name: 3 * ns for name, ns in usual.operator_ns.items()},
    )  # fmt: skip
    calibration = probes.calibration()
    times = {rate: [price(x, true) for x in each] for rate, each in probes.probes().items()}
    assert fitted(calibration, times) == pytest.approx(probes.flat(true), rel=0.1)


@needs_tvm
def test_calibrate_writes_a_profile_that_optimize_reads(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(probes, "probes", lambda: {"step_ns/exp": [ops.exp(var("x", (4096,)))]})
    path = tmp_path / "p.json"
    assert status_of("calibrate", "--cost-model", "roofline", "-o", path) == 0
    assert "step_ns: exp" in capsys.readouterr().out
    assert read_profile(path).sections.keys() == {"environment", "roofline"}
    assert eqsat.optimize(fan_out(), profile=path).report.after.kernels == 4


def test_calibrate_without_tvm_still_serves_onnx(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tvm", None)
    monkeypatch.setattr(
        "eqsat.measure.calibration.timed", lambda target, programs, *rest: [1e5] * len(programs)
    )
    monkeypatch.setattr("eqsat.measure.calibration.fitted", lambda calibration, times: calibration.defaults)
    path = tmp_path / "p.json"
    assert status_of("calibrate", "-o", path) == 0
    assert "eqsat[tvm]" in capsys.readouterr().err
    assert read_profile(path).sections.keys() == {"environment", "onnxruntime"}
    with pytest.warns(UserWarning, match="no section 'roofline'"):
        eqsat.compare(onnx_model(), profile=path)
    assert status_of("calibrate", "--cost-model", "roofline", "-o", path) == 2


def test_calibrate_refuses_before_it_measures(tmp_path, capsys):
    assert status_of("calibrate", "-o", tmp_path / "absent" / "p.json") == 2
    assert status_of("calibrate", "--cost-model", "traffic", "-o", tmp_path / "p.json") == 2
    assert "nothing to measure for 'traffic'" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("rows", [16, 256, 8000])
def test_a_lone_layer_norm_stays_whole(rows):
    x, vector = eqsat.var("x", (rows, 768)), eqsat.var("v", (768,))
    report = eqsat.optimize(ops.layer_norm(x, vector, vector)).report
    assert report.after.operator_counts == {"nn.layer_norm": 1}
    assert report.after.cost == pytest.approx(report.before.cost) and report.gap < 1e-6


def test_a_layer_norm_is_spelled_out_where_its_parts_save_a_pass():
    x, vector = ops.cast(eqsat.var("x", (8000, 768), "uint8"), "float32"), eqsat.var("v", (768,))
    report = eqsat.optimize(ops.relu(ops.layer_norm(x, vector, vector))).report
    assert "nn.layer_norm" not in report.after.operator_counts


@pytest.mark.parametrize("rows", [256, 24_000])
def test_a_table_replaces_a_chain_of_functions_but_not_one(rows):
    x = ops.cast(eqsat.var("x", (rows, 1000), "uint8"), "float32")
    single, chain = [ops.exp(x * -0.03), ops.log(x + 1)], ops.erf(ops.log(ops.tanh(x * 0.01) + 1))
    assert "take" not in eqsat.optimize(single).report.after.operator_counts
    assert "take" in eqsat.optimize(chain).report.after.operator_counts
