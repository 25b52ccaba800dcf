"""The way of each channel back to the convolution that makes it, and the same way for some of them alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from eqsat.rules.conv_parts import (
    channel_vector,
    first_form,
    has_channels_first,
    is_per_channel,
    is_plain_conv,
    kernel_of,
    with_kernel,
)
from eqsat.rules.guards import constant, full_rank
from eqsat.rules.linear_paths import filter_of, with_groups
from lowering import ops
from lowering.egraph.terms import EClass, Term
from lowering.ir import dims
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.operator import Trait
from lowering.ops.movement import slice_cuts

_DEPTH = 150  # operators that are looked through
_FEW_GROUPS = 8  # of a convolution that may be taken for one without groups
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
    """Each channel of the data may give several of the result."""
    return bool(1 < conv.attrs["groups"] == conv.operands[0].shape[1])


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
        groups = node.attrs["groups"]
        joins = groups == 1 or (groups <= _FEW_GROUPS and node.operands[0].range.finite)
        return is_plain_conv(node) and (joins or _is_depthwise(node))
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


def _picked(form: Term) -> tuple[Term, Array] | None:
    moves = form.op in _MOVES or Trait.RESHAPES in form.op.traits
    found = _moved_channels(form, form) if moves else None
    return found and (found[0], found[1].reshape(-1))


def _by_operand(joined: Term, index: Array) -> Iterator[tuple[Term, Array]]:
    """Each run of these channels that one operand holds, and its places there."""
    starts = np.cumsum([0, *(dims.fixed(x.shape[1]) for x in joined.operands)])
    for which, run in groupby(index, lambda channel: np.searchsorted(starts, channel, "right") - 1):
        yield joined.operands[which], np.array(list(run)) - starts[which]


def joined_channels(parts: Sequence[Expr]) -> Expr:
    return ops.concatenate(parts, 1) if parts[1:] else parts[0]


def _ends_in_conv(form: Term) -> bool:
    if form.op is ops.add:
        x, bias = sorted(form.operands, key=lambda y: y.is_constant)
        return bias.is_constant and bool(x.producers(ops.conv2d))
    return True


def _form_to_follow(x: Term) -> Term | None:
    """One convolution and its bias, where rules have made that of the value; otherwise the value as it was written."""
    merged = (form for form in x.producers(ops.conv2d, ops.add) if _ends_in_conv(form) and _can_follow(form))
    return next(merged, first_form(x, *_KINDS, fits=_can_follow))


class Origins(NamedTuple):
    """Where each channel of a value comes from."""

    form: Term | None  # the node that is looked through, if any
    part: Array  # channels of one part are computed together
    place: Array  # their order there
    moved: bool = False  # whether channels are shuffled or split on the way
    strict: bool = False  # whether a pool or a join, which take only whole blocks, reads them on the way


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
            if depth and (form := _form_to_follow(x)) is not None:
                found = self._through(form, own, depth - 1)
                strict = found.strict or bool(x.users(Trait.POOLS, ops.mean, ops.concatenate))
                self._origins[x.eclass] = found._replace(form=form, strict=strict)
        return self._origins[x.eclass]

    def _through(self, form: Term, own: Origins, depth: int) -> Origins:
        if form.op is ops.conv2d and not _is_depthwise(form):
            return own
        if picked := _picked(form):
            _, part, place, *_ = self.origins(picked[0], depth)
            return Origins(form, part[picked[1]], place[picked[1]], moved=True, strict=True)
        if form.op is ops.conv2d and (count := dims.fixed(form.shape[1]) // form.attrs["groups"]) > 1:
            _, part, place, *_ = self.origins(form.operands[0], depth)
            # The nth results of all channels are one plain depthwise convolution.
            source, which = np.divmod(own.place, count)
            return Origins(form, part[source] * count + which, place[source], moved=True, strict=True)
        joins = form.op is ops.concatenate
        each = [self.origins(x, depth) for x in (form.operands if joins else _data(form))]
        moved, strict = any(one.moved for one in each), joins or any(one.strict for one in each)
        if joins:
            part = np.concatenate([origins.part * len(each) + i for i, origins in enumerate(each)])
            place = np.concatenate([origins.place for origins in each])
        else:
            part, place = each[0].part, each[0].place
            for other in each[1:]:
                part = part * (other.part.max() + 1) + other.part
        return Origins(form, np.unique(part, return_inverse=True)[1], place, moved, strict)

    def parts(self, x: Term) -> list[Array]:
        """The channels of each part, in the order in which they are made."""
        _, part, place, *_ = self.origins(x)
        members = (np.flatnonzero(part == i) for i in dict.fromkeys(part.tolist()))
        return [each[np.argsort(place[each], kind="stable")] for each in members]

    def built(self, x: Term, index: Array) -> Expr:
        """These channels as a value of their own, from convolutions that make only them."""
        wanted = tuple(index.tolist())
        if wanted == tuple(range(dims.fixed(x.shape[1]))) and not self.origins(x).moved:
            return x
        if (x.eclass, wanted) not in self._built:
            self._built[x.eclass, wanted] = ops.take(x, constant(index, "int64"), 1, mode="fast")
            if (form := self.origins(x).form) is not None:
                self._built[x.eclass, wanted] = self._rebuilt(form, index)
        return self._built[x.eclass, wanted]

    def _rebuilt(self, form: Term, index: Array) -> Expr:
        if picked := _picked(form):
            return self.built(picked[0], picked[1][index])
        if form.op is ops.concatenate:
            return joined_channels([self.built(*each) for each in _by_operand(form, index)])
        if form.op is ops.conv2d:
            x, alone = form.operands[0], _is_depthwise(form)
            kernel = kernel_of(form) if alone else with_groups(filter_of(form), 1)
            kernel = kernel.then(np.take, (len(index), *kernel.shape[1:]), tuple(index.tolist()), 0)
            if not alone:
                return with_kernel(form, x, kernel, groups=1)
            sources = index * form.attrs["groups"] // dims.fixed(form.shape[1])
            return with_kernel(form, self.built(x, sources), kernel, groups=len(index))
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


class Cutter(Tracer):
    """Takes shuffled channels in slices from the values that hold them first, which are computed as they were."""

    def _rebuilt(self, form: Term, index: Array) -> Expr:
        if picked := _picked(form):
            return joined_channels(list(self._slices(picked[0], picked[1][index])))
        return super()._rebuilt(form, index)

    def _slices(self, x: Term, index: Array) -> Iterator[Expr]:
        form = self.origins(x).form
        if form is not None and (picked := _picked(form)):
            yield from self._slices(picked[0], picked[1][index])
        elif form is not None and form.op is ops.concatenate:
            for each in _by_operand(form, index):
                yield from self._slices(*each)
        else:
            for run in np.split(index, np.flatnonzero(np.diff(index) != 1) + 1):
                first, end = int(run[0]), int(run[-1]) + 1
                yield x if len(run) == x.shape[1] else ops.strided_slice(x, [first], [end], axes=[1])
