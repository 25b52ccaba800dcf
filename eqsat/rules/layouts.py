"""Transposes and layout transforms: composing them, and moving them through operators by their axis maps."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.rules.axes import sums_floats
from eqsat.rules.guards import full_rank, is_unit, on_axis
from eqsat.rules.language import present, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims, layouts
from lowering.ir.expr import Expr
from lowering.ir.layouts import Layout, Piece, Transform
from lowering.ir.operator import AxisMap, Trait
from lowering.ops.reshapes import reshaped, transform_of, transformed


def _change(node: Term) -> Transform:
    return present(transform_of(node), "the transform pads a block")


@rule("transform(x)", exact=True)
def canonical_transform(root: Term, x: Term) -> Expr:
    """Layout transforms that move elements alike are the same, whatever letters name their axes."""
    return transformed(x, _change(root))


@rule("transform(inner := transform(x))", exact=True)
def compose_transforms(root: Term, inner: Term, x: Term) -> Expr:
    """Two changes of layout are one, or none."""
    both = present(_change(inner).then(_change(root)), "the transforms read the axes as different blocks")
    return transformed(x, both)


def _keeps_order(x: Expr, change: Transform) -> bool:
    """Whether the elements stay where they are: the pieces that are longer than 1 follow in the same order."""
    logical = layouts.logical_shape(x.shape, change.source)

    def order(layout: Layout) -> list[int] | None:
        shape = layouts.stored_shape(logical, layout)
        long = [i for i in range(len(layout)) if shape[i] != 1]
        by_axis = sorted(long, key=lambda i: layout[i].axis)
        if by_axis != [i for i in layouts.significance(layout) if i in long]:
            return None
        axes = [layout[i].axis for i in long]
        runs = [axis for i, axis in enumerate(axes) if axes[i - 1 : i] != [axis]]
        return runs if len(set(runs)) == len(runs) else None

    before = order(change.source)
    return before is not None and before == order(change.target)


@rule("transform(x)", exact=True)
def transform_as_reshape(root: Term, x: Term) -> Expr:
    """A change of layout that only moves axes of extent 1 is a reshape, which is free."""
    require(_keeps_order(x, _change(root)), "elements move")
    return reshaped(x, root.shape)


def _restricted(layout: Layout, labels: Sequence[int]) -> Layout:
    """The layout of a tensor that has only some of the labelled axes, in the numbering of its own axes."""
    return tuple(Piece(labels.index(axis), block) for axis, block in layout if axis in labels)


def _into(x: Expr, layout: Layout, broadcast: Sequence[int] = ()) -> Expr:
    """A plain tensor in a layout. An axis that is broadcast has extent 1 in each of its pieces."""
    kept = tuple(piece for piece in layout if not (piece.block and piece.axis in broadcast))
    change = Transform(layouts.plain(x.rank), kept)
    require(layouts.divides(kept, x.shape), "a block does not divide its axis")
    extents = iter(layouts.stored_shape(x.shape, kept))
    shape = tuple(1 if piece.block and piece.axis in broadcast else next(extents) for piece in layout)
    return reshaped(x if broadcast and _keeps_order(x, change) else transformed(x, change), shape)


def _operand_into(node: Term, x: Term, labels: tuple[int, ...], layout: Layout) -> Expr:
    """An operand of a node that works in a layout of its labelled axes."""
    if not _broadcasts(node):
        reduced = [i for i, label in enumerate(labels) if x is not node.operands[0] and x.shape[i] == 1]
        return _into(x, _restricted(layout, labels), reduced if Trait.ACCUMULATES in node.op.traits else ())
    if is_unit(x.shape):
        return x
    shape = full_rank(x.shape, node.rank)
    return _into(reshaped(x, shape), layout, [i for i, dim in enumerate(shape) if dim == 1 != node.shape[i]])


def _broadcasts(node: Term) -> bool:
    return Trait.POINTWISE in node.op.traits or "lhs_axis" in node.attrs


def _axis_map(node: Term) -> AxisMap:
    return present(node.op.axes and node.op.axes(node), "the operator has no axis map")


def _in_layout(node: Term, layout: Layout, ready: tuple[Term, Term] | None = None) -> Expr:
    """The node working in a layout of its labelled axes. `ready` is an operand, and that operand in the layout."""
    axes = _axis_map(node)
    attrs = present(axes.attrs(layout), "the operator cannot work in that layout")
    operands = [
        x
        if labels is None
        else ready[1]
        if ready and x.same(ready[0])
        else _operand_into(node, x, labels, layout)
        for x, labels in zip(node.operands, axes.operands, strict=True)
    ]
    return node.rebuilt(*operands, **attrs)


def _before(y: Term, change: Transform) -> Expr:
    """What the transform turns into `y`. A needless way back would be hoisted through all that computes `y`."""
    known = [node.operands[0] for node in y.producers(Trait.TRANSFORM) if transform_of(node) == change]
    return known[0] if known else transformed(y, change.inverse)


def _sunk(root: Term, moved: Term, x: Term) -> Expr:
    change, axes = _change(moved), _axis_map(root)
    if _broadcasts(root) and all(y.shape == root.shape or not y.rank for y in root.operands):
        operands = (x if y.same(moved) else _before(y, change) if y.rank else y for y in root.operands)
        return transformed(root.rebuilt(*operands), change)
    back = change.inverse
    if (permutation := back.permutation) is not None:
        back = Transform.permuting(permutation)
    require(layouts.is_plain(back.source), "the operator already works on blocks")
    labels = [labels for y, labels in zip(root.operands, axes.operands, strict=True) if y.same(moved)]
    whole = tuple(range(max(len(labels or ()) for labels in (*axes.operands, axes.result))))
    require(all(found == whole for found in labels), "the operand does not have every axis")
    inner = _in_layout(root, back.target, (moved, x))
    layout = _restricted(back.target, axes.result)
    # An axis that is reduced and kept has extent 1 in each of its pieces.
    collapsed = [i for i, dim in enumerate(root.shape) if dim == 1 and layouts.blocking(layout, i) > 1]
    layout = tuple(piece for piece in layout if not (piece.block and piece.axis in collapsed))
    require(layouts.divides(layout, root.shape), "a block does not divide the result's axis")
    inner = reshaped(inner, layouts.stored_shape(root.shape, layout))
    return transformed(inner, Transform.between(layout, layouts.plain(root.rank)))


def _hoisted(root: Term, node: Term) -> Expr:
    change, axes = _change(root), _axis_map(node)
    if (permutation := change.permutation) is not None:
        change = Transform.permuting(permutation)
    require(layouts.is_plain(change.source), "the operator already works on blocks")
    require(
        all(set(labels or ()) <= set(axes.result) for labels in axes.operands), "the operator drops an axis"
    )
    return _in_layout(node, change.target)


@rule("mapped(..., moved := transform(x))", exact=True)
def sink_transform(root: Term, moved: Term, x: Term) -> Expr:
    """An operator can work in the layout that its operand comes from, and leave the transform for later."""
    require(not sums_floats(root), "the order of a sum would change")
    return _sunk(root, moved, x)


@rule("(accumulates | resamples)(moved := transform(x))", exact=False)
def sink_transform_through_sum(root: Term, moved: Term, x: Term) -> Expr:
    """An operator that sums floats can work in its operand's layout, and so in another order."""
    require(sums_floats(root), "the exact rule covers it")
    return _sunk(root, moved, x)


