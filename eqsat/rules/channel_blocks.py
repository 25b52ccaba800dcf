"""Channels in whole blocks, for a runtime whose fast kernels take nothing else.

A convolution does not care in which order its channels come, or whether one comes twice at half its weight. So it
can have them made to its liking by the convolutions before it, through whatever treats each channel on its own.
Shuffles and splits then vanish, and a block is filled with copies, which unlike zeros keep every inf and NaN.
"""

from __future__ import annotations

import math
from itertools import accumulate
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from eqsat.rules.conv_parts import (
    channel_vector,
    finite,
    first_form,
    has_channels_first,
    is_per_channel,
    is_plain_conv,
    kernel_of,
    require_finite,
    with_kernel,
)
from eqsat.rules.examples import Weights, example
from eqsat.rules.guards import constant, full_rank
from eqsat.rules.language import require, rule
from eqsat.rules.linear_paths import in_fewer_groups
from lowering import ops
from lowering.egraph.terms import EClass, Term
from lowering.ir import dims
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.operator import Trait
from lowering.ops.movement import slice_cuts

BLOCK = 16  # channels; the widest block, and a multiple of the others
_DEPTH = 150  # operators that are looked through
_MOVES = (Trait.RESHAPES, ops.transpose, ops.strided_slice, ops.take)
_KINDS = (
    *_MOVES,
    ops.conv2d,
    ops.concatenate,
    ops.mean,
    ops.prelu,
    Trait.POINTWISE,
    Trait.POOLS,
    Trait.RESAMPLES,
)


def _moved_channels(move: Term, image: Term) -> tuple[Term, Array] | None:
    """The earlier image whose channels some moves pick, and which lies at each index of the axes after the first."""
    x = move.operands[0]
    if x.rank == 4 and (x.shape[0], *x.shape[2:]) == (image.shape[0], *image.shape[2:]):
        found: Any = (x, np.arange(x.shape[1])) if isinstance(x.shape[1], int) else None
    else:
        inner = first_form(x, *_MOVES, fits=lambda form: form.operands[0].eclass.id < x.eclass.id)
        found = None if inner is None else _moved_channels(inner, image)
    if not found or move.shape[:1] != image.shape[:1]:
        return None
    source, index = found
    if Trait.RESHAPES in move.op.traits:
        count = next(
            (i for i, size in enumerate(accumulate(move.shape[1:], mul), 1) if size == index.size), 0
        )
        return (source, index.reshape(move.shape[1 : 1 + count])) if count else None
    own = range(1, 1 + index.ndim)
    if move.op is ops.transpose:
        axes = move.attrs["axes"]
        keeps = all(axis == i for i, axis in enumerate(axes) if i not in own)
        return (source, index.transpose([axes[i] - 1 for i in own])) if keeps else None
    if move.op is ops.strided_slice:
        cuts = slice_cuts(move.attrs)
        return (
            (source, index[tuple(cuts.get(i, slice(None)) for i in own)]) if set(cuts) <= set(own) else None
        )
    picks, axis = move.operands[1], move.attrs["axis"]
    if axis not in own or move.attrs["batch_dims"] or not picks.is_constant:
        return None
    inside = picks.range.within(0, index.shape[axis - 1] - 1)
    return (source, np.take(index, picks.array(), axis - 1)) if inside and picks.rank else None


def _is_depthwise(conv: Term) -> bool:
    return bool(1 < conv.attrs["groups"] == conv.shape[1] == conv.operands[0].shape[1])


def _data(node: Term) -> list[Term]:
    """Of a node that treats each channel on its own, the operands that have its channels."""
    if Trait.POINTWISE not in node.op.traits:
        return [node.operands[0]]
    return [
        x
        for x in node.operands
        if full_rank(x.shape, 4)[1] != 1 and not (x.is_constant and is_per_channel(x, 4))
    ]


