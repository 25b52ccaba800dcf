"""Reshapes, slices, tuples and other moves that compose, cancel or do nothing."""

from __future__ import annotations

from itertools import pairwise

from eqsat.rules.axes import (
    aligned,
    elastic_runs,
    groups,
    lanes_of,
    part,
    regrouped,
    runs_in,
    shaped,
    sums_floats,
)
from eqsat.rules.examples import Weights, example
from eqsat.rules.guards import broadcast_as, full_rank, has_elements, is_unit
from eqsat.rules.language import equation, fact, present, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.dims import Dim
from lowering.ir.expr import Expr
from lowering.ir.layouts import Transform
from lowering.ir.operator import Trait
from lowering.ops.movement import END, split_points
from lowering.ops.reshapes import reshaped, transformed


@rule("reshapes(x)", exact=True)
def canonical_reshape(root: Term, x: Term) -> Expr:
    """Every operator that only changes the shape is a reshape, and one to the same shape is nothing."""
    return shaped(x, root.shape, root)


@rule("reshapes(reshapes(x))", exact=True)
def compose_reshapes(root: Term, x: Term) -> Expr:
    """Only the last of two reshapes matters."""
    return shaped(x, root.shape, root)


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
    """A pad that adds no elements does nothing."""
    return x


@rule("(sum | mean | max | min | prod | all | any)(x)", exact=False)
def drop_reduction_of_one(root: Term, x: Term) -> Expr:
    """A reduction of one element is that element, but for the sign of zero."""
    require(all(x.shape[axis] == 1 for axis in root.attrs["axis"]), "more than one element is reduced")
    return reshaped(x, root.shape)


@rule("broadcast_to_like(x)", exact=True)
def concretize_broadcast_to_like(root: Term, x: Term) -> Expr:
    """A broadcast to the shape of another value is a plain one, if that shape is fixed."""
    return broadcast_as(x, root)


def _fixed(indices: list[Dim]) -> list[Dim]:
    require(dims.is_static(tuple(indices)), "an index is symbolic")
    return indices


@rule("slice_like(x)", exact=True)
def concretize_slice_like(root: Term, x: Term) -> Expr:
    """A slice to the shape of another value is a plain one, if that shape is fixed."""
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


@rule(
    "reshapes(reduced := (sum | mean | prod | max | min | all | any | arg_reduce | foreign)(x))",
    exact=True,
    examples=[
        example(lambda x: ops.expand_dims(ops.sum_(x, 1), 1), (2, 3, 4)),
        example(lambda x: ops.reshape(ops.max_(x, (1, 2), keepdims=True), (2,)), (2, 3, 4)),
    ],
)
def reshape_into_reduction(root: Term, reduced: Term, x: Term) -> Expr:
    """A reduction can itself keep its axes, or drop them."""
    keeps = root.rank == x.rank
    if reduced.op is ops.foreign:
        source = present(reduced.attrs["source"].keeping_axes(keeps), "the operator is no reduction")
        axes, attrs = source.consumes, {"source": source, "type": root.type}
    else:
        axes, attrs = reduced.attrs["axis"], {"keepdims": keeps}
    shape = tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape) if keeps or axis not in axes)
    require(shape == root.shape, "the reshape changes other axes")
    return reduced.rebuilt(*reduced.operands, **attrs)


@rule(
    "(pointwise | matmul)(..., view := reshapes(x))",
    exact=True,
    examples=[
        example(lambda x, y: ops.expand_dims(x, 0, 2) * y, (3,), (2, 4, 3)),
        example(lambda x, y: ops.matmul(x, ops.expand_dims(y, 0)), (2, 4, 3), (3, 2)),
    ],
)
def imply_leading_axes(root: Term, view: Term, x: Term) -> Expr:
    """Broadcasting adds leading axes of extent 1 by itself."""
    require(
        x.rank < view.rank and full_rank(x.shape, view.rank) == view.shape, "the reshape changes other axes"
    )
    require(root.op is not ops.matmul or x.rank > 1, "a vector is no matrix")
    require(
        any(y.rank == root.rank and not y.same(view) for y in root.operands),
        "no other operand gives the rank",
    )
    return root.rebuilt(*(x if y.same(view) else y for y in root.operands))


@rule(
    "reshapes(node := pointwise())",
    exact=True,
    examples=[example(lambda x, y: ops.reshape(x - y, (2, 2, 1, 3, 5)), (4, 3, 1), (1, 5))],
)
def reshape_before_compute(root: Term, node: Term) -> Expr:
    """An elementwise operator can work in the shape that its result is wanted in."""
    return node.rebuilt(
        *(shaped(x, aligned(x.shape, node.shape, root.shape), root) if x.rank else x for x in node.operands)
    )


