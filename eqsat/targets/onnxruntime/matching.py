"""Finding the patterns of the rule language in a snapshot."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from lowering.egraph.patterns import Pattern
from lowering.egraph.snapshot import Node, Value
from lowering.ir.expr import CONST


class Match(NamedTuple):
    values: Mapping[str, Value]
    nodes: Mapping[Value, Node]  # operands first

    def __call__(self, name: str) -> Node:
        return self.nodes[self.values[name]]


def producers(value: Value) -> list[Node]:
    return value.nodes if value.source is None else []


def matches(pattern: Pattern, node: Node, found: Match | None = None) -> Iterator[Match]:
    if node.op not in pattern.operators or len(node.operands) < len(pattern.operands):
        return
    for operands in (node.operands, node.operands[::-1]) if pattern.commutes else (node.operands,):
        partial = [found or Match({}, {})]
        for part, operand in zip(pattern.operands, operands, strict=False):
            partial = [longer for each in partial for longer in _operand_matches(part, operand, each)]
        for each in partial:
            named = _named(pattern.name, node.value, each)
            if named and named.nodes.get(node.value, node) is node:
                yield Match(named.values, {**named.nodes, node.value: node})


def _operand_matches(part: Pattern | str, value: Value, found: Match) -> Iterator[Match]:
    if isinstance(part, str) or (CONST in part.operators and value.is_constant):
        if named := _named(part if isinstance(part, str) else part.name, value, found):
            yield named
    elif value.source is None:
        for node in value.nodes:
            yield from matches(part, node, found)


def _named(name: str | None, value: Value, found: Match) -> Match | None:
    if name is None or found.values.get(name) is value:
        return found
    return None if name in found.values else Match({**found.values, name: value}, found.nodes)
