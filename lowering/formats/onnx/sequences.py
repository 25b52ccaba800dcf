"""Sequences whose items are known, so that what reads them is a Split, a Concat, a Gather or nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TypeAlias

import numpy as np

from lowering import ops
from lowering.errors import TypeCheckError, expect
from lowering.formats.onnx.view import View
from lowering.ir import dims
from lowering.ir.dims import Dim
from lowering.ir.expr import CONST, Expr, const, fields
from lowering.ops.common import axis_in
from lowering.ops.movement import END

_MOST_ITEMS = 256


@dataclass(frozen=True)
class Parts:
    """A tensor that is cut along an axis: into parts of the listed sizes, or of one size but for the last."""

    whole: Expr
    axis: int
    sizes: int | tuple[int, ...]
    keeps_axis: bool

    @property
    def count(self) -> Dim:
        extent = self.whole.shape[self.axis]
        return (extent + self.sizes - 1) // self.sizes if isinstance(self.sizes, int) else len(self.sizes)

    def items(self) -> list[Expr]:
        count = dims.fixed(self.count)
        expect(0 < count <= _MOST_ITEMS, "there are too many parts")
        if not self.keeps_axis:
            return [self.at(const(index, "int64")) for index in range(count)]
        edges = accumulate(([self.sizes] * count if isinstance(self.sizes, int) else self.sizes)[:-1])
        return fields(ops.split(self.whole, list(edges), self.axis)) if count > 1 else [self.whole]

    def at(self, position: Expr) -> Expr:
        if not self.keeps_axis or (
            self.sizes == 1 and not (position.op is CONST and isinstance(self.count, int))
        ):
            indices = ops.reshape(position, [1] * self.keeps_axis)
            return ops.take(
                self.whole, position if indices.type == position.type else indices, self.axis, mode="fast"
            )
        if not isinstance(self.sizes, int) or isinstance(self.count, int):
            return _item(self.items(), position)
        start = _index(position, None) * self.sizes
        return ops.strided_slice(self.whole, [start], [min(start + self.sizes, END)], axes=[self.axis])


Known: TypeAlias = Parts | tuple[Expr, ...]


def _index(position: Expr, count: int | None, *, inserts: bool = False) -> int:
    expect(position.op is CONST and dims.product(position.shape) == 1, "the position is not known")
    index = int(position.attrs["value"].array().item())
    expect(index >= 0 if count is None else -count <= index < count + inserts, "the position is out of range")
    return index + (count or 0) * (index < 0)


def _item(items: Sequence[Expr], position: Expr) -> Expr:
    return items[_index(position, len(items))]


def _items(known: Known) -> list[Expr]:
    return known.items() if isinstance(known, Parts) else list(known)


def stacked(items: list[Expr], axis: int) -> Expr:
    parts = [ops.expand_dims(x, axis_in(axis, x.rank + 1)) for x in items]
    return _concatenated(parts, axis)


def _concatenated(items: list[Expr], axis: int) -> Expr:
    expect(items, "the sequence is empty")
    joined = ops.concatenate(items, axis)
    return joined if items[1:] else items[0]


def _cut(node: View) -> Parts:
    x, given, keeps = node.x, node.optional(1), bool(node.get("keepdims"))
    axis = axis_in(node.get("axis"), x.rank)
    if given is None:
        return Parts(x, axis, 1, keeps)
    expect(keeps and given.op is CONST and given.rank < 2, "the sizes are not known, or runtimes differ")
    sizes = given.attrs["value"].array().tolist()
    expect(
        min(sizes, default=0) > 0 and sum(sizes) == x.shape[axis] if given.rank else sizes > 0,
        "no such parts",
    )
    return Parts(x, axis, tuple(sizes) if given.rank else sizes, keeps)


def _edited(node: View, items: list[Expr]) -> tuple[Expr, ...]:
    if node.proto.op_type == "SequenceInsert":
        expect(len(items) < _MOST_ITEMS, "there are too many items")
        items.insert(
            len(items) if node.optional(2) is None else _index(node[2], len(items), inserts=True), node[1]
        )
    else:
        del items[_index(const(-1) if node.optional(1) is None else node[1], len(items))]
    return tuple(items)


def content(node: View, sequences: Mapping[Expr, Known]) -> Known | None:
    """Of the sequence that a node gives, if it is known."""
    try:
        match node.proto.op_type:
            case "SequenceConstruct" | "SequenceEmpty":
                return tuple(node.operands)
            case "SplitToSequence":
                return _cut(node)
            case "SequenceInsert" | "SequenceErase" if node.x in sequences:
                return _edited(node, _items(sequences[node.x]))
    except TypeCheckError:
        pass
    return None


def result(node: View, known: Known) -> Expr | None:
    """Of a node that reads a sequence and gives a tensor. It may raise TypeCheckError."""
    match node.proto.op_type:
        case "SequenceAt":
            return known.at(node[1]) if isinstance(known, Parts) else _item(known, node[1])
        case "SequenceLength":
            return const(np.int64(dims.fixed(known.count) if isinstance(known, Parts) else len(known)))
        case "ConcatFromSequence":
            axis, stacks = node.get("axis"), bool(node.get("new_axis"))
            if isinstance(known, Parts) and stacks != known.keeps_axis:
                x, order = known.whole, list(range(known.whole.rank))
                order.insert(axis_in(axis, x.rank), order.pop(known.axis))
                if order == sorted(order) or stacks:
                    return x if order == sorted(order) else ops.transpose(x, order)
            return (stacked if stacks else _concatenated)(_items(known), axis)
    return None
