"""Contractions in another order or spelling."""

from __future__ import annotations

import operator
from collections.abc import Hashable
from functools import partial, reduce

import numpy as np

from eqsat.rules.arithmetic import MODEST_FACTOR, MODEST_SHIFT, require_modest_factors, require_regroupable
from eqsat.rules.examples import Bounded, Weights, example
from eqsat.rules.guards import constant, require_finite
from eqsat.rules.language import Choice, Declined, Loops, Option, require, rule
from eqsat.rules.networks import MEANS, Expansion, expansions, is_known
from eqsat.rules.pairings import PRODUCTS, loops_of, options
from lowering import ops
from lowering.egraph.terms import Term
from lowering.errors import TypeCheckError
from lowering.ir.expr import CONST, Expr, const
from lowering.ir.operator import Trait
from lowering.ir.types import TensorType

_MOST_FACTORS = 3
_DEPTH = 3  # operators other than moves that a contraction takes in, one behind the other
_READ_SHAPES = (ops.eye_like, ops.zeros_like, ops.ones_like, ops.full_like)
_MULTIPLYING = (*PRODUCTS, ops.einsum, ops.multiply)


def _replaced_work(found: Expansion) -> Loops:
    """That of the nodes which nothing else reads."""
    gone: list[Term] = []
    for node, parent in found.steps:
        oldest = node.eclass.members[0]
        readers = {
            reader.eclass
            for reader in oldest.readers
            if reader.step == oldest.step and reader.op not in _READ_SHAPES
        }
        if not gone or (parent in gone and len(readers) <= 1):
            gone.append(node)
    return tuple(loop for node in gone for loop in loops_of(node))


def _only_respells(found: Expansion) -> bool:
    """Whether it multiplies the same pairs of numbers and sums each product once, so that no inf moves."""
    main, nodes = found.main, [step.node for step in found.steps]
    if (
        found.sides
        or main.scale != 1
        or sum(node.op in _MULTIPLYING for node in nodes) > 1
        or len(main.factors) != 2
    ):
        return False
    a, b = (set(factor.labels) for factor in main.factors)
    return not any(node.op in (CONST, ops.eye_like) for node in nodes) and set(main.extents) <= {
        *main.result,
        *(a & b),
    }


def _require_regroupable(found: Expansion, root: Term) -> None:
    if _only_respells(found):
        return
    given = [x for network in (found.main, *found.sides) for x, _ in network.factors if isinstance(x, Term)]
    require_finite(root, *given)
    for node, _ in found.steps:
        known = [x.range.magnitude for x in node.operands if x.is_constant and x.dtype == root.dtype]
        limit = MODEST_SHIFT if node.op is ops.add else MODEST_FACTOR
        require(all(size <= limit for size in known), "a constant is extreme")
        if node.op is ops.multiply:
            require_modest_factors(np.array(known))
    require_modest_factors(np.array(found.main.scale))


def _can_gain(found: Expansion) -> bool:
    """A quick look, which leaves out elementwise chains and products that stand alone."""
    main, (root, *inner) = found.main, (step.node for step in found.steps)
    if root.op is ops.einsum:
        return True
    last = next((node for node in reversed(inner) if Trait.MOVES not in node.op.traits), None)
    if last is None:
        moved = any(Trait.RESHAPES not in node.op.traits for node in inner)
        sums = root.op in (*PRODUCTS, ops.sum_, *MEANS)
        return sums and (moved or (root.op in PRODUCTS and root.operands[1].rank > 2))
    if set(main.extents) <= set(main.result):
        small = sum(len(factor.labels) < len(main.result) for factor in main.factors)
        return small > 1 or last.op not in (ops.multiply, ops.add)
    scales = last.op is ops.add or (last.op is ops.multiply and any(x.is_constant for x in last.operands))
    return not scales or root.op not in PRODUCTS or not root.operands[1].is_constant


def _terms(found: Expansion, root: Term) -> list[list[Option]]:
    try:
        return [options(network, root, whole=network is found.main) for network in (found.main, *found.sides)]
    except (Declined, TypeCheckError):
        return [[]]


