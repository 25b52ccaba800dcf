"""Chains of slices, gathers, pads and concatenations, on axes of fixed or of symbolic size."""

from __future__ import annotations

from itertools import accumulate, pairwise, takewhile

from eqsat.rules.axes import shaped
from eqsat.rules.examples import example
from eqsat.rules.language import present, require, rule
from eqsat.rules.selections import picks_of, selected
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.dims import Dim
from lowering.ir.expr import Expr, const, var
from lowering.ops.movement import END, FAR, slice_cuts

_UNKNOWN_PLACE = "the bounds count from different ends of a symbolic axis"
_ROWS = var("x", ("n", 2))


def _cut(x: Expr, start: int, stop: int = END, step: int = 1) -> Expr:
    return ops.strided_slice(x, [start], [stop], [step])


def _reverses(cut: slice) -> bool:
    return bool(cut.step == -1 and (cut.start == -1 or cut.start >= FAR) and cut.stop <= -FAR)


def _composed(first: slice, then: slice, extent: Dim) -> slice:
    if isinstance(extent, int):
        kept = range(extent)[first][then]
        require(kept, "the slice is empty")
        return slice(kept.start, kept.stop if kept.stop >= 0 else -END, kept.step)
    if _reverses(first) and _reverses(then):
        return slice(0, END, 1)
    require(first.step > 0 and then.step > 0, "a symbolic axis is read backwards")
    start, stop, step = first.start, first.stop, first.step
    is_open, tail = not 0 <= stop < FAR, min(stop, 0)
    if then.start < 0:
        require(is_open and step == 1 and start <= 0, _UNKNOWN_PLACE)
        start = max(tail + then.start, start or -END)
    elif then.start:
        require(start >= 0, _UNKNOWN_PLACE)
        start = min(start + then.start * step, END)
    if then.stop < 0:
        require(is_open, _UNKNOWN_PLACE)
        stop = max(tail + then.stop * step, -END)
    elif then.stop < FAR:
        require(min(first.start, stop) >= 0, _UNKNOWN_PLACE)
        stop = min(first.start + then.stop * step, stop)
    return slice(start, stop, min(step * then.step, END))


@rule(
    "strided_slice(inner := strided_slice(x))",
    exact=True,
    examples=[
        example(lambda x: _cut(_cut(x, 1), 1, -1), _ROWS),
        example(lambda x: _cut(_cut(x, 1, 6, 2), 1, 3), _ROWS),
        example(lambda x: _cut(_cut(x, -5, -1), -3), _ROWS),
    ],
)
def compose_slices(root: Term, inner: Term, x: Term) -> Expr:
    """A slice of a slice is a slice."""
    cuts = slice_cuts(inner.attrs)
    for axis, cut in slice_cuts(root.attrs).items():
        cuts[axis] = _composed(cuts[axis], cut, x.shape[axis]) if axis in cuts else cut
    return selected(x, cuts)


@rule("strided_slice(whole := concatenate())", exact=True)
def slice_of_concatenate(root: Term, whole: Term) -> Expr:
    """A slice that lies inside one part of a concatenation is a slice of that part."""
    axis, cuts = whole.attrs["axis"], slice_cuts(root.attrs)
    cut = present(cuts.get(axis), "the joined axis is not cut")
    require(cut.step > 0 and isinstance(whole.shape[axis], int), "the slice is reversed or symbolic")
    edges = [0, *accumulate(dims.fixed(x.shape[axis]) for x in whole.operands)]
    inside = (i for i, (start, end) in enumerate(pairwise(edges)) if start <= cut.start <= cut.stop <= end)
    index = present(next(inside, None), "the slice spans several parts")
    begin, end = (
        [at - edges[index] * (a == axis) for a, at in zip(cuts, root.attrs[name], strict=True)]
        for name in ("begin", "end")
    )
    return root.rebuilt(whole.operands[index], begin=begin, end=end)


def _fixed_edges(sizes: list[Dim]) -> list[int]:
    """Where the leading parts of fixed size start and end."""
    return [0, *accumulate(map(dims.fixed, takewhile(lambda size: isinstance(size, int), sizes)))]


