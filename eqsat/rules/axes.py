"""Rebuilding a node on operands of other shapes, by the lanes in its record."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from eqsat.rules.guards import full_rank, is_unit
from eqsat.rules.language import present, require
from lowering import ops
from lowering.egraph.terms import Term
from lowering.errors import TypeCheckError
from lowering.ir import dims, dtypes
from lowering.ir.dims import Shape
from lowering.ir.expr import Expr, postorder
from lowering.ir.facts import Lanes, Window
from lowering.ir.operator import Trait
from lowering.ops.reshapes import reshaped
from lowering.ops.sized import sized

ONE_TO_ONE = Window(1, 1, 0, 0)


def lanes_of(node: Expr) -> Lanes:
    return present(node.op.lanes and node.op.lanes(node), "the operator has no lanes")


def is_plain_lane(lanes: Lanes, label: int) -> bool:
    return label >= 0 and lanes.windows.get(label, ONE_TO_ONE) == ONE_TO_ONE


def sums_floats(node: Expr) -> bool:
    """Whether its rounding may depend on its operands' shapes."""
    ordered = Trait.ACCUMULATES in node.op.traits or Trait.RESAMPLES in node.op.traits
    unknown = node.op is ops.foreign and node.attrs["source"].consumes
    return bool(ordered or unknown) and dtypes.is_float(node.operands[0].dtype)


def shaped(x: Expr, shape: Shape, near: Expr) -> Expr:
    """`x` in a shape with as many elements, whose symbols may take their sizes from the program's inputs."""
    if x.shape == shape or dims.is_static(shape):
        return reshaped(x, shape)
    assert isinstance(near, Term), "only an e-graph knows the inputs"
    with suppress(TypeCheckError):
        result = reshaped(x, shape)
        if all(map(near.graph.context.admits, postorder([result], stop={x}))):
            return result
    return sized(ops.sized_reshape, x, shape, near.graph.inputs)


def spread(x: Expr, shape: Shape, near: Term) -> Expr:
    """`x` broadcast to a shape."""
    if full_rank(x.shape, len(shape)) == shape:
        return shaped(x, shape, near)
    if dims.is_static(shape):
        return ops.broadcast_to(x, shape)
    return sized(ops.sized_broadcast, x, shape, near.graph.inputs)


def groups(a: Shape, b: Shape) -> list[tuple[range, range]]:
    """The shortest runs of axes that hold the same elements in two shapes. An axis of 1 may stand alone."""
    require(0 not in a, "an axis is empty")
    found, i, j = [], 0, 0
    while i < len(a) or j < len(b):
        k, m = i + (a[i : i + 1] == (1,)), j + (b[j : j + 1] == (1,))
        if (k, m) == (i, j):
            k, m = i + 1, j + 1
            while m <= len(b) and (left := dims.product(a[i:k])) != (right := dims.product(b[j:m])):
                fixed = isinstance(left, int) and isinstance(right, int)
                shorter = (
                    dims.fixed(left) < dims.fixed(right)
                    if fixed
                    else dims.exact_quotient(left, right) is None
                )
                k, m = (k + 1, m) if k < len(a) and (shorter or m >= len(b)) else (k, m + 1)
            require(k <= len(a) and m <= len(b), "the shapes are not known to hold the same elements")
        found.append((range(i, k), range(j, m)))
        i, j = k, m
    return found


def part(shape: Shape, axes: range) -> Shape:
    return shape[axes.start : axes.stop]


def aligned(shape: Shape, wide: Shape, target: Shape) -> Shape:
    """The shape in which an operand broadcasts to `target` as it does to `wide`."""
    shape, result = full_rank(shape, len(wide)), list(target)
    if is_unit(shape):
        return (1,) * len(target)
    for old, new in groups(wide, target):
        if part(shape, old) != part(wide, old):
            require(is_unit(part(shape, old)), "an operand does not broadcast in that shape")
            result[new.start : new.stop] = [1] * len(new)
    return tuple(result)


def elastic_runs(node: Expr) -> list[range]:
    """The runs of lanes within which axes can be split and merged."""
    lanes, runs = lanes_of(node), list[range]()
    first = lanes.operands[0]
    for lane in sorted(lanes.elastic):
        joins = (
            runs
            and runs[-1].stop == lane
            and (lane - 1 not in first or first[first.index(lane) - 1] == lane - 1)
        )
        runs.append(range(runs.pop().start if joins else lane, lane + 1))
    return runs


def regrouped(node: Expr, changes: Mapping[range, Shape], given: Mapping[int, Expr] | None = None) -> Expr:
    """The node with other extents in place of some runs of its lanes. `given` has operands that have them already."""
    lanes, shape = lanes_of(node), list(node.shape)
    shapes, attrs = [list(x.shape) for x in node.operands], dict[str, Any]()
    given = given or {}
    for run, extents in sorted(changes.items(), key=lambda change: -change[0].start):
        shape[run.start : run.stop] = extents
        for position, labels in enumerate(lanes.operands):
            if places := [at for at, label in enumerate(labels) if label in run]:
                own = slice(places[0], places[-1] + 1)
                if position not in given:
                    shapes[position][own] = aligned(
                        tuple(shapes[position][own]), part(node.shape, run), extents
                    )
                if position == 0 and "axis" in node.attrs:
                    attrs["axis"] = _shifted(
                        attrs.get("axis", node.attrs["axis"]), own.stop, len(extents) - len(run)
                    )

    def adapted(position: int) -> Expr:
        x, wanted = node.operands[position], tuple(shapes[position])
        # Leading axes of extent 1 are implied, so an operand that already broadcasts is left alone.
        implied = Trait.POINTWISE in node.op.traits and full_rank(x.shape, len(wanted)) == wanted
        return given[position] if position in given else x if implied else shaped(x, wanted, node)

    result = node.rebuilt(
        *map(adapted, range(len(shapes))), **attrs, **lanes.attrs(tuple(shape), lanes.windows)
    )
    require(result.shape == tuple(shape), "the operator cannot work in that shape")
    return result


def _shifted(axis: int | Sequence[int], start: int, by: int) -> Any:
    return axis + by * (axis >= start) if isinstance(axis, int) else [_shifted(at, start, by) for at in axis]


def runs_in(shape: Shape, runs: Sequence[range], target: Shape) -> list[Shape]:
    """What each run of axes becomes when a shape is changed to `target`. The other axes must stay as they are."""
    if len(runs) == 1 and len(runs[0]) == len(shape):
        return [target]
    found: list[Shape] = [()] * len(runs)
    for old, new in groups(shape, target):
        inside = [i for i, run in enumerate(runs) if run.start <= old.start and old.stop <= run.stop]
        if inside:
            found[inside[0]] += part(target, new)
        else:
            require(
                part(shape, old) == part(target, new), "the reshape changes an axis that the operator needs"
            )
    require(all(found), "the reshape drops the operator's lanes")
    return found
