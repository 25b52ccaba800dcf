"""The subgraphs of If, Loop, Scan and other operators, as functions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from onnx import GraphProto, NodeProto

from lowering.errors import EqsatError
from lowering.formats.onnx.graphs import STANDARD, describe
from lowering.formats.onnx.origin import Body
from lowering.formats.onnx.scope import Place, Scope
from lowering.formats.onnx.sizes import Sizes
from lowering.formats.onnx.view import View
from lowering.ir.expr import CONST, VAR, Expr
from lowering.ir.types import TensorType, Type, UnknownType, elements

if TYPE_CHECKING:
    from lowering.formats.onnx.reader import Reader

BRANCHES = ("else_branch", "then_branch")  # by the condition's value
_LOOKAHEAD = 256  # nodes after an If in which to look for one that rules a branch out
# The rank that an operator's first input must have, given the ranks of all of its inputs.
_REQUIRED_RANKS: dict[str, Callable[[list[int | None]], int | None]] = {
    **dict.fromkeys(("LSTM", "GRU", "RNN"), lambda ranks: 3),
    **dict.fromkeys(("Conv", "ConvTranspose"), lambda ranks: ranks[1]),
    "Gemm": lambda ranks: 2,
}


@dataclass(frozen=True)
class ReadBody:
    body: Body
    captures: list[Expr]
    results: list[Type]


def inlined(reader: Reader, node: NodeProto, branch: str, place: Place) -> list[Expr]:
    graph = next((attribute.g for attribute in node.attribute if attribute.name == branch), GraphProto())
    if len(graph.output) != len(node.output):
        raise EqsatError(f"{describe(node)} has no {branch} with {len(node.output)} outputs")
    outputs = [value.name for value in graph.output]
    return reader.graph(graph, place.scope, place.names.new_child(), outputs)


def certain_branch(reader: Reader, node: View, place: Place) -> str | None:
    """The branch that an If takes whenever the model runs to its end.

    Exporters write `squeeze` as an If on the axis's size. Its branches differ in rank, which hides every
    later shape, although often a later operator accepts only one of the ranks.
    """
    if node.x.op is CONST and elements(node.x.type) == 1:
        return BRANCHES[bool(node.x.attrs["value"].array().item())]
    if reader.on_trial:
        return None
    with reader.trial():
        places = [
            replace(place, scope=Scope(reader.facts, place.scope), names=place.names.new_child())
            for _ in BRANCHES
        ]
        results = [
            inlined(reader, node.proto, branch, own) for branch, own in zip(BRANCHES, places, strict=True)
        ]
        if list(map(_rank, results[0])) == list(map(_rank, results[1])):
            return None
        for own, values in zip(places, results, strict=True):
            own.names.update(zip(node.proto.output, values, strict=True))
        viable = [branch for branch, own in zip(BRANCHES, places, strict=True) if not _must_fail(reader, own)]
    return viable[0] if len(viable) == 1 else None


def _rank(value: Expr) -> int | None:
    return value.type.rank if isinstance(value.type, TensorType) else None


def has_wrong_rank(node: View) -> bool:
    rule = _REQUIRED_RANKS.get(node.proto.op_type)
    ranks = [None if x is None else _rank(x) for x in node.inputs]
    return rule is not None and None not in (ranks[0], rule(ranks)) and ranks[0] != rule(ranks)


def _must_fail(reader: Reader, place: Place) -> bool:
    for node in itertools.islice(place.pending, _LOOKAHEAD):
        if not place.scope.fails:
            reader.define(node, place, reader.opset)
    return place.scope.fails


def read_body(reader: Reader, node: View, graph: GraphProto, place: Place) -> ReadBody:
    is_loop = node.proto.op_type == "Loop"
    types = [reader.facts.ranked(value.type) for value in graph.input]
    if is_loop:
        types[1:] = _carried(types[1:], [None if x is None else x.type for x in node.inputs[1:]])
    while True:
        scope = Scope(reader.facts, place.scope)
        names = {v.name: scope.parameter(VAR(v.name, t)) for v, t in zip(graph.input, types, strict=True)}
        with reader.facts.sizes.conditionally():
            values = reader.graph(graph, scope, place.names.new_child(names), [v.name for v in graph.output])
        results = [value.type for value in values]
        if not is_loop or types[1:] == (kept := _carried(types[1:], results)):
            break
        types[1:] = kept
    function, captures = scope.function(f"{node.proto.op_type.lower()}_body_{len(reader.bodies)}", values)
    reader.bodies[function.name] = function
    return ReadBody(Body(function.name, len(captures)), captures, results)


def _carried(declared: list[Type], actual: Sequence[Type | None]) -> list[Type]:
    """A loop's variables keep their declared rank only if every value that they take is known to have it."""
    types = list(declared)
    for i, (type, other) in enumerate(zip(declared, actual, strict=False)):
        if isinstance(type, TensorType) and other is not None and getattr(other, "rank", None) != type.rank:
            types[i] = UnknownType(type.dtype)
    return types


def result_types(node: View, bodies: list[ReadBody]) -> list[Type]:
    proto, results = node.proto, [body.results for body in bodies]
    count = len(proto.output)
    types: list[Type] = [UnknownType()] * count
    if proto.domain in STANDARD and proto.op_type == "If" and list(map(len, results)) == [count] * 2:
        types = [_either(a, b, node.sizes) for a, b in zip(*results, strict=True)]
    elif proto.domain in STANDARD and proto.op_type in ("Loop", "Scan"):
        returned = results[0][proto.op_type == "Loop" :]
        types[: len(returned)] = [UnknownType(getattr(type, "dtype", None)) for type in returned[:count]]
    return [type for name, type in zip(proto.output, types, strict=True) if name]


def _either(a: Type, b: Type, sizes: Sizes) -> Type:
    if isinstance(a, TensorType) and isinstance(b, TensorType) and a.rank == b.rank:
        pairs = zip(a.shape, b.shape, strict=True)
        return TensorType(tuple(m if m == n else sizes.fresh() for m, n in pairs), a.dtype)
    return UnknownType(getattr(a, "dtype", None) or getattr(b, "dtype", None))
