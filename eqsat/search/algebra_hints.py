"""Hints for the general algebra."""

from __future__ import annotations

from eqsat.rules.enlargements import BROADCASTS
from eqsat.search.demand import axes_before, partly_read_axes
from eqsat.search.hints import Bound
from eqsat.search.schedule import worthwhile
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.operator import Trait

SELECTING = (
    "select_early",
    "select_before_sum",
    "select_before_reshape",
    "select_among_merged_lanes",
    "downsize_early",
)
# Other rules cut what they have just joined or padded, which would only be undone.
_WANTED = {None, *SELECTING, "split_as_slice", "compose_slices", "slice_of_concatenate"}
_WANTED |= {
    "downsize_as_selection",
    "take_as_slice",
    "trim_concatenate",
    "slice_of_pad",
    "scatter_as_concatenate",
}
_RESPELLING = {"flatten_rows", "compute_before_reshape", "sum_before_reshape", "merge_siblings"}
_CHAINING = {None, "fold_distant_bias", "drop_key_bias", "compose_slices", "sink_transform"}
_CUTS = (ops.concatenate, ops.strided_slice, ops.take)
_SHORTEST_RUN = 8  # elements
_MOST_SELECTIONS = 6  # of one value; windows that grow along several paths would otherwise multiply
_REACH = 6
_READ_WHOLE = (ops.tuple_, ops.foreign, ops.opaque)


def _selected_axes(root: Term) -> list[int]:
    if root.op is ops.take:
        return [root.attrs["axis"] or 0]
    return [axis for axis, dim in enumerate(root.shape) if dim != root.operands[0].shape[axis]]


def _comes_from_weights(x: Term, axis: int, reach: int) -> bool:
    """Whether the axis is that of some filters or columns, so that its parts are apart from the start."""
    node = x.eclass.members[0]
    carriers = [
        (y, at)
        for position, y in enumerate(node.operands)
        if not y.is_constant
        for at in axes_before(node, position, axis)
        if y.shape[at] != 1
    ]
    if not carriers:
        return (
            Trait.ACCUMULATES in node.op.traits and len(node.operands) == 2 and node.operands[1].is_constant
        )
    return (
        reach > 0
        and node.op is not ops.concatenate
        and all(_comes_from_weights(y, at, reach - 1) for y, at in carriers)
    )


def _is_input_rearranged(x: Term, reach: int) -> bool:
    """Whether rules have only moved a cast, a transpose or a selection to make it."""
    if x.is_input or not reach or x.op not in (ops.cast, ops.transpose, ops.take, ops.strided_slice):
        return x.is_input and (not x.operands or bool(partly_read_axes(x)))
    return _is_input_rearranged(x.operands[0].eclass.members[0], reach - 1)


def reads_a_part(bound: Bound) -> None:
    root = bound["root"]
    x, axes = root.operands[0].eclass.members[0], _selected_axes(root)
    if not x.is_input:
        worthwhile(
            {root.author, root.eclass.members[0].author} <= _WANTED or _is_input_rearranged(x, _REACH),
            "the selection is part of another rewrite",
        )
    else:
        kept = any(reader.is_input and reader.op in _READ_WHOLE for reader in x.readers)
        apart = not kept and (root.op is not ops.take or root.operands[1].is_constant)
        worthwhile(
            not partly_read_axes(x).isdisjoint(axes)
            or (apart and any(_comes_from_weights(x, at, _REACH) for at in axes)),
            "the whole value is read anyway",
        )
    cropped = (
        x.operands and x.author in SELECTING and x.op.lanes and (lanes := x.op.lanes(x)) and lanes.windows
    )
    worthwhile(
        not cropped or dims.is_static(x.shape[1:]) or root.author not in SELECTING or root.step != x.step,
        "the operand is cropped already",
    )
    earlier = {user.eclass for user in x.users(root.op) if user.id < root.id and user.author in SELECTING}
    worthwhile(len(earlier) < _MOST_SELECTIONS, "the value has enough selections")