@rule(
    "strided_slice(whole := concatenate())",
    exact=True,
    examples=[
        example(lambda x, y: _cut(ops.concatenate([y, x, y]), 3, -3), _ROWS, (3, 2)),
        example(lambda x, y: _cut(ops.concatenate([x, y]), -2), _ROWS, (3, 2)),
        example(lambda x, y: _cut(ops.concatenate([y, x]), 1, 3), _ROWS, (3, 2)),
    ],
)
def trim_concatenate(root: Term, whole: Term) -> Expr:
    """Parts that a slice never reaches need not be joined, whatever the sizes of the others."""
    axis, cuts = whole.attrs["axis"], slice_cuts(root.attrs)
    cut = present(cuts.get(axis), "the joined axis is not cut")
    require(
        cut.step > 0 and not isinstance(whole.shape[axis], int), "the slice is reversed, or the size fixed"
    )
    sizes = [x.shape[axis] for x in whole.operands]
    front, back = _fixed_edges(sizes), _fixed_edges(sizes[::-1])
    start, stop, first, last = cut.start, cut.stop, 0, len(sizes)
    if start >= 0 and 0 <= stop <= front[-1]:
        last = len(front) - 1
    elif -back[-1] <= start < 0 and not 0 <= stop < FAR:
        first = last - len(back) + 1
    else:
        first = sum(edge <= start for edge in front[1:])
        dropped = sum(edge <= -stop and not -edge <= start < 0 for edge in back[1:])
        start += back[dropped] if start < 0 else -front[first]
        if stop < 0:
            stop = stop + back[dropped] or END
        elif stop < FAR:
            stop = max(stop - front[first], 0)
        last -= dropped
    parts = whole.operands[first:last]
    require(0 < len(parts) < len(sizes), "the slice may reach every part")
    joined = whole.rebuilt(*parts) if parts[1:] else parts[0]
    return selected(joined, cuts | {axis: slice(start, stop, cut.step)})


def _padded(x: Expr, mode: str = "constant") -> Expr:
    return ops.pad(x, 1.5, ((2, 1), (0, 1)), mode)


@rule(
    "strided_slice(padded := pad(x))",
    exact=True,
    examples=[
        example(lambda x: _cut(_padded(x), 1, -1), _ROWS),
        example(lambda x: _cut(_padded(x), 3, 7), (4, 2)),
        example(lambda x: _cut(_padded(x, "reflect"), 1, 6), (4, 2)),
    ],
)
def slice_of_pad(root: Term, padded: Term, x: Term) -> Expr:
    """What a slice cuts off need not be padded on."""
    widths, cuts = list(padded.attrs["pad_width"]), slice_cuts(root.attrs)
    axes = [axis for axis in cuts if any(widths[axis])]
    require(axes, "no padded axis is cut")
    for axis in axes:
        (before, after), cut, extent = widths[axis], cuts[axis], x.shape[axis]
        require(min(before, after) >= 0 and cut.step == 1, "the pad crops, or the slice has a step")
        if isinstance(extent, int):
            tail = before + extent + after - cut.stop
            require(max(cut.start, before) < min(cut.stop, before + extent), "only padding is read")
        else:
            require(cut.start >= 0 and not 0 <= cut.stop < FAR, _UNKNOWN_PLACE)
            tail = max(-cut.stop, 0)
        widths[axis] = max(before - cut.start, 0), max(after - tail, 0)
        cuts[axis] = slice(max(cut.start - before, 0), min(after - tail, 0) or END, 1)
        if any(widths[axis]) and cuts[axis] != slice(0, END, 1):
            plain = isinstance(extent, int) and padded.attrs["pad_mode"] != "reflect"
            require(plain, "the padding that is left depends on what is cut off")
    kept = selected(x, cuts)
    return padded.rebuilt(kept, padded.operands[1], pad_width=widths) if any(map(any, widths)) else kept


@rule(
    "take(x, indices := const())",
    exact=True,
    examples=[example(lambda x: ops.take(x, const([1, 3, -1]), 1, mode="fast"), (2, 6))],
)
def take_as_slice(root: Term, x: Term, indices: Term) -> Expr:
    """A gather of evenly spaced positions is a slice."""
    picks = picks_of(root)
    is_even = indices.rank and all(isinstance(pick, slice) for pick in picks.values())
    require(is_even, "the indices are one number, or do not rise evenly")
    return shaped(selected(x, picks), root.shape, root)


@rule(
    "reshapes(found := take(x, indices := const()))",
    exact=True,
    examples=[example(lambda x: ops.expand_dims(ops.take(x, const(1), 1), 1), (2, 3, 4))],
)
def reshape_into_indices(root: Term, found: Term, x: Term, indices: Term) -> Expr:
    """A gather's result takes its shape from the indices."""
    axis = found.attrs["axis"]
    require(axis is not None and not found.attrs["batch_dims"], "the indices are not along one axis")
    shape = root.shape[axis : max(root.rank - x.rank + axis + 1, 0)]
    fits = (*x.shape[:axis], *shape, *x.shape[axis + 1 :]) == root.shape and dims.is_static(shape)
    require(fits and 0 not in root.shape, "the reshape changes other axes")
    return found.rebuilt(x, ops.reshape(indices, shape))
