"""Quick signs that a match cannot pay. A hint saves time and space, and has no say in what is true."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from eqsat.rules.casts import narrowest
from eqsat.rules.conv_forms import FEW_OUTPUTS
from eqsat.rules.guards import full_rank, lossless
from eqsat.rules.scales import sees_no_padding
from eqsat.search.schedule import worthwhile
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.dtypes import width
from lowering.ir.operator import Trait
from lowering.ir.types import elements

Bound: TypeAlias = Mapping[str, Term]
Hint: TypeAlias = Callable[[Bound], None]

MAX_LAYOUTS = (
    3  # of one value; chains of unrelated permutations would otherwise give it every one of its rank
)
_REACH = 5  # operators that a hint looks back
_SHORT_RUN = 16  # elements that do not repay a call of a broadcast's inner loop
_SMALL_CONSTANT = 4096
_MANY_OUTPUTS = 256
_MAX_JOINED = 3
_MOST_SLICES = 64


def reaches_furthest(bound: Bound) -> None:
    """Of a value's forms, only the one that reaches furthest back is extended, so a chain of n has few groupings."""
    root, inner, x = bound["root"], bound["inner"], bound["x"]
    forms = (form.operands for form in inner.producers(inner.op) if any(y.is_constant for y in form.operands))
    starts = (y.eclass.id for operands in forms for y in operands if not y.is_constant and not y.same(inner))
    furthest = x.eclass.id <= min(starts, default=x.eclass.id) and not x.same(root)
    worthwhile(furthest, "another form reaches further")


def scales(bound: Bound) -> None:
    worthwhile(bound["scale"].range.only != 1, "the scale is 1")


def is_last_scale(bound: Bound) -> None:
    """Each folding is a copy of the weights, so a scale is first combined with the scales before it."""
    scales(bound)
    x = bound["x"]
    forms = (node.operands for node in x.producers(ops.multiply, ops.divide))
    further = (
        a for pair in forms for a, b in (pair, pair[::-1]) if b.is_constant and b.range.only is not None
    )
    worthwhile(all(a.same(x) for a in further) or _is_shared(x), "an earlier scale can join it")


def _is_shared(x: Term) -> bool:
    users = x.users(Trait.POINTWISE, Trait.ACCUMULATES, Trait.MOVES)
    return len(users) > 1 and users[0].step == users[1].step


def is_read_once(x: Term) -> bool:
    """In the form that brought the value about."""
    oldest = x.eclass.members[0]
    return len({reader.eclass for reader in oldest.readers if reader.step == oldest.step}) <= 1


def has_one_reader(name: str) -> Hint:
    return lambda bound: worthwhile(is_read_once(bound[name]), "other readers need the value as it is")


def shift_cannot_fold(bound: Bound) -> None:
    worthwhile(not sees_no_padding(bound["root"]), "the shift can fold too")
    is_last_scale(bound)


def shift_can_go(bound: Bound) -> None:
    """A norm that loses its shift to some readers is no longer one kernel, and the others still need it."""
    shifted = bound["shifted"].eclass.members[0]
    readers = [reader for reader in shifted.readers if reader.step == shifted.step]
    worthwhile(
        all(reader.op is not ops.add for reader in readers) or len(readers) < 2,
        "a sum needs the shift anyway",
    )


def both_paths_have_weights(bound: Bound) -> None:
    root, a, b = bound["root"], bound["a"], bound["b"]
    worthwhile(a.shape == b.shape == root.shape and a.same(bound["total"].operands[0]), "a path is broadcast")
    worthwhile(_takes_scale(a) and _takes_scale(b), "a path has no constant weights")


def _takes_scale(x: Term, depth: int = 3) -> bool:
    for node in x.producers(Trait.CONVOLVES, ops.dense, ops.matmul, ops.add, ops.relu):
        if node.op not in (ops.add, ops.relu):
            if node.operands[1].is_constant:
                return True
        elif depth and all(y.is_constant or _takes_scale(y, depth - 1) for y in node.operands):
            return True
    return False


