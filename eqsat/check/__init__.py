"""Whether two programs give the same results, and the inputs that programs are run on. docs/checking.md explains."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

from eqsat.check.compare import SECONDS, Prober, Settings, compare
from eqsat.check.inputs import Feed, InputRanges, assembled, expect_inputs, function_inputs, interface_of
from eqsat.check.plan import Plan, cases_of
from eqsat.check.runners import reference_runners
from eqsat.check.tolerance import differences
from eqsat.check.trials import feed_of, ordinary_trial
from eqsat.check.uses import telling_numbers
from eqsat.check.verdict import Verdict
from eqsat.options import Options
from eqsat.search.requirements import with_mode
from lowering.errors import EqsatError
from lowering.formats.onnx import is_onnx
from lowering.ir.program import Program
from lowering.sizing import TYPICAL_SIZE, EverySize

__all__ = [
    "SECONDS",
    "Verdict",
    "check_result",
    "compare_programs",
    "differences",
    "generated_inputs",
    "runnable_inputs",
]


def compare_programs(
    original: Program,
    candidate: Program,
    *,
    inputs: Feed | None = None,
    input_ranges: InputRanges | None = None,
    exact: bool = False,
    assume_finite: bool = False,
    seconds: float = SECONDS,
    most_trials: int | None = None,
    rewritten: bool = False,
    target: str | None = None,
) -> Verdict:
    """As models, unoptimized and in the target, if either is an ONNX model, and otherwise in the NumPy reference.

    A model runs from its own file. With `rewritten`, the candidate runs as it would be saved.
    """
    ranges, given, numbers = input_ranges or {}, inputs or {}, telling_numbers(original, candidate)
    settings = Settings(exact, assume_finite, seconds, most_trials)
    if is_onnx(original) or is_onnx(candidate):
        from eqsat.check.onnx_runners import Subject, onnx_interface, onnx_runners  # imports ONNX Runtime

        first, second = Subject(original), Subject(candidate, rewritten=rewritten)
        if first.outputs != second.outputs:
            return Verdict((f"the outputs are {second.outputs}, not {first.outputs}",))
        if unknown := [name for name in second.required if name not in first.inputs]:
            return Verdict((f"the original has no input {unknown[0]!r}",))
        interface = onnx_interface(first, second, ranges, given)
        return compare(
            onnx_runners(first, second, target), interface, numbers, replace(settings, namesakes=True)
        )
    functions = original.functions if inputs is None else (original.function(),)
    expect_inputs([*given, *ranges], {name for function in functions for name in function.inputs})
    verdict, deadline = Verdict(), time.monotonic() + seconds
    for i, function in enumerate(functions):
        interface = interface_of(original, function.name, function_inputs(function), ranges, given)
        share = replace(settings, seconds=max(deadline - time.monotonic(), 0) / (len(functions) - i))
        found = compare(reference_runners(original, candidate, function.name), interface, numbers, share)
        verdict += replace(
            found, differences=tuple(f"@{function.name}: {text}" for text in found.differences)
        )
    return verdict


def check_result(
    original: Program, optimized: Program, options: Options, inputs: Feed | None, seconds: float
) -> Verdict:
    """Compares an optimization's result with what the options say that the original means."""
    if not is_onnx(original):
        selected = [f for f in original.functions if options.functions is None or f.name in options.functions]
        meant = (with_mode(f, options.mode) if f in selected else f for f in original.functions)
        original = replace(original, functions=tuple(meant))
    return compare_programs(
        original,
        optimized,
        inputs=inputs,
        input_ranges=options.input_ranges,
        # A required decomposition or layout changes rounding even where the rules do not.
        exact=options.exact and not (options.decompose or options.layouts or options.mode == "training"),
        assume_finite=options.assume_finite,
        seconds=seconds,
        rewritten=True,
        target=options.target,
    )


def generated_inputs(
    program: Program, function: str | None = None, ranges: InputRanges | None = None, size: int = TYPICAL_SIZE
) -> dict[str, Any]:
    """Ordinary values for every input, with each symbol at one size. The program is not run."""
    entry = program.function(function)
    interface = interface_of(program, entry.name, function_inputs(entry), ranges or {}, {})
    return assembled(entry, feed_of(ordinary_trial(interface, EverySize(size)), interface))


def runnable_inputs(
    program: Program,
    function: str | None = None,
    ranges: InputRanges | None = None,
    given: Feed | None = None,
) -> Feed:
    """Ordinary inputs at the sizes that costs assume, or for a model that refuses those, at others."""
    if not is_onnx(program):
        return generated_inputs(program, function, ranges) if given is None else given
    from eqsat.check.onnx_runners import Subject, onnx_interface, onnx_runners  # imports ONNX Runtime

    subject = Subject(program)
    interface = onnx_interface(subject, subject, ranges or {}, given or {})
    prober = Prober(onnx_runners(subject, subject), interface, float("inf"))
    for case in cases_of(interface):
        plan = Plan(interface, case, prober)
        if (sizes := plan.start(typical_first=True)) is not None:
            feed = feed_of(plan.trial(sizes), interface)
            return {name: value for name, value in feed.items() if name in program.function().inputs}
    raise EqsatError(prober.failure)