def _kind(found: Expansion, root: Term) -> Hashable:
    return root.shape, *(
        (
            x.result,
            x.averaged,
            x.scale == 1,
            *x.extents.items(),
            *((is_known(y), own) for y, own in x.factors),
        )
        for x in (found.main, *found.sides)
    )


def _chain(x: Expr, y: Expr, z: Expr) -> Expr:
    return ops.matmul(ops.matmul(x, y), z)


def _trace(x: Expr, y: Expr) -> Expr:
    return ops.sum_(ops.matmul(x, y) * const(np.eye(3), "float32"))


def _diagonal(x: Expr, y: Expr) -> Expr:
    return ops.gather_elements(ops.dense(x, y), const([[0], [1], [2]]), 1)


def _grouped_heads(q: Expr, k: Expr) -> Expr:
    return ops.matmul(q, ops.transpose(ops.repeat(k, 2, 1), (0, 1, 3, 2)))


def _projected_keys(q: Expr, x: Expr, w: Expr, b: Expr) -> Expr:
    return ops.matmul(q, ops.transpose(ops.reshape(ops.matmul(x, w) + b, (5, 2, 3)), (1, 2, 0)))


@rule(
    "(contracts | mean | global_avg_pool2d | gather_elements | strided_slice | foreign)()",
    exact=False,
    examples=[
        example(_chain, Bounded(4, 3), Bounded(3, 5), Bounded(5, 2)),
        example(_chain, Bounded(2, 4, 3), Weights(3, 5), Weights(5, 2)),
        example(_grouped_heads, (1, 4, 2, 3), (1, 2, 5, 3)),
        example(_projected_keys, Bounded(2, 1, 3), Bounded(5, 4), Weights(4, 6), Weights(6)),
        example(lambda x, y: ops.sum_(x * y, 2), (3, 1, 4), (5, 4)),
        example(lambda x, w: ops.mean(ops.dense(x, w) + 2, 1), Bounded(2, 5, 3), Weights(4, 3)),
        example(_trace, Bounded(3, 4), Bounded(4, 3)),
        example(lambda *x: ops.einsum(x, "bij,kj,bki->bk"), Bounded(2, 3, 4), Bounded(5, 4), Bounded(2, 5, 3)),
        example(lambda x, y: ops.einsum([ops.matmul(x, y)], "...ii->...i"), Bounded(2, 3, 4), Bounded(4, 3)),
        example(_diagonal, Bounded(3, 4), Bounded(3, 4)),
    ],
)  # fmt: skip
def regroup_contraction(root: Term) -> list[Choice]:
    """Products, sums, means, transposes and broadcasts are one contraction, whose factors pair in any order."""
    require(root.operands and isinstance(root.operands[0].type, TensorType), "it is no contraction")
    require_regroupable(root)
    choices, reason = [], "it has one way to pair its factors"
    for found in filter(_can_gain, expansions(root, max(_MOST_FACTORS, len(root.operands)), _DEPTH)):
        try:
            _require_regroupable(found, root)
            choices.append(Choice(_replaced_work(found), partial(_terms, found, root), _kind(found, root)))
        except Declined as error:
            reason = str(error)
    require(choices, reason)
    return choices


@rule(
    "gemm(a, b)",
    exact=False,
    examples=[example(lambda a, b, c: ops.gemm([a, b, c], 0.5, 3, True), (3, 2), (3, 4), (4,))],
)
def gemm_as_product(root: Term, a: Term, b: Term) -> Expr:
    """A Gemm is a matrix product, with its scales as separate operators."""
    attrs = root.attrs
    require_regroupable(root)
    require_modest_factors(np.array([attrs["alpha"], attrs["beta"]]))
    product = ops.matmul(a, b, transpose_a=attrs["transA"], transpose_b=attrs["transB"])
    terms = zip((product, *root.operands[2:]), (attrs["alpha"], attrs["beta"]), strict=False)
    return reduce(operator.add, (x if scale == 1 else x * constant(scale, root.dtype) for x, scale in terms))
