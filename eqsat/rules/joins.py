"""Concatenations, splits and assignments to a part of a tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from eqsat.rules.axes import shaped
from eqsat.rules.examples import example
from eqsat.rules.guards import constant, has_elements
from eqsat.rules.language import present, require, rule
from eqsat.rules.selections import selected
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.expr import Expr, const, var
from lowering.ir.operator import Trait
from lowering.ops.movement import END, FAR, slice_cuts

_WHOLE = slice(0, END, 1)


def _joined(parts: list[Expr], axis: int) -> Expr:
    return ops.concatenate(parts, axis) if parts[1:] else parts[0]


def _cut(x: Expr, start: int, stop: int = END) -> Expr:
    return ops.strided_slice(x, [start], [stop])


def _inner_join(x: Term, axis: int) -> Term | None:
    """The concatenation along this axis that a value began as."""
    first = x.eclass.members[0]
    return first if first.op is ops.concatenate and first.attrs["axis"] == axis else None


@rule(
    "concatenate(..., concatenate())",
    exact=True,
    examples=[example(lambda x, y: ops.concatenate([x, ops.concatenate([y, x], 1)], 1), (2, 3), (2, 1))],
)
def flatten_concatenate(root: Term) -> Expr:
    """Nested concatenations along one axis are one, except for an inner one that has other readers."""
    axis, parts, pending = root.attrs["axis"], list[Expr](), list(root.operands[::-1])
    opened = {root.eclass}
    while pending:
        inner = _inner_join(x := pending.pop(), axis)
        if (
            inner is not None
            and inner.eclass not in opened
            and sum(y.step == inner.step for y in inner.readers) <= 1
        ):
            opened.add(inner.eclass)
            pending += inner.operands[::-1]
        else:
            parts.append(x)
    require(len(opened) > 1, "no part is joined along the same axis for this alone")
    return _joined(parts, axis)


def _pieces(x: Term) -> Iterator[tuple[Term, dict[int, slice]]]:
    return ((cut.operands[0], slice_cuts(cut.attrs)) for cut in x.producers(ops.strided_slice))


def _continued(first: dict[int, slice], then: dict[int, slice], axis: int) -> dict[int, slice] | None:
    """The cuts that give two slices side by side, at any size of the axis."""
    a, b = first.get(axis, _WHOLE), then.get(axis, _WHOLE)
    if first | {axis: b} != then or a.stop != b.start or not a.step == b.step == 1:
        return None
    rises = a.start == 0 or 0 <= a.start <= a.stop or a.start <= a.stop < 0
    goes_on = b.stop >= FAR or 0 <= b.start <= b.stop or b.start <= b.stop < 0
    return first | {axis: slice(a.start, b.stop, 1)} if rises and goes_on else None


@rule(
    "concatenate(..., strided_slice())",
    exact=True,
    examples=[
        example(lambda x, y: ops.concatenate([y, _cut(x, 1, 3), _cut(x, 3, 4)]), (5, 2), (1, 2)),
        example(lambda x: ops.concatenate([_cut(x, 0, -2), _cut(x, -2)]), var("x", ("n", 2))),
    ],
)
def join_adjacent_slices(root: Term) -> Expr:
    """Slices of one tensor that are joined as they lay in it are one slice, or the tensor."""
    axis, parts = root.attrs["axis"], list[Expr]()
    ends: list[tuple[Term, dict[int, slice]]] = []  # the ways in which the last part is a slice
    for x in root.operands:
        pieces = list(_pieces(x))
        longer = [
            (source, cuts)
            for source, first in ends
            for other, then in pieces
            if source.same(other) and (cuts := _continued(first, then, axis))
        ]
        parts[len(parts) - bool(longer) :] = [selected(*longer[0]) if longer else x]
        ends = longer or pieces
    require(len(parts) < len(root.operands), "no two parts are adjacent in one tensor")
    return _joined(parts, axis)


def _span(cut: Term) -> tuple[int, int, int] | None:
    """The axis and the bounds of a slice that takes one run of one axis."""
    attrs = cut.attrs
    is_run = attrs["strides"] == (1,) and attrs["begin"] < attrs["end"]
    return (attrs["axes"][0], attrs["begin"][0], attrs["end"][0]) if is_run else None


@rule(
    "strided_slice(x)",
    exact=True,
    examples=[example(lambda x: ops.concatenate([_cut(x, 3), -_cut(x, 0, 1), _cut(x, 1, 3)]), (5, 2))],
)
def slices_as_split(root: Term, x: Term) -> Expr:
    """Slices that together take all of an axis are the parts of one split."""
    axis, start, stop = present(_span(root), "the slice is no run of one axis")
    extent = dims.fixed(x.shape[axis])
    spans = [span for cut in x.users(ops.strided_slice) if (span := _span(cut)) and span[0] == axis]
    ends, edges = {begin: end for _, begin, end in sorted(spans, reverse=True)} | {start: stop}, [0]
    while edges[-1] in ends:
        edges.append(ends[edges[-1]])
    require(edges[-1] == extent and start in edges, "the other slices do not take the rest")
    return ops.split(x, edges[1:-1], axis)[edges.index(start)]


@rule(
    "concatenate(reshapes(x))",
    exact=True,
    examples=[
        example(lambda x, y: ops.concatenate([ops.expand_dims(z, 1) for z in (x, y)], 1), (2, 3), (2, 3))
    ],
)
def stack_by_one_reshape(root: Term, x: Term) -> Expr:
    """Tensors that each get a new axis to be joined along can be joined along the next one, and reshaped once."""
    axis = root.attrs["axis"]
    shape = (*root.shape[:axis], *root.shape[axis + 1 :])
    require(
        x.shape == shape and axis < x.rank and has_elements(root), "there is no new axis, or none after it"
    )
    sources = ((view.operands[0] for view in y.producers(Trait.RESHAPES)) for y in root.operands)
    parts = [
        present(next((y for y in each if y.shape == shape), None), "a part is no such tensor")
        for each in sources
    ]
    return shaped(ops.concatenate(parts, axis), root.shape, root)


def _assigned(indices: list[Any]) -> Callable[[Expr, Expr], Expr]:
    return lambda x, updates: ops.scatter_nd(x, const(indices, "int64"), updates)


@rule(
    "scatter_nd(x, indices := const(), updates)",
    exact=True,
    examples=[
        example(_assigned([[1], [2]]), (4, 3), (2, 3)),
        example(_assigned([[2], [0], [-2]]), (3, 2), (3, 2)),
        example(_assigned([[[0, 1], [0, 2]], [[1, 1], [1, 2]]]), (3, 3, 2), (2, 2, 2)),
    ],
)
def scatter_as_concatenate(root: Term, x: Term, indices: Term, updates: Term) -> Expr:
    """An assignment to a block joins the updates with the slices around them."""
    depth = dims.fixed(indices.shape[-1])
    extents, rest = np.array([dims.fixed(dim) for dim in x.shape[:depth]]), x.shape[depth:]
    places = indices.array().reshape(-1, depth)
    require(
        places.size and np.all((-extents <= places) & (places < extents)), "no index, or one outside the axis"
    )
    places = places % extents
    low, high = places.min(0).tolist(), (places.max(0) + 1).tolist()
    sizes = [stop - start for start, stop in zip(low, high, strict=True)]
    ranks = np.ravel_multi_index(tuple((places - low).T), sizes)
    require(len(np.unique(ranks)) == len(ranks) == math.prod(sizes), "the positions form no block")
    block: Expr = updates
    if np.any(np.diff(ranks) < 0):
        block = ops.take(
            shaped(block, (len(ranks), *rest), root), constant(np.argsort(ranks), "int64"), 0, mode="fast"
        )
    block = shaped(block, (*sizes, *rest), root)
    for axis in reversed(range(depth)):
        band = {outer: slice(low[outer], high[outer], 1) for outer in range(axis)}
        before, after = (
            [selected(x, band | {axis: slice(start, stop, 1)})] if start < stop else []
            for start, stop in ((0, low[axis]), (high[axis], int(extents[axis])))
        )
        block = _joined([*before, block, *after], axis)
    return block
