"""Near misses: programs that differ in one or two respects from one on which a rule fires.

A sound rule declines those for which it is wrong. One that lacks a guard fires on them, and is caught.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from eqsat.check.rules.instances import MAX_ELEMENTS, leaf
from eqsat.check.rules.samplers import can_sample, sample
from eqsat.check.rules.values import Values, edge_values
from eqsat.rules.examples import promise_of
from eqsat.rules.guards import constant
from lowering import ops
from lowering.egraph.patterns import Pattern
from lowering.errors import TypeCheckError, expect
from lowering.ir import dims, dtypes, ranges
from lowering.ir.dims import Dim, Shape
from lowering.ir.dtypes import Number
from lowering.ir.expr import CONST, VAR, Expr, apply, postorder
from lowering.ir.operator import Kind, Operator
from lowering.ir.types import TensorType, concrete, elements
from lowering.sizing import EverySize

Change: TypeAlias = Mapping[Expr, Expr]  # nodes, and what takes their places

_SIZES: tuple[Dim, ...] = (0, 1, 1, 1, 2, 3, 4, 16, *map(dims.symbol, "nnnm"))
_DERIVED = ("channels", "kernel_size", "units")  # attributes that only repeat an operand's shape
_WRAPPERS = (ops.negative, ops.abs_, ops.relu, ops.round_)
_SOME_SIZES = EverySize(8)
_MODEST_DATA = 2**16
_TRIES = 4  # for each near miss that is wanted; many changes do not type-check


@dataclass(frozen=True)
class _Parent:
    """A program that is being mutated."""

    nodes: list[Expr]  # operands first
    patterns: Sequence[Pattern]
    values: Values

    def node(self, fits: Callable[[Expr], object]) -> Expr:
        found = [node for node in self.nodes if fits(node)]
        expect(found, "has no such node")
        return self.values.pick(found)

    def leaves(self) -> list[Expr]:
        return [node for node in self.nodes if _is_leaf(node)]

    def retyped(self, x: Expr, shape: Shape, dtype: str) -> Expr:
        """A leaf of another type, with the same elements or the same promise as far as they go."""
        if x.op is CONST:
            sizes = [dim if isinstance(dim, int) else 1 for dim in shape]
            return constant(np.resize(x.attrs["value"].array(), sizes), dtype)
        expect(all(isinstance(dim, int) or dim.name for dim in shape), "a size is no number and no symbol")
        if bounds := self.values.promised.get(x.attrs["name"]):
            low, high = (dtypes.nearest(bound, dtype) for bound in (bounds.low, bounds.high))
            bounds = ranges.between(low, high, dtype)
        return self.values.input_within(TensorType(shape, dtype), bounds)


def _is_tensor(node: Expr) -> bool:
    return isinstance(node.type, TensorType)


def _is_leaf(node: Expr) -> bool:
    return node.op in (VAR, CONST) and _is_tensor(node)


def _called(op: Operator, operands: Sequence[Expr], attrs: Mapping[str, Any]) -> Expr:
    kept = {name: value for name, value in attrs.items() if name in op.attributes and name not in _DERIVED}
    return apply(op, operands, kept)


def _near_number(number: Number, dtype: str, values: Values) -> Number:
    beside = number + (number or 1) * values.pick((-1, 1)) * 0.1 ** values.integer(1, 5)
    far = number * 2.0 ** values.pick((-100, -30, -12, 12, 30, 100))
    near = (-number, -number, 0, number + 1, number - 1, number * 2, number / 2, beside, beside, far)
    return values.pick((*near, values.number(dtype), *[values.pick(edge_values(dtype))] * 2))


def _near_value(value: Any, values: Values) -> Any:
    """For an attribute that is a flag, a number or a list."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return values.pick((value + 1, value + 1, value - 1, -value, 0, 1, 2, 3))
    if isinstance(value, float):
        return _near_number(value, "float32", values)
    if not value or not isinstance(value, Sequence):
        return values.pick((0, 1, (0,), (1,)))
    items, at = list(value), values.integer(0, len(value) - 1)
    if values.chance(0.15):
        return values.random.sample(items, len(items))
    other = _near_value(items[at], values)
    items[at : at + 1] = values.pick(([other], [other], [other], [other], [items[at], other], []))
    return items


def _near_text(node: Expr, name: str, values: Values) -> str:
    """For an attribute that is a choice, a dtype or a layout."""
    if options := node.op.attributes[name].options:
        return values.pick(options)
    if name.endswith("dtype"):
        return values.dtype()
    text = node.attrs[name] or next(iter(node.op.layout_attributes.values()), "")
    letters = [letter for letter in text if letter.isupper()]
    expect(letters, "is no layout")
    block = f"{values.pick((1, 2, 3))}{values.pick(letters).lower()}" if values.chance(0.3) else ""
    return "".join(letters if block else values.random.sample(letters, len(letters))) + block


