"""The work of a step, as amounts of the things that have a rate. A price is linear in the rates."""

from __future__ import annotations

from eqsat.targets.onnxruntime.operators import RESIZES, has_shape, name_of, shape_of
from eqsat.targets.onnxruntime.prices import attention as attention  # which registers its prices
from eqsat.targets.onnxruntime.prices import (
    convolutions,
    movement,
    pointwise,
    products,
    quantized,
    reductions,
)
from eqsat.targets.onnxruntime.prices.work import AT_HAND, PRICES, Term, Terms, padded, shares, traffic
from eqsat.targets.onnxruntime.steps import Step
from lowering import ops
from lowering.egraph.snapshot import Node, Value
from lowering.ir.operator import Kind, Trait

_VIEWS = ("shape_of", "ndarray_size", "Shape", "Size", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_NORMS = {
    "LayerNormalization": "layer_norm",
    "SimplifiedLayerNormalization": "rms_norm",
    "SkipLayerNormalization": "skip_norm",
}
_ELEMENTWISE = ("QuickGelu", "Gelu", "BiasGelu", "FastGelu")


def reorder_work(value: Value, block: int) -> Terms:
    size = value.bytes * _lanes(value, block)
    yield Term("launch", 1)
    yield Term("relayout", size / 4, shares(size))
    yield from traffic(2 * size, pieces=shares(size))


def _lanes(value: Value, block: int) -> float:
    channels = max((1, 1, *shape_of(value)[1:2])[-1], 1)
    return padded(channels, block) / channels


def step_work(step: Step, block: int, blocked: bool) -> Terms:
    """Without the reorders at its edges. `blocked` says in which layout it runs."""
    last = step.parts[-1]
    if step.kernel is None and (last.kind is Kind.FREE or last.value.is_fixed):
        return
    if step.kernel is None and (Trait.RESHAPES in last.op.traits or name_of(last) in _VIEWS):
        yield Term("view", 1)
        yield from traffic(2 * step.output.bytes * step.output.is_result)  # a result is no view, but a copy
        return
    yield Term("launch", 1)
    read = sum([x.bytes for x in step.inputs if x.source is None])
    if not read or (step.output.is_result and read < step.output.bytes):
        yield AT_HAND
    if step.kernel is None:
        yield from _node_work(last, block if blocked else None)
    elif step.quantized and step.anchor:
        yield from quantized.group(step.anchor)
    elif step.kernel in _ELEMENTWISE:
        yield from pointwise.passes(step.kernel, step.output, 2 * step.output.bytes)
    elif step.kernel in _NORMS:
        yield from reductions.norm(_NORMS[step.kernel], step.output)
    else:
        yield from _layer_work(step, step.anchor or last, block if blocked else None)


def _node_work(node: Node, block: int | None) -> Terms:
    name, traits = name_of(node), node.op.traits
    moved = traffic(sum([x.bytes for x in node.operands if not x.is_fixed], node.value.bytes))
    if not all(map(has_shape, (node.value, *node.operands))):
        return moved
    if Trait.POOLS in traits:
        return convolutions.pool(node, block)
    if block and name in RESIZES:
        return movement.blocked_resize(node, _lanes(node.value, block))
    if name in PRICES:
        return PRICES[name](node)
    if Trait.POINTWISE in traits:
        return pointwise.pointwise(node)
    return moved


def _layer_work(step: Step, anchor: Node, block: int | None) -> Terms:
    """A convolution or a product, and what is fused around it."""
    size, convolves = step.output.elements, Trait.CONVOLVES in anchor.op.traits
    pieces = shares(step.output.bytes)
    if step.kernel in ("Gemm", "FusedGemm", "FusedMatMul"):
        yield from products.matrix_product(anchor, step.flips, step.scaled)
        if len(anchor.operands) > 2 or any(part.op is ops.add for part in step.parts):
            yield from products.bias(anchor)
            yield Term("view", 0 if len(shape_of(step.output)) == 2 else 2)
    elif step.kernel == "MatMulIntegerToFloat":
        yield from quantized.product(anchor)
    elif step.kernel == "MatMulNBits":
        yield from quantized.narrow_product(products.product_of(anchor))
    elif block and step.data is not None:
        yield from convolutions.blocked_conv(anchor, block)
        yield from traffic(step.summand.bytes if step.summand else 0, step.output.bytes, pieces)
    else:
        yield from _node_work(anchor, None)
        yield Term("bias", size if len(step.parts) > 1 and convolves else 0, pieces)
    if step.activation is not None and (step.activation.op is not ops.relu or step.kernel != "Conv"):
        curved = step.activation.op in (ops.sigmoid, ops.tanh)
        yield Term("curve" if curved else "activation", size, pieces)
