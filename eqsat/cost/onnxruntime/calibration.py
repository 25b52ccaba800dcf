"""Measuring the rates on this machine: each is set so that the model predicts the time of one small program."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from eqsat.cost.onnxruntime.prediction import Prediction
from eqsat.cost.onnxruntime.rates import Rates
from eqsat.timing import measure
from lowering import ops
from lowering.egraph.snapshot import Viewpoint, snapshot_of_function
from lowering.formats.onnx import to_model
from lowering.ir import dims
from lowering.ir.expr import Expr, const, var
from lowering.ir.program import Program, as_program
from lowering.scratch import scratch_folder

if TYPE_CHECKING:
    from onnx import ModelProto

_SECONDS = 2.0
_SWEEPS = 6  # some probes depend on two rates
_FURTHEST = 16  # times the default, either way
_BISECTIONS = 12
_CALL = "call"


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


def predicted(program: Program, rates: Rates) -> float:
    snapshot, prediction = snapshot_of_function(program.function(), Viewpoint()), Prediction(rates)
    return sum(prediction.time(step.parts) for step in prediction.steps(snapshot))


def fitted(programs: Mapping[str, Program], times: Mapping[str, float], block: int) -> Rates:
    rates = Rates(block)
    for name in list(programs) * _SWEEPS:
        low, high = getattr(Rates, name) / _FURTHEST, getattr(Rates, name) * _FURTHEST
        for _ in range(_BISECTIONS):
            middle: Any = math.sqrt(low * high)
            rates = replace(rates, **{name: middle})
            low, high = (middle, high) if predicted(programs[name], rates) < times[name] else (low, middle)
    return rates


def _runner(program: Program) -> Callable[[], object]:
    from lowering.formats.onnx.runtime import Session

    shape = [dims.fixed(dim) for dim in program.function().params[0].shape]
    feed = {"x": np.random.default_rng(0).uniform(0.5, 1.5, shape).astype(np.float32)}
    return partial(Session(to_model(program).SerializeToString(), threads=1).run, feed)


def calibrate() -> dict[str, Any]:
    """The `onnxruntime` section of a profile."""
    programs = probes()
    subjects = {
        name: _runner(each) for name, each in {_CALL: _chain((1,), 1, ops.negative), **programs}.items()
    }
    # The least time is the one that other work on the machine has disturbed least.
    least = {name: min(each.samples) for name, each in measure(subjects, seconds=_SECONDS).timings.items()}
    rates = fitted(programs, {name: least[name] - least[_CALL] for name in programs}, block_size())
    return {
        name: value if name == "block" else float(f"{value:.3g}") for name, value in rates.section().items()
    }
