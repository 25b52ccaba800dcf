"""The real time of programs, in their target."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from eqsat.check import runnable_inputs
from eqsat.measure.timing import Measurement, measure
from eqsat.options import Options
from eqsat.targets import target_of
from lowering.formats.onnx import is_onnx
from lowering.ir.program import Program

_SECONDS_A_PLAN = 0.4


def timed(
    plans: Mapping[str, Program], options: Options, inputs: Mapping[str, Any] | None, threads: int
) -> Measurement:
    """The first plan is the input, and is built twice for the A/A control."""
    original = next(iter(plans.values()))
    functions = [] if is_onnx(original) else list(options.functions or ())
    function = functions[0] if len(functions) == 1 else None
    inputs = runnable_inputs(original, function, options.input_ranges, inputs)

    def built(plan: Program) -> Callable[[], object]:
        return partial(target_of(original, options.target).compile(plan, function, threads), inputs)

    subjects = {name: built(plan) for name, plan in plans.items()}
    return measure(subjects, control=built(original), seconds=_SECONDS_A_PLAN * (len(plans) + 1))
