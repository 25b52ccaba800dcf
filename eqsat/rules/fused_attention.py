"""Attention as one kernel, which reads and writes its heads where they lie."""

from __future__ import annotations

from eqsat.rules.arithmetic import MODEST_FACTOR
from eqsat.rules.axes import shaped, spread
from eqsat.rules.examples import Bounded, example
from eqsat.rules.guards import full_rank, is_unit, require_finite
from eqsat.rules.language import Declined, require, rule
from eqsat.rules.masks import least_maximum
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims, dtypes
from lowering.ir.expr import Expr

_ATTENTION = "matmul(weights := softmax(scores), v)"
_HEADS_INSIDE = (0, 2, 1, 3)


def _parts(scores: Term) -> tuple[Term, float, list[Term]]:
    """The product of queries and keys, its scale, and the mask if there is one."""
    sums = (pair for node in scores.producers(ops.add) for pair in (node.operands, node.operands[::-1]))
    for x, *masks in [(scores,), *sums]:
        scaled = (pair for node in x.producers(ops.multiply) for pair in (node.operands, node.operands[::-1]))
        numbers = ((y, float(c.array().item())) for y, c in scaled if c.is_constant and is_unit(c.shape))
        for y, scale in [(x, 1.0), *numbers]:
            for product in y.producers(ops.matmul):
                plain = not product.attrs["transpose_a"] and all(z.rank == 4 for z in product.operands)
                if plain and product.type == scores.type and 1 / MODEST_FACTOR <= scale <= MODEST_FACTOR:
                    return product, scale, masks
    raise Declined("the scores are no product of heads")


def _fused(root: Term, weights: Term, scores: Term, v: Term, *, standard: bool) -> Expr:
    flipped = root.attrs["transpose_a"] or root.attrs["transpose_b"]
    require(
        v.rank == scores.rank == 4 and weights.attrs["axis"] == 3 and not flipped,
        "it is no attention in heads",
    )
    product, scale, masks = _parts(scores)
    (q, k), (batch, heads, queries, keys) = product.operands, scores.shape
    require(all(x.shape[:2] == (batch, heads) for x in (q, k, v)), "heads or samples are shared")
    require(v.shape[3] == q.shape[3] and root.dtype == v.dtype == q.dtype, "the values are of another depth")
    if standard:  # it gives zeros for a row that is masked by -inf or by the least float
        require_finite(product)
        least = min((least_maximum(mask, -1) for mask in masks), default=0)
        require(least > dtypes.limits(root.dtype)[0] / 2, "a whole row may be masked")

    def merged(x: Term, axes: tuple[int, ...] = _HEADS_INSIDE) -> Expr:
        inside = ops.transpose(x, axes)
        return shaped(inside, (*inside.shape[:2], dims.product(inside.shape[2:])), root)

    operands = [
        merged(q),
        merged(k, _HEADS_INSIDE if product.attrs["transpose_b"] else (0, 3, 1, 2)),
        merged(v),
    ]
    operands += [spread(mask, (*full_rank(mask.shape, 4)[:2], queries, keys), root) for mask in masks]
    result = ops.attention(operands, dims.fixed(heads), scale, standard)
    return ops.transpose(shaped(result, (batch, queries, heads, v.shape[3]), root), _HEADS_INSIDE)


def _spelled(q: Expr, k: Expr, v: Expr, mask: Expr) -> Expr:
    return ops.matmul(ops.softmax(ops.matmul(q, k) * 0.5 + mask), v)


_EXAMPLES = [
    example(_spelled, Bounded(2, 3, 4, 2), Bounded(2, 3, 2, 5), Bounded(2, 3, 5, 2), Bounded(2, 1, 1, 5))
]


@rule(_ATTENTION, exact=False, examples=_EXAMPLES)
def fuse_attention(root: Term, weights: Term, scores: Term, v: Term) -> Expr:
    """Two products with a softmax between them are ONNX's Attention, from opset 23 on."""
    return _fused(root, weights, scores, v, standard=True)


@rule(_ATTENTION, exact=False, examples=_EXAMPLES)
def fuse_multi_head_attention(root: Term, weights: Term, scores: Term, v: Term) -> Expr:
    """Two products with a softmax between them are ONNX Runtime's MultiHeadAttention, under `contrib_ops`."""
    return _fused(root, weights, scores, v, standard=False)
