"""The real time of programs: Relay's through the native back end, ONNX's through ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from eqsat import api
from eqsat.check import generated_inputs
from eqsat.options import Options
from eqsat.timing import Measurement, measure
from lowering.formats.onnx import is_onnx
from lowering.ir.program import Program
from lowering.sizing import TYPICAL_SIZE

_SECONDS_A_PLAN = 0.4


def backend_of(program: Program) -> str:
    return "onnxruntime" if is_onnx(program) else "tvm"


def timed(
    plans: Mapping[str, Program], options: Options, inputs: Mapping[str, Any] | None, threads: int
) -> Measurement:
    """The first plan is the input, and is built twice for the A/A control."""
    original = next(iter(plans.values()))
    functions = [] if is_onnx(original) else list(options.functions or ())
    function = functions[0] if len(functions) == 1 else None
    inputs = timing_inputs(original, function, options.input_ranges, inputs)

    def built(plan: Program) -> Callable[[], object]:
        return partial(api.compile(plan, backend_of(original), function=function, threads=threads), inputs)

    subjects = {name: built(plan) for name, plan in plans.items()}
    return measure(subjects, control=built(original), seconds=_SECONDS_A_PLAN * (len(plans) + 1))


def timing_inputs(
    program: Program,
    function: str | None,
    ranges: Mapping[str, Sequence[float]],
    given: Mapping[str, Any] | None = None,
) -> Mapping[str, Any]:
    """Inputs that the program runs on, at the sizes that its costs assume."""
    if not is_onnx(program):
        return generated_inputs(program.function(function), ranges, TYPICAL_SIZE) if given is None else given
    from eqsat.onnx_check.feeds import find_feeds  # imports ONNX Runtime
    from eqsat.onnx_check.subjects import Subject

    subject, needed = Subject(program), program.function().inputs
    feed = find_feeds(subject, subject, given, ranges)[0]
    return {name: value for name, value in feed.items() if name in needed}
