"""The check finds real differences, allows for rounding, and never passes what it did not run."""

import os
import signal
from dataclasses import replace

import numpy as np
import pytest
from pairs import model, rows, verdict

from eqsat.check import compare_programs, onnx_runners, runnable_inputs
from eqsat.check.isolation import Isolated
from lowering.errors import EqsatError
from lowering.formats.onnx import OnnxOptions, read_onnx

UNEQUAL, ROUNDING = rows("unequal"), rows("equal")
VECTOR = "(float[n] x) => (float[?] y) "
ODD_SIZE = VECTOR + "<int64[2] s={37,11}, int64[1] f={-1}> {r=Reshape(x,s) y=Reshape(r,f)}"
NAMESAKES = "(float[seq] a, float[seq] b) => (int64[1] y) {y=Shape([[b|a]])}"
DECODER = """(int64[batch,seq] ids, float[batch,past,4] cache, int64[batch,total] mask) => (float[batch,seq,4] y)
    <int64[2] rows={0,1}, float one={1}, float low={-10000}> {q=Gather(table,ids) k=Concat<axis=1>(cache,q)
    t=Transpose<perm=[0,2,1]>(k) s=MatMul(q,t) n=Shape<start=1,end=2>(k) shape=Concat<axis=0>(rows,n)
    f=Cast<to=1>(mask) u=Reshape(f,shape) h=Sub(one,u) b=Mul(h,low) m=Add(s,b) p=Softmax(m) y=MatMul(p,k)}"""


@pytest.fixture
def unforked(monkeypatch):
    """Starting the child processes takes longer than checking a tiny graph."""
    monkeypatch.setattr(onnx_runners, "Isolated", lambda run, replays: lambda feed, seconds: run(feed))


@pytest.mark.parametrize("name", UNEQUAL)
def test_a_difference_is_found(name, unforked):
    assert verdict(UNEQUAL[name]).differences


@pytest.mark.parametrize("name", ["halves", "tied_after_scaling", "size_that_is_rounded_anew"])
def test_exact_arithmetic_in_the_original_excuses_nothing(name, unforked):
    assert verdict(UNEQUAL[name], swapped=True).differences


@pytest.mark.parametrize("name", ROUNDING)
def test_rounding_is_no_difference(name, unforked):
    weights = {"a": (16, 32), "b": (32, 8)} if "regrouped" in name else {}
    found = verdict(ROUNDING[name], weights, most_trials=20)
    assert found.differences == () and found.trials > 10
    assert 0 < found.largest.difference <= found.largest.allowed


def test_a_shape_that_a_tie_decides_is_left_undecided(unforked):
    row = """(float[64] x) => (int64[1,?] y) <float k={0.3}, float t={0.9}, float z={3}>
        {[[s=Mul(x,k) c=Greater(s,t)|c=Greater(x,z)]] y=NonZero(c)}"""
    found = verdict(row, most_trials=8)
    assert not found.differences and found.undecided


def test_rounding_is_a_difference_when_exact():
    assert verdict(ROUNDING["amplified_by_a_sine"], exact=True).differences


def test_exact_float16_is_judged_operator_by_operator(unforked):
    row = "(float16[32,32] x) => (float16[32,32] y) {a=Mul(x,x) [[%s|y=Add(a,x)]]}"
    assert not verdict(row % "t=Transpose(a) u=Transpose(t) y=Add(u,x)", exact=True).differences
    assert verdict(row % "o=Constant<value=float16{15360}>() t=Add(x,o) y=Mul(t,x)", exact=True).differences


def test_a_promise_of_finite_values_leaves_out_trials_that_break_it(unforked):
    row = "(float[4,8] x) => (int64[4,1] y) {e=[[Exp|Identity]](x) y=ArgMax<axis=1>(e)}"
    assert verdict(row).differences
    found = verdict(row, assume_finite=True)
    assert not found.differences and found.undecided


def test_infinities_from_a_mask_excuse_nothing():
    row = """(float[2,3] x) => (float[2,3] y) <float[3] m={0,0,-3e38}, float k={[[1|1.1]]}>
        {s=Mul(x,k) a=Add(s,m) b=Add(a,m) y=Softmax(b)}"""
    assert verdict(row, assume_finite=True).differences


@pytest.mark.parametrize("independent_dims", [False, True])
def test_sizes_that_depend_on_each_other_are_all_varied(independent_dims, unforked):
    program = read_onnx(model(DECODER, table=(50, 4)), OnnxOptions(independent_dims=independent_dims))
    found = compare_programs(program, program, most_trials=70)
    assert not found.differences and not found.warnings
    assert all(len(sizes) > 2 for sizes in found.sizes.values()) and 0 in found.sizes["past"]


