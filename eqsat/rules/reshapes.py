"""Reshapes, slices, tuples and other moves that compose, cancel or do nothing."""

from __future__ import annotations

from itertools import pairwise

from eqsat.rules.guards import broadcast_as, full_rank, has_elements, is_unit
from eqsat.rules.language import equation, fact, present, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.dims import Dim, Shape
from lowering.ir.expr import Expr
from lowering.ops.movement import END, slice_cuts, split_points
from lowering.ops.reshapes import reshaped


@rule("reshapes(x)", exact=True)
def canonical_reshape(root: Term, x: Term) -> Expr:
    """Every operator that only changes the shape is a reshape, and one to the same shape is nothing."""
    return reshaped(x, root.shape)


@rule("reshapes(reshapes(x))", exact=True)
def compose_reshapes(root: Term, x: Term) -> Expr:
    """Only the last of two reshapes matters."""
    return reshaped(x, root.shape)


@rule("(broadcast_to | broadcast_to_like | repeat | tile | slice_like | concatenate | stack)(x)", exact=True)
def drop_move_that_keeps_size(root: Term, x: Term) -> Expr:
    """A broadcast, repeat, join or cut that keeps the number of elements changes only the shape."""
    require(
        has_elements(x) and dims.product(x.shape) == dims.product(root.shape),
        "the number of elements changes",
    )
    return reshaped(x, root.shape)


@fact("an axis is cut")
def cuts_nothing(cut: Term) -> bool:
    return not cut.attrs["axes"]


@equation("strided_slice(x)", when=[cuts_nothing("root")], exact=True)
def drop_whole_slice(x: Term) -> Expr:
    """A slice that cuts no axis is its operand."""
    return x


@fact("a width is not 0")
def pads_nothing(pad: Term) -> bool:
    return not any(map(any, pad.attrs["pad_width"]))


@equation("pad(x)", when=[pads_nothing("root")], exact=True)
def drop_empty_pad(x: Term) -> Expr:
    """Padding by nothing does nothing."""
    return x


@rule("(sum | mean | max | min | prod | all | any)(x)", exact=False)
def drop_reduction_of_one(root: Term, x: Term) -> Expr:
    """A reduction of one element is that element, but for the sign of zero."""
    require(all(x.shape[axis] == 1 for axis in root.attrs["axis"]), "more than one element is reduced")
    return reshaped(x, root.shape)


@rule("broadcast_to_like(x)", exact=True)
def concretize_broadcast_to_like(root: Term, x: Term) -> Expr:
    """The second operand only gives a shape."""
    return broadcast_as(x, root)


def _fixed(indices: list[Dim]) -> list[Dim]:
    require(dims.is_static(tuple(indices)), "an index is symbolic")
    return indices


@rule("slice_like(x)", exact=True)
def concretize_slice_like(root: Term, x: Term) -> Expr:
    """The second operand only gives a shape."""
    axes = [axis for axis in root.attrs["axes"] if root.shape[axis] != x.shape[axis]]
    return ops.strided_slice(x, [0] * len(axes), _fixed([root.shape[axis] for axis in axes]), axes=axes)


@rule("field(parts := split(x))", exact=True)
def split_as_slice(root: Term, parts: Term, x: Term) -> Expr:
    """Each part of a split is a slice, which can fuse with what reads it."""
    axis = parts.attrs["axis"]
    begin, end = split_points(parts.attrs, x.shape[axis])[root.attrs["index"] :][:2]
    begin, end = _fixed([begin, END if end == x.shape[axis] else end])
    return ops.strided_slice(x, [begin], [end], axes=[axis])


@rule("field(items := tuple())", exact=True)
def field_of_tuple(root: Term, items: Term) -> Expr:
    """A field of a tuple that is written out is that item."""
    return items.operands[int(root.attrs["index"])]


@rule("strided_slice(inner := strided_slice(x))", exact=True)
def compose_slices(root: Term, inner: Term, x: Term) -> Expr:
    """A slice of a slice is a slice."""
    cuts, later = slice_cuts(inner.attrs), slice_cuts(root.attrs)
    for axis, cut in later.items():
        if axis in cuts:
            kept = range(dims.fixed(x.shape[axis]))[cuts[axis]][cut]
            require(kept, "the slice is empty")
            cut = slice(kept.start, kept.stop if kept.stop >= 0 else -END, kept.step)
        cuts[axis] = cut
    columns = ([getattr(cut, name) for cut in cuts.values()] for name in ("start", "stop", "step"))
    return ops.strided_slice(x, *columns, list(cuts))


@rule("strided_slice(whole := concatenate())", exact=True)
def slice_of_concatenate(root: Term, whole: Term) -> Expr:
    """A slice that lies inside one part of a concatenation is a slice of that part."""
    axis, cuts = whole.attrs["axis"], slice_cuts(root.attrs)
    cut = present(cuts.get(axis), "the joined axis is not cut")
    require(cut.step > 0 and isinstance(whole.shape[axis], int), "the slice is reversed or symbolic")
    edges = [0]
    for part in whole.operands:
        edges.append(edges[-1] + dims.fixed(part.shape[axis]))
    inside = (i for i, (start, end) in enumerate(pairwise(edges)) if start <= cut.start <= cut.stop <= end)
    index = present(next(inside, None), "the slice spans several parts")
    begin, end = (
        [at - edges[index] * (a == axis) for a, at in zip(cuts, root.attrs[name], strict=True)]
        for name in ("begin", "end")
    )
    return root.rebuilt(whole.operands[index], begin=begin, end=end)


def _is_shorter(a: Dim, b: Dim) -> bool:
    """Of two products of leading axes, whether more axes may bring the first to the second."""
    return a < b if isinstance(a, int) and isinstance(b, int) else dims.exact_quotient(a, b) is None


def _aligned(shape: Shape, wide: Shape, target: Shape) -> Shape | None:
    """The shape in which an operand broadcasts to `target` as it does to `wide`, which has as many elements."""
    shape, result = full_rank(shape, len(wide)), list(target)
    i = j = 0
    while i < len(wide) or j < len(target):
        k, m = i + (i < len(wide)), j + (j < len(target))
        while (left := dims.product(wide[i:k])) != (right := dims.product(target[j:m])):
            grow_left = k < len(wide) and (m == len(target) or _is_shorter(left, right))
            if not grow_left and m == len(target):
                return None
            k, m = k + grow_left, m + (not grow_left)
        if shape[i:k] != wide[i:k]:
            if not is_unit(shape[i:k]):
                return None
            result[j:m] = [1] * (m - j)
        i, j = k, m
    return tuple(result)


@rule("pointwise(..., view := reshapes(x))", exact=True)
def compute_before_reshape(root: Term, view: Term, x: Term) -> Expr:
    """An elementwise operator commutes with a reshape, and so can join the kernel before it."""
    require(view.shape == root.shape and has_elements(root), "the reshaped operand is broadcast")

    def adapted(operand: Term) -> Expr:
        if operand.same(view) or not operand.rank:
            return x if operand.same(view) else operand
        shape = present(
            _aligned(operand.shape, root.shape, x.shape), "an operand does not broadcast in that shape"
        )
        # Leading axes of extent 1 are implied, so an operand that already fits is left alone.
        return operand if full_rank(operand.shape, x.rank) == shape else reshaped(operand, shape)

    return reshaped(root.rebuilt(*map(adapted, root.operands)), root.shape)
