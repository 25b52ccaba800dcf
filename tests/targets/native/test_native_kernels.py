"""Kernels of several operators."""

from __future__ import annotations

import random
from collections.abc import Callable

import numpy as np
import pytest
from native_checks import check, one_kernel, random_inputs
from test_native_operators import weight, x, y

import eqsat
from eqsat.targets.native.compiler import compile_program
from lowering import ops
from lowering.ir.expr import Expr, const, var


def _widths(rng: random.Random, rank: int, most: int) -> list[tuple[int, int]]:
    return [(rng.randint(0, most), rng.randint(0, most)) for _ in range(rank)]


def _reshape(rng: random.Random, value: Expr, axis: int) -> Expr:
    size = int(np.prod(value.shape))
    first = rng.choice([n for n in range(1, size + 1) if not size % n])
    second = rng.choice([n for n in range(1, size // first + 1) if not size // first % n])
    return ops.reshape(value, (first, second, -1))


MOVES: list[Callable[[random.Random, Expr, int], Expr]] = [
    _reshape,
    lambda rng, v, axis: ops.transpose(v, rng.sample(range(v.rank), v.rank)),
    lambda rng, v, axis: ops.reverse(v, axis) - v,
    lambda rng, v, axis: ops.concatenate([v, v * 3], axis),
    lambda rng, v, axis: ops.strided_slice(v, v.shape[axis] // 3, 1 << 20, rng.randint(1, 3), axis),
    lambda rng, v, axis: ops.pad(v, 7, _widths(rng, v.rank, 2), rng.choice(["constant", "edge"])),
    lambda rng, v, axis: ops.pad(v, 0, _widths(rng, v.rank, int(min(v.shape) > 1)), "reflect"),
    lambda rng, v, axis: ops.repeat(v, rng.randint(2, 3), axis),
    lambda rng, v, axis: ops.tile(v, 2),
    lambda rng, v, axis: ops.take(v, const([rng.randint(-9, 30) for _ in range(5)]), axis, mode="wrap"),
    lambda rng, v, axis: ops.bias_add(v, weight(v.shape[axis], dtype=v.dtype), axis),
]


def random_kernel(seed: int) -> Expr:
    rng = random.Random(seed)
    value = x(*(rng.choice([1, 2, 3, 7, 16, 20, 48]) for _ in range(rng.randint(2, 3))), dtype="int32")
    for _ in range(rng.randint(2, 5)):
        value = rng.choice(MOVES)(rng, value, rng.randrange(value.rank))
    axes = rng.sample(range(value.rank), rng.randint(1, value.rank))
    return rng.choice([ops.sum_, ops.max_])(value, axes) if rng.random() < 0.4 else value


@pytest.mark.parametrize("seed", range(25))
def test_random_chains_of_movement(seed: int) -> None:
    check(one_kernel(random_kernel(seed)))


def test_longest_kernel_of_diamonds() -> None:
    value = x(40)
    for _ in range(85):
        value = ops.clip(value * value - value, -1, 1)
    check(one_kernel(value))


ANCHORS: dict[str, Callable[[], Expr]] = {
    "conv": lambda: ops.conv2d(x(1, 3, 8, 8), weight(18, 3, 3, 3)),
    "dense": lambda: ops.dense(x(7, 9), weight(20, 9)),
    "pool": lambda: ops.avg_pool2d(x(1, 3, 8, 8), 3, padding=1),
    "softmax": lambda: ops.softmax(x(5, 21)),
}


@pytest.mark.parametrize("name", ANCHORS)
def test_epilogue_reads_a_side_input_through_a_transpose(name: str) -> None:
    anchor = ANCHORS[name]()
    side = ops.cast(ops.transpose(y(*anchor.shape[::-1], dtype="int8")), "float32")
    check(one_kernel(ops.relu(anchor + side * 0.01) * anchor), ulps=16, scaled=True)


def test_kernel_with_several_results() -> None:
    check(one_kernel(ops.split(ops.transpose(x(6, 40)) + 1, (3, 30))))


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_threads_share_the_work_without_changing_it(threads: int) -> None:
    data = var("x", (5, 301, 259), "int32")
    results = [
        ops.transpose(data, (0, 2, 1)),
        ops.sum_(data, 1),
        ops.sum_(data, (0, 1)),
        ops.sum_(data),
        -data,
    ]
    program = eqsat.optimize(results).program
    inputs = random_inputs(program)
    for actual, expected in zip(
        compile_program(program, threads=threads)(inputs), eqsat.run(program, inputs), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)
