"""The built-in programs, each at a size that fits in the cache and at one that does not."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from eqsat import ops
from lowering.ir.expr import Expr, const, var

SIZES = ("cache", "memory")
Outputs: TypeAlias = Expr | list[Expr]
# The programs of a suite, and the argument that gives each of SIZES.
Suite: TypeAlias = tuple[tuple[Callable[[int], Outputs], ...], tuple[int, int]]


def _matrix(rows: int, dtype: str = "float32", name: str = "x") -> Expr:
    return var(name, (rows, 1000), dtype)


def _vector(length: int, seed: int) -> Expr:
    return const(np.random.default_rng(seed).uniform(0.5, 1.5, length), "float32")


def _consumers(x: Expr) -> list[Expr]:
    return [x * 0.37, x + 1.5, 0.25 - x, x * x]


def upcast_two_consumers(rows: int) -> Outputs:
    return _consumers(ops.cast(_matrix(rows, "int8"), "float32"))[:2]


def upcast_four_consumers(rows: int) -> Outputs:
    return _consumers(ops.cast(_matrix(rows, "int8"), "float32"))


def upcast_into_exp_and_log(rows: int) -> Outputs:
    x = ops.cast(_matrix(rows, "uint8"), "float32")
    return [ops.exp(x * -0.03), ops.log(x + 1)]


def upcast_into_reductions(rows: int) -> Outputs:
    x = ops.cast(_matrix(rows, "int8"), "int32")
    return [ops.sum(x, 1), ops.sum(x * x, 1)]


def half_three_consumers(rows: int) -> Outputs:
    x = ops.cast(_matrix(rows, "float16"), "float32")
    return [ops.cast(y, "float16") for y in _consumers(x)[:3]]


def downcast_three_consumers(rows: int) -> Outputs:
    x = ops.cast(ops.clip(_matrix(rows, "int32"), -127, 127), "int8")
    return [x + 1, abs(x), ops.relu(x)]


def narrow_round_trip(rows: int) -> Outputs:
    x = ops.cast(ops.cast(ops.clip(_matrix(rows, "int32"), -127, 127), "int8"), "int32")
    return [x + 7, x * 3, x * x]


def _pixels(side: int) -> Expr:
    return ops.cast(var("pixels", (4, side, side, 3), "uint8"), "float32")


def normalize_to_planes(side: int) -> Outputs:
    x = (ops.clip(_pixels(side), 0, 255) / 255 - _vector(3, 0) * 0.45) / (_vector(3, 1) * 0.22)
    return ops.transpose(x, (0, 3, 1, 2))


def crop_and_flip(side: int) -> Outputs:
    x = ops.transpose(_pixels(side) * (1 / 255), (0, 3, 1, 2))
    return [ops.strided_slice(x, [8, 8], [side - 8, side - 8], axes=[2, 3]), ops.reverse(x, 2)]


def normalize_and_pool(side: int) -> Outputs:
    x = ops.cast(var("pixels", (4, 3, side, side), "uint8"), "float32")
    return ops.max_pool2d(x, (2, 2), (2, 2)) / 127.5 - 1


def frame_difference(side: int) -> Outputs:
    now = _pixels(side)
    change = now - ops.cast(var("previous", now.shape, "uint8"), "float32")
    return [now * (1 / 255), change * (1 / 255), abs(change) > 16]


def batch_norm_add_relu(rows: int) -> Outputs:
    x, skip = (var(name, (rows // 64, 64, 25, 40)) for name in ("x", "skip"))
    gamma, beta, mean, variance = (_vector(64, seed) for seed in range(4))
    return ops.relu(ops.batch_norm(x, gamma, beta, mean, variance)[0] + skip)


def add_layer_norm(rows: int) -> Outputs:
    return ops.layer_norm(_matrix(rows) + _matrix(rows, name="skip"), _vector(1000, 0), _vector(1000, 1))


def spelled_layer_norm(rows: int) -> Outputs:
    x = _matrix(rows)
    centered = x - ops.mean(x, -1, True)
    deviation = ops.sqrt(ops.mean(centered * centered, -1, True) + 1e-5)
    return centered / deviation * _vector(1000, 0) + _vector(1000, 1)


def half_rms_norm(rows: int) -> Outputs:
    x = ops.cast(_matrix(rows, "float16"), "float32")
    return ops.cast(x * ops.rsqrt(ops.mean(x * x, -1, True) + 1e-6) * _vector(1000, 0), "float16")


def cast_transpose_clip(rows: int) -> Outputs:
    return ops.clip(ops.transpose(ops.cast(_matrix(rows, "uint8"), "float32")), 0, 255)


def transposes_that_cancel(rows: int) -> Outputs:
    x = ops.relu(ops.transpose(_matrix(rows)))
    return [ops.transpose(x * 0.5), ops.transpose(x + 1)]


def shared_transpose(rows: int) -> Outputs:
    return _consumers(ops.transpose(ops.cast(_matrix(rows, "int8"), "float32")))[:3]


def blocked_round_trip(rows: int) -> Outputs:
    x, skip = (ops.layout_transform(var(n, (rows // 64, 64, 25, 40)), "NCHW", "NCHW16c") for n in ("x", "y"))
    return ops.layout_transform(ops.relu(x + skip), "NCHW16c", "NCHW")


_ROWS = (256, 20_480)
SUITES: dict[str, Suite] = {
    "casts": (
        (
            upcast_two_consumers, upcast_four_consumers, upcast_into_exp_and_log, upcast_into_reductions,
            half_three_consumers, downcast_three_consumers, narrow_round_trip,
        ),
        _ROWS,
    ),
    "images": ((normalize_to_planes, crop_and_flip, normalize_and_pool, frame_difference), (144, 1280)),
    "norms": ((batch_norm_add_relu, add_layer_norm, spelled_layer_norm, half_rms_norm), _ROWS),
    "layouts": ((cast_transpose_clip, transposes_that_cancel, shared_transpose, blocked_round_trip), _ROWS),
}  # fmt: skip
