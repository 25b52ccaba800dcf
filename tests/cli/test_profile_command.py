"""`eqsat profile`. The models differ so much that no noise can change their order."""

import importlib.util
import re

import numpy as np
import onnx
import pytest
from command_line import command, saved
from onnx_helpers import parsed

from eqsat.targets.onnxruntime.trace import _by_run


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    heavy = parsed("(float[n,512] x) => (float[n,512] y) { m = MatMul(x, w) y = Abs(m) }", w=(512, 512))
    heavy.graph.node[0].name = "[bold]product"
    onnx.save(heavy, "heavy.onnx")
    onnx.save(parsed("(float[n,512] x) => (float[n,512] y) { y = Abs(x) }"), "light.onnx")


def profile(*arguments):
    done = command("profile", *arguments, "--seconds", "0.05")
    assert done.status == 0, done.err
    return done.out


def test_one_model():
    out = profile("heavy.onnx", "--typical-shape", "x=128,512")
    assert re.match(r"heavy.onnx takes [\d.]+ [um]s in ONNX Runtime on one thread at x=128,512.\n", out)
    assert re.search(r"middle half.*\n.*\nheavy.onnx .* to ", out)
    assert re.search(r"^operator.*\n.*\nMatMul .*% +1 *\nAbs ", out, re.M)
    assert re.search(r"^costliest nodes.*\n.*\n\[bold\]product +MatMul ", out, re.M)
    assert "guessed" not in out


def test_two_models_side_by_side():
    np.savez("in.npz", x=np.ones((100, 512), "float32"))
    out = profile("heavy.onnx", "light.onnx", "--inputs", "in.npz")
    assert float(re.match(r"light.onnx runs ([\d.]+)x as fast as heavy.onnx .* at x=100,512", out)[1]) > 2
    assert re.search(r"^operator +heavy.onnx +share +kernels +light.onnx", out, re.M)
    assert out.count("costliest nodes") == 2 and "guessed" not in out


def test_a_model_beside_itself_at_guessed_sizes():
    out = profile("light.onnx", "light.onnx", "--threads", "2")
    assert "light.onnx (again) runs" in out and "on 2 threads" in out and "sizes of x were guessed" in out


@pytest.mark.skipif(not importlib.util.find_spec("openvino"), reason="needs OpenVINO")
def test_in_openvino():
    out = profile("heavy.onnx", "--target", "openvino", "--typical-shape", "x=128,512")
    assert "in OpenVINO" in out and re.search(r"^operator.*\n.*\nFullyConnected ", out, re.M)


def test_a_subgraphs_time_is_not_counted_twice():
    def kernel(name, start, length):
        return {"name": f"{name}_kernel_time", "ts": start, "dur": length, "args": {"op_name": name}}

    events = [kernel("Abs", 0, 5), kernel("Sin", 12, 20), kernel("If", 10, 30), {"name": "model_run"}]
    assert [(node.operator, node.ns) for node in _by_run(events)[0]] == [
        ("Abs", 5e3),
        ("Sin", 2e4),
        ("If", 1e4),
    ]


def test_what_cannot_be_profiled(tmp_path):
    onnx.save(parsed("(float[2] z) => (float[2] y) { y = Abs(z) }"), "other.onnx")
    for arguments, cause in [
        ([saved(tmp_path)], "is no ONNX model"),
        (["heavy.onnx", "other.onnx"], "other.onnx: ONNX Runtime cannot run"),
        (["heavy.onnx", "--target", "portable"], "no runtime to measure in"),
        (["missing.onnx"], "missing.onnx"),
    ]:
        done = command("profile", *arguments)
        assert done.status == 2 and cause in done.err
