"""Which values of the input are read only in part. A selection that moves past any other value saves nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeAlias
from weakref import WeakKeyDictionary

from eqsat.rules.axes import groups
from eqsat.rules.language import Declined
from lowering import ops
from lowering.egraph.graph import EGraph
from lowering.egraph.terms import Term
from lowering.ir.dims import Dim
from lowering.ir.operator import Trait
from lowering.ir.types import TensorType

# For each axis of which a part is read, the share that each selection reads.
Demand: TypeAlias = dict[int, dict[Term, float]]
NEARLY_ALL = 0.9
_FOUND: WeakKeyDictionary[EGraph, dict[int, set[int]]] = WeakKeyDictionary()


def share(part: Dim, whole: Dim, *, bounded: bool) -> float:
    """A symbolic size is taken to be large. `bounded` says that the part does not grow with the whole."""
    if isinstance(part, int) and isinstance(whole, int):
        return part / max(whole, 1)
    return 0.01 if isinstance(part, int) or bounded else 1.0


def _selected(reader: Term, x: Term) -> dict[int, float]:
    attrs = reader.attrs
    if reader.op is ops.strided_slice:
        cuts = zip(attrs["axes"], attrs["begin"], attrs["end"], attrs["strides"], strict=True)
        return {
            axis: share(reader.shape[axis], x.shape[axis], bounded=begin < 0 or 0 <= end < 1 << 24)
            / (1 if isinstance(x.shape[axis], int) else abs(stride))
            for axis, begin, end, stride in cuts
        }
    if reader.op is ops.take and attrs["axis"] is not None:
        count = ops.reshape(reader.operands[1], [-1]).shape[0]
        return {
            attrs["axis"]: share(
                count, x.shape[attrs["axis"]], bounded=not isinstance(x.shape[attrs["axis"]], int)
            )
        }
    if reader.op is ops.field:
        axis = reader.operands[0].attrs["axis"]
        return {axis: share(reader.shape[axis], x.shape[axis], bounded=False)}
    if Trait.RESAMPLES in reader.op.traits:
        scales = dict(enumerate(attrs.get("scale") or (), 2))
        return {
            at: scales.get(at) or share(dim, x.shape[at], bounded=False)
            for at, dim in enumerate(reader.shape)
            if dim != x.shape[at]
        }
    return {}


def axes_before(node: Term, position: int, axis: int) -> list[int]:
    """The axes of an operand that an axis of the result runs along."""
    x = node.operands[position]
    if Trait.RESHAPES in node.op.traits:
        with suppress(Declined):
            return [
                at for old, new in groups(x.shape, node.shape) if axis in new and not position for at in old
            ]
    if node.op is ops.concatenate:
        return [axis]
    lanes = node.op.lanes and node.op.lanes(node)
    return [at for at, label in enumerate(lanes.operands[position]) if label == axis] if lanes else []


def _readings(x: Term, known: dict[Term, Demand]) -> Iterator[Demand]:
    for user in (user for user in x.readers if user.is_input):
        for reader in [field for field in user.readers if field.is_input] if user.op is ops.split else [user]:
            if not isinstance(reader.type, TensorType):
                yield {}
                continue
            for position in (at for at, y in enumerate(user.operands) if y is x):
                found: Demand = defaultdict(dict)
                for axis, shares in known.get(reader, {}).items():
                    for at in [axis] if reader is not user else axes_before(reader, position, axis):
                        found[at] |= shares
                if position == 0 and (reader is not user or reader.op is not ops.field):
                    found |= {axis: {reader: part} for axis, part in _selected(reader, x).items()}
                yield found


def _demand(x: Term, known: dict[Term, Demand]) -> Demand:
    common: Demand | None = None
    for reading in _readings(x, known):
        common = (
            reading
            if common is None
            else {axis: common[axis] | reading[axis] for axis in common if axis in reading}
        )
        common = {axis: shares for axis, shares in common.items() if sum(shares.values()) < NEARLY_ALL}
        if not common:
            break
    return common or {}


def partly_read_axes(x: Term) -> set[int]:
    """Of a term of the input."""
    if x.graph not in _FOUND:
        known: dict[Term, Demand] = {}
        for term in reversed(x.graph.terms):
            if term.is_input and isinstance(term.type, TensorType) and (found := _demand(term, known)):
                known[term] = found
        _FOUND[x.graph] = {term.id: set(found) for term, found in known.items()}
    return _FOUND[x.graph].get(x.id, set())