def _other_attribute(p: _Parent) -> Change:
    slots = [(node, name) for node in p.nodes if node.op not in (VAR, CONST) for name in node.attrs]
    slots = [(node, name) for node, name in slots if name not in _DERIVED and can_sample(node.op)]
    expect(slots, "has no attribute")
    node, name = p.values.pick(slots)
    value = node.attrs[name]
    other = _near_text(node, name, p.values) if isinstance(value, str) else _near_value(value, p.values)
    return {node: _called(node.op, node.operands, {**node.attrs, name: other})}


def _other_constant(p: _Parent) -> Change:
    x, values = p.node(lambda node: node.op is CONST and 0 not in node.shape), p.values
    array = x.attrs["value"].array().astype(np.float64)
    at = tuple(values.integer(0, size - 1) for size in array.shape)
    number = _near_number(float(array[at]), x.dtype, values)
    if values.chance(0.4):
        array[at] = number
    else:  # every element changes as that one does
        array = array * (number / array[at]) if array[at] and math.isfinite(array[at]) else array + number
    return {x: constant(array, x.dtype)}


def _other_leaf(p: _Parent) -> Change:
    """An input for a constant or the reverse, or one with another promise."""
    x = p.node(_is_leaf)
    if p.values.chance(0.6 if x.op is CONST else 0.15):
        return {x: p.values.constant(x.shape, x.dtype)}
    return {x: leaf(p.values, x.shape, x.dtype)}


def _other_dtype(p: _Parent) -> Change:
    x = p.node(_is_tensor)
    old, new = x.dtype, p.values.pick(p.values.pick((dtypes.DTYPES, dtypes.FLOATS)))
    if _is_leaf(x) and p.values.chance(0.2):
        return {x: p.retyped(x, x.shape, new)}
    change = {x: p.retyped(x, x.shape, new) for x in p.leaves() if x.dtype == old}
    casts = (node for node in p.nodes if node.op is ops.cast and node.dtype == old)
    return change | {node: ops.cast(node.operands[0], new) for node in casts}


def _other_size(p: _Parent) -> Change:
    """One size changes in one place, along one axis of all leaves, or wherever it occurs."""
    x, values = p.node(lambda node: _is_leaf(node) and node.rank), p.values
    axis = values.integer(-x.rank, -1)
    old, reach = x.shape[axis], values.pick(("one", "axis", "axis", "all"))
    present = [dim for y in p.leaves() for dim in y.shape]
    new = values.pick(values.pick((_SIZES, _SIZES, present, (old + 1, old * 2))))
    change = {}
    for y in [x] if reach == "one" else p.leaves():
        places = range(-y.rank, 0) if reach == "all" and old != 1 else [axis]
        shape = tuple(new if dim == old and i in places else dim for i, dim in enumerate(y.shape, -y.rank))
        if shape != y.shape:
            change[y] = p.retyped(y, shape, y.dtype)
    return change


def _other_broadcast(p: _Parent) -> Change:
    """A leaf takes a shape that broadcasts against some value of the program, or that enlarges it."""
    x, values = p.node(_is_leaf), p.values
    whole, share = p.node(_is_tensor).shape, values.pick((0, 0.3, 0.6, 1))
    shape = tuple(dim if values.chance(share) else 1 for dim in whole)
    if values.chance(0.3):
        shape = tuple(
            2 if dim == 1 and values.chance(0.5) else size for dim, size in zip(whole, shape, strict=True)
        )
    shape = values.pick((shape, shape, shape[1:], (1, *shape), (2, *shape), (1, *x.shape), x.shape[1:]))
    other = p.retyped(x, shape, x.dtype)
    if x.op is CONST and values.chance(0.4):
        array = other.attrs["value"].array()
        other = constant(array * values.arrays.uniform(1, 3, array.shape), x.dtype)
    return {x: other}


def _other_operand(p: _Parent) -> Change:
    """One use of a value becomes another value, while its other uses stay."""
    node, values = p.node(lambda node: any(map(_is_tensor, node.operands))), p.values
    operands = list(node.operands)
    at = values.integer(0, len(operands) - 1)
    x, earlier = operands[at], [y for y in p.nodes[: p.nodes.index(node)] if _is_tensor(y)]
    match values.pick(("input", "earlier", "twin", "twin", "wrapped", "swapped")):
        case "input":
            operands[at] = leaf(values, x.shape, x.dtype)
        case "earlier":
            operands[at] = values.pick(earlier)
        case "twin":
            like = values.pick(operands)
            operands[at] = _mutated(like, p.patterns, values) if values.chance(0.7) else renamed(like, values)
        case "wrapped":
            operands[at] = values.pick(_WRAPPERS)(x)
        case _:
            operands[0], operands[-1] = operands[-1], operands[0]
    return {node: _called(node.op, operands, node.attrs)}


