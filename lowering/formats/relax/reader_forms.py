"""Relax operators that are spelled differently in eqsat, or as several operators.

A form takes the call and gives the expression. One that raises EqsatError leaves the call as it was.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from lowering import ops
from lowering.errors import expect
from lowering.formats.relax.names import RESIZE_ATTRIBUTES
from lowering.ir import dims
from lowering.ir.expr import Expr, const
from lowering.ir.operator import Operator
from lowering.ir.types import TensorType
from lowering.ops.common import axes_in
from lowering.ops.norms import instance_axes
from lowering.ops.reshapes import reshaped


@dataclass(frozen=True)
class Call:
    args: list[Any]  # expressions for tensors, Python values for numbers, and None for the rest
    attrs: dict[str, Any]
    type: TensorType

    @property
    def x(self) -> Expr:
        first: Expr = self.args[0]
        return first

    def chosen(self, *names: str) -> dict[str, Any]:
        return {name: self.attrs[name] for name in names if self.attrs[name] is not None}


def _clip(call: Call) -> Expr:
    expect(all(isinstance(bound, int | float) for bound in call.args[1:]), "a bound is not a constant")
    return ops.clip(*call.args)


def _expand_dims(call: Call) -> Expr:
    """Not a reshape, because it fuses as a broadcast does."""
    x, axes = call.x, sorted(axes_in(call.attrs["axis"], call.type.rank))
    for _, pairs in itertools.groupby(enumerate(axes), lambda pair: pair[1] - pair[0]):
        neighbours = [axis for _, axis in pairs]
        x = ops.expand_dims(x, neighbours[0], len(neighbours))
    return x


def _slice(call: Call) -> Expr:
    _, axes, begin, end, *strides = call.args
    return ops.strided_slice(call.x, begin, end, *strides, axes=axes)


def _pad(call: Call) -> Expr:
    widths, mode = call.attrs["pad_width"], call.attrs["pad_mode"]
    pairs = tuple(zip(widths[::2], widths[1::2], strict=True))
    return ops.pad(
        call.x, const(call.attrs["pad_value"], call.x.dtype), pairs, {"replicate": "edge"}.get(mode, mode)
    )


def _matmul(call: Call) -> Expr:
    x, w = call.args
    product = ops.matmul(x, ops.expand_dims(w, 1) if w.rank == 1 else w, **call.chosen("out_dtype"))
    return reshaped(product, call.type.shape)


def _variance(call: Call) -> Expr:
    return ops.variance(call.x, ops.mean(call.x, call.attrs["axis"], True), **call.chosen("axis", "keepdims"))


def _index(op: Operator, call: Call) -> Expr:
    return ops.cast(op(call.x, **call.chosen("axis", "keepdims")), call.type.dtype)


def _over_axes(op: Operator, names: tuple[str, ...], call: Call) -> Expr:
    """eqsat's layer and RMS norms take one axis, so neighbouring axes are merged into one."""
    x, axes = call.x, axes_in(call.attrs["axes"], call.x.rank)
    expect(axes and axes == tuple(range(axes[0], axes[-1] + 1)), "the axes are not neighbours")
    size = dims.product(x.shape[axis] for axis in axes)
    merged = reshaped(x, (*x.shape[: axes[0]], size, *x.shape[axes[-1] + 1 :]))
    vectors = (reshaped(vector, (size,)) for vector in call.args[1:])
    return reshaped(op(merged, *vectors, axis=axes[0], **call.chosen(*names)), x.shape)


def _over_space(op: Operator, names: tuple[str, ...], call: Call) -> Expr:
    (axis,) = axes_in([call.attrs["channel_axis"]], call.x.rank)
    axes = sorted(axes_in(call.attrs["axes"], call.x.rank))
    expect(axis and tuple(axes) == instance_axes(axis, call.x.rank), "the axes are not the spatial ones")
    return op(*call.args, axis=axis, **call.chosen(*names))


def _resize(op: Operator, call: Call) -> Expr:
    return op(call.x, call.args[1], **call.chosen(*RESIZE_ATTRIBUTES))


_AFFINE = ("epsilon", "center", "scale")

FORMS: dict[str, Callable[[Call], Expr]] = {
    **dict.fromkeys(("reshape", "flatten"), lambda call: reshaped(call.x, call.type.shape)),
    "broadcast_to": lambda call: ops.broadcast_to(call.x, call.type.shape),
    "zeros": lambda call: ops.zeros(call.type.shape, call.type.dtype),
    "ones": lambda call: ops.ones(call.type.shape, call.type.dtype),
    "full": lambda call: ops.full(call.args[1], call.type.shape, call.type.dtype),
    "expand_dims": _expand_dims,
    "clip": _clip,
    "strided_slice": _slice,
    "square": lambda call: call.x * call.x,
    "matmul": _matmul,
    "variance": _variance,
    "std": lambda call: ops.sqrt(_variance(call)),
    "argmax": partial(_index, ops.argmax),
    "argmin": partial(_index, ops.argmin),
    "nn.silu": lambda call: call.x * ops.sigmoid(call.x),
    "nn.gelu": lambda call: ops.gelu(call.x),
    "nn.gelu_tanh": lambda call: ops.gelu(call.x, "tanh"),
    "nn.pad": _pad,
    "nn.layer_norm": partial(_over_axes, ops.layer_norm, _AFFINE),
    "nn.rms_norm": partial(_over_axes, ops.rms_norm, ("epsilon",)),
    "nn.group_norm": partial(_over_space, ops.group_norm, ("num_groups", *_AFFINE)),
    "nn.instance_norm": partial(_over_space, ops.instance_norm, _AFFINE),
    "image.resize2d": partial(_resize, ops.resize2d),
    "image.resize3d": partial(_resize, ops.resize3d),
}
