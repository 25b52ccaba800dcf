"""A few kernels of a program as a function of their own, to time or to optimize apart from the rest."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from eqsat.search.regions import Difference, Region, Side
from lowering import ops
from lowering.ir import dtypes
from lowering.ir.expr import CONST, VAR, Expr
from lowering.ir.program import Function
from lowering.ir.types import TupleType, elements

_READERS = 3  # of one value, that are enough to show a runtime how it is used
_TELLING_INTEGERS = 16  # elements of the largest constant that may be a shape, a list of axes or the like


@dataclass(frozen=True)
class Window:
    """A region among its neighbours in the result, and the same with the region as the input has it."""

    new: Function
    old: Function
    sources: Sequence[Expr]  # the result's node for each parameter of both
    copies: Mapping[Expr, Expr]  # in `new`, of the result's nodes


def around(nodes: Collection[Expr], side: Side) -> list[Expr]:
    """The nodes and their neighbours, in whole kernels. What a runtime fuses and reorders depends on those."""
    near = [x for node in nodes for x in (node, *node.operands, *side.readers[node][:_READERS])]
    plain = (x for x in near if x.operands and (x in nodes or not _has_bodies(x)) and x.op is not ops.tuple_)
    return list(
        dict.fromkeys(y for x in plain for y in (side.step_of[x].nodes if x in side.step_of else [x]))
    )


def _has_bodies(node: Expr) -> bool:
    return bool(getattr(node.attrs.get("source"), "bodies", ()))


def window_of(region: Region, difference: Difference) -> Window:
    side = difference.after
    shared = [x for node in region.before for x in (node, *node.operands) if x.op is not CONST]
    ends = [x for x in map(difference.in_result, shared) if x is not None and x not in region.after]
    readers = (y for x in ends for y in side.readers[x][:_READERS] if y.op is not ops.tuple_)
    context = [*(x for x in ends if x.operands), *readers]
    inside = dict.fromkeys([*around(region.after, side), *(x for x in context if not _has_bodies(x))])
    made = (x for x in map(difference.in_result, region.before) if x is not None and not x.operands)
    return cut(list(inside), difference, region, also=made)


def cut(
    nodes: Sequence[Expr], difference: Difference, region: Region | None = None, also: Iterable[Expr] = ()
) -> Window:
    """Of some nodes of the result. Its results are the values that others read, and those in `also`."""
    side, inside = difference.after, set(nodes)
    results = [x for x in nodes if not side.readers[x] or not inside.issuperset(side.readers[x])]
    results = list(dict.fromkeys([*results, *also]))
    inside |= {difference.standing_for(node, ()) for node in nodes} | set(region.before if region else ())
    params: dict[Expr, Expr] = {}

    def given(node: Expr) -> Expr | None:
        if node in inside or isinstance(node.type, TupleType) or node in difference.fixed:
            return None
        source = difference.in_result(node)
        assert source is not None
        return params.setdefault(source, VAR(f"input{len(params)}", node.type))

    def built(restored: Collection[Region]) -> tuple[Expr, dict[Expr, Expr]]:
        # The input's last node of a value comes after those that did nothing to it.
        last = {
            difference.in_result(x): x for each in restored for x in each.before if x in difference.changed
        }
        roots = [last.get(x, x) for x in results]
        copies = difference.copied(roots, restored, given)
        return ops.tuple_([copies[difference.standing_for(x, restored)] for x in roots]), copies

    new, copies = built(())
    old = built([region])[0] if region else new
    inputs = tuple(params.values())
    own = {x: copies[twin] for x in nodes if (twin := difference.standing_for(x, ())) in copies}
    return Window(Function("main", inputs, new), Function("main", inputs, old), list(params), own)


def signature(*functions: Function) -> str:
    """Equal for functions that differ only in names and weights, in any process."""
    rows = []
    for function in functions:
        index = {node: i for i, node in enumerate(function.nodes)}
        for node in function.nodes:
            rows.append((node.op.name, str(node.type), _details(node), [index[x] for x in node.operands]))
    return hashlib.sha256(repr(rows).encode()).hexdigest()[:32]


def _details(node: Expr) -> object:
    if node.op is CONST:
        is_telling = elements(node.type) <= (1 if dtypes.is_float(node.dtype) else _TELLING_INTEGERS)
        return node.attrs["value"].array().tolist() if is_telling else None
    if node.op is VAR or "source" in node.attrs:
        return getattr(node.attrs.get("source"), "node", None)
    return sorted(map(repr, node.attrs.items()))
