"""The subgraphs of If, Loop, Scan and other operators, as functions."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from onnx import GraphProto, NodeProto, TypeProto

from lowering.errors import EqsatError
from lowering.formats.onnx import opsets
from lowering.formats.onnx.graphs import STANDARD, all_nodes, describe, interface, subgraphs
from lowering.formats.onnx.origin import Body
from lowering.formats.onnx.ranks import required_rank
from lowering.formats.onnx.scope import Place, Scope
from lowering.formats.onnx.sequences import stacked
from lowering.formats.onnx.sizes import Sizes
from lowering.formats.onnx.value_types import declared_dtype, read_type, shapeless
from lowering.formats.onnx.view import View
from lowering.ir.expr import CONST, VAR, Expr
from lowering.ir.types import TensorType, Type, UnknownType, elements

if TYPE_CHECKING:
    from lowering.formats.onnx.reader import Reader

BRANCHES = ("else_branch", "then_branch")  # by the condition's value
_LOOKAHEAD = 256  # nodes after an If in which to look for one that rules a branch out
_MOST_TRIPS = 8
_MOST_UNROLLED = 64  # nodes that the trips of a Loop may have together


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
    wanted = required_rank(node)
    return wanted is not None and _rank(node.x) not in (None, wanted)


def _must_fail(reader: Reader, place: Place) -> bool:
    for node in itertools.islice(place.pending, _LOOKAHEAD):
        if not place.scope.fails:
            reader.define(node, place, reader.opset)
    return place.scope.fails


def _number(x: Expr | None) -> int | None:
    return (
        int(x.attrs["value"].array().item())
        if x is not None and x.op is CONST and elements(x.type) == 1
        else None
    )


def _is_repeatable(node: NodeProto) -> bool:
    """A random operator gives new values in each trip, and copies of it might not."""
    found = opsets.schema(node.op_type, opsets.NEWEST) if node.domain in STANDARD else None
    return found is not None and node.op_type != "Loop" and "seed" not in opsets.signature(found).attributes


def unrolled(reader: Reader, node: View, place: Place) -> list[Expr] | None:
    """The results of a Loop that is known to end after a few trips."""
    (graph,), carried = subgraphs(node.proto), node.inputs[2:]
    inputs, nodes = interface(graph, node.proto).input, list(all_nodes(graph.node))
    fits = len(inputs) == len(node.inputs) <= len(graph.output) + 1 == len(node.proto.output) + 2
    if reader.on_trial or not fits or None in carried or not all(map(_is_repeatable, nodes)):
        return None
    most = min(
        _MOST_TRIPS, max(_MOST_UNROLLED // max(sum(each.op_type != "Constant" for each in nodes), 1), 1)
    )
    limit = most + 1 if node.inputs[0] is None else _number(node.inputs[0])
    goes_on = 1 if node.inputs[1] is None else _number(node.inputs[1])
    values, collected = node.operands[len(node.operands) - len(carried) :], list[list[Expr]]()
    if limit is None or (limit > most and node.inputs[1] is None):
        return None
    while len(collected) < limit and goes_on != 0:
        if goes_on is None or len(collected) == most:
            return None
        given = [  # the runtime makes the count and the condition in the declared rank
            reader.facts.constant(np.full([1] * len(value.type.tensor_type.shape.dim), number))
            for value, number in zip(inputs, (np.int64(len(collected)), True), strict=False)
        ]
        names = place.names.new_child(
            dict(zip((value.name for value in inputs), given + values, strict=True))
        )
        condition, *results = reader.graph(graph, place.scope, names, [value.name for value in graph.output])
        goes_on = _number(condition)
        if node.inputs[1] is None:  # runtimes differ on whether such a loop can end early
            goes_on = goes_on or None
        values = results[: len(carried)]
        collected.append(results[len(carried) :])
    if not collected and len(values) < len(node.proto.output):
        return None
    columns = list(zip(*collected, strict=True))
    # The runtime stacks values of different shapes too, if they have as many elements.
    if any(_rank(x) is None or x.type != column[0].type for column in columns for x in column):
        return None
    return values + [stacked(list(column), 0) for column in columns]


def read_body(reader: Reader, node: View, graph: GraphProto, place: Place) -> ReadBody:
    """A variable of a loop keeps its rank only if every value that it takes is known to have it."""
    facts, inputs = reader.facts, interface(graph, node.proto).input
    declared = [read_type(value.type, lambda dim: facts.sizes.fresh()) for value in inputs]
    types, carried = _first_types(node, declared)
    while True:
        scope = Scope(facts, place.scope)
        names = {v.name: scope.parameter(VAR(v.name, t)) for v, t in zip(inputs, types, strict=True)}
        facts.protos.update(
            {
                names[v.name]: shapeless(v.type)
                for v in inputs
                if not declared_dtype(v.type) and v.type.WhichOneof("value")
            }
        )
        with facts.sizes.conditionally():
            values = reader.graph(graph, scope, place.names.new_child(names), [v.name for v in graph.output])
        results = [value.type for value in values]
        if types[carried] == (kept := _confirmed(types[carried], list(map(_rank, values)))):
            break
        types[carried] = kept
    function, captures = scope.function(f"{node.proto.op_type.lower()}_body_{len(reader.bodies)}", values)
    reader.bodies[function.name] = function
    return ReadBody(Body(function.name, len(captures)), captures, results)


def _first_types(node: View, declared: list[Type]) -> tuple[list[Type], slice]:
    """The types of a body's inputs in its first run, and which of them take its results in later ones."""
    op_type = node.proto.op_type if node.proto.domain in STANDARD else None
    ranks = [None if x is None else _rank(x) for x in node.inputs]
    if op_type == "Loop":  # the runtime makes the count and the condition in the declared rank
        return declared[:2] + _confirmed(declared[2:], ranks[2:]), slice(1, None)
    if op_type == "Scan" and node.opset >= 9:
        states = max(len(ranks) - node.get("num_scan_inputs"), 0)
        sliced = [None if rank is None else rank - 1 for rank in ranks[states:]]
        return _confirmed(declared, ranks[:states] + sliced), slice(states)
    return _confirmed(declared, []), slice(0)


