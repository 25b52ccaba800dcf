"""What follows from an operator's being linear in an operand: common factors, and sums and scales moved through it."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import suppress
from functools import partial, reduce
from itertools import combinations
from typing import NamedTuple

from eqsat.rules.arithmetic import MODEST_FACTOR, MODEST_SHIFT, require_modest_factors, require_regroupable
from eqsat.rules.axes import is_plain_lane, lanes_of, shaped
from eqsat.rules.examples import Bounded, Weights, example
from eqsat.rules.guards import constant, full_rank, require_finite
from eqsat.rules.language import Choice, Declined, Option, require, rule
from eqsat.rules.networks import is_known
from eqsat.rules.pairings import PRODUCTS
from eqsat.rules.selections import selected
from lowering import ops
from lowering.egraph.terms import TERMS, Term
from lowering.evaluate import evaluate
from lowering.ir import dims
from lowering.ir.dims import Shape
from lowering.ir.expr import Expr, postorder
from lowering.ir.operator import Trait

_DEPTH = 3  # of the sums within a sum


class _Summand(NamedTuple):
    x: Expr
    scale: float


def _summands(x: Term, sign: int, depth: int) -> list[_Summand]:
    for node in x.producers(ops.add, ops.subtract) if depth else ():
        return _parts(node, sign, depth)
    return [_Summand(x, sign)]


def _parts(node: Term, sign: int, depth: int) -> list[_Summand]:
    a, b = node.operands
    return _summands(a, sign, depth - 1) + _summands(b, -sign if node.op is ops.subtract else sign, depth - 1)


def _total(terms: list[_Summand]) -> Expr:
    def scaled(x: Expr, scale: float) -> Expr:
        return x if scale == 1 else -x if scale == -1 else x * constant(scale, x.dtype)

    first, *rest = sorted(terms, key=lambda term: term.scale < 0)
    total = scaled(*first)
    for x, scale in rest:
        total = total + scaled(x, scale) if scale > 0 else total - scaled(x, -scale)
    return total


def _terms_in(x: Expr) -> list[Term]:
    nodes = [x, *postorder([x], stop=TERMS)]
    return [y for node in nodes for y in node.operands if isinstance(y, Term)]


def _by_columns(product: Term) -> Expr:
    w = product.operands[1]
    return ops.transpose(w) if product.attrs.get("transpose_b", True) else w


def _has_constant_matrix(node: Term) -> bool:
    w = node.operands[1]
    return w.is_constant and w.rank == 2 and w.dtype == node.dtype and not node.attrs.get("transpose_a")


def _oriented(node: Expr, like: Expr) -> list[Expr] | None:
    """The node's operands as `like` takes them, if the two are the same map. A constant matrix can be transposed."""
    operands = list(node.operands)
    if node.type != like.type or len(operands) != len(like.operands):
        return None
    if node.op not in PRODUCTS or like.op not in PRODUCTS:
        return operands if (node.op, node.attrs) == (like.op, like.attrs) else None
    for at, (own, wanted) in enumerate(zip(lanes_of(node).operands, lanes_of(like).operands, strict=True)):
        if own != wanted:
            if not is_known(operands[at]) or own != wanted[::-1]:
                return None
            operands[at] = ops.transpose(operands[at])
    return operands


def _calls(term: _Summand, *, may_scale: bool = True) -> Iterator[_Summand]:
    """The linear operators that give a value. A low-rank branch is one product, though dearer so by itself."""
    x, scale = term
    if not isinstance(x, Term):
        yield term
        return
    for node in x.producers(Trait.ACCUMULATES):
        if range(2)[node.op.linear]:
            yield _Summand(node, scale)
        if node.op in PRODUCTS and _has_constant_matrix(node):
            for inner in filter(_has_constant_matrix, node.operands[0].producers(*PRODUCTS)):
                merged = ops.matmul(_by_columns(inner), _by_columns(node))
                yield _Summand(ops.matmul(inner.operands[0], merged), scale)
    for node in x.producers(ops.multiply) if may_scale else ():
        y, c = sorted(node.operands, key=lambda z: z.is_constant)
        number = c.range.only if c.is_constant and y.shape == x.shape else None
        if number and 1 / MODEST_FACTOR <= abs(number) <= MODEST_FACTOR:
            yield from _calls(_Summand(y, scale * number), may_scale=False)


def _factored(first: _Summand, second: _Summand) -> Expr | None:
    f, g = first.x, second.x
    if (theirs := _oriented(g, f)) is None:
        return None
    pairs = enumerate(zip(f.operands, theirs, strict=True))
    differing = [
        at for at, (x, y) in pairs if not (isinstance(x, Term) and isinstance(y, Term) and x.same(y))
    ]
    if len(differing) != 1 or (at := differing[0]) not in range(len(theirs))[f.op.linear]:
        return None
    if f.operands[at].type != theirs[at].type or theirs[at].dtype != f.dtype:
        return None
    require_finite(*_terms_in(f), *_terms_in(g))
    both = _total([_Summand(f.operands[at], first.scale), _Summand(theirs[at], second.scale)])
    if all(x.is_constant for x in _terms_in(both)):  # at once, since a part may be too large to fold
        both = constant(evaluate([both], {x: x.array() for x in _terms_in(both)})[both], both.dtype)
    return f.rebuilt(*f.operands[:at], both, *f.operands[at + 1 :])