@rule("transform(node := mapped())", exact=True)
def hoist_transform(root: Term, node: Term) -> Expr:
    """An operator can work in the layout that its result is wanted in."""
    require(not sums_floats(node), "the order of a sum would change")
    return _hoisted(root, node)


@rule("transform(node := (accumulates | resamples)())", exact=False)
def hoist_transform_through_sum(root: Term, node: Term) -> Expr:
    """An operator that sums floats can work in its reader's layout, and so in another order."""
    require(sums_floats(node), "the exact rule covers it")
    return _hoisted(root, node)


@rule("(squeeze | expand_dims | reshape | batch_flatten)(moved := transform(x))", exact=True)
def sink_transform_through_squeeze(root: Term, moved: Term, x: Term) -> Expr:
    """Axes of extent 1 can be dropped or added before a change of layout."""
    back = _change(moved).inverse
    require(layouts.is_plain(back.source), "the operator already works on blocks")
    before, after = ([i for i, dim in enumerate(y.shape) if dim != 1] for y in (moved, root))
    require([moved.shape[i] for i in before] == [root.shape[i] for i in after], "a longer axis changes")
    require(dims.is_static(x.shape) or x.rank - len(before) <= 1, "the shape is symbolic")
    renamed = dict(zip(before, after, strict=True))
    pieces = [Piece(renamed[axis], block) for axis, block in back.target if axis in renamed]
    for axis in range(root.rank):
        if axis not in after:
            pieces.insert(min(axis, sum(not piece.block for piece in pieces)), Piece(axis))
    inner = reshaped(x, layouts.stored_shape(root.shape, tuple(pieces)))
    return transformed(inner, Transform.between(tuple(pieces), layouts.plain(root.rank)))


@rule("prelu(x := layout_transform(), alpha)", exact=True)
def prelu_as_select(root: Term, x: Term, alpha: Term) -> Expr:
    """A prelu can be spelled out as a select, which can work on blocked channels."""
    return ops.where(x > 0, x, x * on_axis(alpha, root.attrs["axis"], x.rank))
