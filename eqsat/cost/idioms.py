"""Activations and norms that a program spells out. Runtimes know the usual spellings, and run each as one kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from lowering import ops
from lowering.egraph.snapshot import Node, Value
from lowering.evaluate import evaluate, evaluate_node
from lowering.ir import dtypes
from lowering.ir.dtypes import Array
from lowering.ir.expr import var
from lowering.ir.operator import Operator, Trait
from lowering.ir.types import TensorType

_MOST_PARTS = 14
_SAMPLES = np.array([-3.5, -2, -0.75, 0.25, 1.5, 4], np.float32)
_CLOSE = 0.025  # covers 16-bit floats, and the approximations of GELU by tanh and by a sigmoid
_STATISTICS = (ops.mean, ops.sum_, ops.variance)
_AFFINE = (ops.multiply, ops.divide, ops.add, ops.cast)


@dataclass(frozen=True)
class Idiom:
    op: Operator  # the standard operator that does about the same work
    operand: Value
    parts: tuple[Node, ...]  # operands first


def idioms_among(nodes: Sequence[Node]) -> dict[Value, Idiom]:
    """By their results, for nodes of one program, operands first. They are told by what they compute."""
    found: dict[Value, Idiom] = {}
    for x, parts in _functions_of_one_value(nodes):
        readers = Counter(operand for part in parts for operand in set(part.operands))
        is_private = all(part.value.uses <= readers[part.value] for part in parts[:-1])
        if is_private and readers[x] > 1 and (op := _norm(x, parts) or _activation(x, parts)):
            known = found.get(parts[-1].value)
            if known is None or len(known.parts) < len(parts):
                found[parts[-1].value] = Idiom(op, x, parts)
    inner = {part.value for idiom in found.values() for part in idiom.parts[:-1]}
    return {value: idiom for value, idiom in found.items() if value not in inner}


def _functions_of_one_value(nodes: Iterable[Node]) -> Iterator[tuple[Value, tuple[Node, ...]]]:
    """The small subgraphs that read nothing but constants and one value, which has several readers."""
    cones: dict[Value, dict[Value, tuple[Node, ...]]] = {}
    for node in nodes:
        read = [x for x in node.operands if not x.is_constant]
        is_simple = Trait.POINTWISE in node.op.traits or node.op in _STATISTICS
        if not (read and is_simple) or node.value in cones or node.value in read:
            continue
        ways = [cones.get(x, {}) | ({x: ()} if x.uses > 1 else {}) for x in read]
        cones[node.value] = {}
        for x in (x for x in ways[0] if all(x in way for way in ways)):
            parts = (*dict.fromkeys(part for way in ways for part in way[x]), node)
            if len(parts) <= _MOST_PARTS:
                cones[node.value][x] = parts
                if (
                    isinstance(x.type, TensorType)
                    and x.type == node.value.type
                    and dtypes.is_float(x.type.dtype)
                ):
                    yield x, parts


def _constant(value: Value) -> Array | None:
    """Of one element."""
    if value.source is None or not value.is_constant or value.elements != 1:
        return None
    return np.asarray(value.source.attrs["value"].array().reshape(()))


def _is_root(node: Node) -> bool:
    exponent = _constant(node.operands[1]) if node.op is ops.power else None
    return node.op in (ops.sqrt, ops.rsqrt) or (exponent is not None and abs(exponent) == 0.5)


def _norm(x: Value, parts: Sequence[Node]) -> Operator | None:
    """One root of a statistic, after which there is only scaling and a shift that is not by the operand."""
    roots, statistics = list(filter(_is_root, parts)), sum(part.op in _STATISTICS for part in parts)
    if len(roots) != 1 or not statistics:
        return None
    later = {roots[0].value}
    for part in parts:
        if not later.isdisjoint(part.operands):
            if part.op not in _AFFINE or (part.op is ops.add and x in part.operands):
                return None
            later.add(part.value)
    return ops.layer_norm if statistics > 1 else ops.rms_norm


@cache
def _curves() -> list[tuple[Operator, Array]]:
    x = var("x", _SAMPLES.shape)
    known = {ops.hard_swish: ops.hard_swish(x), ops.gelu: ops.gelu(x), ops.sigmoid: x * ops.sigmoid(x)}
    return [(op, evaluate([curve], {x: _SAMPLES})[curve]) for op, curve in known.items()]


def _activation(x: Value, parts: Sequence[Node]) -> Operator | None:
    values = {x: dtypes.convert(_SAMPLES, parts[-1].expr.dtype)}
    for part in parts:
        operands = [values.get(operand, _constant(operand)) for operand in part.operands]
        if part.op in _STATISTICS or any(operand is None for operand in operands):
            return None
        values[part.value] = evaluate_node(part.expr, operands)
    found = dtypes.widened(values[parts[-1].value])
    return next((op for op, curve in _curves() if np.allclose(found, curve, rtol=0, atol=_CLOSE)), None)
