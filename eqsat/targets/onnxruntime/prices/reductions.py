"""Operators that work along an axis. They are fast along the last one, if it is long."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from itertools import groupby

from eqsat.targets.onnxruntime.operators import attribute, name_of, shape_of
from eqsat.targets.onnxruntime.prices.movement import transposition
from eqsat.targets.onnxruntime.prices.work import Term, Terms, price_of, shares, traffic
from lowering.egraph.snapshot import Node, Value

_VECTORISED = ("sum", "mean", "max", "min", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin")
_EXTREMES = ("max", "min", "ReduceMax", "ReduceMin")
_CACHE_SPAN, _WAYS = 256, 8  # a cache holds only a few lines that lie a multiple of these elements apart


def _rows(x: Value, axis: int = -1) -> int:
    return math.prod(shape_of(x)[:axis])


def row_wise(rate: str, x: Value, rows: int) -> Terms:
    pieces = shares(4 * x.bytes, rows)
    yield from traffic(2 * x.bytes, pieces=pieces)
    yield Term(rate, x.elements, pieces)
    yield Term("softmax_row" if rate == "softmax" else "norm_row", rows, pieces)


def norm(rate: str, x: Value) -> Terms:
    return row_wise(rate, x, _rows(x))


@price_of("nn.layer_norm", "LayerNormalization")
def _layer_norm(node: Node) -> Terms:
    return row_wise("layer_norm", node.operands[0], _rows(node.operands[0], attribute(node, "axis", -1)))


@price_of("nn.rms_norm", "RMSNormalization", "SimplifiedLayerNormalization", "LpNormalization")
def _rms_norm(node: Node) -> Terms:
    return norm("rms_norm", node.operands[0])


@price_of("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_norm(node: Node) -> Terms:
    return norm("skip_norm", node.operands[0])


@price_of("nn.instance_norm", "InstanceNormalization")
def _instance_norm(node: Node) -> Terms:
    x = node.operands[0]
    return (term._replace(pieces=1) for term in row_wise("rms_norm", x, _rows(x, 2)))


@price_of("nn.group_norm", "GroupNormalization")
def _group_norm(node: Node) -> Terms:
    """The runtime has no kernel for it, and runs its parts."""
    for _ in range(7):
        yield Term("launch", 4)
        yield from traffic(2 * node.value.bytes)


@price_of("nn.batch_norm", "BatchNormalization")
def _batch_norm(node: Node) -> Terms:
    x = node.operands[0]
    yield from traffic(2 * x.bytes)
    yield Term("run", _rows(x, 2))


@price_of("nn.softmax", "nn.log_softmax", "Softmax", "LogSoftmax")
def _softmax(node: Node) -> Terms:
    """Any axis but the last changes places with it, before and after."""
    shape = list(shape_of(node.value)) or [1]
    axis, axes = attribute(node, "axis", -1) % len(shape), list(range(len(shape)))
    yield from row_wise("softmax", node.value, node.value.elements // max(shape[axis], 1))
    if axis != axes[-1]:
        axes[axis], axes[-1] = axes[-1], axis
        yield from transposition(shape, axes)
        yield from transposition([shape[i] for i in axes], axes)


def reduction(name: str, shape: Sequence[int], axes: Collection[int], size: int) -> Terms:
    """The runtime joins adjacent axes that are reduced (R) or kept (K), and has kernels for a few sequences."""
    runs = [
        ("KR"[reduced], math.prod(shape[axis] for axis in group))
        for reduced, group in groupby(range(len(shape)), lambda axis: axis in axes)
    ]
    form, extents = "".join(kind for kind, _ in runs), [extent for _, extent in runs]
    count, inner = math.prod(shape), max((1, *extents)[-1], 1)
    pieces = shares(size, math.prod(extent for kind, extent in runs if kind == "K"))
    fast = form in ("", "K", "R", "KR") or (form == "RK" and extents[0] > 16 and max(extents) > 256)
    fast |= (form == "KRK" and extents[0] > 1) or (form == "RKR" and extents[1] > 1)
    yield from traffic(size, size, pieces)
    yield Term("reduce_run", count / inner if fast or form.endswith("R") else 0, pieces)
    if fast and name in _VECTORISED:
        yield Term("extreme", count if name in _EXTREMES and form.endswith("K") else 0, pieces)
    else:
        kept = math.prod(extent for kind, extent in runs if kind == "K")
        collides = form.endswith("K") and inner % _CACHE_SPAN == 0 and count > _WAYS * kept
        yield Term("strided" if collides else "reduce_scalar", count, pieces)
        yield Term("reduce_result", kept, pieces)


@price_of(
    *_VECTORISED, "prod", "variance", "all", "any", "argmax", "argmin", "ArgMax", "ArgMin", "ReduceProd",
    "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp",
)  # fmt: skip
def _reduce(node: Node) -> Terms:
    x, name = node.operands[0], name_of(node)
    shape = shape_of(x) or (1,)
    axes = attribute(node, "axis", 0 if name.startswith("Arg") else None)
    axes = attribute(node, "axes", None, 1) if axes is None else axes
    axes = [axes] if isinstance(axes, int) else axes or range(len(shape))
    yield from reduction(name, shape, {axis % len(shape) for axis in axes}, x.bytes)
    if name == "ReduceLogSumExp":
        yield Term("library", x.elements)


@price_of("top_k", "TopK")
def _top(node: Node) -> Terms:
    """Each element is compared with the least of those kept so far, and now and then takes its place."""
    x, result = node.operands[0], getattr(node.value.type, "fields", [node.value.type])[0]
    axis = attribute(node, "axis", -1)
    extent = max(shape_of(x)[axis], 1)
    kept = min(max(getattr(result, "shape", shape_of(x))[axis], 1), extent)
    rows = x.elements // extent
    pieces = shares(x.bytes, rows)
    yield Term("top", x.elements, pieces)
    yield Term("top_kept", rows * kept * math.log2(kept) * (1 + math.log(extent / kept)), pieces)


@price_of("CumSum")
def _running_sum(node: Node) -> Terms:
    yield from traffic(2 * node.value.bytes)
    yield Term("strided", node.value.elements)
