"""Operators that only copy. They move one run of adjacent elements at a time, and short runs are slow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby, pairwise

from eqsat.targets.onnxruntime.operators import RESIZES, attribute, resizing, shape_of
from eqsat.targets.onnxruntime.prices.work import Term, Terms, price_of, shares, spillage, times, traffic
from lowering import ops
from lowering.egraph.snapshot import Node, Value

_WORDS = (1, 2, 4, 8)  # bytes of a run that is moved as one number
_TILE = 4  # rows and columns that are transposed in registers


def _copied(result: Value, rate: str, run: int, pieces: int = 1) -> Terms:
    yield from traffic(2 * result.bytes, pieces=pieces)
    yield Term(rate, result.elements / max(run, 1), pieces)


def _width(value: Value) -> int:
    return value.bytes // max(value.elements, 1)


def _run(shape: Sequence[int], other: Sequence[int]) -> int:
    """The elements that lie together in both of two tensors, of which one is a box within the other."""
    run = 1
    for extent, its in zip(shape[::-1], other[::-1], strict=False):
        run *= min(extent, its)
        if extent != its:
            break
    return run


def transposition(shape: Sequence[int], axes: Sequence[int], width: int = 4) -> Terms:
    size = math.prod(shape)
    yield from traffic(2 * size * width)
    if (long := [axis for axis in axes if shape[axis] != 1]) == sorted(long):
        return
    moved = [i for i, axis in enumerate(axes) if axis != i]
    first, last = moved[0], moved[-1]
    run = max(math.prod(shape[last + 1 :]), 1)
    outwards = all(a + 1 == b for a, b in pairwise(axes[first + 1 : last + 1])) and axes[first] == last
    inwards = all(a + 1 == b for a, b in pairwise(axes[first:last])) and axes[last] == first
    if not (outwards or inwards):
        yield Term("scatter", size / run)
    elif run * width in _WORDS:
        extent = shape[last if outwards else first]
        narrow = min(extent, math.prod(shape[first : last + 1]) / max(extent, 1)) < _TILE
        yield Term("turn_narrow" if narrow else "turn", size / run)
    elif outwards:
        yield Term("strided_run", size / run, shares(size * width))
    else:
        yield Term("run", size / run)


@price_of("transpose")
def _transpose(node: Node) -> Terms:
    return transposition(shape_of(node.operands[0]), node.attrs["axes"], _width(node.value))


@price_of("strided_slice", "slice_like", "reverse", "Slice")
def _slice(node: Node) -> Terms:
    shape, source = shape_of(node.value), shape_of(node.operands[0])
    strides = dict(zip(node.attrs.get("axes") or (), node.attrs.get("strides", ()), strict=False))
    stepped = [axis for axis, stride in strides.items() if stride != 1]
    if "axis" in node.attrs:
        stepped = [node.attrs["axis"]]
    if node.op is ops.strided_slice:
        yield from _as_split(node)
    # The part is read from wherever the whole lies.
    yield Term(
        "spill", node.value.bytes / 8 * (spillage(node.operands[0].bytes) - spillage(node.value.bytes))
    )
    if len(shape) - 1 in stepped:
        yield Term("slice_step", node.value.elements)
        return (yield from _copied(node.value, "slice_run", shape[-1]))
    rest = max(stepped, default=-1) + 1
    yield from _copied(node.value, "slice_run", _run(shape[rest:], source[rest:]))


@price_of("nn.pad", "Pad")
def _pad(node: Node) -> Terms:
    return _copied(node.value, "pad_run", _run(shape_of(node.value), shape_of(node.operands[0])))


@price_of("concatenate", "stack", "Concat")
def _join(node: Node) -> Terms:
    pieces = shares(node.value.bytes / len(node.operands))
    yield from traffic(2 * node.value.bytes, pieces=pieces)
    yield Term("operand", len(node.operands))
    for x in node.operands:
        run = math.prod(shape_of(x)[attribute(node, "axis", 0) :])
        yield Term("run" if run > 1 else "pick", x.elements / max(run, 1), pieces)


@price_of("split", "Split")
def _split(node: Node) -> Terms:
    x, count = node.operands[0], len(getattr(node.value.type, "fields", "x"))
    run = math.prod(shape_of(x)[attribute(node, "axis", 0) :]) // count
    yield Term("operand", count)
    yield from _copied(x, "run" if run > 1 else "pick", run, shares(x.bytes / count))


@price_of("take", "Gather")
def _gather(node: Node) -> Terms:
    shape = shape_of(node.operands[0]) or (1,)
    axis = attribute(node, "axis", 0)
    run = 1 if axis is None else math.prod(shape[axis % len(shape) + 1 :])
    yield from _copied(node.value, "gather_run", run, shares(node.value.bytes))
    yield from _as_split(node)


def _as_split(node: Node) -> Terms:
    """Gathers or slices of each position of an axis become a Split, with a transpose before it repeated after it."""
    whole, source = node.operands[0], shape_of(node.operands[0])
    cut = node.attrs["axes"] if node.op is ops.strided_slice else (node.attrs.get("axis"),)
    if (
        len(cut) != 1
        or cut[0] is None
        or not whole.nodes
        or (moved := whole.nodes[0]).op is not ops.transpose
    ):
        return
    if 1 < whole.uses == source[cut[0]] and node.value.elements * whole.uses == whole.elements:
        before, axes = shape_of(moved.operands[0]), moved.attrs["axes"]
        kept = [at for at in range(len(before)) if at != axes[cut[0]]]
        yield from transposition(
            [before[at] for at in kept], [kept.index(at) for at in axes if at in kept], _width(whole)
        )
        yield from times(-1 / whole.uses, _transpose(moved))


@price_of("gather_elements", "GatherElements")
def _gather_elements(node: Node) -> Terms:
    yield Term("pick", node.value.elements, shares(node.value.bytes))
    yield from _copied(node.value, "slice_run", (1, *shape_of(node.value))[-1], shares(node.value.bytes))


@price_of("GatherND")
def _gather_nd(node: Node) -> Terms:
    yield from traffic(2 * node.value.bytes)
    yield Term("gather_run", node.operands[1].elements)


@price_of("scatter_nd", "ScatterND", "ScatterElements")
def _scatter(node: Node) -> Terms:
    yield from traffic(2 * (node.value.bytes + node.operands[2].bytes))
    yield Term("gather_run", node.operands[1].elements)


def _enlarged(node: Node) -> list[tuple[bool, int]]:
    """Adjacent axes that are repeated, or are not, with their extent in the result."""
    shape = shape_of(node.value)
    source = (1,) * len(shape) + (shape_of(node.operands[0]) if node.operands else ())
    axes = [(a != b, a) for a, b in zip(shape[::-1], source[::-1], strict=False) if a != 1][::-1]
    return [
        (repeated, math.prod(extent for _, extent in group))
        for repeated, group in groupby(axes, lambda axis: axis[0])
    ]


@price_of("broadcast_to", "broadcast_to_like", "sized_broadcast", "Expand")
def _expand(node: Node) -> Terms:
    """Each run of the operand is placed, and then doubled until it fills the repeated axis."""
    yield from traffic(node.value.bytes * 2, node.value.bytes, shares(node.value.bytes))
    copies, outer = 0.0, 1
    for repeated, extent in _enlarged(node):
        copies += outer * (1 + math.log2(max(extent, 1))) if repeated else 0
        outer *= 1 if repeated else extent
    yield Term("expand_run", copies)


@price_of("tile", "repeat", "Tile")
def _tile(node: Node) -> Terms:
    shape, source = shape_of(node.value), shape_of(node.operands[0])
    return _copied(node.value, "run", _run(shape, source))


@price_of(
    "zeros", "ones", "zeros_like", "ones_like", "full", "full_like", "eye_like", "ConstantOfShape", "EyeLike"
)
def _fill(node: Node) -> Terms:
    return traffic(node.value.bytes, node.value.bytes)


@price_of("trilu", "Trilu")
def _triangle(node: Node) -> Terms:
    """It is copied, and then each element outside the triangle is cleared."""
    yield from traffic(2 * node.value.bytes)
    yield Term("pick", node.value.elements / 2)


@price_of("nn.depth_to_space", "DepthToSpace")
def _depth_to_space(node: Node) -> Terms:
    return _copied(node.value, "interleave", 1)


@price_of("nn.space_to_depth", "SpaceToDepth")
def _space_to_depth(node: Node) -> Terms:
    return _copied(node.value, "turn_narrow", 1)


@price_of(*RESIZES)
def _resize(node: Node) -> Terms:
    """Not blocked. Only an interpolation is divided among threads."""
    how, x, result = resizing(node), node.operands[0], node.value
    yield from traffic(result.bytes + min(x.bytes, 4 * result.bytes), result.bytes)
    if how.mode == "nearest":
        if not (how.repeats and how.factors == (2, 2)):
            yield Term("resize_nearest", result.elements)
    elif how.mode == "linear":
        yield Term("resize_linear", result.elements, shares(result.bytes))
    else:
        yield Term("resize_cubic", result.elements)


def blocked_resize(node: Node, lanes: float) -> Terms:
    """`lanes` is the share of channels that filling the last block adds."""
    size = node.value.bytes * lanes
    linear = resizing(node).mode == "linear"
    yield from traffic(size + node.operands[0].bytes, size, shares(size) if linear else 1)
    yield Term("upsample", size / 4 if linear else 0, shares(size))
