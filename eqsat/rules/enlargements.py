"""Computing on the small side: broadcasts, repeats, gathers and nearest enlarging move towards the results."""

from __future__ import annotations

from eqsat.rules.axes import elastic_runs, is_plain_lane, lanes_of, regrouped, shaped, spread, sums_floats
from eqsat.rules.examples import Weights, example
from eqsat.rules.guards import full_rank, has_elements, only_moves
from eqsat.rules.language import present, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims, dtypes
from lowering.ir.expr import Expr, const
from lowering.ir.facts import Lanes
from lowering.ir.operator import Trait

ENLARGEMENT = "(repeats | take | resamples)"
BROADCASTS = (ops.broadcast_to, ops.broadcast_to_like, ops.sized_broadcast)
_DIVISIONS = (ops.divide, ops.floor_divide, ops.mod, ops.floor_mod, ops.foreign)


def _broadcasts(node: Term) -> bool:
    return Trait.POINTWISE in node.op.traits or Trait.CONTRACTS in node.op.traits


def _after_broadcast(root: Term, lanes: Lanes, places: list[int], x: Term) -> Expr:
    wide, operands = root.operands[places[0]], list[Expr](root.operands)
    small = full_rank(x.shape, wide.rank)
    grown = {lanes.operands[at][i] for at in places for i, dim in enumerate(small) if dim != wide.shape[i]}
    require(
        all(dim in (1, full) for dim, full in zip(small, wide.shape, strict=True)),
        "a symbolic size may broadcast",
    )
    require(all(is_plain_lane(lanes, label) for label in grown), "the operator works along an enlarged axis")
    shape = [1 if axis in grown else dim for axis, dim in enumerate(root.shape)]
    for position, (y, labels) in enumerate(zip(root.operands, lanes.operands, strict=True)):
        if position in places:
            operands[position] = x if Trait.POINTWISE in root.op.traits else shaped(x, small, root)
        elif shared := grown.intersection(labels):
            require(_broadcasts(root), "another operand has an enlarged axis")
            for label in shared:
                shape[label] = dims.broadcast((shape[label],), (y.shape[labels.index(label)],))[0]
    return spread(root.rebuilt(*operands, **lanes.attrs(tuple(shape), lanes.windows)), root.shape, root)


def _enlarged_axes(wide: Term) -> list[int]:
    if wide.op is ops.take:
        return list(lanes_of(wide).operands[1])
    kept = lanes_of(wide)
    return [axis for axis in range(wide.rank) if axis not in kept]


def _alike(y: Term, wide: Term) -> Term | None:
    """What the same enlargement makes `y` of."""
    x, axes = wide.operands[0], _enlarged_axes(wide)
    for other in y.producers(wide.op):
        same = other.attrs == wide.attrs and all(map(Term.same, other.operands[1:], wide.operands[1:]))
        places = axes[:1] if wide.op is ops.take else axes
        if (
            same
            and other.rank == wide.rank
            and all(other.operands[0].shape[at] == x.shape[at] for at in places)
        ):
            return other.operands[0]
    return None


