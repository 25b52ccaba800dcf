"""A value as one contraction: a product of factors, summed along some axes, whatever operators spell it.

Only the order of elements matters, so a reshape leaves no trace, and an axis of extent 1 has no label.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from eqsat.rules.axes import lanes_of
from eqsat.rules.guards import constant, full_rank, is_unit
from eqsat.rules.language import Declined, present, require
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.dims import Dim
from lowering.ir.expr import CONST, Expr
from lowering.ir.facts import Lanes
from lowering.ir.operator import Trait
from lowering.ir.types import elements
from lowering.ops import lanes as common_lanes

Labels: TypeAlias = tuple[int, ...]
MEANS = (ops.mean, ops.global_avg_pool2d)
_MOST_STEPS = 8  # of moves that are seen through on the way to one operand


class Factor(NamedTuple):
    x: Expr  # a term, or a new constant
    labels: Labels  # of its elements, outermost first; one that stands twice takes a diagonal


def is_known(x: Expr) -> bool:
    """For a factor, or a term of a sum: one that is no term is made of constants."""
    return not isinstance(x, Term) or x.is_constant


@dataclass(frozen=True)
class Network:
    """A label that the result lacks is summed. One that it has twice makes it 0 off that diagonal."""

    factors: tuple[Factor, ...]
    result: Labels
    extents: Mapping[int, Dim]
    scale: float = 1.0
    averaged: Labels = ()  # the summed labels whose symbolic extents divide the sum

    def renamed(self, names: Mapping[int, Labels]) -> Network:
        """With other labels, whose extents the caller supplies, in place of some."""

        def new(labels: Labels) -> Labels:
            return tuple(each for label in labels for each in names.get(label, (label,)))

        factors = tuple(Factor(x, new(labels)) for x, labels in self.factors)
        return Network(factors, new(self.result), self.extents, self.scale, new(self.averaged))

    def inlined(self, index: int, inner: Network) -> Network:
        """With a factor replaced by the network that computes it. Labels are split until the two agree."""
        start = max(self.extents, default=0) + 1
        names = {label: (start + i,) for i, label in enumerate(inner.extents)}
        extents = {**self.extents, **{names[label][0]: dim for label, dim in inner.extents.items()}}
        inner, (x, labels) = inner.renamed(names), self.factors[index]
        factors = (*self.factors[:index], *inner.factors, *self.factors[index + 1 :])
        # The last two factors only carry the labels that are yet to be matched.
        pending = (Factor(x, labels), Factor(x, inner.result))
        both = Network(
            (*factors, *pending),
            self.result,
            extents,
            self.scale * inner.scale,
            self.averaged + inner.averaged,
        )
        while differing := [
            pair
            for pair in zip(both.factors[-2].labels, both.factors[-1].labels, strict=False)
            if pair[0] != pair[1]
        ]:
            a, b = differing[0]
            a, b = (a, b) if dims.exact_quotient(extents[b], extents[a]) is not None else (b, a)
            rest, fresh = (
                present(dims.exact_quotient(extents[b], extents[a]), "axes are regrouped unevenly"),
                max(extents) + 1,
            )
            both = both.renamed({b: (a,) if rest == 1 else (a, fresh)})
            extents.update({} if rest == 1 else {fresh: rest})
            del extents[b]
        require(both.factors[-2].labels == both.factors[-1].labels, "axes are regrouped unevenly")
        return replace(both, factors=both.factors[:-2])


def _by_lanes(node: Expr, lanes: Lanes, operands: Sequence[Expr]) -> Network:
    extents = {axis: dim for axis, dim in enumerate(node.shape) if dim != 1}
    result, factors, scale = tuple(extents), [], 1.0
    for x, labels in zip(operands, lanes.operands, strict=False):
        own = [(label, dim) for label, dim in zip(labels, x.shape, strict=True) if dim != 1]
        require(
            all(extents.setdefault(label, dim) == dim != 0 for label, dim in own),
            "a size is 0, or may broadcast",
        )
        require(x.dtype == node.dtype, "the operands have another dtype than the result")
        if isinstance(x, Term) and x.is_constant and is_unit(x.shape):
            scale *= float(x.array().reshape(()))
        else:
            factors.append(Factor(x, tuple(label for label, _ in own)))
    return Network(tuple(factors), result, extents, scale)


def broadcast(x: Term, node: Term) -> Network:
    """`x` in the shape of a node that it is an operand of."""
    return _by_lanes(node, Lanes((common_lanes.aligned(x, node.rank),)), [x])


def _repeated(node: Term, *, whole: bool) -> Network:
    """`whole` says that the whole of an axis is repeated, not each position in turn."""
    x, extents, own = node.operands[0], dict[int, Dim](), list[int]()
    for axis, (dim, full) in enumerate(zip(full_rank(x.shape, node.rank), node.shape, strict=True)):
        copies = present(dims.exact_quotient(full, dim), "a size is 0, or may broadcast")
        pieces = {2 * axis: dim, 2 * axis + 1: copies}
        extents |= {label: pieces[label] for label in sorted(pieces, reverse=whole) if pieces[label] != 1}
        own += [2 * axis] * (dim != 1)
    return Network((Factor(x, tuple(own)),), tuple(extents), extents)


def _repeats_of(take: Term) -> Network | None:
    """A gather that only repeats the positions of an axis."""
    (x, indices), axis = take.operands, take.attrs["axis"]
    if (
        axis is None
        or not indices.is_constant
        or indices.rank != 1
        or not isinstance(count := x.shape[axis], int)
    ):
        return None
    if 0 < count < (length := elements(indices.type)) and length % count == 0:
        for whole, spread in ((False, np.repeat), (True, np.tile)):
            if np.array_equal(indices.array(), spread(np.arange(count), length // count)):
                return _repeated(take, whole=whole)
    return None


def _diagonal_of(node: Term) -> Network | None:
    """A gather, or a slice of a flat matrix, that takes the diagonal of the last two axes."""
    x = node.operands[0]
    if not dims.is_static(x.shape) or not node.rank or elements(node.type) < 2:
        return None
    if node.op is ops.strided_slice:
        count, cuts = dims.fixed(node.shape[-1]), [node.attrs[name] for name in ("axes", "begin", "strides")]
        fits = cuts == [(x.rank - 1,), (0,), (count + 1,)] and x.shape[-1] == count * count
    elif node.op is ops.foreign:
        count, indices = dims.fixed(x.shape[-1]), node.operands[1]
        fits = x.shape == (count, count) and indices.shape == (count, 2) and indices.is_constant
        fits = fits and bool(np.all(np.arange(count) == indices.array().T))
    else:
        count, indices, last = dims.fixed(x.shape[-1]), node.operands[1], x.rank - 1
        shapes = {last: (*x.shape[:-1], 1), last - 1: (*x.shape[:-2], 1, count)}
        fits = (
            x.shape[-2:] == (count, count)
            and node.shape == shapes.get(node.attrs["axis"])
            and indices.is_constant
        )
        fits = fits and bool(np.all(indices.array().reshape(-1, count) == np.arange(count)))
    if not fits or count < 2:
        return None
    extents = {0: elements(node.type) // count, 1: count}
    batch = (0,) * (extents[0] > 1)
    return Network(
        (Factor(x, (*batch, 1, 1)),), (*batch, 1), {label: extents[label] for label in (*batch, 1)}
    )


def _diagonal_matrix(node: Term) -> Network | None:
    if node.rank != 2 or node.shape[0] != node.shape[1] or node.shape[0] in (0, 1):
        return None
    if node.op is ops.eye_like:
        return Network((), (0, 0), {0: node.shape[0]})
    # A dense weight is told by its range alone, without computing it.
    if node.range.low < 0 < node.range.high or not node.range.finite:
        return None
    matrix = node.array()
    if np.count_nonzero(matrix) > np.count_nonzero(diagonal := np.diagonal(matrix)):
        return None
    factors = () if np.all(diagonal == 1) else (Factor(constant(diagonal, node.dtype), (0,)),)
    return Network(factors, (0, 0), {0: node.shape[0]})


def network_of(node: Term) -> Network | None:
    """The node on its own operands."""
    op = node.op
    if op in (CONST, ops.eye_like):
        return _diagonal_matrix(node)
    if op in (ops.strided_slice, ops.gather_elements) or (
        op is ops.foreign and node.attrs["name"] == "GatherND"
    ):
        return _diagonal_of(node)
    if Trait.REPEATS in op.traits:
        repeats = op in (ops.tile, ops.repeat)
        return _repeated(node, whole=op is ops.tile) if repeats else broadcast(node.operands[0], node)
    if op is ops.take:
        return _repeats_of(node)
    if op is ops.negative:
        return replace(broadcast(node.operands[0], node), scale=-1.0)
    if Trait.CONTRACTS not in op.traits and op not in MEANS:
        return None
    network = _by_lanes(node, lanes_of(node), node.operands)
    counts = {label: dim for label, dim in network.extents.items() if label < 0 and op in MEANS}
    fixed = dims.fixed(dims.product(dim for dim in counts.values() if isinstance(dim, int)))
    averaged = tuple(label for label, dim in counts.items() if not isinstance(dim, int))
    return replace(network, scale=network.scale / fixed, averaged=averaged)


class Step(NamedTuple):
    """A node that a network has taken in."""

    node: Term
    parent: Term  # the one that reads it


@dataclass(frozen=True)
class Expansion:
    """A sum of networks that equals a value: the main one, and one for each constant that was added on the way."""

    main: Network
    sides: tuple[Network, ...] = ()
    steps: tuple[Step, ...] = ()


def _forms(x: Expr) -> Sequence[Term]:
    if not isinstance(x, Term):
        return ()
    return (
        sorted(x.producers(), key=lambda node: node.op is not ops.eye_like)
        if x.is_constant
        else x.producers()
    )


def _is_move(node: Term) -> bool:
    if node.op is ops.take:
        with suppress(Declined):
            return _repeats_of(node) is not None
    return not node.op.traits.isdisjoint((Trait.RESHAPES, Trait.REPEATS)) or node.op is ops.transpose


def _taking_in(found: Expansion, index: int, node: Term, parent: Term) -> tuple[Expansion, int] | None:
    """With the node in place of a factor, and how many factors stand for that now."""
    main, sides, steps = found.main, found.sides, (*found.steps, Step(node, parent))
    if any(step.node.same(node) for step in found.steps):
        return None
    if Trait.RESHAPES in node.op.traits:
        factor = Factor(node.operands[0], main.factors[index].labels)
        return Expansion(
            replace(main, factors=(*main.factors[:index], factor, *main.factors[index + 1 :])), sides, steps
        ), 1
    try:
        inner = network_of(node)
        if node.op is ops.add:
            x, bias = sorted(node.operands, key=lambda y: y.is_constant)
            if bias.is_constant and x.shape == node.shape:
                inner, sides = broadcast(x, node), (*sides, main.inlined(index, broadcast(bias, node)))
        if inner is None:
            return None
        return Expansion(main.inlined(index, inner), sides, steps), len(inner.factors)
    except Declined:
        return None


def _through_moves(found: Expansion, index: int, parent: Term) -> tuple[Expansion, Term]:
    """With a factor traced back through the moves that it comes from. Also gives the last of them."""
    for _ in range(_MOST_STEPS):
        x = found.main.factors[index].x
        first = next(
            (node for node in _forms(x) if node.op not in (ops.take, ops.field) or _is_move(node)), None
        )
        taken = (
            first is not None
            and _is_move(first)
            and not first.is_constant
            and _taking_in(found, index, first, parent)
        )
        if not taken or first is None or taken[1] != 1:
            break
        found, parent = taken[0], first
    return found, parent


def expansions(root: Term, most_factors: int, depth: int) -> Iterator[Expansion]:
    """The root on its operands, and then with more and more of what computes one of them."""
    network = present(network_of(root), "it is no contraction")
    yield from _expansions(
        Expansion(network, (), (Step(root, root),)), range(len(network.factors)), root, most_factors, depth
    )


def _expansions(
    found: Expansion, fresh: range, parent: Term, most_factors: int, depth: int
) -> Iterator[Expansion]:
    readers = {}
    for index in fresh:
        found, readers[index] = _through_moves(found, index, parent)
    yield found
    for index in fresh if depth else ():
        for node in _forms(found.main.factors[index].x):
            if not _is_move(node) and (taken := _taking_in(found, index, node, readers[index])):
                wider, count = taken
                if len(wider.main.factors) <= most_factors:
                    # A diagonal matrix only joins labels, so the other factors may then pay to expand.
                    joins = node.op in (CONST, ops.eye_like)
                    following = range(len(wider.main.factors)) if joins else range(index, index + count)
                    yield from _expansions(wider, following, node, most_factors, depth - (not joins))
                break
