"""Every pointwise operator on every dtype that it takes, at the values where arithmetic goes wrong."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import pytest
from native_checks import check, edge_values, one_kernel

from lowering import ops
from lowering.errors import TypeCheckError
from lowering.ir import dtypes
from lowering.ir.expr import Expr, var

EXACT = """add subtract multiply divide floor_divide mod floor_mod maximum minimum left_shift right_shift
bitwise_and bitwise_or bitwise_xor bitwise_not logical_and logical_or logical_xor logical_not negative abs
sign copy floor ceil trunc round sqrt rsqrt nn.relu nn.leaky_relu nn.hard_sigmoid nn.hard_swish"""
TESTS = "equal not_equal less less_equal greater greater_equal isnan isinf isfinite"
APPROXIMATE = "power exp log log2 log10 sigmoid tanh erf sin cos tan atan"


def check_together(results: list[Expr], dtype: str, ulps: int = 0) -> None:
    """All in one kernel, to compile once; the operands hold every pair of edge values."""
    a, b = (grid.ravel() for grid in np.meshgrid(edge_values(dtype), edge_values(dtype)))
    program = one_kernel(ops.stack(results))
    check(program, {name: {"a": a, "b": b}[name] for name in program.function().inputs}, ulps)


def operands(dtype: str) -> tuple[Expr, Expr]:
    size = len(edge_values(dtype)) ** 2
    return var("a", size, dtype), var("b", size, dtype)


def applied(names: str, dtype: str) -> list[Expr]:
    results, both = [], operands(dtype)
    for name in names.split():
        with suppress(TypeCheckError):
            results.append(ops.OPERATORS[name](*both[: ops.OPERATORS[name].arity]))
    return results


@pytest.mark.parametrize("dtype", dtypes.DTYPES)
def test_arithmetic_keeps_every_bit(dtype: str) -> None:
    names = EXACT.replace("left_shift right_shift", "") if dtypes.is_float(dtype) else EXACT
    check_together(applied(names, dtype), dtype)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "bfloat16", "float32"])
def test_comparisons(dtype: str) -> None:
    check_together(applied(TESTS, dtype), dtype)


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_library_functions(dtype: str) -> None:
    check_together(applied(APPROXIMATE, dtype), dtype, ulps=4)


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sigmoid", "erf"])
def test_series_are_accurate_over_all_of_float32(name: str) -> None:
    x = np.arange(0, 2**32, 4099, dtype=np.uint32).view(np.float32)
    check(ops.OPERATORS[name](var("x", x.shape)), {"x": x}, ulps=4)


@pytest.mark.parametrize("dtype", dtypes.DTYPES)
def test_casts(dtype: str) -> None:
    a, _ = operands(dtype)
    results = [ops.cast(a, target) for target in dtypes.DTYPES]
    # The high and the low half of a 64-bit integer each survive the common dtype.
    results += [ops.bitwise_and(result, 0xFFFF) for result in results[7:9]]
    check_together([ops.cast(result, "float64") for result in results], dtype)


def test_float64_rounds_to_float16_once() -> None:
    x = np.array([1 + 2.0**-11 + 2.0**-40, 1 + 3 * 2.0**-11 - 2.0**-40, -1 - 2.0**-11 - 2.0**-40])
    check(ops.cast(var("x", 3, "float64"), "float16"), {"x": x})


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float16", "bfloat16", "float32", "float64"])
def test_clip_and_where_pass_nan(dtype: str) -> None:
    a, b = operands(dtype)
    check_together(
        [ops.clip(a, -2.5, 6.5), ops.clip(a, 0, np.inf), ops.clip(a, 5, 1), ops.where(a, a, b)], dtype
    )


def test_a_product_is_rounded_before_it_is_added() -> None:
    x = var("x", 1003)
    check(one_kernel(x * x + x))


def test_identities_of_real_numbers_are_not_used() -> None:
    a, _ = operands("float32")
    check_together([a - a, a * 0, a + 0, (a + 1e8) - 1e8, a / a], "float32")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_round_after_each_operator_of_a_kernel(dtype: str) -> None:
    x = var("x", 100, dtype)
    check(one_kernel((x * 3.3 + 100) / 7 - x))
