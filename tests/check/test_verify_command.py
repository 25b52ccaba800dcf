"""`eqsat verify`."""

import onnx
import pytest
from pairs import models

from eqsat.cli import main

VECTOR = "(float[n] x) => (float[n] y) "


@pytest.fixture
def verify(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(row, *flags):
        for name, model in zip(("a.onnx", "b.onnx"), models(row), strict=True):
            onnx.save(model, name)
        with pytest.raises(SystemExit) as stop:
            main(["verify", "a.onnx", "b.onnx", *flags])
        return stop.value.code, *capsys.readouterr()

    return run


def test_agreement_says_what_was_tried_and_allowed(verify):
    status, out, err = verify(VECTOR + "<float c={3}, float r={0.33333334}> {y=[[Div(x,c)|Mul(x,r)]]}")
    assert (status, err) == (0, "")
    for text in (
        "a.onnx and b.onnx agree",
        "sizes of n: 0-49, 63-65",
        "tied",
        "largest difference",
        "was allowed",
    ):
        assert text in out


def test_a_difference_names_its_inputs(verify):
    status, out, err = verify(VECTOR + "<float k={50}> {y=[[Min(x,k)|Identity(x)]]}")
    assert (status, out) == (1, "")
    assert "output 'y' differs" in err and "not 50.0, where 0.005 was allowed, on x[" in err


def test_namesakes(verify):
    row = "(bool[seq,256] a, bool[seq,256] b) => (int64[2] y) {y=Shape([[b|a]])}"
    status, _, err = verify(row)
    assert status == 0 and err.startswith("warning:") and "--independent-dims" in err
    assert verify(row, "--independent-dims")[0] == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--check-time", "0"], "--check-time must be above 0"),
        (["--check-time", "nan"], "--check-time must be above 0"),
        (["--input-range", "z=0,1"], "no input 'z'"),
        (["--inputs", "absent.npz"], "cannot read absent.npz"),
    ],
)
def test_bad_usage(verify, flags, cause):
    status, out, err = verify(VECTOR + "{y=Neg(x)}", *flags)
    assert (status, out) == (2, "") and cause in err
