"""Comparing native results with the reference evaluator's."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from eqsat.targets.native.compiler import compile_program
from eqsat.targets.reference.evaluator import run
from lowering.ir import dtypes
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.program import Program, as_program
from lowering.ir.types import concrete


def one_kernel(result: Expr) -> Program:
    function = as_program(result).function()
    return Program((replace(function, kernels=(tuple(function.operators),)),))


def edge_values(dtype: str) -> Array:
    low, high = dtypes.limits(dtype)
    if dtypes.is_float(dtype):
        tiny = dtypes.smallest_normal(dtype)
        numbers = [
            np.nan,
            np.inf,
            -np.inf,
            low,
            high,
            0.0,
            -0.0,
            tiny,
            tiny / 4,
            0.5,
            -0.5,
            1,
            -1,
            2.5,
            -3.5,
            3e4,
        ]
        return dtypes.convert(
            np.array([*numbers, 0.49999997, 300.7, -129.2, 3e9, -5e12, 2e19, 88.5, -100]), dtype
        )
    numbers = [low, low + 1, high, high - 1, 0, 1, -1, 2, -3, 7, 8, 31, 32, 64]
    return np.array([n for n in numbers if low <= n <= high], dtype)


def random_inputs(program: Program, **sizes: int) -> dict[str, Array]:
    rng, inputs = np.random.default_rng(0), {}
    for name, param in program.function().inputs.items():
        shape: Any = concrete(param.type, sizes).shape
        low, high = dtypes.limits(param.dtype)
        is_float = dtypes.is_float(param.dtype)
        array = (
            rng.normal(size=shape) if is_float else rng.integers(max(low, -128), min(high, 255) + 1, shape)
        )
        inputs[name] = dtypes.convert(np.asarray(array), param.dtype)
    return inputs


def assert_same(actual: list[Array], expected: list[Array], ulps: float = 0, *, scaled: bool = False) -> None:
    """With no allowance, floats must have the same bits, NaN aside. `scaled` allows for cancellation."""
    assert [(a.dtype, a.shape) for a in actual] == [(e.dtype, e.shape) for e in expected]
    for a, e in zip(actual, expected, strict=True):
        dtype = e.dtype.name
        if not dtypes.is_float(dtype):
            np.testing.assert_array_equal(a, e)
            continue
        a, e = dtypes.convert(a, "float64"), dtypes.convert(e, "float64")
        rtol = (min(ulps, 2) if dtypes.width(dtype) == 2 else ulps) * dtypes.epsilon(dtype)
        scale = np.abs(e[np.isfinite(e)]).max(initial=0) if scaled else dtypes.smallest_normal(dtype)
        np.testing.assert_allclose(a, e, rtol=rtol, atol=rtol * scale)
        if not ulps:
            np.testing.assert_array_equal(np.signbit(a[e == 0]), np.signbit(e[e == 0]))


def check(value: Any, inputs: dict[str, Any] | None = None, ulps: float = 0, *, scaled: bool = False) -> None:
    program = as_program(value)
    inputs = random_inputs(program) if inputs is None else inputs
    assert_same(compile_program(program, threads=2)(inputs), run(program, inputs), ulps, scaled=scaled)
