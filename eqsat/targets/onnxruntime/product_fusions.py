"""What ONNX Runtime fuses into a matrix product: transposes and scales of its operands, then a scale or a bias."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from eqsat.targets.onnxruntime.matching import producers
from eqsat.targets.onnxruntime.operators import dtype_of, name_of, number_in, shape_of
from eqsat.targets.onnxruntime.steps import Step
from lowering import ops
from lowering.egraph.snapshot import Node, Value
from lowering.ir import dims

_PRODUCTS = (ops.matmul, ops.dense, ops.batch_matmul)
_ACTIVATIONS = (ops.relu, ops.leaky_relu, ops.sigmoid, ops.tanh, ops.hard_sigmoid)
_MOST_READINGS = 6  # of one operand


class _Reading(NamedTuple):
    """The nodes before an operand that the product can do itself."""

    parts: tuple[Node, ...] = ()
    flips: bool = False
    scales: bool = False


def product_steps(node: Node) -> Iterator[Step]:
    """Each way for a product's kernel to end in this node, but the product alone."""
    if node.op in _PRODUCTS:
        yield from (step for step in _products(node) if len(step.parts) > 1)
    elif node.op is ops.add:
        yield from _biased(node)
    elif node.op in _ACTIVATIONS and len(shape_of(node.value)) == 2:
        for inner in producers(node.operands[0]):
            if name_of(inner) == "gemm":
                yield Step("FusedGemm", (inner, node), anchor=inner, activation=node)
            for step in _products(inner) if _is_gemm(inner) else _biased(inner):
                yield replace(step, kernel="FusedGemm", parts=(*step.parts, node), activation=node)
    elif (x := _scaled(node)) is not None:
        for inner in producers(x):
            for step in _products(inner) if inner.op in _PRODUCTS and not _is_gemm(inner) else ():
                yield replace(step, parts=(*step.parts, node), scaled=True)


def _has_matrices(node: Node) -> bool:
    return node.op in _PRODUCTS and all(len(shape_of(x)) == 2 for x in node.operands)


def _is_gemm(node: Node) -> bool:
    """Whether it is written as a Gemm even without a bias."""
    return _has_matrices(node) and bool(node.attrs.get("transpose_a") or node.attrs.get("transpose_b", True))


def _products(node: Node, *, biased: bool = False) -> Iterator[Step]:
    if dtype_of(node.value) not in ("float32", "float16"):
        return
    gemm = biased or _is_gemm(node)
    for a, b in product(*(_readings(x, gemm)[:_MOST_READINGS] for x in node.operands)):
        parts = tuple(dict.fromkeys((*a.parts, *b.parts, node)))
        kernel = "Gemm" if gemm else "FusedMatMul"
        yield Step(kernel, parts, anchor=node, flips=(a.flips, b.flips), scaled=a.scales or b.scales)


def _biased(node: Node) -> Iterator[Step]:
    """The writer joins a bias to a product of matrices. The runtime flattens other products of a fixed shape."""
    for x, bias in (node.operands, node.operands[::-1]) if node.op is ops.add else ():
        for inner in producers(x) if x.type == node.value.type and x is not bias else ():
            if _has_matrices(inner):
                steps = list(_products(inner, biased=True))
            elif inner.op in _PRODUCTS and len(shape_of(inner.operands[1])) == 2:
                flattens = dims.is_static(node.expr.shape) and shape_of(bias) == shape_of(x)[-1:]
                steps = list(_products(inner, biased=True))[:flattens]
            else:
                continue
            yield from (replace(step, parts=(*step.parts, node)) for step in steps)


def _scaled(node: Node) -> Value | None:
    """The operand that the node multiplies or divides by a number."""
    if node.op is ops.multiply or node.op is ops.divide:
        for x, scale in (node.operands, node.operands[::-1])[: 1 + (node.op is ops.multiply)]:
            if scale.is_constant and x.type == node.value.type and number_in(scale) is not None:
                return x
    return None


def _readings(x: Value, flipped_only: bool, so_far: _Reading = _Reading()) -> list[_Reading]:  # noqa: B008
    found = [so_far]
    for node in () if x.is_fixed else producers(x):  # the runtime folds what leads to a constant
        parts = (node, *so_far.parts)
        if not so_far.scales and not flipped_only and (inner := _scaled(node)) is not None:
            found += _readings(inner, False, _Reading(parts, so_far.flips, scales=True))
        elif node.op is ops.transpose and all(part.op is not ops.transpose for part in so_far.parts):
            *batch, rows, columns = axes = (0, 0, *node.attrs["axes"])
            last = len(axes) - 3
            # The rows may also come first, before the axes of the batch.
            if batch[2:] in (list(range(last - 1)), list(range(1, last))) and last in (rows, columns):
                found += _readings(
                    node.operands[0], flipped_only, _Reading(parts, rows == last, so_far.scales)
                )
    return sorted(found, key=lambda reading: len(reading.parts))
