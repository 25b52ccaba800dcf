"""Whether two programs give the same results on generated inputs, by the NumPy reference."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from eqsat.backends.numpy import run
from eqsat.requirements import promised_ranges
from lowering import ops
from lowering.errors import EqsatError
from lowering.ir import dims, dtypes
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.operator import Trait
from lowering.ir.program import Function, Program
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType, TupleType, Type, concrete, elements, is_fixed
from lowering.limits import MAX_GENERATED_ELEMENTS
from lowering.sizing import EverySize

SYMBOL_SIZES = (2, 3, 1, 8, 16, 32, 64, 224)  # tried in turn, until two of them fit the program
TRIALS = 2
_NUDGES = 2
_ARITHMETIC = (
    ops.add, ops.subtract, ops.multiply, ops.divide, ops.bias_add, ops.power, ops.sqrt, ops.rsqrt, ops.exp, ops.log,
    ops.sigmoid, ops.tanh, ops.erf, ops.leaky_relu, ops.prelu, ops.hard_sigmoid, ops.hard_swish, ops.gelu,
)  # fmt: skip


def differences(
    got: Sequence[Array], wanted: Sequence[Array], *, exact: bool, slack: Sequence[float] = ()
) -> list[str]:
    """`slack` is, for each output, an absolute error that is allowed besides rounding."""
    if len(got) != len(wanted):
        return [f"there are {len(got)} outputs, not {len(wanted)}"]
    found = []
    for index, (have, want) in enumerate(zip(got, wanted, strict=True)):
        if (have.shape, have.dtype) != (want.shape, want.dtype):
            types = [TensorType(array.shape, array.dtype.name) for array in (have, want)]
            found.append(f"output {index} is {types[0]}, not {types[1]}")
        elif (wrong := _wrong(have, want, exact, slack[index] if slack else 0.0)).any():
            at = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
            found.append(
                f"output {index} differs in {wrong.sum():,} of {wrong.size:,} elements; "
                f"at {list(at)} it is {have[at]}, not {want[at]}"
            )
    return found


def _wrong(have: Array, want: Array, exact: bool, slack: float) -> Array:
    dtype = want.dtype.name
    if not dtypes.is_float(dtype):
        unequal: Array = np.asarray(have != want)
        return unequal & (np.abs(have.astype(float) - want.astype(float)) > slack) if slack else unequal
    a, b = have.astype(np.float64), want.astype(np.float64)
    with np.errstate(all="ignore"):
        if exact:
            same = (a == b) & (np.signbit(a) == np.signbit(b))
        else:
            relative = max(8 * dtypes.epsilon(dtype), 1e-4 if dtype == "float32" else 1e-10)
            typical = float(np.median(np.abs(b[np.isfinite(b)]))) if np.isfinite(b).any() else 0.0
            allowed = relative * (np.abs(b) + typical) + slack + dtypes.smallest_normal(dtype)
            same = (a == b) | (np.isfinite(b) & (np.abs(a - b) <= allowed))
    return np.asarray(~(same | (np.isnan(a) & np.isnan(b))))


def _generated(type: Type, bounds: Range | None, rng: np.random.Generator, trial: int, first: bool) -> Any:
    """Floats are scaled like weights, so that a deep network's values stay in range."""
    if isinstance(type, TupleType):
        return tuple(_generated(field, None, rng, trial, first) for field in type.fields)
    if not isinstance(type, TensorType):
        raise EqsatError(f"cannot generate an input of {type}")
    shape = [dims.fixed(dim) for dim in type.shape]
    if not dtypes.is_float(type.dtype):
        low, high = map(int, (bounds.low, bounds.high) if bounds else dtypes.limits(type.dtype))
        if not trial and low <= 8 and high >= -8:
            low, high = max(low, -8), min(high, 8)
        values = rng.integers(low, high, shape, np.uint64 if low >= 0 else np.int64, endpoint=True)
    elif bounds is not None and bounds.magnitude < 1e30:
        values = rng.uniform(bounds.low, bounds.high, shape)
    else:
        spread = 1 + 99 * trial if first else math.sqrt(max(shape, default=1) / max(math.prod(shape), 1))
        values = rng.normal(0, spread, shape) if first or len(shape) > 1 else rng.uniform(0.5, 1.5, shape)
        values = np.clip(values, bounds.low, bounds.high) if bounds else values
    return dtypes.convert(np.asarray(values), type.dtype)


