"""`verify`, and `optimize` with a check."""

import numpy as np
import onnx
import pytest
from command_line import command
from onnx_helpers import parsed

import eqsat
from eqsat import ops

RELU = parsed("(float[3] x) => (float[3] y) { r = Relu(x) y = Relu(r) }")
CLIP = parsed("(float[3] x) => (float[3] y) <float a = {0}, float b = {6}> { y = Clip(x, a, b) }")


def test_the_verdict_is_what_the_command_prints(tmp_path):
    paths = tmp_path / "a.onnx", tmp_path / "b.onnx"
    for model, path in zip((RELU, CLIP), paths, strict=True):
        onnx.save(model, path)
    verdict = eqsat.verify(paths[0], str(paths[1]))
    assert not verdict and not verdict.agree and verdict.differences
    assert str(verdict).splitlines()[1:] == command("verify", *paths).err.splitlines()[1:]


def test_the_keywords_are_the_flags():
    assert eqsat.verify(RELU, CLIP, input_ranges={"x": (-5, 5)}, exact=True).largest is None
    assert eqsat.verify(RELU, CLIP, inputs={"x": np.ones(3, "float32")}).trials == 1
    assert eqsat.verify(RELU, eqsat.optimize(RELU)).agree


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"exakt": True}, "did you mean 'exact'"), ({"check_time": 0}, "above 0"), ({"inputs": [1]}, "a dict")],
)
def test_bad_keywords(options, cause):
    with pytest.raises(eqsat.EqsatError, match=cause):
        eqsat.verify(RELU, CLIP, **options)


def test_a_checked_result_has_its_verdict():
    assert eqsat.optimize(RELU).verdict is None
    verdict = eqsat.optimize(RELU, check=True).verdict
    assert verdict.agree and verdict.trials > 1 and verdict.runtimes[0] == "ONNX Runtime"


def test_a_wrong_rule_fails_the_check():
    @eqsat.rule("sin(x)", exact=True)
    def drop_sine(x):
        """Not so."""
        return x

    program = ops.sin(eqsat.var("x", 3))
    assert not eqsat.optimize(program, rules=[drop_sine]).program.function().operators
    with pytest.raises(eqsat.EqsatError, match="the check failed"):
        eqsat.optimize(program, rules=[drop_sine], check=True)
