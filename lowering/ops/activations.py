"""Activations that runtimes have as one operator, and Relay only in parts."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lowering.ir import ranges
from lowering.ir.attrs import choice, number
from lowering.ir.dtypes import FLOATS, Array
from lowering.ir.operator import Trait
from lowering.ops import orders, pointwise_ranges
from lowering.ops.pointwise import pointwise


def _hard_sigmoid(x: Array, alpha: float, beta: float) -> Any:
    return np.clip(x * alpha + beta, 0, 1)


def _gelu(x: Array, approximate: str) -> Any:
    x = x.astype(np.float64)
    if approximate == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + np.asarray(np.frompyfunc(math.erf, 1, 1)(x / math.sqrt(2)), np.float64))


hard_sigmoid = pointwise(
    "nn.hard_sigmoid", 1, _hard_sigmoid, FLOATS,
    rule=lambda node, x: ranges.between(0, 1, node.dtype, nan=not x.finite),
    attributes={"alpha": number(0.2), "beta": number(0.5)}, order=orders.sloped,
)  # fmt: skip
hard_swish = pointwise(
    "nn.hard_swish",
    1,
    lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    FLOATS,
    Trait.ROUNDS,
    rule=pointwise_ranges.gated,
)
gelu = pointwise(
    "nn.gelu",
    1,
    _gelu,
    FLOATS,
    Trait.ROUNDS,
    rule=pointwise_ranges.gated,
    unit="tanh",
    attributes={"approximate": choice("none", "tanh")},
)
