"""Finding the patterns of the rule language in a snapshot."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from lowering.egraph.patterns import Pattern
from lowering.egraph.snapshot import Node, Value
from lowering.ir.dims import fixed
from lowering.ir.expr import CONST
from lowering.ir.types import TensorType


class Match(NamedTuple):
    values: Mapping[str, Value]
    nodes: Mapping[Value, Node]  # operands first

    def __call__(self, name: str) -> Node:
        return self.nodes[self.values[name]]


def shape_of(value: Value) -> tuple[int, ...]:
    """At the typical sizes. What is no tensor counts as a scalar."""
    return tuple(fixed(dim) for dim in value.type.shape) if isinstance(value.type, TensorType) else ()


def dtype_of(value: Value) -> str:
    return value.type.dtype if isinstance(value.type, TensorType) else ""


def number_in(value: Value) -> float | None:
    """The element of a constant that has just one."""
    if value.source is None or not value.is_constant or value.elements != 1:
        return None
    return float(value.source.attrs["value"].array().reshape(()))


def onnx_name(node: Node) -> str | None:
    """The operator of a node that is only passed through."""
    return node.attrs.get("name") if "source" in node.attrs else None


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
