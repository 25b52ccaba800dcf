"""Kernels that compute on bytes."""

from __future__ import annotations

import math

from eqsat.targets.onnxruntime.operators import attribute, name_of, shape_of
from eqsat.targets.onnxruntime.prices.convolutions import windows_of
from eqsat.targets.onnxruntime.prices.products import Product, operand_traffic, product_of
from eqsat.targets.onnxruntime.prices.work import Term, Terms, padded, price_of, shares, traffic, weights
from lowering.egraph.snapshot import Node


def _multiplied(product: Product) -> Terms:
    count, rows, depth, columns, packed, *_ = product
    pieces = product.pieces
    yield Term("matrix", count, pieces)
    yield Term("integer_product", count * rows * padded(depth, 4) * padded(columns, 8), pieces)
    yield Term("integer_result", count * rows * columns, pieces)
    yield Term("integer_window", count * depth * rows, pieces)
    yield Term("integer_pack", 0 if packed else count * depth * columns, pieces)


def _has_weights(node: Node, position: int) -> bool:
    """Whether the operand is a constant, or is dequantized from one."""
    x = node.operands[position]
    return x.is_fixed or any(
        name_of(each) == "DequantizeLinear" and each.operands[0].is_fixed for each in x.nodes
    )


@price_of("MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul")
def product(node: Node) -> Terms:
    found = product_of(node)._replace(packed=_has_weights(node, 1))
    yield from operand_traffic(node, found)
    yield from _multiplied(found)


def _requantized_product(node: Node, weight: int = 3) -> Terms:
    columns, depth = max((1, *shape_of(node.value))[-1], 1), (1, *shape_of(node.operands[0]))[-1]
    found = Product(1, node.value.elements // columns, depth, columns, _has_weights(node, weight))
    yield from _multiplied(found)
    yield Term("requantize", node.value.elements, found.pieces)
    yield from weights(node.operands[weight].elements, found.pieces)


def narrow_product(product: Product) -> Terms:
    yield Term("narrow_product", product.size, product.pieces)
    yield from weights(product.depth * product.columns, product.pieces)


@price_of("MatMulNBits")
def _narrow_product(node: Node) -> Terms:
    depth, columns = attribute(node, "K", 1), max(attribute(node, "N", 1), 1)
    return narrow_product(Product(1, node.value.elements // columns, depth, columns))


def _conv(conv: Node, weight: int = 3) -> Terms:
    """With channels last, which the runtime keeps from one such kernel to the next."""
    count, filters, depth, positions, *_ = windows_of(conv, weight)
    pieces = shares(conv.value.elements * depth)
    if filters == 1:
        yield Term("integer_depthwise", count * depth * positions, pieces)
    else:
        yield from _multiplied(Product(count, positions, depth, filters, packed=True))
    yield Term("requantize", conv.value.elements, pieces)


@price_of("ConvInteger")
def _conv_to_integers(conv: Node) -> Terms:
    """As a plain convolution: the windows are copied, and then packed."""
    windows = windows_of(conv)
    yield from _multiplied(windows)
    if math.prod(shape_of(conv.operands[1])[2:]) > 1:
        yield Term("integer_pack", windows.matrices * windows.depth * windows.columns)
    yield from traffic(conv.value.bytes, conv.value.bytes)


@price_of(*(f"QLinear{name}" for name in ("Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "AveragePool")))
def _pass(node: Node) -> Terms:
    size = max(node.value.elements, node.operands[0].elements)
    yield Term("requantize", size, shares(size))


price_of("QLinearConv")(_conv)
price_of("QLinearMatMul", "QGemm")(_requantized_product)


def group(inner: Node) -> Terms:
    """Of an operator on floats that runs on the bytes from which they were dequantized."""
    if name_of(inner) == "Conv":
        return _conv(inner, 1)
    return _requantized_product(inner, 1) if name_of(inner) in ("MatMul", "Gemm") else _pass(inner)
