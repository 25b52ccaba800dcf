"""Operators that find or follow positions, which ONNX has and Relay's core lacks."""

from __future__ import annotations

from typing import Any

import numpy as np

from lowering.errors import EqsatError, expect
from lowering.ir import dims, dtypes
from lowering.ir.attrs import Attrs, flag, integer
from lowering.ir.dtypes import Array
from lowering.ir.operator import Kind, Operator, Trait
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType, TupleType, elements
from lowering.ops import lanes
from lowering.ops.common import Draft, axis_in, expect_float, same_values


def _topk_type(attrs: Draft, x: TensorType) -> TupleType:
    expect_float(x)
    axis = attrs["axis"] = axis_in(attrs["axis"], x.rank)
    expect(
        attrs["k"] >= 0 and dims.may_reach(x.shape[axis], attrs["k"]), "k must be from 0 to the axis's size"
    )
    shape = (*x.shape[:axis], attrs["k"], *x.shape[axis + 1 :])
    return TupleType((TensorType(shape, x.dtype), TensorType(shape, "int64")))


def _topk(attrs: Attrs, x: Array) -> Any:
    """Of equal elements the first comes first."""
    axis, keys = attrs["axis"], dtypes.widened(x)
    if x.shape[axis] < attrs["k"]:
        raise EqsatError(f"top_k: the axis has fewer than {attrs['k']} elements")
    ranked = np.argsort(-keys if attrs["largest"] else keys, axis, kind="stable")
    positions = np.take(ranked, np.arange(attrs["k"]), axis)
    return np.take_along_axis(x, positions, axis), positions


top_k = Operator(
    "top_k", 1, Kind.OPAQUE, _topk_type, _topk, {"k": integer(), "axis": integer(-1), "largest": flag(True)},
    work=lambda attrs, result, x: {"accumulate": elements(x) / max(elements(result), 1)}, internal=True,
)  # fmt: skip


def _gather_type(attrs: Draft, x: TensorType, indices: TensorType) -> TensorType:
    expect(indices.dtype in ("int32", "int64") and indices.rank == x.rank, "needs an index for each axis")
    attrs["axis"] = axis_in(attrs["axis"], x.rank)
    return TensorType(indices.shape, x.dtype)


def _gather(attrs: Attrs, x: Array, indices: Array) -> Any:
    """Along the other axes, the indices may cover only the start of the data."""
    grid: Any = list(np.indices(indices.shape, sparse=True))
    grid[attrs["axis"]] = indices
    try:
        return x[tuple(grid)]
    except IndexError as error:
        raise EqsatError(f"gather_elements: {error}") from None


gather_elements = Operator(
    "gather_elements", 2, Kind.INJECTIVE, _gather_type, _gather, {"axis": integer(0)}, frozenset({Trait.MOVES}),
    {"shuffle": 1}, same_values, data_operands=slice(1), linear=slice(1), internal=True,
)  # fmt: skip


def _scatter_type(attrs: Draft, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
    expect(indices.dtype == "int64" and indices.rank and updates.dtype == x.dtype, "the operands do not fit")
    depth = dims.fixed(indices.shape[-1])
    shape = (*indices.shape[:-1], *x.shape[depth:])
    fits = len(shape) == updates.rank and all(map(dims.may_equal, shape, updates.shape))
    expect(0 < depth <= x.rank and fits, "needs one update for each index")
    return x


def _scatter(attrs: Attrs, x: Array, indices: Array, updates: Array) -> Any:
    result = x.copy()
    try:
        result[tuple(np.moveaxis(indices, -1, 0))] = updates
    except IndexError as error:
        raise EqsatError(f"scatter_nd: {error}") from None
    return result


# The first operand with the updates in it. Each row of the indices gives a position along its leading axes.
scatter_nd = Operator(
    "scatter_nd", 3, Kind.OPAQUE, _scatter_type, _scatter,
    work=lambda attrs, result, x, indices, updates: {"simple": 1, "shuffle": elements(indices) / max(elements(x), 1)},
    bounds=lambda node, x, indices, updates: x.hull(updates), data_operands=slice(0, 3, 2), internal=True,
)  # fmt: skip


def _eye_type(attrs: Draft, x: TensorType) -> TensorType:
    expect(x.rank == 2, "takes a matrix")
    return x


eye_like = Operator(
    "eye_like", 1, Kind.INJECTIVE, _eye_type, lambda attrs, x: np.eye(*x.shape), work={"simple": 1},
    bounds=lambda node, x: Range(0, 1, whole=True), internal=True,
)  # fmt: skip


def _triangle_type(attrs: Draft, x: TensorType) -> TensorType:
    expect(x.rank >= 2, "takes matrices")
    return x


trilu = Operator(
    "trilu", 1, Kind.INJECTIVE, _triangle_type,
    lambda attrs, x: (np.triu if attrs["upper"] else np.tril)(x, attrs["k"]),
    {"k": integer(0), "upper": flag(True)}, work={"simple": 1}, bounds=lambda node, x: x.hull(Range(0, 0, whole=True)),
    lanes=lanes.apart_from(lambda node: (node.rank - 2, node.rank - 1)), linear=slice(1), internal=True,
)  # fmt: skip
