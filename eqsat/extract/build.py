"""From chosen kernels to a function."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from eqsat.extract.plan import Candidate
from lowering.egraph.folding import materialized
from lowering.egraph.snapshot import Snapshot, Value
from lowering.ir.expr import CONST, VAR, Expr
from lowering.ir.program import Function
from lowering.ir.types import byte_size

_MOST_HELD_BYTES = 256 << 20  # of weights; a larger function computes each new one only to write it


@dataclass(frozen=True)
class Built:
    function: Function
    origin: dict[Expr, Expr]  # for each node, the snapshot's node or source that it was made from
    copies: list[list[Expr]]  # for each value that several kernels compute, its node in each


def build(original: Function, snapshot: Snapshot, kernels: Sequence[Candidate]) -> Built:
    """A value that several kernels compute is a separate node in each."""
    stored: dict[Value, Expr] = {}
    origin: dict[Expr, Expr] = {}
    made: defaultdict[Value, list[Expr]] = defaultdict(list)

    weights = sum(byte_size(node.type) for node in original.nodes if node.op is CONST)
    kept = partial(materialized, on_demand=weights > _MOST_HELD_BYTES)

    def read(value: Value) -> Expr:
        if value not in stored:
            source = value.source
            assert source is not None
            stored[value] = original.inputs[source.attrs["name"]] if source.op is VAR else kept(source)
            origin[stored[value]] = source
            made[value].append(stored[value])
        return stored[value]

    groups = []
    for kernel in kernels:
        local: dict[Value, Expr] = {}
        for value, node in kernel.body.items():
            operands = tuple(local[x] if x in local else read(x) for x in node.operands)
            local[value] = Expr(node.op, operands, node.attrs, node.expr.type)
            origin[local[value]] = node.expr
            made[value].append(local[value])
        stored[kernel.root] = local[kernel.root]
        if kernel.is_kernel:
            groups.append(tuple(local.values()))
    function = replace(original, result=read(snapshot.root), labels=_labels(original, snapshot, made))
    place = {node: i for i, node in enumerate(function.nodes)}
    ordered = sorted(
        (tuple(sorted(group, key=place.__getitem__)) for group in groups), key=lambda g: place[g[-1]]
    )
    copies = [computed for nodes in made.values() if len(computed := [n for n in nodes if n.operands]) > 1]
    return Built(replace(function, kernels=tuple(ordered)), origin, copies)


def _labels(original: Function, snapshot: Snapshot, made: dict[Value, list[Expr]]) -> dict[Expr, Any]:
    """Each label goes to one node of the same value: first to those whose operator is unchanged."""
    labels = {param: original.labels[param] for param in original.params if param in original.labels}
    pending = [node for node in original.nodes if node in original.labels and node not in labels]
    for same_operator in (True, False):
        unplaced = []
        for old in pending:
            nodes = made.get(snapshot.value_of[old], []) if old in snapshot.value_of else []
            free = (
                n
                for n in nodes
                if n not in labels and n.op is not VAR and (n.op is old.op or not same_operator)
            )
            if (node := next(free, None)) is None:
                unplaced.append(old)
            else:
                labels[node] = original.labels[old]
        pending = unplaced
    return labels
