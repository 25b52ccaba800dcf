"""The check finds real differences, allows for rounding, and never passes what it did not run."""

import numpy as np
import onnx
import pytest
from onnx_helpers import parsed

from eqsat.cli import main
from eqsat.onnx_check import check_models, verify_models
from lowering.errors import EqsatError
from lowering.formats.onnx import OnnxOptions, read_onnx

VECTOR = "(float[n] x) => (float[?] y) "
ODD_SIZE = VECTOR + "<int64[2] s={37,11}, int64[1] f={-1}> {r=Reshape(x,s) y=Reshape(r,f)}"


def differences(a, b, **keywords):
    return check_models(read_onnx(parsed(a)), read_onnx(parsed(b)), **keywords)


def test_different_values_are_found():
    (found,) = differences(VECTOR + "{y=Relu(x)}", VECTOR + "{y=LeakyRelu<alpha=0.001>(x)}")
    assert "output 'y' differs" in found


def test_model_that_is_right_at_one_size_only():
    signature = "(float[n,4] x) => (float[?,?] y) <int64[2] s={%s}> {y=Reshape(x,s)}"
    assert "[1, 8], not float32[2, 4]" in differences(signature % "-1,4", signature % "1,-1")[0]


def test_rounding_passes_unless_exact():
    a = VECTOR + "<float c={3}> {y=Div(x,c)}"
    b = VECTOR + "<float c={0.33333334}> {y=Mul(x,c)}"
    assert differences(a, b) == []
    assert differences(a, b, exact=True) != []


def test_tolerance_follows_the_sensitivity():
    signature = VECTOR + "<float c={3}, float r={0.33333334}, float k={100000}> {%s m=Mul(t,k) y=Sin(m)}"
    assert differences(signature % "t=Div(x,c)", signature % "t=Mul(x,r)") == []


def test_branch_chosen_by_an_input_is_reached():
    graph = """(int64 rate, float[2] x) => (float[2] y) <int64 k={16000}> {c=Equal(rate,k)
        y=If(c)<then_branch=t () => (float[2] a) {a=%s(x)}, else_branch=e () => (float[2] b) {b=Neg(x)}>}"""
    assert differences(graph % "Sin", graph % "Cos") != []


def test_indices_stay_inside_their_table():
    program = read_onnx(parsed("(int64[b,s] i) => (float[b,s,2] y) {y=Gather(w,i)}", w=(5, 2)))
    verdict = verify_models(program, program)
    assert verdict.differences == [] and len(set(verdict.tried)) == 2


def test_input_range_bounds_the_inputs():
    assert differences(VECTOR + "{y=Relu(x)}", VECTOR + "{y=Identity(x)}", input_ranges={"x": (0, 255)}) == []


def test_no_valid_inputs_is_an_error_that_names_the_flag():
    with pytest.raises(EqsatError, match=r"nothing was checked.*--typical-shape"):
        differences(ODD_SIZE, ODD_SIZE)
    program = read_onnx(parsed(ODD_SIZE), OnnxOptions(typical_shape={"x": (407,)}))
    assert check_models(program, program) == []
    assert differences(ODD_SIZE, ODD_SIZE, inputs={"x": np.ones(407, np.float32)}) == []


def test_operator_that_the_runtime_lacks_is_an_error():
    program = read_onnx(parsed(VECTOR + "{y=acme.Op(x)}", imports=', "acme": 1'))
    with pytest.raises(EqsatError, match=r"nothing was checked.*--custom-op-library"):
        check_models(program, program)


@pytest.mark.parametrize(("second", "status"), [("same.onnx", 0), ("other.onnx", 1), ("absent.onnx", 2)])
def test_verify_exit_status(tmp_path, second, status):
    for name, node in (("a.onnx", "Abs"), ("same.onnx", "Abs"), ("other.onnx", "Relu")):
        onnx.save(parsed(VECTOR + f"{{y={node}(x)}}"), tmp_path / name)
    with pytest.raises(SystemExit) as stop:
        main(["verify", str(tmp_path / "a.onnx"), str(tmp_path / second)])
    assert stop.value.code == status