def test_namesakes_of_two_sizes_are_a_warning_unless_independent(unforked):
    found = verdict(NAMESAKES, most_trials=24)
    assert (
        not found.differences and "'seq'" in found.warnings[0] and "--independent-dims" in found.warnings[0]
    )
    assert verdict(NAMESAKES, reading={"independent_dims": True}).differences


def test_input_range_bounds_the_inputs():
    row = VECTOR + "{y=[[Relu|Identity]](x)}"
    assert not verdict(row, input_ranges={"x": (0, 255)}, most_trials=40).differences


def test_given_inputs_are_completed_and_not_varied(unforked):
    row = "(float[n] x, float[n] k) => (float[n] y) {a=[[Relu|Identity]](x) y=Mul(a,k)}"
    found = verdict(row, inputs={"x": np.ones(5, np.float32)}, most_trials=8)
    assert not found.differences and found.sizes == {"n": {5}} and found.trials > 1


def test_no_valid_inputs_is_an_error_that_names_the_flag(unforked):
    with pytest.raises(EqsatError, match=r"nothing was checked.*--typical-shape"):
        verdict(ODD_SIZE)
    assert verdict(ODD_SIZE, reading={"typical_shape": {"x": (407,)}}, most_trials=4).sizes == {"n": {407}}
    assert verdict(ODD_SIZE, inputs={"x": np.ones(407, np.float32)}).trials == 1


def test_operator_that_the_runtime_lacks_is_an_error():
    source = model(VECTOR + "{y=acme.Op(x)}")
    source.opset_import.add(domain="acme", version=1)
    with pytest.raises(EqsatError, match=r"cannot load.*--custom-op-library"):
        compare_programs(read_onnx(source), read_onnx(source))


def test_a_spent_budget_still_compares_once():
    found = verdict(VECTOR + "{y=Neg(x)}", seconds=0)
    assert found.trials == 1 and found.out_of_time and "--check-time" in found.account()[-1]


def test_an_empty_batch_in_an_lstm_does_not_end_the_check():
    row = "(float[3,n,2] x) => (float[3,1,n,2] y) {y=LSTM<hidden_size=2>(x,w,r)}"
    found = verdict(row, {"w": (1, 8, 2), "r": (1, 8, 2)}, most_trials=24)
    assert not found.differences and found.trials > 20


def test_a_runner_outlives_a_crash_and_an_endless_run():
    def run(feed):
        {"crash": os.abort, "wait": signal.pause, "run": os.getpid}[feed["do"]]()
        return feed

    runner = Isolated(run)
    with pytest.raises(EqsatError, match="crashed: Abort"):
        runner({"do": "crash"}, 60)
    with pytest.raises(EqsatError, match="too long"):
        runner({"do": "wait"}, 0.01)
    assert runner({"do": "run"}, 60) == {"do": "run"}


def test_inputs_for_timing_have_the_typical_sizes():
    shapes = {"ids": (1, 5), "cache": (1, 20, 4), "mask": (1, 25)}
    inputs = runnable_inputs(read_onnx(model(DECODER, table=(50, 4)), OnnxOptions(typical_shape=shapes)))
    assert {name: array.shape for name, array in inputs.items()} == shapes


def test_both_models_draw_the_same_random_numbers():
    row = (
        VECTOR
        + "<float k={3}, float r={%s}> {n=RandomNormalLike(x) q=[[Div(n,k)|Mul(n,r)]] s=Mul(q,k) y=Sub(s,n)}"
    )
    found = verdict(row % "0.33333334", most_trials=3)
    assert not found.differences and found.largest
    assert verdict(row % "0.334", seconds=0).differences


@pytest.mark.parametrize("wrong", ["Neg(x)", "Concat<axis=0>(x,x)"])
def test_a_fault_in_reading_does_not_pass_for_rounding(wrong, unforked):
    right, misread = (read_onnx(model(VECTOR + f"{{y={node}}}")) for node in ("Sin(x)", wrong))
    original = replace(misread, origin=replace(right.origin, functions=misread.functions))
    assert compare_programs(original, original, rewritten=True).differences


def test_an_input_that_is_a_shape_gets_one_that_fits(unforked):
    assert verdict(
        "(float[2,3] x, int64[3] s) => (float[?,?,?] y) {r=Reshape(x,s) y=[[Neg|Abs]](r)}"
    ).differences


def test_a_symbol_that_must_match_a_weight_gets_its_size(unforked):
    found = verdict("(float[n,d] x) => (float[n,2] y) {y=MatMul(x,w)}", {"w": (37, 2)}, most_trials=4)
    assert found.sizes["d"] == {37}


def test_a_fault_of_the_runtimes_optimizations_is_no_difference(unforked):
    """With them on, ONNX Runtime takes empty axes for none."""
    found = verdict(
        "(float[1,3,1] x) => (int64[?] y) <int64[0] a={}> {s=Squeeze(x,a) y=Shape(s)}", most_trials=2
    )
    assert not found.differences and found.trials == 2