def gate_is_small(bound: Bound) -> None:
    worthwhile(
        bound["x"].shape == bound["root"].shape != bound["gate"].shape, "the gate is as large as the data"
    )


def selection_shrinks(bound: Bound) -> None:
    worthwhile(bound["root"].shape != bound["root"].operands[0].shape, "nothing is saved")


def moves_data(bound: Bound) -> None:
    worthwhile(not bound["x"].is_constant, "the move folds")


def few_layouts(bound: Bound) -> None:
    for x in bound["node"].operands:
        if not x.is_constant:
            layouts = {user.eclass for user in x.users(Trait.TRANSFORM)}
            worthwhile(len(layouts) < MAX_LAYOUTS, "an operand has enough layouts")


def stores_narrower(*, zero_sign: bool) -> Hint:
    def hint(bound: Bound) -> None:
        x = bound["root"]
        if not x.eclass.range.whole or (size := width(narrowest(x, zero_sign=zero_sign))) == width(x.dtype):
            return  # the rule declines
        worthwhile(not _comes_from_narrower(x, _REACH), "the value has a narrower form already")
        # A reader that is elementwise and reads nothing else can store its own result instead.
        oldest = x.eclass.members[0]
        reader, *others = [user for user in oldest.readers if user.step == oldest.step] or [x]
        alone = all(y.same(x) or y.is_constant for y in reader.operands) and not others and not reader.same(x)
        if alone and Trait.POINTWISE in reader.op.traits and reader.shape == x.shape:
            worthwhile(
                width(narrowest(reader, zero_sign=zero_sign)) > size, "its reader's result is as narrow"
            )

    return hint


def _comes_from_narrower(x: Term, reach: int) -> bool:
    """Whether the value is an upcast, or is moved from one, which the rules on casts then see to."""
    for term in x.eclass.live:
        if (
            term.op is ops.cast
            and width((y := term.operands[0]).dtype) < width(x.dtype)
            and lossless(y, x.dtype)
        ):
            return True
    oldest = x.eclass.members[0]
    moved = Trait.MOVES in oldest.op.traits and len(oldest.operands) == 1
    return moved and reach > 0 and _comes_from_narrower(oldest.operands[0], reach - 1)


def has_window_and_few_filters(bound: Bound) -> None:
    """A blocked kernel saves the copying of windows, which matters little next to many filters."""
    conv = bound["root"]
    worthwhile(conv.attrs["kernel_size"] != (1,), "it is a matrix product already")
    worthwhile(
        not dims.may_reach(conv.shape[1], _MANY_OUTPUTS * conv.attrs["groups"] + 1), "it has many filters"
    )


def leaves_lanes_idle(bound: Bound) -> None:
    worthwhile(not dims.may_reach(bound["root"].shape[1], FEW_OUTPUTS + 1), "it has enough channels")


def joins_a_few(bound: Bound) -> None:
    worthwhile(1 < len(bound["joined"].operands) <= _MAX_JOINED, "it joins too many parts")


def lies_between_convolutions(bound: Bound) -> None:
    x = bound["x"]
    worthwhile(x.rank == 4 and x.shape[1] != 1, "the data is no image with several channels")
    worthwhile(
        not _follows_convolution(x, _REACH - 1, _unscaled), "the convolution before it can do the work"
    )
    worthwhile(follows_convolution(x), "no convolution comes shortly before")


def follows_convolution(x: Term) -> bool:
    return _follows_convolution(x, _REACH, _in_same_layout)


def is_lone_scale_or_shift(bound: Bound) -> None:
    root, x = bound["root"], bound["x"]
    worthwhile(root.rank == 4, "the data is no image with several channels")
    paired = x.producers(ops.multiply) if root.op is ops.add else root.users(ops.add)
    worthwhile(not paired, "a scale and a shift go together")
    lies_between_convolutions(bound)


def activates_a_sum(bound: Bound) -> None:
    worthwhile(
        not bound["a"].is_constant and not bound["b"].is_constant, "the operand is no sum of two paths"
    )
    lies_between_convolutions(bound)


