"""Extraction from any e-graph in the JSON of egraph-serialize, where each node has a cost of its own."""

from __future__ import annotations

import math
import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from eqsat.cost.protocol import CostModel, Kernel
from eqsat.extract import extract
from eqsat.extract.components import components
from lowering import ops
from lowering.deadline import Deadline, OutOfTime
from lowering.documents import read_json
from lowering.egraph.snapshot import Node, Snapshot, Value
from lowering.errors import EqsatError
from lowering.ir.attrs import Attrs
from lowering.ir.expr import Expr
from lowering.ir.operator import Operator
from lowering.ir.types import UnknownType

_LARGEST_COST = 1e100


class Entry(NamedTuple):
    eclass: str
    children: tuple[str, ...]  # classes
    cost: float


@dataclass(frozen=True)
class Serialized:
    source: Path
    nodes: Mapping[str, Entry]
    roots: tuple[str, ...]

    def cost_of(self, choices: Mapping[str, str]) -> float:
        """Each chosen node counts once. Raises AssertionError unless the choices are whole and free of cycles."""

        def children(eclass: str) -> tuple[str, ...]:
            assert eclass in choices and self.nodes[choices[eclass]].eclass == eclass, f"{eclass} has no node"
            assert eclass not in self.nodes[choices[eclass]].children, f"{eclass} reads itself"
            return self.nodes[choices[eclass]].children

        needed = components(self.roots, children)
        assert all(len(component) == 1 for component in needed), "the choices have a cycle"
        return math.fsum(self.nodes[choices[eclass]].cost for (eclass,) in needed)


@dataclass(frozen=True)
class Outcome:
    cost: float
    bound: float | None  # no choice costs less
    seconds: float
    timed_out: bool
    choices: Mapping[str, str]  # a node for each class that the roots need


def read_serialized(path: Path) -> Serialized:
    """A child is named by any node of its class. A node that egglog marked as subsumed cannot be chosen."""
    document = read_json(path)
    if not (isinstance(document, dict) and isinstance(nodes := document.get("nodes"), dict)):
        raise EqsatError(f'{path} is not a serialized e-graph: it lacks the object "nodes"')
    for name, node in nodes.items():
        if not (isinstance(node, dict) and isinstance(node.get("eclass"), str)):
            raise EqsatError(f'{path}: the node {name!r} lacks the string "eclass"')
    entries = {name: _entry(f"{path}: the node {name!r}", node, nodes) for name, node in nodes.items()}
    roots, classes = document.get("root_eclasses"), {entry.eclass for entry in entries.values()}
    if not (isinstance(roots, list) and roots):
        raise EqsatError(f'{path} lists no class to extract in "root_eclasses"')
    for root in roots:
        if not isinstance(root, str) or root not in classes:
            raise EqsatError(f"{path}: the root {root!r:.60} is no node's class")
    return Serialized(
        path, {name: e for name, e in entries.items() if not nodes[name].get("subsumed")}, tuple(roots)
    )


def _entry(place: str, node: Mapping[str, Any], nodes: Mapping[str, Any]) -> Entry:
    children, cost = node.get("children", []), node.get("cost", 1.0)
    if not isinstance(children, list):
        raise EqsatError(f"{place} must have a list of children")
    for child in children:
        if not isinstance(child, str) or child not in nodes:
            raise EqsatError(f"{place} has the child {child!r:.60}, which is no node")
    if type(cost) not in (int, float) or not abs(cost) <= _LARGEST_COST:
        raise EqsatError(
            f"{place} has the cost {cost!r:.60}; a cost is a number up to {_LARGEST_COST:g} in size"
        )
    return Entry(node["eclass"], tuple(nodes[child]["eclass"] for child in children), float(cost))


class _Listed(CostModel):
    """Each node is a kernel."""

    knows_fusion = False

    def __init__(self, costs: Mapping[Node, float]) -> None:
        self.costs = costs

    def cost(self, kernel: Kernel) -> float:
        return self.costs[kernel.nodes[0]]

    def fuse(self, node: Node, operands: Sequence[Hashable | None]) -> Hashable | None:
        return None if any(operands) else True


def _snapshot(graph: Serialized) -> tuple[Snapshot, dict[Node, str]]:
    """With a tuple of the roots as its result, and the name of each other node."""
    values: dict[str | None, Value] = {}

    def value(eclass: str | None) -> Value:
        if eclass not in values:
            values[eclass] = Value(len(values), UnknownType(), 0, 0, None)
        return values[eclass]

    def node(op: Operator, eclass: str | None, children: Sequence[str]) -> Node:
        expr = Expr(op, (), Attrs(), UnknownType())
        made = Node(expr, op, expr.attrs, op.kind, value(eclass), tuple(map(value, children)), {}, False)
        made.value.nodes.append(made)
        return made

    usable = ((name, entry) for name, entry in graph.nodes.items() if entry.eclass not in entry.children)
    names = {node(ops.opaque, entry.eclass, entry.children): name for name, entry in usable}
    root = node(ops.tuple_, None, graph.roots).value
    return Snapshot(list(values.values()), root, {}, {}), names


def extracted(graph: Serialized, extractor: str, time_limit: float) -> Outcome:
    started = time.monotonic()
    snapshot, names = _snapshot(graph)
    model = _Listed({node: graph.nodes[name].cost for node, name in names.items()})
    try:
        found = extract(snapshot, model, extractor=extractor, deadline=Deadline(started + time_limit))
    except OutOfTime:
        raise EqsatError(
            f"{graph.source}: there was no first choice within {time_limit:g} s; raise the time limit"
        ) from None
    if found.kernels is None:
        raise EqsatError(f"{graph.source}: some root has no term without a cycle")
    chosen = (names[kernel.body[kernel.root]] for kernel in found.kernels if kernel.is_kernel)
    choices = {graph.nodes[name].eclass: name for name in chosen}
    seconds = time.monotonic() - started
    return Outcome(graph.cost_of(choices), found.bound, seconds, found.timed_out, choices)