def _can_follow(node: Term) -> bool:
    if node.op is ops.conv2d:
        return is_plain_conv(node) and (node.attrs["groups"] == 1 or _is_depthwise(node))
    if node.op is ops.concatenate:
        return node.attrs["axis"] == 1 and all(
            isinstance(x.shape[1], int) and x.shape[1] for x in node.operands
        )
    if node.op in _MOVES or Trait.RESHAPES in node.op.traits:
        found = _moved_channels(node, node)
        return found is not None and found[1].size == node.shape[1]
    if node.op is ops.mean:
        return min(node.attrs["axis"], default=0) >= 2 and node.operands[0].rank == 4
    if node.op is ops.prelu:
        return node.attrs["axis"] == 1 and node.operands[1].is_constant
    data = _data(node)
    fits = all(x.rank == 4 and x.shape[1] == node.shape[1] for x in data)
    return bool(data) and fits and has_channels_first(node) and node.op.is_pure(node.attrs)


class Origins(NamedTuple):
    """Where each channel of a value comes from."""

    form: Term | None  # the node that is looked through, if any
    part: Array  # channels of one part are computed together
    place: Array  # their order there
    moved: bool = False  # whether channels are shuffled or split on the way


class Tracer:
    """The ways of channels back to the convolutions that make them."""

    def __init__(self) -> None:
        self._origins: dict[EClass, Origins] = {}
        self._built: dict[tuple[EClass, tuple[int, ...]], Expr] = {}

    def origins(self, x: Term, depth: int = _DEPTH) -> Origins:
        if x.eclass not in self._origins:
            count = dims.fixed(x.shape[1])
            # While it is being traced, a form that leads back to the value finds it with no form.
            own = self._origins[x.eclass] = Origins(None, np.zeros(count, int), np.arange(count))
            if depth and (form := first_form(x, *_KINDS, fits=_can_follow)) is not None:
                self._origins[x.eclass] = self._through(form, own, depth - 1)._replace(form=form)
        return self._origins[x.eclass]

    def _through(self, form: Term, own: Origins, depth: int) -> Origins:
        if form.op is ops.conv2d and not _is_depthwise(form):
            return own
        if picked := self._picked(form):
            _, part, place, _ = self.origins(picked[0], depth)
            return Origins(form, part[picked[1]], place[picked[1]], True)
        joins = form.op is ops.concatenate
        each = [self.origins(x, depth) for x in (form.operands if joins else _data(form))]
        moved = any(origins.moved for origins in each)
        if joins:
            part = np.concatenate([origins.part * len(each) + i for i, origins in enumerate(each)])
            place = np.concatenate([origins.place for origins in each])
        else:
            part, place = each[0].part, each[0].place
            for other in each[1:]:
                part = part * (other.part.max() + 1) + other.part
        return Origins(form, np.unique(part, return_inverse=True)[1], place, moved)

    @staticmethod
    def _picked(form: Term) -> tuple[Term, Array] | None:
        moves = form.op in _MOVES or Trait.RESHAPES in form.op.traits
        found = _moved_channels(form, form) if moves else None
        return found and (found[0], found[1].reshape(-1))

    def parts(self, x: Term) -> list[Array]:
        """The channels of each part, in the order in which they are made."""
        _, part, place, _ = self.origins(x)
        members = (np.flatnonzero(part == i) for i in dict.fromkeys(part.tolist()))
        return [each[np.argsort(place[each], kind="stable")] for each in members]

    def built(self, x: Term, index: Array) -> Expr:
        """These channels, all of one part, as a value of their own."""
        wanted = tuple(index.tolist())
        if wanted == tuple(range(dims.fixed(x.shape[1]))) and not self.origins(x).moved:
            return x
        if (x.eclass, wanted) not in self._built:
            self._built[x.eclass, wanted] = ops.take(x, constant(index, "int64"), 1, mode="fast")
            if (form := self.origins(x).form) is not None:
                self._built[x.eclass, wanted] = self._rebuilt(form, index)
        return self._built[x.eclass, wanted]

    def _rebuilt(self, form: Term, index: Array) -> Expr:
        if picked := self._picked(form):
            return self.built(picked[0], picked[1][index])
        if form.op is ops.concatenate:
            starts = np.cumsum([0, *(dims.fixed(x.shape[1]) for x in form.operands)])
            (which,) = set(np.searchsorted(starts, index, "right") - 1)
            return self.built(form.operands[which], index - starts[which])
        if form.op is ops.conv2d:
            kernel, x = kernel_of(form), form.operands[0]
            kernel = kernel.then(np.take, (len(index), *kernel.shape[1:]), tuple(index.tolist()), 0)
            if _is_depthwise(form):
                return with_kernel(form, self.built(x, index), kernel, groups=len(index))
            return with_kernel(form, x, kernel)
        if form.op is ops.prelu:
            x, slopes = form.operands
            return form.rebuilt(self.built(x, index), constant(slopes.array()[index], slopes.dtype))
        data, count = _data(form), dims.fixed(form.shape[1])

        def operand(x: Term) -> Expr:
            if x in data:
                return self.built(x, index)
            if Trait.POINTWISE not in form.op.traits or full_rank(x.shape, 4)[1] == 1:
                return x
            return constant(channel_vector(x, count)[index].reshape(-1, 1, 1), x.dtype)

        return form.rebuilt(*map(operand, form.operands))