def _merged(terms: list[_Summand]) -> list[_Summand]:
    for i, j in combinations(range(len(terms)), 2):
        calls = (_factored(f, g) for f in _calls(terms[i]) for g in _calls(terms[j]))
        if (both := next((found for found in calls if found is not None), None)) is not None:
            return _merged([_Summand(both, 1), *(term for k, term in enumerate(terms) if k not in (i, j))])
    return terms


def _low_rank(x: Expr, w: Expr, a: Expr, b: Expr) -> Expr:
    return ops.dense(x, w) + 0.5 + ops.dense(ops.matmul(x, a), b) * 0.25


def _three(a: Expr, b: Expr, c: Expr, x: Expr) -> Expr:
    return ops.matmul(a, x) * 3 + ops.matmul(b, x) - ops.matmul(c, x)


@rule(
    "(add | subtract)()",
    exact=False,
    examples=[
        example(_three, Bounded(3, 4), Bounded(3, 4), Bounded(3, 4), Bounded(4, 2)),
        example(_low_rank, Bounded(3, 4), Weights(5, 4), Weights(4, 2), Weights(5, 2)),
        example(lambda x, y: ops.mean(x, 1) + ops.mean(y, 1), Bounded(3, 4), Bounded(3, 4)),
    ],
)
def factor_common_operand(root: Term) -> Expr:
    """Calls of a linear operator that differ in one operand are one call, on the sum of those operands."""
    require_regroupable(root)
    best: tuple[int, list[_Summand], list[_Summand]] = (0, [], [])
    for depth in range(1, _DEPTH + 1):
        terms = _parts(root, 1, depth)
        if len(terms) - len(fewer := _merged(terms)) > best[0]:
            best = len(terms) - len(fewer), terms, fewer
    require(best[0], "no two terms share all but one operand")
    given = [x for x, _ in best[1] if isinstance(x, Term)]
    require_finite(*given)
    require(
        all(not x.is_constant or x.range.magnitude <= MODEST_SHIFT for x in given), "large terms could cancel"
    )
    return _total(best[2])


@rule(
    "(sum | mean)(node := linear())",
    exact=False,
    examples=[
        example(lambda x, w: ops.mean(ops.conv1d(x, w, padding=1), 0), Bounded(3, 2, 5), Weights(4, 2, 3)),
        example(lambda x, w: ops.sum_(ops.conv1d(x, w), [1, 2]), Bounded(3, 2, 5), Weights(4, 2, 3)),
    ],
)
def sum_before_linear(root: Term, node: Term) -> Expr:
    """A sum along axes that only one operand of a linear operator has is a sum of that operand."""
    require_regroupable(root)
    lanes, operands = lanes_of(node), list[Expr](node.operands)
    require(all(x.dtype == node.dtype for x in operands[node.op.linear]), "the operands have another dtype")
    moved = []
    for axis in root.attrs["axis"]:
        places = [
            (at, i) for at, own in enumerate(lanes.operands) for i, label in enumerate(own) if label == axis
        ]
        places = [(at, i) for at, i in places if node.operands[at].shape[i] != 1]
        if len(places) == 1 and is_plain_lane(lanes, axis):
            at, i = places[0]
            if at in range(len(operands))[node.op.linear] and node.operands[at].shape[i] == node.shape[axis]:
                operands[at] = root.op(operands[at], [i], keepdims=True)
                moved.append(axis)
    require(moved, "no summed axis belongs to one linear operand")
    require_finite(root, *node.operands)
    shape = tuple(1 if axis in moved else dim for axis, dim in enumerate(node.shape))
    small = node.rebuilt(*operands, **lanes.attrs(shape, lanes.windows))
    return root.rebuilt(small) if len(moved) < len(root.attrs["axis"]) else shaped(small, root.shape, root)


def _scale_shape(scale: Shape, node: Term, position: int, *, for_operand: bool) -> Shape:
    """The shape in which a scale of a node's result scales an operand alike, or the other way round."""
    lanes, x = lanes_of(node), node.operands[position]
    pairs = [(label, at) for at, label in enumerate(lanes.operands[position]) if is_plain_lane(lanes, label)]
    pairs = [pair for pair in pairs if node.shape[pair[0]] == x.shape[pair[1]]]
    source, target = (node, x) if for_operand else (x, node)
    places, shape = dict(pair if for_operand else pair[::-1] for pair in pairs), [1] * target.rank
    varying = {axis: dim for axis, dim in enumerate(full_rank(scale, source.rank)) if dim != 1}
    require(varying.keys() <= places.keys(), "the scale varies along an axis that the two do not share")
    order = [places[axis] for axis in varying]
    require(order == sorted(set(order)), "the scale's axes would change places")
    extents = dict(zip(order, varying.values(), strict=True))
    return tuple(extents.get(axis, one) for axis, one in enumerate(shape))[min(order, default=len(shape)) :]