def _after_copies(root: Term, lanes: Lanes, position: int, wide: Term, x: Term) -> Expr:
    axes, labels = _enlarged_axes(wide), lanes.operands[position]
    moved = [labels[axis] for axis in axes]
    require(axes and (wide.op is ops.take or wide.rank == x.rank), "no axis is enlarged, or one is added")
    require(all(is_plain_lane(lanes, label) for label in moved), "the operator works along an enlarged axis")
    require(
        all(own.count(label) < 2 for own in lanes.operands for label in moved),
        "the enlarged axis is one side of a diagonal",
    )
    require(
        all(wide.shape[axis] == root.shape[labels[axis]] for axis in axes), "the enlarged axis may broadcast"
    )
    given: dict[int, Expr] = {}
    for at, (y, own) in enumerate(zip(root.operands, lanes.operands, strict=True)):
        if y.same(wide) and own == labels:
            given[at] = x
        elif any(
            label in moved and (dim != 1 or not _broadcasts(root))
            for label, dim in zip(own, y.shape, strict=True)
        ):
            alike = len(own) == len(labels) and all(own[axis] == labels[axis] for axis in axes)
            given[at] = present(
                _alike(y, wide) if alike else None, "another operand varies along the enlarged axis"
            )
    if wide.op is ops.take:
        run = range(moved[0], moved[-1] + 1)
        merges = len(axes) == 1 or any(
            each.start <= run.start and run.stop <= each.stop for each in elastic_runs(root)
        )
        require(merges and moved == list(run), "the operator needs the indices' axes apart")
        return wide.rebuilt(
            regrouped(root, {run: (x.shape[axes[0]],)}, given), wide.operands[1], axis=run.start
        )
    small = regrouped(root, {range(labels[at], labels[at] + 1): (x.shape[at],) for at in axes}, given)
    if root.rank == wide.rank and moved == axes:
        return wide.rebuilt(small, *wide.operands[1:])
    require(
        [label for label in labels if label >= 0] == list(range(root.rank)),
        "the operator moves the enlarged axes",
    )
    restored = shaped(small, tuple(1 if label < 0 else small.shape[label] for label in labels), root)
    return shaped(wide.rebuilt(restored, *wide.operands[1:]), root.shape, root)


def _late(root: Term, wide: Term, x: Term) -> Expr:
    lanes, data = lanes_of(root), range(len(root.operands))[root.op.data_operands]
    only_moves.require(wide)
    require(has_elements(root) and has_elements(x), "an axis is empty")
    # Rows that nothing reads are computed too, so they must not be able to stop the program.
    fails = root.op in _DIVISIONS and not all(dtypes.is_float(y.dtype) for y in root.operands)
    places = [at for at, y in enumerate(root.operands) if y.same(wide)]
    require(
        not fails and (root.op is ops.where or set(places) <= set(data)),
        "the operator may fail on unread elements",
    )
    return (
        _after_broadcast(root, lanes, places, x)
        if wide.op in BROADCASTS
        else _after_copies(root, lanes, places[0], wide, x)
    )


_IDS = const([[2, 0, 1], [1, 1, 2]])


def _gated(x: Expr) -> Expr:
    return ops.upsampling(x, 2, 2) * ops.upsampling(ops.sigmoid(x), 2, 2)


@rule(
    f"laned(..., wide := {ENLARGEMENT}(x))",
    exact=True,
    examples=[
        example(lambda x, g: ops.broadcast_to(x, (2, 5, 3)) * g, (2, 1, 3), (3,)),
        example(lambda x, g: ops.take(x, _IDS, 0) + g, (3, 4), (1, 1, 4)),
        example(lambda x: ops.argmax(ops.interpolate(x, scale=(2, 3)), 1), (2, 3, 2, 2)),
        example(_gated, (1, 2, 2, 3)),
    ],
)
def enlarge_late(root: Term, wide: Term, x: Term) -> Expr:
    """An operator on copies of an element can run once, before the copies are made."""
    require(not sums_floats(root), "the order of a sum may change")
    return _late(root, wide, x)


@rule(
    f"(accumulates | foreign)(..., wide := {ENLARGEMENT}(x))",
    exact=False,
    examples=[
        example(lambda x, g: ops.layer_norm(ops.take(x, _IDS, 0), g, g), (3, 4), Weights(4)),
        example(lambda x, w: ops.matmul(ops.take(x, _IDS, 0), w), (3, 4), (4, 2)),
        example(lambda x, w: ops.conv2d(ops.repeat(x, 2, 3), w), (1, 2, 2, 3), Weights(3, 2, 1, 1)),
        example(lambda x, y: ops.matmul(x, ops.broadcast_to(y, (3, 4, 2))), (3, 5, 4), (1, 4, 2)),
    ],
)
def enlarge_after_sum(root: Term, wide: Term, x: Term) -> Expr:
    """A product, a norm or another sum of floats can come before an enlargement of its other axes."""
    require(sums_floats(root), "the exact rule covers it")
    return _late(root, wide, x)