@cache
def _relatives(op: Operator) -> list[Operator]:
    return [o for o in ops.OPERATORS.values() if (o.arity, o.kind) == (op.arity, op.kind) and can_sample(o)]


def _other_operator(p: _Parent) -> Change:
    """One that a pattern takes in the same place, or else one of the same kind."""
    node = p.node(lambda node: node.operands and can_sample(node.op))
    places = (part.operators for pattern in p.patterns for part in pattern.nodes if node.op in part.operators)
    family = sorted({op for place in places for op in place if can_sample(op)} - {node.op}, key=str)
    op = p.values.pick(family if family and p.values.chance(0.7) else _relatives(node.op))
    with suppress(TypeCheckError):
        return {node: _called(op, node.operands[: op.arity], node.attrs)}
    return {node: _redrawn(p, node, op)}


def _redrawn(p: _Parent, node: Expr, op: Operator) -> Expr:
    def operand(position: int, shape: Shape, dtype: str) -> Expr:
        x = node.operands[min(position, len(node.operands) - 1)]
        if x.type == TensorType(tuple(shape), dtype):
            return x
        return p.retyped(x, tuple(shape), dtype) if _is_leaf(x) else leaf(p.values, shape, dtype)

    return sample(op, node.operands[0], p.values, operand)


def _other_call(p: _Parent) -> Change:
    """All attributes of one call are drawn anew, with further operands that fit them."""
    node = p.node(lambda node: node.operands and node.attrs and can_sample(node.op))
    return {node: _redrawn(p, node, node.op)}


_MUTATIONS = (
    *[_other_attribute, _other_constant] * 4,
    *[_other_size] * 3,
    *[_other_broadcast, _other_operand, _other_operator, _other_call] * 2,
    *(_other_leaf, _other_dtype),
)


def _changed(root: Expr, change: Change) -> Expr:
    new: dict[Expr, Expr] = {}
    for old in postorder([root]):
        node = change.get(old, old)
        operands = tuple(new.get(x, x) for x in node.operands)
        if operands == node.operands:
            new[old] = node
        elif all(a.type == b.type for a, b in zip(operands, node.operands, strict=True)):
            new[old] = Expr(node.op, operands, node.attrs, node.type)
        else:
            new[old] = _called(node.op, operands, node.attrs)
    return new[root]


def renamed(root: Expr, values: Values) -> Expr:
    """The same program on inputs of its own, so that it meets no other in one search."""
    fresh: dict[str, Expr] = {}
    change: dict[Expr, Expr] = {}
    for node in postorder([root]):
        if node.op is VAR and (name := node.attrs["name"]) not in fresh:
            fresh[name] = values.input_within(node.type, values.promised.get(name, promise_of(name)))
        change[node] = fresh[name] if node.op is VAR else Expr(node.op, node.operands, node.attrs, node.type)
    return _changed(root, change)


def _mutated(root: Expr, patterns: Sequence[Pattern], values: Values) -> Expr:
    change = values.pick(_MUTATIONS)(_Parent(postorder([root]), patterns, values))
    expect(change, "changes nothing")
    return _changed(root, change)


def _size(node: Expr) -> int:
    return elements(concrete(node.type, _SOME_SIZES))


def _has_extreme_data(node: Expr) -> bool:
    """Weights may be of any size, but nothing promises that a norm or a product of 1e30 does not overflow."""
    is_data = node.op.kind in (Kind.ANCHOR, Kind.OPAQUE) and node.operands and node.operands[0].op is CONST
    return bool(is_data) and node.operands[0].attrs["value"].range.magnitude > _MODEST_DATA


def promising(programs: Sequence[Expr], values: Values, count: int) -> list[Expr]:
    """Some of the programs, preferring rare operators, and results with enough elements to show a mistake."""
    kinds = [(root.op, *(x.op for x in root.operands if x.operands)) for root in programs]
    counts = Counter(kinds)
    weights = [
        (min(_size(root), 12) ** 2 + 1) / counts[kind] for root, kind in zip(programs, kinds, strict=True)
    ]
    return values.random.choices(programs, weights, k=count)


def near_misses(
    patterns: Sequence[Pattern], parents: Sequence[Expr], values: Values, count: int
) -> list[Expr]:
    """Up to this many programs, each one or two changes away from one of the parents."""
    found: list[Expr] = []
    for _ in range(_TRIES * count):
        parent = values.pick(parents)
        with suppress(TypeCheckError), np.errstate(all="ignore"):
            miss = _mutated(parent, patterns, values)
            if values.chance(0.3):
                miss = _mutated(miss, patterns, values)
            nodes = postorder([miss])
            size = max(map(_size, nodes))
            expect(size <= MAX_ELEMENTS or size <= max(map(_size, postorder([parent]))), "too large")
            expect(not any(map(_has_extreme_data, nodes)), "the data is extreme")
            found.append(renamed(miss, values))
        if len(found) == count:
            break
    return found
