"""Programs, a user's model and a runner of the command line, for the tests in this folder."""

from __future__ import annotations

import importlib.util
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import eqsat
from eqsat import ops
from eqsat.cli import main

needs_tvm = pytest.mark.skipif(not importlib.util.find_spec("tvm"), reason="needs the tvm extra")
needs_plots = pytest.mark.skipif(not importlib.util.find_spec("matplotlib"), reason="needs the plot extra")

BUILT_IN = ["op-count", "tree", "width", "fusion", "traffic", "roofline"]
MODEL_FILE = """
import eqsat

class Writes(eqsat.CostModel):
    def cost(self, kernel):
        return kernel.output.bytes
"""


class Writes(eqsat.CostModel):
    def cost(self, kernel):
        return kernel.output.bytes


def fan_out(count=1000):
    x = ops.cast(eqsat.var("x", (count,), "int8"), "float32")
    return [x * 0.37, x + 1.5, 0.25 - x, x * x]


def saved(folder: Path, program=None) -> Path:
    eqsat.save(fan_out() if program is None else program, folder / "in.relay")
    return folder / "in.relay"


def onnx_model():
    """A convolution whose scale folds into its weight, with a symbolic batch."""
    rng = np.random.default_rng(0)
    shapes = {"w": (8, 8, 1, 1), "b": (8,), "scale": (8, 1, 1)}
    graph = helper.make_graph(
        [
            helper.make_node("Conv", ["x", "w", "b"], ["c"]),
            helper.make_node("Mul", ["c", "scale"], ["m"]),
            helper.make_node("Relu", ["m"], ["y"]),
        ],
        "scaled",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 8, 6, 6])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 8, 6, 6])],
        [numpy_helper.from_array(rng.random(shape, np.float32), name) for name, shape in shapes.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def status_of(*arguments) -> int:
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as exit:
        return int(exit.code or 0)
    return 0
