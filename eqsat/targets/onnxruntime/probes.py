"""The programs by which the rates are measured."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from eqsat.targets.onnxruntime.prediction import Prediction
from eqsat.targets.onnxruntime.rates import Rates
from eqsat.targets.target import Calibration
from lowering import ops
from lowering.egraph.snapshot import Viewpoint, snapshot_of_function
from lowering.formats.onnx import to_model
from lowering.ir.expr import Expr, const, var
from lowering.ir.program import Program, as_program
from lowering.scratch import scratch_folder

if TYPE_CHECKING:
    from onnx import ModelProto


def saved_graph(model: ModelProto) -> ModelProto:
    """What ONNX Runtime runs for the model, with all of its optimizations on."""
    import onnx
    import onnxruntime  # type: ignore[import-untyped, unused-ignore]

    with scratch_folder() as folder:
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(folder / "saved.onnx")
        options.log_severity_level = 4
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)


def block_size() -> int:
    """A lone filter is padded to one block."""
    conv = ops.conv2d(var("x", (1, 1, 4, 4)), _weights(1, 1, 3, 3))
    return int(max(tensor.dims[0] for tensor in saved_graph(to_model(as_program(conv))).graph.initializer))


def _weights(*shape: int) -> Expr:
    """Positive, with sums of about 1, so that no chain reaches the slow subnormal numbers."""
    return const(np.random.default_rng(0).uniform(0.5, 1.5, shape) / math.prod(shape[1:]), "float32")


def _chain(shape: tuple[int, ...], count: int, link: Callable[[Expr], Expr]) -> Program:
    return as_program(reduce(lambda x, _: link(x), range(count), var("x", shape)))


def probes() -> dict[str, Program]:
    """For each rate, a program that spends most of its time there."""
    image, conv = (1, 64, 48, 48), ops.conv2d
    return {
        "launch": _chain((1,), 200, ops.negative),
        "stream": _chain(image, 16, ops.negative),
        "span": _chain((8000, 2), 4, lambda x: x - _weights(8000, 1)),
        "curve": _chain(image, 8, ops.sigmoid),
        "library": _chain(image, 2, ops.cos),
        "shuffle": _chain((1, 48, 48, 48), 6, lambda x: -ops.softmax(ops.transpose(x, (0, 2, 3, 1)))),
        "strided": _chain((1, 256, 512), 2, lambda x: x - ops.mean(x, [1], keepdims=True)),
        "product": _chain((128, 256), 4, lambda x: ops.matmul(x, _weights(256, 256))),
        "unfold": _chain((1, 4, 8000), 4, lambda x: ops.conv1d(x, _weights(4, 4, 9))),
        "blocked": _chain((1, 64, 16, 96), 2, lambda x: conv(x, _weights(64, 64, 3, 3))),
        "blocked_load": _chain((1, 8, 48, 192), 2, lambda x: conv(x, _weights(8, 8, 5, 5))),
        "depthwise": _chain(image, 4, lambda x: conv(x, _weights(64, 1, 5, 5), groups=64)),
        "reorder": _chain(image, 4, lambda x: -conv(x, _weights(64, 1, 1, 1), groups=64)),
    }


def calibration() -> Calibration:
    block = block_size()

    def predictor(program: Program) -> Callable[[Mapping[str, Any]], float]:
        snapshot = snapshot_of_function(program.function(), Viewpoint())

        def predicted(rates: Mapping[str, Any]) -> float:
            prediction = Prediction(Rates(block, **rates))
            return sum(prediction.time(step.parts) for step in prediction.steps(snapshot))

        return predicted

    programs = {rate: [program] for rate, program in probes().items()}
    defaults = {rate: getattr(Rates, rate) for rate in programs}
    return Calibration(programs, defaults, predictor, lambda rates: {"block": block, **rates})
