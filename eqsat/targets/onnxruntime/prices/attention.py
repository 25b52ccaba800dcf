"""Attention as one kernel. It multiplies as the parts would, and moves the heads without a transpose of its own."""

from __future__ import annotations

from eqsat.targets.onnxruntime.operators import attribute, shape_of
from eqsat.targets.onnxruntime.prices.movement import transposition
from eqsat.targets.onnxruntime.prices.products import Product, multiplied
from eqsat.targets.onnxruntime.prices.work import Term, Terms, price_of, shares, traffic, weights
from lowering import ops
from lowering.egraph.snapshot import Node, Value


def _attended(heads: int, queries: int, keys: int, depth: int) -> Terms:
    """`heads` counts those of the whole batch. Threads take whole heads."""
    scores = heads * queries * keys
    for product in (
        Product(heads, queries, depth, keys, flips=(False, True)),
        Product(heads, queries, keys, depth),
    ):
        yield from (term._replace(pieces=heads) for term in multiplied(product))
    yield Term("softmax", scores, shares(4 * scores))
    yield Term("softmax_row", heads * queries, shares(4 * scores))
    yield from traffic(8 * scores + 8 * heads * depth * (queries + keys), 4 * scores, heads)


def _self_attention(x: Value, heads: int) -> Terms:
    """With the three projections, of a [batch, positions, width] tensor."""
    batch, positions, width = shape_of(x)
    depth = max(width // heads, 1)
    yield from multiplied(Product(3 * batch * heads, positions, width, depth, packed=True))
    yield from weights(12 * width * width, 3 * batch * heads)
    yield from traffic(6 * x.bytes, 3 * x.bytes, 3 * batch * heads)
    yield from _attended(batch * heads, positions, positions, depth)


@price_of("attention", "Attention", "MultiHeadAttention", "GroupQueryAttention")
def _attention(node: Node) -> Terms:
    query, key = (shape_of(x) for x in (*node.operands, node.operands[0])[:2])
    heads = max(attribute(node, "num_heads", attribute(node, "q_num_heads", 1)), 1)
    if node.op is ops.attention:
        scores = query[0] * heads * query[1] * key[1]
        yield from traffic(4 * scores * len(node.operands[3:]), 4 * scores)
        if not node.attrs["standard"]:  # MultiHeadAttention first copies each operand head by head
            for shape in (query, key, key):
                yield from transposition((*shape[:2], heads, shape[2] // heads), (0, 2, 1, 3))
    if len(query) == 4:
        yield from _attended(query[0] * query[1], query[2], (query[2], *key[2:3])[-1], query[3])
    elif len(query) == 3 and len(key) == 2:  # the second operand is the weights of the projections
        yield from _self_attention(node.operands[0], heads)
    elif len(query) == 3:
        yield from _attended(query[0] * heads, query[1], (query[1], *key[-2:-1])[-1], query[2] // heads)