def generated_inputs(
    function: Function, input_ranges: Mapping[str, Sequence[float]], size: int = 2, trial: int = 0
) -> dict[str, Any]:
    """Seeded inputs within the promised ranges, with every symbol at one size. Later trials spread wider."""
    rng, bounds = np.random.default_rng(trial), promised_ranges(function, input_ranges)
    types = {name: concrete(param.type, EverySize(size)) for name, param in function.inputs.items()}
    if (count := sum(map(elements, types.values()))) > MAX_GENERATED_ELEMENTS:
        raise EqsatError(
            f"the inputs of @{function.name} have {count:,} elements, over the limit of "
            f"{MAX_GENERATED_ELEMENTS:,} for generated inputs; give arrays with --inputs"
        )
    return {
        name: _generated(type, bounds.get(name), rng, trial, first=not i)
        for i, (name, type) in enumerate(types.items())
    }


def _trials(
    program: Program, function: Function, input_ranges: Mapping[str, Sequence[float]]
) -> Iterator[tuple[dict[str, Any], list[Array]]]:
    """Inputs that the program runs on, with its results."""
    symbolic = not all(is_fixed(param.type) for param in function.params)
    done, failure = 0, None
    for size in SYMBOL_SIZES if symbolic else [0] * TRIALS:
        try:
            inputs = generated_inputs(function, input_ranges, size, done)
            results = run(program, inputs, function.name)
        except EqsatError as error:
            failure = failure or error
            continue
        yield inputs, results
        if (done := done + 1) == TRIALS:
            return
    if not done:
        raise EqsatError(f"cannot check @{function.name}: {failure}")


def _jittered(function: Function, rng: np.random.Generator) -> Function:
    """The function with a rounding error of its own after each piece of float arithmetic."""

    def jitter(node: Expr) -> Expr:
        rounds = (
            node.op in _ARITHMETIC
            or not node.op.traits.isdisjoint((Trait.ACCUMULATES, Trait.RESAMPLES))
            or (node.op is ops.field and node.operands[0].op is ops.batch_norm)
        )
        if not rounds or not isinstance(node.type, TensorType) or not dtypes.is_float(node.dtype):
            return node
        shape = [dim if isinstance(dim, int) else 1 for dim in node.shape]
        factors = 1 + dtypes.epsilon(node.dtype) * rng.choice([-1, 1], shape)
        return node * dtypes.convert(np.asarray(factors), node.dtype)

    return function.rewritten(jitter)


def _sensitivity(
    program: Program, name: str, inputs: Mapping[str, Any], wanted: Sequence[Array]
) -> list[float]:
    """How far rounding errors move each of the original's outputs: a round or comparison amplifies them."""
    slack = [0.0] * len(wanted)
    for seed in range(_NUDGES):
        rng = np.random.default_rng(seed)
        moved = run(
            replace(program, functions=tuple(_jittered(f, rng) for f in program.functions)), inputs, name
        )
        for i, (a, b) in enumerate(zip(moved, wanted, strict=True)):
            with np.errstate(all="ignore"):
                error = np.abs(a.astype(float) - b.astype(float))
            slack[i] = max(slack[i], 4 * float(error[np.isfinite(error)].max(initial=0)))
    return slack


def check_programs(
    original: Program,
    candidate: Program,
    *,
    inputs: Mapping[str, Any] | None = None,
    input_ranges: Mapping[str, Sequence[float]] | None = None,
    exact: bool = False,
) -> list[str]:
    """The differences between two programs. If the original cannot be run, that is an error, never a pass."""
    found = []
    for function in original.functions if inputs is None else [original.function()]:
        name = function.name
        given = (
            [(inputs, run(original, inputs, name))]
            if inputs is not None
            else _trials(original, function, input_ranges or {})
        )
        for values, wanted in given:
            try:
                got = run(candidate, values, name)
            except EqsatError as error:
                return [f"@{name}: only the original runs: {error}"]
            wrong = differences(got, wanted, exact=exact)
            if wrong and not exact:
                wrong = differences(
                    got, wanted, exact=False, slack=_sensitivity(original, name, values, wanted)
                )
            if wrong:
                found += [f"@{name}: {text}" for text in wrong]
                break
    return found