def _before_reshape(root: Term, view: Term, x: Term) -> Expr:
    require(has_elements(root), "the reshaped operand is broadcast")
    lanes, runs = lanes_of(root), elastic_runs(root)
    places = [at for at, y in enumerate(root.operands) if y.same(view)]
    labels = lanes.operands[places[0]]
    require(all(lanes.operands[at] == labels for at in places), "the operator reads the value in two ways")
    covered = all(
        lane in labels and view.shape[labels.index(lane)] == root.shape[lane] for lane in lanes.elastic
    )
    require(covered and (runs or Trait.POINTWISE in root.op.traits), "the reshaped operand is broadcast")
    own = [range(labels.index(run.start), labels.index(run[-1]) + 1) for run in runs]
    changes = dict(zip(runs, runs_in(view.shape, own, x.shape), strict=True)) if runs else {range(0): x.shape}
    return shaped(regrouped(root, changes, dict.fromkeys(places, x)), root.shape, root)


@rule("laned(..., view := reshapes(x))", exact=True)
def compute_before_reshape(root: Term, view: Term, x: Term) -> Expr:
    """An operator can run before a reshape of axes that it treats apart, and so join the kernel before it."""
    require(not sums_floats(root), "the order of a sum may change")
    return _before_reshape(root, view, x)


@rule(
    "accumulates(view := reshapes(x))",
    exact=False,
    examples=[
        example(lambda x, w: ops.matmul(ops.reshape(x, (2, 3, 4)), w), (6, 4), (4, 5)),
        example(lambda x, g: ops.layer_norm(ops.reshape(x, (6, 4)), g, g), (2, 3, 4), (4,)),
        example(lambda x: ops.mean(ops.reshape(x, (2, 3, 4, 6)), 2), (6, 4, 2, 3)),
    ],
)
def sum_before_reshape(root: Term, view: Term, x: Term) -> Expr:
    """A product, a norm or another sum of floats commutes with a reshape of its other axes."""
    require(sums_floats(root), "the exact rule covers it")
    return _before_reshape(root, view, x)


@rule(
    "transpose(view := reshapes(x))",
    exact=True,
    examples=[example(lambda x: ops.transpose(ops.reshape(x, (6, 4, 5)), (0, 2, 1)), (2, 3, 4, 5))],
)
def transpose_before_reshape(root: Term, view: Term, x: Term) -> Expr:
    """Axes that a reshape splits or merges can be moved before it, if they move together."""
    found, order = groups(x.shape, view.shape), [axis for axis in root.attrs["axes"] if view.shape[axis] != 1]
    long = [
        (old, [axis for axis in new if axis in order])
        for old, new in found
        if not is_unit(part(x.shape, old))
    ]
    long.sort(key=lambda group: order.index(group[1][0]))
    require(
        [axis for _, new in long for axis in new] == order, "the transpose parts axes that the reshape splits"
    )
    axes = [axis for old, _ in long for axis in old]
    for axis in range(x.rank):
        if axis not in axes:
            axes.insert(axis, axis)
    return shaped(transformed(x, Transform.permuting(tuple(axes))), root.shape, root)


@rule(
    "reshapes(moved := transpose(x))",
    exact=True,
    examples=[example(lambda x: ops.reshape(ops.transpose(x, (0, 2, 3, 4, 1)), (2, 20, 3)), (2, 3, 1, 4, 5))],
)
def reshape_before_transpose(root: Term, moved: Term, x: Term) -> Expr:
    """Axes that a transpose moves together can be split or merged before it."""
    long = [axis for axis in range(x.rank) if x.shape[axis] != 1]
    starts: dict[int, int] = {}  # for each axis of the result, where among those its elements begin
    for old, new in groups(moved.shape, root.shape):
        own = [long.index(at) for at in moved.attrs["axes"][old.start : old.stop] if at in long]
        require(all(a + 1 == b for a, b in pairwise(own)), "the reshape merges axes that the transpose parts")
        starts |= dict.fromkeys(new, own[0] if own else -1)
    order = sorted(starts, key=starts.__getitem__)
    before = shaped(x, tuple(root.shape[axis] for axis in order), root)
    return ops.transpose(before, [order.index(axis) for axis in range(root.rank)])


@rule(
    "add(product := (dense | matmul)(x, w), bias)",
    exact=False,
    examples=[example(lambda x, w, b: ops.matmul(x, w) + b, (2, 3, 4), Weights(4, 5), Weights(5))],
)
def flatten_rows(root: Term, product: Term, x: Term, w: Term, bias: Term) -> Expr:
    """A batch times a matrix can be one product of two matrices, which adds its bias in the same kernel."""
    require(x.rank > 2 == w.rank and not product.attrs.get("transpose_a"), "it is no batch times one matrix")
    require(bias.rank == 1 and product.shape == root.shape, "the bias is no vector")
    rows = shaped(x, (dims.product(x.shape[:-1]), x.shape[-1]), root)
    return shaped(product.rebuilt(rows, w) + bias, root.shape, root)
