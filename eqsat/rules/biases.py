"""Biases that cancel in a softmax, or that reach a later product through moves and attention's weights."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from eqsat.rules.arithmetic import MODEST_SHIFT, require_regroupable
from eqsat.rules.axes import aligned, lanes_of, shaped
from eqsat.rules.examples import Bounded, Weights, example
from eqsat.rules.guards import full_rank, is_unit, require_finite
from eqsat.rules.language import Declined, present, require, rule
from eqsat.rules.pairings import PRODUCTS
from lowering import ops
from lowering.egraph.terms import EClass, Term
from lowering.ir.expr import Expr
from lowering.ir.operator import Trait
from lowering.ops.reshapes import reshaped

_MOST_VALUES = 16  # that are looked at on the way to a bias


class Biased(NamedTuple):
    """A value as a sum. The bias is a small constant of the same rank."""

    rest: Expr
    bias: Expr


def _averages(product: Term) -> bool:
    """Whether its first factor's rows are a softmax, and so sum to 1."""
    weights, labels = product.operands[0], lanes_of(product).operands[0]
    extent = weights.shape[axis := labels.index(-1)]
    # With nothing to sum, there must be no result either.
    filled = extent in product.shape or (isinstance(extent, int) and extent > 0)
    return filled and any(node.attrs["axis"] == axis for node in weights.producers(ops.softmax))


def _from(node: Term, seen: set[EClass]) -> Iterator[Biased]:
    x = node.operands[0]
    if node.op is ops.add:
        x, shift = sorted(node.operands, key=lambda y: y.is_constant)
        if shift.is_constant and x.shape == node.shape and shift.range.magnitude <= MODEST_SHIFT:
            yield Biased(x, reshaped(shift, full_rank(shift.shape, x.rank)))
    elif node.op is ops.transpose:
        yield from (Biased(*map(node.rebuilt, found)) for found in _biased(x, seen))
    elif Trait.RESHAPES in node.op.traits:
        for rest, bias in _biased(x, seen):
            with suppress(Declined):
                shape = aligned(bias.shape, x.shape, node.shape)
                yield Biased(shaped(rest, node.shape, node), reshaped(bias, shape))
    elif node.op in PRODUCTS and not node.attrs.get("transpose_b", True) and _averages(node):
        for rest, bias in _biased(node.operands[1], seen):
            if bias.shape[-2] == 1 and x.rank > 1 and x.dtype == node.dtype == rest.dtype:
                require_finite(node.operands[1])
                yield Biased(node.rebuilt(x, rest), reshaped(bias, full_rank(bias.shape, node.rank)))


def _biased(x: Term, seen: set[EClass]) -> Iterator[Biased]:
    """By the first of the value's forms that has a bias."""
    if x.eclass in seen or len(seen) > _MOST_VALUES:
        return
    seen.add(x.eclass)
    for node in x.producers(ops.add, ops.transpose, Trait.RESHAPES, *PRODUCTS):
        if (found := next(_from(node, seen), None)) is not None:
            yield found
            return


def _heads(x: Expr, axes: tuple[int, ...]) -> Expr:
    return ops.transpose(ops.reshape(x, (5, 2, 3)), axes)


def _attended(scores: Expr, v: Expr, b: Expr, w: Expr) -> Expr:
    mixed = ops.matmul(ops.softmax(scores), _heads(v + b, (1, 0, 2)))
    return ops.matmul(ops.reshape(ops.transpose(mixed, (1, 0, 2)), (4, 6)), w)


@rule(
    "(dense | matmul)(view := (reshapes | transpose | matmul)(), w := const())",
    exact=False,
    examples=[example(_attended, Bounded(2, 4, 5), Bounded(5, 6), Weights(6), Weights(6, 3))],
)
def fold_distant_bias(root: Term, view: Term, w: Term) -> Expr:
    """A bias can join that of the next product, past data movement and weights that sum to 1."""
    require_regroupable(root)
    rest, bias = present(next(_from(view, set()), None), "no bias reaches the product")
    fits = bias.shape[-1] == view.shape[-1] and is_unit(bias.shape[:-1]) and not root.attrs.get("transpose_a")
    require(
        fits and w.rank == 2 and view.dtype == w.dtype == root.dtype, "the bias is not one for each channel"
    )
    require_finite(w)
    folded = root.rebuilt(reshaped(bias, (1, bias.shape[-1])), w)
    return root.rebuilt(rest, w) + reshaped(folded, root.shape[-1:])


def _without_key_bias(scores: Term, axis: int, reach: int) -> Iterator[Expr]:
    """The scores, less something that is the same all along an axis, which counts from the end."""
    for node in scores.producers(ops.add, ops.multiply, ops.divide, ops.where, *PRODUCTS) if reach else ():
        if node.op in PRODUCTS:
            (queries, keys), labels = node.operands, lanes_of(node).operands[1]
            for rest, bias in _biased(keys, set()) if axis == -1 else ():
                if bias.shape[labels.index(node.rank - 1)] == 1:
                    require(keys.dtype == node.dtype, "the bias is added in another dtype")
                    require_finite(queries, keys)
                    yield node.rebuilt(queries, rest)
            continue
        for at, x in enumerate(node.operands):
            others = [*node.operands[:at], *node.operands[at + 1 :]]
            if node.op is ops.where:
                passes = at > 0 and others[1].range.only == -math.inf
            elif node.op is ops.add:
                passes = True
            else:
                even = others[0].is_constant and full_rank(others[0].shape, node.rank)[axis] == 1
                modest = (
                    others[0].range.within(-1, 1) if node.op is ops.multiply else others[0].range.low >= 1
                )
                passes = even and modest and (node.op is ops.multiply or not at)
            for inner in _without_key_bias(x, axis, reach - 1) if passes and x.shape == node.shape else ():
                yield node.rebuilt(*node.operands[:at], inner, *node.operands[at + 1 :])


def _scores(q: Expr, k: Expr, b: Expr, mask: Expr) -> Expr:
    return ops.softmax(ops.matmul(q, _heads(k + b, (1, 2, 0))) * 0.5 + mask)


@rule(
    "(softmax | log_softmax)(scores)",
    exact=False,
    examples=[example(_scores, Bounded(2, 4, 3), Bounded(5, 6), Weights(6), Bounded(4, 5))],
)
def drop_key_bias(root: Term, scores: Term) -> Expr:
    """A bias of the keys adds the same to all of a query's scores, which a softmax does not see."""
    require_regroupable(root)
    found = next(_without_key_bias(scores, root.attrs["axis"] - root.rank, 4), None)
    return root.rebuilt(present(found, "the scores have no keys with a bias"))
