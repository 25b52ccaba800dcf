"""What ONNX Runtime makes of quantized groups. No rule changes them, so each value in one has a single node."""

from __future__ import annotations

from collections.abc import Iterator

from eqsat.targets.onnxruntime.matching import matches, producers
from eqsat.targets.onnxruntime.operators import name_of, shape_of
from eqsat.targets.onnxruntime.steps import Step
from lowering import ops
from lowering.egraph.patterns import parse_pattern
from lowering.egraph.snapshot import Node, Value

_ARITHMETIC = "Conv MatMul Add Mul Sigmoid LeakyRelu Softmax Concat AveragePool GlobalAveragePool Where"
_MOVES = "MaxPool Transpose Reshape Flatten Squeeze Unsqueeze Slice Gather Resize Expand Tile DepthToSpace"
# By the operator between the DequantizeLinears and the QuantizeLinear. One that only moves values runs on bytes.
_KERNELS = {"Gemm": "QGemm"} | {name: f"QLinear{name}" for name in _ARITHMETIC.split()}
_KERNELS |= {name: name for name in _MOVES.split()}
_SCALED = "multiply(cast(anchor := foreign()), scale)"
_SCALED_PRODUCTS = [parse_pattern(text) for text in (_SCALED, f"add({_SCALED}, bias := const())")]


def quantized_steps(node: Node) -> Iterator[Step]:
    if node.op is ops.add or node.op is ops.multiply:
        yield from _scaled_products(node)
    elif name_of(node) == "QuantizeLinear":
        yield from _groups(node)
    elif name_of(node) == "MatMul":
        a, b = map(_dequantized, node.operands)
        if b is not None and (a is not None or b.operands[0].is_fixed):
            yield Step("MatMulIntegerToFloat" if a else "MatMulNBits", (*_private(node), node), anchor=node)


def _scaled_products(node: Node) -> Iterator[Step]:
    for match in (match for pattern in _SCALED_PRODUCTS for match in matches(pattern, node)):
        is_row = "bias" not in match.values or shape_of(match.values["bias"]) == shape_of(node.value)[-1:]
        if is_row and name_of(match("anchor")) == "MatMulInteger":
            yield Step("MatMulIntegerToFloat", tuple(match.nodes.values()), anchor=match("anchor"))


def _groups(quantize: Node) -> Iterator[Step]:
    for inner in producers(quantize.operands[0]):
        data = inner.operands[: 1 if name_of(inner) in _MOVES.split() else None]
        if name_of(inner) in _KERNELS and all(map(_dequantized, data)):
            yield Step(
                _KERNELS[name_of(inner)], (*_private(inner), inner, quantize), anchor=inner, quantized=True
            )


def _dequantized(x: Value) -> Node | None:
    return next((node for node in producers(x) if name_of(node) == "DequantizeLinear"), None)


def _private(node: Node) -> list[Node]:
    """The DequantizeLinears that only this node reads. The runtime copies a shared one into each group."""
    return [found for x in dict.fromkeys(node.operands) if x.uses == 1 and (found := _dequantized(x))]