def _require_scalable(node: Term, scaled: Term, x: Term, scale: Term) -> None:
    require_regroupable(node)
    require(
        x.shape == scaled.shape and all(y.dtype == node.dtype for y in node.operands), "the scale broadcasts"
    )
    require_finite(node, scaled, scale, *node.operands)
    if scale.is_constant:
        require_modest_factors(scale.array())


@rule(
    "(multiply | divide)(node := linear(), scale)",
    exact=False,
    examples=[
        example(lambda a, b, s: ops.matmul(a, b) / ops.exp(s), Bounded(5, 2), Bounded(2, 6), Bounded(5, 1)),
        example(lambda x, w, s: ops.conv1d(x, w) * s, Bounded(2, 2, 5), Weights(4, 2, 3), Bounded(2, 1, 1)),
    ],
)
def scale_smaller_operand(root: Term, node: Term, scale: Term) -> list[Choice]:
    """A scale of a linear operator's result can be a scale of any operand that has the scale's axes."""
    _require_scalable(node, root, node, scale)
    require(Trait.ACCUMULATES in node.op.traits, "the operator sums nothing")

    def build(at: int, shape: Shape) -> Expr:
        scaled = root.op(node.operands[at], shaped(scale, shape, root))
        return node.rebuilt(*node.operands[:at], scaled, *node.operands[at + 1 :])

    options = []
    for at in range(len(node.operands))[node.op.linear]:
        with suppress(Declined):
            shape = _scale_shape(scale.shape, node, at, for_operand=True)
            options.append(Option((node.operands[at].shape,), partial(build, at, shape)))
    require(options, "no operand has the scale's axes")
    return [Choice((root.shape,), lambda: [options], tuple(option.work for option in options))]


@rule(
    "accumulates(..., scaled := (multiply | divide)(x, scale))",
    exact=False,
    examples=[
        example(lambda a, s, b: ops.matmul(a / ops.exp(s), b), Bounded(5, 6), Bounded(5, 1), Bounded(6, 2))
    ],
)
def scale_smaller_result(root: Term, scaled: Term, x: Term, scale: Term) -> list[Choice]:
    """A scale of an operand along axes that a linear operator keeps is a scale of its result."""
    at = next(at for at, y in enumerate(root.operands) if y.same(scaled))
    require(at in range(len(root.operands))[root.op.linear], "the operator is not linear in that operand")
    shape = _scale_shape(scale.shape, root, at, for_operand=False)
    _require_scalable(root, scaled, x, scale)
    require_finite(x)

    def build() -> Expr:
        return scaled.op(
            root.rebuilt(*root.operands[:at], x, *root.operands[at + 1 :]), shaped(scale, shape, root)
        )

    return [Choice((scaled.shape,), lambda: [[Option((root.shape,), build)]], root.shape)]


@rule(
    "(dense | matmul)(total := add(a, b), w)",
    exact=False,
    examples=[example(lambda x, p, w: ops.matmul(x + p, w), Bounded(2, 3, 4), Weights(3, 4), Weights(4, 5))],
)
def distribute_product(root: Term, total: Term, a: Term, b: Term, w: Term) -> Expr:
    """A product of a sum is a sum of products, which pays where they fold into tables."""
    require_regroupable(root)
    require_finite(root, a, b, w)
    depth = lanes_of(root).operands[0].index(-1) - total.rank
    require(
        all(x.rank >= -depth and x.shape[depth] == total.shape[depth] for x in (a, b)),
        "a term is broadcast along the sum",
    )
    require(w.rank == 2 and total.dtype == root.dtype, "the weight is not one matrix of the result's dtype")
    require(max(a.range.magnitude, b.range.magnitude) <= MODEST_SHIFT, "large terms could cancel")
    return root.rebuilt(a, w) + root.rebuilt(b, w)


@rule(
    "(dense | matmul)(joined := concatenate(), w)",
    exact=False,
    examples=[
        example(lambda x, y, w: ops.dense(ops.concatenate([x, y], 1), w), (3, 2), (3, 4), Weights(5, 6))
    ],
)
def split_product_of_concatenate(root: Term, joined: Term, w: Term) -> Expr:
    """A product along the axis of a concatenation is a sum of products, of which one may then shrink."""
    require_regroupable(root)
    (own, theirs), start, products = lanes_of(root).operands, 0, []
    require(own[joined.attrs["axis"]] == -1 and joined.dtype == root.dtype, "the joined axis is not summed")
    for x in joined.operands:
        end = start + dims.fixed(x.shape[joined.attrs["axis"]])
        products.append(root.rebuilt(x, selected(w, {theirs.index(-1): slice(start, end, 1)})))
        start = end
    return reduce(operator.add, products)