def _follows_convolution(x: Term, reach: int, earlier: Callable[[Term], Iterable[Term]]) -> bool:
    """Whether a few steps back, each to the values that `earlier` gives, lead to a 2-D convolution."""
    level, seen = [x], {x.eclass}
    for _ in range(reach):
        if any(y.producers(ops.conv2d) for y in level):
            return True
        fresh = {y.eclass: y for value in level for y in earlier(value) if not y.is_constant}
        level = [y for eclass, y in fresh.items() if eclass not in seen]
        seen.update(fresh)
    return False


def _in_same_layout(x: Term) -> Iterable[Term]:
    return (y for node in x.producers(Trait.POINTWISE, Trait.POOLS, ops.concatenate) for y in node.operands)


def _unscaled(x: Term) -> Iterable[Term]:
    pairs = (node.operands for node in x.producers(ops.add, ops.bias_add, ops.multiply))
    return (y for a, b in pairs if a.is_constant != b.is_constant for y in (a, b))


def is_skip_connection(bound: Bound) -> None:
    root = bound["root"]
    worthwhile(root.rank == 3 and bound["a"].shape == bound["b"].shape, "it is no sum of two sequences")
    worthwhile(not bound["a"].is_constant, "the axis would fold into a constant")
    centered = root.users(ops.mean) and root.users(ops.subtract)
    worthwhile(root.users(ops.layer_norm) or centered, "no layer norm reads it")


def has_no_gelu(bound: Bound) -> None:
    worthwhile(not bound["root"].producers(ops.gelu), "the opset has the operator")


def is_averaged(bound: Bound) -> None:
    worthwhile(bound["root"].users(ops.mean), "it is in no norm")


def sums_long_runs(bound: Bound) -> None:
    shape, axes = bound["x"].shape, bound["root"].attrs["axis"]
    count = dims.product(shape[axis] for axis in axes)
    rest = dims.product(shape[max(axes, default=-1) + 1 :])
    worthwhile(dims.may_reach(count, _SHORT_RUN) and dims.may_reach(rest, _SHORT_RUN), "an axis is too short")
    worthwhile(not dims.may_reach(count, _SMALL_CONSTANT + 1), "the row of ones would be large")


def broadcasts_in_short_runs(bound: Bound) -> None:
    root, c = bound["root"], bound["c"]
    last = root.shape[-1] if root.rank > 1 else _SHORT_RUN
    worthwhile(last != 0 and not dims.may_reach(last, _SHORT_RUN), "a long last axis")
    worthwhile(dims.may_reach(root.shape[-2], _SHORT_RUN), "the axis before it is short too")
    *_, rows, columns = full_rank(c.shape, root.rank)
    worthwhile(c.rank <= 1 if last == 1 else columns == 1 != rows, "the constant already covers long runs")
    worthwhile(elements(c.type) * dims.fixed(last) <= _SMALL_CONSTANT, "the constant would be large")


def is_outermost_join(bound: Bound) -> None:
    root = bound["root"]
    readers = [reader for reader in root.readers if reader.step == root.step]
    is_part = len(readers) == 1 and readers[0].op is root.op and readers[0].attrs == root.attrs
    worthwhile(not is_part, "the concatenation is part of a longer one")


def has_a_few_slices(bound: Bound) -> None:
    worthwhile(
        1 < len(bound["x"].users(ops.strided_slice)) <= _MOST_SLICES, "there is one slice, or very many"
    )


def _is_fixed(x: Term, reach: int) -> bool:
    first = x.eclass.members[0]
    computes = reach > 0 and Trait.POINTWISE in first.op.traits
    return x.is_constant or (computes and all(_is_fixed(y, reach - 1) for y in first.operands))


def reaches_constants(bound: Bound) -> None:
    """As for a mask that is too large to fold."""
    worthwhile(_is_fixed(bound["node"], _REACH), "the reshape would not fold into constants")