def enlarges(bound: Bound) -> None:
    root, wide, x = bound["root"], bound["wide"], bound["x"]
    worthwhile(
        Trait.MOVES not in root.op.traits or root.op is ops.transpose, "the operator only moves elements"
    )
    worthwhile(wide.author not in SELECTING, "the gather has just been moved the other way")
    if wide.op not in BROADCASTS and not x.is_constant:
        before, after = (dims.product(y.shape) for y in (x, wide))
        fixed = isinstance(before, int) and isinstance(after, int)
        worthwhile(
            dims.fixed(after) > dims.fixed(before) if fixed else not _has_constant_indices(wide),
            "nothing is enlarged",
        )


def _has_constant_indices(wide: Term) -> bool:
    return wide.op is ops.take and wide.operands[1].is_constant


def sums_tables(bound: Bound) -> None:
    def is_table(x: Term) -> bool:
        return x.is_constant or any(node.operands[0].is_constant for node in x.producers(ops.take))

    worthwhile(bound["w"].is_constant and is_table(bound["a"]) and is_table(bound["b"]), "a term is no table")


def flattening_pays(bound: Bound) -> None:
    """A runtime flattens fixed sizes itself, so that pays only between reshapes that are there anyway."""
    worthwhile(bound["w"].is_constant and bound["bias"].is_constant, "the weights are not constant")
    between = bound["x"].producers(Trait.RESHAPES) and bound["root"].users(Trait.RESHAPES)
    worthwhile(between or not dims.is_static(bound["x"].shape), "the sizes are fixed")
    is_no_respelling(bound)


def is_no_respelling(bound: Bound) -> None:
    worthwhile(
        bound["root"].author not in _RESPELLING, "the same is tried on the form that this one comes from"
    )


def moves_long_runs(bound: Bound) -> None:
    root = bound["root"]
    worthwhile(root is root.eclass.members[0] and root.author in _CHAINING, "the value is another rule's")
    readers = [reader for reader in root.readers if reader.step == root.step]
    worthwhile(not readers or any(x.op not in _CUTS for x in readers), "the chain goes on")
    x = root.operands[0].eclass.members[0]
    worthwhile(root.op is ops.transpose or Trait.MOVES in x.op.traits, "one copy is all that it takes")
    whole = root.op is not ops.transpose or root.attrs["axes"][-1] == root.rank - 1
    worthwhile(root.rank and whole and dims.may_reach(root.shape[-1], _SHORTEST_RUN), "the runs are short")


def downsizes(bound: Bound) -> None:
    root, x = bound["root"], bound["x"]
    sizes = zip(root.shape, x.shape, strict=True)
    worthwhile(all(a == b or dims.fixed(a) < dims.fixed(b) for a, b in sizes), "the image grows")


def scales_at_run_time(bound: Bound) -> None:
    """A constant factor is the business of the rules on scales and on contractions."""
    worthwhile(not bound["scale"].is_constant, "the scale is constant")
    is_no_respelling(bound)


def joins_an_enlargement(bound: Bound) -> None:
    def is_enlarged(x: Term) -> bool:
        tables = (node for node in x.producers(ops.take) if node.operands[0].is_constant)
        return x.is_constant or bool(x.producers(Trait.REPEATS) or next(tables, None))

    worthwhile(any(map(is_enlarged, bound["joined"].operands)), "no part is a copy of something smaller")


def is_no_contraction(bound: Bound) -> None:
    traits = bound["node"].op.traits
    worthwhile(
        traits.isdisjoint((Trait.CONTRACTS, Trait.MOVES, Trait.POINTWISE)), "contractions are regrouped whole"
    )


def is_a_result(bound: Bound) -> None:
    """A reshape is free, but for a program's result, which it must copy."""
    root = bound["root"]
    worthwhile(root.same(root.graph.root) or root.users(ops.tuple_), "the reshape is free")