def _shared_among_copies(kernel: Array, index: tuple[int, ...]) -> Array:
    return np.asarray(kernel[:, index] / np.bincount(index)[index, None, None])


def _in_blocks(root: Term, x: Term, block: int) -> Expr:
    kernel, channels = kernel_of(root), Tracer()
    require(root.attrs["groups"] == 1, "it has groups")
    require(channels.origins(x).form is not None, "nothing is known of where the channels come from")
    parts = [np.resize(part, len(part) + -len(part) % block) for part in channels.parts(x)]
    built = [channels.built(x, part) for part in parts]
    index = tuple(np.concatenate(parts).tolist())
    kernel = kernel.then(_shared_among_copies, (kernel.shape[0], len(index), *kernel.shape[2:]), index)
    return with_kernel(root, ops.concatenate(built, 1) if built[1:] else built[0], kernel)


def _shuffled_unit(x: Expr, u: Expr, b: Expr, v: Expr, w: Expr) -> Expr:
    y = ops.relu(ops.conv2d(x, u) + b)
    joined = ops.concatenate([ops.conv2d(y, v, padding=1, groups=3) + y, ops.max_pool2d(y, 3, padding=1)], 1)
    shuffled = ops.reshape(ops.transpose(ops.reshape(joined, (2, 2, 3, 12)), (0, 2, 1, 3)), (2, 6, 3, 4))
    return ops.conv2d(ops.strided_slice(shuffled, [1], [6], axes=[1]), w)


_UNIT = example(
    _shuffled_unit,
    (2, 2, 3, 4),
    Weights(3, 2, 1, 1),
    Weights(3, 1, 1),
    Weights(3, 1, 3, 3),
    Weights(2, 5, 1, 2),
)


@rule("conv2d(x, const())", exact=False, examples=[_UNIT])
def fill_wide_blocks(root: Term, x: Term) -> Expr:
    """A convolution can have its channels made unshuffled, and filled up with copies to multiples of 16."""
    return _in_blocks(root, x, BLOCK)


@rule("conv2d(x, const())", exact=False, examples=[_UNIT])
def fill_narrow_blocks(root: Term, x: Term) -> Expr:
    """Or to multiples of 8."""
    return _in_blocks(root, x, BLOCK // 2)


@rule(
    "conv2d(x, const())",
    exact=False,
    examples=[
        example(
            lambda x, w: ops.conv2d(x, w, padding=1, groups=8), finite("x", 1, 32, 3, 2), Weights(32, 4, 3, 1)
        )
    ],
)
def join_narrow_groups(root: Term, x: Term) -> Expr:
    """Groups that are narrower than a block can be joined, with zeros for the weights between them."""
    kernel, groups = kernel_of(root), root.attrs["groups"]
    outputs, inputs, *window = kernel.shape
    require(groups > 1 and (inputs % BLOCK or outputs // groups % BLOCK), "it has no narrow groups")
    require_finite(x)
    least = BLOCK // math.gcd(BLOCK, inputs, outputs // groups)
    joined = least if groups % least == 0 else groups
    kernel = kernel.then(in_fewer_groups, (outputs, inputs * joined, *window), groups, groups // joined)
    return with_kernel(root, x, kernel, groups=groups // joined)
