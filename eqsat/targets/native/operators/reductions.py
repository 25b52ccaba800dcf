"""Reductions, and the softmax family."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from eqsat.targets.native import numerics
from eqsat.targets.native.folds import MAX, MIN, PRODUCT, SUM, Monoid, averaged, for_reuse, reduced
from eqsat.targets.native.indices import Position, ravel
from eqsat.targets.native.tensors import Element, Tensor, cast, mapped, reshaped, sizes
from eqsat.targets.native.values import Value, select
from eqsat.targets.native.workspace import Workspace
from lowering.ir.expr import Expr


def _reduce(monoid: Monoid, space: Workspace, node: Expr, x: Tensor) -> Tensor:
    return reduced(space, cast(x, "uint8") if x.dtype == "bool" else x, node.attrs["axis"], monoid)


def _variance(space: Workspace, node: Expr, x: Tensor, mean: Tensor) -> Tensor:
    axes = node.attrs["axis"]
    mean = reshaped(mean, tuple(1 if axis in axes else n for axis, n in enumerate(x.shape)))
    squares = mapped(numerics.register_dtype(x.dtype), lambda a, b: (a - b) * (a - b), x, mean)
    count = math.prod(x.shape[axis] for axis in axes) - node.attrs["unbiased"]
    return mapped("float64", lambda total: total / count, reduced(space, squares, axes, SUM))


def _index(monoid: Monoid, space: Workspace, node: Expr, x: Tensor) -> Tensor:
    """Two plain reductions, which vectorise: the extreme, then the first or last place that holds it."""
    axes, last = node.attrs["axis"], node.attrs["select_last_index"]
    extreme = for_reuse(space, _reduce(monoid, space, node, x), axes)
    extents = [x.shape[axis] for axis in axes]

    def place(position: Position) -> Value:
        value = x(position)
        found = value.to(extreme.dtype).equals(extreme.broadcast(position)) | numerics.is_nan(value)
        index = ravel([position[axis] for axis in axes], extents).value.to("int32")
        return select(found, index, 0 if last else math.prod(extents))

    return reduced(space, Tensor(x.shape, "int32", place), axes, MAX if last else MIN)


def _softmax(space: Workspace, node: Expr, x: Tensor, *, logarithm: bool) -> Element:
    axes, dtype = [node.attrs["axis"]], numerics.register_dtype(x.dtype)
    shifted = mapped(dtype, operator.sub, x, for_reuse(space, reduced(space, x, axes, MAX), axes))
    powers = mapped(dtype, numerics.exp, shifted)
    total = reduced(space, powers, axes, SUM)
    if logarithm:
        return mapped(
            dtype, operator.sub, shifted, for_reuse(space, mapped(dtype, numerics.log, total), axes)
        )
    return mapped(dtype, operator.mul, powers, for_reuse(space, mapped(dtype, lambda s: 1 / s, total), axes))


def _shaped(row: Callable[..., Tensor]) -> Callable[..., Element]:
    return lambda space, node, *xs: reshaped(row(space, node, *xs), sizes(node.shape))


_KEEPING_AXES: dict[str, Callable[..., Tensor]] = {
    "sum": partial(_reduce, SUM),
    "prod": partial(_reduce, PRODUCT),
    **dict.fromkeys(("max", "any"), partial(_reduce, MAX)),
    "min": partial(_reduce, MIN),
    "all": partial(_reduce, MIN),
    "mean": lambda space, node, x: averaged(space, x, node.attrs["axis"]),
    "variance": _variance,
    "argmax": partial(_index, MAX),
    "argmin": partial(_index, MIN),
}

ROWS: dict[str, Callable[..., Any]] = {
    **{name: _shaped(row) for name, row in _KEEPING_AXES.items()},
    "nn.softmax": partial(_softmax, logarithm=False),
    "nn.log_softmax": partial(_softmax, logarithm=True),
}
