"""Reshapes and broadcasts to symbolic shapes, spelled so that they run on empty tensors too.

ONNX's Reshape cannot work out a -1 beside an empty axis, and without `allowzero` it takes a size of 0 to mean
"as in the operand". `nonzero` has the sizes that cannot be 0 on any input on which the source model runs.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from itertools import groupby

import numpy as np

from lowering import ops
from lowering.errors import TypeCheckError, expect
from lowering.formats.onnx.calls import Call, Operand, call
from lowering.ir import dims
from lowering.ir.dims import Dim, Shape
from lowering.ir.expr import Expr
from lowering.ops.reshapes import COPY, INFER

RESHAPES = (ops.reshape, ops.reverse_reshape, ops.reshape_like, ops.batch_flatten, ops.sized_reshape)


def reshape_codes(source: Shape, target: Sequence[Dim | None]) -> list[int] | None:
    """The constant that stands for a shape with no fixed size of 0, if there is one."""
    codes = [
        dim if isinstance(dim, int) else COPY if source[axis : axis + 1] == (dim,) else INFER
        for axis, dim in enumerate(target)
    ]
    return codes if codes.count(INFER) <= 1 and 0 not in target else None


def _always_runs(codes: Sequence[int], source: Shape, nonzero: Set[Dim]) -> bool:
    copied = (dim for dim, code in zip(source, codes, strict=False) if code == COPY)
    return INFER not in codes or all(dims.zeros(dim) <= nonzero for dim in copied)


def spelled_reshape(node: Expr, opset: int, nonzero: Set[Dim], *, measures: bool) -> Operand:
    """With `measures`, it may compute the shape from those of the operands when the model runs."""
    x, shape = node.operands[0], node.shape
    if 0 in shape and dims.is_static(shape) and opset >= 14:
        return call("Reshape", x, np.asarray(shape, np.int64), allowzero=1)
    given = node.attrs["newshape"] if node.op is ops.reshape else None
    plain = (
        given is not None and min(given, default=0) >= INFER and not (node.attrs["allowzero"] and 0 in given)
    )
    for codes in (given if plain else None, reshape_codes(x.shape, shape)):
        if codes is not None and _always_runs(codes, x.shape, nonzero):
            return call("Reshape", x, np.asarray(codes, np.int64))
    if [dim for dim in x.shape if dim != 1] == [dim for dim in shape if dim != 1]:
        return _with_unit_axes(x, shape)
    for axis in range(x.rank + 1):
        if shape == (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])):
            return call("Flatten", x, axis=axis)
    expect(measures, "no constant shape runs on an empty tensor")
    sources = (*x.shape, *[1] * node.rank)
    copies_zero = all(dims.zeros(a) - nonzero <= dims.zeros(b) for a, b in zip(shape, sources, strict=False))
    return call("Reshape", x, measured_shape(node), allowzero=None if copies_zero else 1)


def _with_unit_axes(x: Expr, shape: Shape) -> Operand:
    """Axes of extent 1 go and come; the others keep their order."""
    removed: list[int] = []
    added: list[int] = []
    for axis in range(x.rank + len(shape)):
        here, there = axis - len(added) + len(removed), axis
        while x.shape[here : here + 1] == (1,) != shape[there : there + 1]:
            removed.append(here)
            here += 1
        if shape[there : there + 1] == (1,) != x.shape[here : here + 1]:
            added.append(there)
    squeezed = call("Squeeze", x, axes=removed) if removed else x
    return call("Unsqueeze", squeezed, axes=added) if added else squeezed


def measured_shape(node: Expr) -> Operand:
    """The node's shape, from constants and products of the sizes of its operands' neighbouring axes."""
    parts: list[Operand] = []
    for is_fixed, run in groupby(node.shape, lambda dim: isinstance(dim, int)):
        sizes = tuple(run)
        parts += [np.asarray(sizes, np.int64)] if is_fixed else _measured(sizes, node.operands[::-1])
    return parts[0] if len(parts) == 1 else call("Concat", *parts, axis=0)


def _measured(sizes: Shape, operands: Sequence[Expr]) -> list[Call]:
    for x in operands:
        if set(sizes) <= set(x.shape):
            return [_extents(x, [x.shape.index(dim) for dim in sizes])]
    if len(sizes) > 1:
        return [part for dim in sizes for part in _measured((dim,), operands)]
    for x in operands:
        symbolic = [axis for axis, dim in enumerate(x.shape) if not isinstance(dim, int)]
        for axes in (symbolic[i:j] for i in range(len(symbolic)) for j in range(i + 1, len(symbolic) + 1)):
            factor = dims.exact_quotient(sizes[0], dims.product(x.shape[axis] for axis in axes))
            if isinstance(factor, int):
                size = call("ReduceProd", _extents(x, axes)) if axes[1:] else _extents(x, axes)
                return [size if factor == 1 else call("Mul", size, np.asarray([factor], np.int64))]
    raise TypeCheckError(f"no operand's shape gives the size {sizes[0]}")


def _extents(x: Expr, axes: list[int]) -> Call:
    shape = call("Shape", x, dtype="int64")
    if axes != list(range(axes[0], axes[-1] + 1)):
        return call("Gather", shape, np.asarray(axes, np.int64))
    return shape if len(axes) == x.rank else call("Shape", x, dtype="int64", start=axes[0], end=axes[-1] + 1)