def _confirmed(declared: list[Type], ranks: Sequence[int | None]) -> list[Type]:
    """The types, of which each keeps its rank if that is the one beside it."""
    return [
        UnknownType(type.dtype) if isinstance(type, TensorType) and type.rank != rank else type
        for type, rank in zip(declared, itertools.chain(ranks, itertools.repeat(None)), strict=False)
    ]


def result_types(node: View, bodies: list[ReadBody]) -> list[tuple[Type, TypeProto]]:
    """For one of ONNX's own operators."""
    proto, results = node.proto, [body.results for body in bodies]
    count, is_loop = len(proto.output), proto.op_type == "Loop"
    types: list[Type] = [UnknownType()] * count
    protos = [TypeProto()] * count
    if proto.op_type in ("If", "Loop", "Scan"):
        declared = [value.type for value in subgraphs(proto)[0].output][is_loop:]
        for i, (type, described) in enumerate(zip(results[0][is_loop:][:count], declared, strict=False)):
            types[i] = UnknownType(getattr(type, "dtype", None) or declared_dtype(described))
            protos[i] = shapeless(described)
    if proto.op_type == "If" and list(map(len, results)) == [count] * 2:
        types = [_either(a, b, node.sizes) or type for a, b, type in zip(*results, types, strict=True)]
    return [
        (type, described) for name, type, described in zip(proto.output, types, protos, strict=True) if name
    ]


def misleads(node: View, bodies: list[ReadBody], opset: int) -> bool:
    """Before opset 11 the branches of an If were to agree, so the shapes of one are inferred for both."""
    if node.proto.op_type != "If" or opset >= 11:
        return False
    pairs = zip(*(body.results for body in bodies), strict=False)
    return any(len(set(types)) > 1 or not isinstance(types[0], TensorType) for types in pairs)


def _either(a: Type, b: Type, sizes: Sizes) -> Type | None:
    if isinstance(a, TensorType) and isinstance(b, TensorType) and a.rank == b.rank:
        pairs = zip(a.shape, b.shape, strict=True)
        return TensorType(tuple(m if m == n else sizes.fresh() for m, n in pairs), a.dtype)
    return None
