"""Elementwise operators. Each is a pass over its operands, and some compute for longer than that takes."""

from __future__ import annotations

import math

from eqsat.targets.onnxruntime.operators import dtype_of, name_of, number_in, shape_of
from eqsat.targets.onnxruntime.prices.work import Term, Terms, price_of, shares, traffic
from lowering import ops
from lowering.egraph.snapshot import Node, Value
from lowering.ir.operator import Trait

_NAMES_BY_RATE = {
    "compare": """nn.leaky_relu nn.hard_sigmoid clip divide isnan isinf IsInf Clip Softsign ThresholdedRelu
        QuantizeLinear DequantizeLinear""",
    "curve": "sigmoid tanh exp sqrt floor ceil round Round nn.prelu PRelu DynamicQuantizeLinear QuickGelu",
    "erf": "erf",
    "gelu": "nn.gelu Gelu BiasGelu",
    "fast_gelu": "FastGelu",
    "library": "log sin cos tan atan sign mod floor_mod Mod Elu Selu Celu Asin Acos Sinh Cosh",
    "power": "power Pow Asinh Acosh Atanh",
    "softplus": "Softplus Mish",
}
_RATES = {name: rate for rate, names in _NAMES_BY_RATE.items() for name in names.split()}
_PASSES = {"nn.hard_swish": ("compare", None), "rsqrt": ("curve", "compare"), "QuickGelu": ("curve", None)}
_NO_BROADCAST = ("QuantizeLinear", "DequantizeLinear", "cast_like")
_UNDIVIDED = frozenset({
    "cast", "cast_like", "sqrt", "sin", "cos", "tan", "atan", "sign", "floor", "ceil", "Round",
    "isnan", "isinf", "logical_not", "rsqrt",
})  # fmt: skip


def passes(name: str, result: Value, moved: int) -> Terms:
    """Of a function of one element, by the name of its record or its kernel."""
    pieces = 1 if name in _UNDIVIDED else shares(result.bytes)
    for rate in _PASSES.get(name, (_RATES.get(name),)):
        yield from traffic(moved, result.bytes, pieces)
        if rate:
            yield Term(rate, result.elements, pieces)


@price_of(*_RATES, "nn.bias_add", "cast_like", "Sum", "Max", "Min", "Mean")
def pointwise(node: Node) -> Terms:
    name, result = name_of(node), node.value
    if name == "power" and number_in(node.operands[1]) in (2, 3):
        name = "nn.prelu"  # it multiplies, which takes as long
    elif name == "nn.gelu" and node.attrs.get("approximate") == "tanh":
        name = "FastGelu"
    elif name == "cast" and "int64" in (dtype_of(result), dtype_of(node.operands[0])):
        name = "floor"  # no vector instruction converts it
    yield from passes(name, result, sum([x.bytes for x in node.operands], result.bytes))
    if len(node.operands) > 1 and name not in _NO_BROADCAST:
        spans = result.elements / _span(node, node.operands)
        rate = "span_of_one" if any(shape_of(x)[-1:] in ((), (1,)) for x in node.operands) else "span"
        yield Term(rate, spans, shares(result.bytes + 64 * spans, spans))


@price_of("where", "Where")
def _select(node: Node) -> Terms:
    """The runtime selects from each side into a tensor of its own, and then merges the two."""
    condition, *sides = node.operands
    for side in sides:
        shapes = zip(*(_at_rank(x, node.value) for x in (condition, side)), strict=True)
        size, span = math.prod(map(max, shapes)), _span(node, (condition, side))
        yield Term("select", size if condition.elements == size and side.elements > 1 else 0)
        yield Term("span", size / span)
        yield from traffic(condition.bytes + side.bytes + 4 * size, 4 * size)
    yield Term("compare", node.value.elements)
    yield from traffic(3 * node.value.bytes, node.value.bytes)


def _at_rank(x: Value, result: Value) -> tuple[int, ...]:
    return (1,) * (len(shape_of(result)) - len(shape_of(x))) + shape_of(x)


def _span(node: Node, operands: tuple[Value, ...]) -> int:
    """How many elements one call of a broadcasting operator's inner loop covers."""
    full = shape_of(node.value)
    if node.op in (ops.bias_add, ops.prelu) and Trait.POINTWISE not in node.op.traits:
        return max(math.prod(full[node.attrs["axis"] + 1 :] or full[-1:]), 1)
    shapes = [shape_of(x) for x in operands]
    shortest = max(min(map(len, shapes)), 1)
    if math.prod(full[-shortest:]) == 1:  # the loop is chosen by the axes that every operand has
        return 1
    span, kinds = 1, set()
    for axis in range(-1, -len(full) - 1, -1):
        if full[axis] != 1:
            kinds.add(tuple(-axis <= len(shape) and shape[axis] != 1 for shape in shapes))
            if len(kinds) > 1:
                break
            span *= full[axis]
    return max(span, 1)
