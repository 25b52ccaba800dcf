"""An e-graph, or a program, as plain data for extraction: sizes are numbers, and the order is canonical."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from lowering import ops
from lowering.deadline import NEVER, Deadline
from lowering.egraph.bounds import is_float, stays_inside
from lowering.egraph.graph import EGraph
from lowering.egraph.terms import EClass, Term
from lowering.ir.attrs import Attrs
from lowering.ir.expr import CONST, VAR, Expr
from lowering.ir.operator import Kind, Operator, Work
from lowering.ir.program import Function
from lowering.ir.types import Type, byte_size, elements
from lowering.sizing import typical


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """An e-class. Symbols in its type have their typical sizes."""

    id: int
    type: Type
    elements: int
    bytes: int  # what reading or writing it moves; a scalar constant is an immediate, and moves nothing
    source: Expr | None  # the input or the constant that gives it at no cost
    nodes: list[Node] = field(default_factory=list)  # the ways to compute it
    uses: int = 0  # in the input program
    sharers: int = 0  # for a value that rules made, the values that were made with it and read it
    surcharge: float = 0.0  # on a kernel that reads it, by which extraction is kept from large constants
    is_constant: bool = field(init=False)
    is_fixed: bool = False  # it follows from constants and stored weights alone, so a runtime can fold it
    is_result: bool = False  # of the function, or a field of its tuple

    def __post_init__(self) -> None:
        self.is_constant = self.source is not None and self.source.op is CONST


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """One way to compute a value."""

    expr: Expr
    op: Operator
    attrs: Attrs
    kind: Kind
    value: Value
    operands: tuple[Value, ...]
    work: Work  # for each element of the value
    is_input: bool  # the input program has this node
    is_tidied: bool = False  # it does the work of some of the input's nodes, and is fewer

    @property
    def name(self) -> str:
        return self.op.name


@dataclass(frozen=True)
class Snapshot:
    values: list[Value]
    root: Value
    # For the nodes of the input program. One that was folded, or is no longer needed, is left out.
    value_of: Mapping[Expr, Value]
    node_of: Mapping[Expr, Node]

    def edited(
        self,
        *,
        root: Value | None = None,
        only: Node | None = None,
        byte_price: float = 0,
        unfolds: bool = False,
    ) -> Snapshot:
        """A copy with another root, with one value that has `only` one node, or with a surcharge on constants.

        With `unfolds`, a constant that follows from smaller ones is computed, for a runtime to fold as it loads.
        """
        ways = {value: _enlargements(value) if unfolds else [] for value in self.values}
        values = {
            value: replace(value, nodes=[], source=None)
            if ways[value]
            else replace(value, nodes=[], surcharge=byte_price * value.bytes * value.is_constant)
            for value in self.values
        }
        nodes: dict[Node, Node] = {}
        for value, copy in values.items():
            for node in [only] if only is not None and only.value is value else ways[value] or value.nodes:
                nodes[node] = replace(node, value=copy, operands=tuple(values[x] for x in node.operands))
                copy.nodes.append(nodes[node])
        return Snapshot(
            list(values.values()),
            values[root or self.root],
            {expr: values[value] for expr, value in self.value_of.items()},
            {expr: nodes[node] for expr, node in self.node_of.items() if node in nodes},
        )


def _enlargements(value: Value) -> list[Node]:
    nodes = value.nodes if value.is_constant else []
    return [
        n
        for n in nodes
        if n.operands and all(x.is_constant and 2 * x.bytes < value.bytes for x in n.operands)
    ]


@dataclass(frozen=True)
class Viewpoint:
    """How a snapshot sizes symbols and classes operators."""

    sizes: Mapping[str, int] = field(default_factory=dict)
    kinds: Mapping[str, Kind] = field(default_factory=dict)


def snapshot_of_function(function: Function, view: Viewpoint) -> Snapshot:
    """Each node is a class of its own."""
    return _snapshot(
        function, view, [[node] for node in function.nodes], lambda node: node, lambda node: node
    )


def snapshot_of_egraph(
    graph: EGraph, function: Function, view: Viewpoint, deadline: Deadline = NEVER
) -> Snapshot:
    def key(term: Any) -> Hashable:
        return term.head, *(operand.eclass for operand in term.operands)

    def class_key(term: Any) -> Hashable:
        return int(term.eclass.id)

    members_of: dict[EClass, list[Term]] = {}
    pending = [graph.root.eclass]
    for eclass in deadline.checking(pending):
        if eclass not in members_of:
            members_of[eclass] = _offered(eclass)
            pending += [operand.eclass for term in members_of[eclass] for operand in term.operands]
    classes = [members_of[eclass] for eclass in sorted(members_of, key=lambda eclass: eclass.id)]
    snapshot = _snapshot(function, view, classes, class_key, key, graph.term_of, deadline, graph.tidied)
    for value, (oldest, *_) in zip(snapshot.values, classes, strict=True):
        if not oldest.is_input:
            value.sharers = len({reader.eclass for reader in oldest.readers if reader.step == oldest.step})
    return snapshot


def _offered(eclass: EClass) -> list[Term]:
    """A later union may have taken the allowance from a class, and with it the room for a regrouped form."""
    members = list(eclass.live)
    if len(members) == 1 or eclass.constant is not None or not is_float(members[0]):
        return members
    return [term for term in members if term.is_input or stays_inside(term.bounds.bare, eclass)] or members


def _snapshot(
    function: Function,
    view: Viewpoint,
    classes: Sequence[Sequence[Expr]],
    class_key: Callable[[Expr], Hashable],
    node_key: Callable[[Expr], Hashable],
    term_of: Mapping[Expr, Expr] | None = None,
    deadline: Deadline = NEVER,
    tidied: Container[Expr] = (),
) -> Snapshot:
    @cache
    def sized(type: Type) -> tuple[Type, int, int]:
        fixed = typical(type, view.sizes)
        return fixed, elements(fixed), byte_size(fixed)

    term_of = term_of or {node: node for node in function.nodes}
    given = {node_key(term) for term in term_of.values()}
    values: dict[Hashable, Value] = {}
    for members in classes:
        type, count, size = sized(members[0].type)
        source = next((member for member in members if member.op in (CONST, VAR)), None)
        immediate = source is not None and source.op is CONST and not source.rank
        values[class_key(members[0])] = Value(len(values), type, count, 0 if immediate else size, source)
    nodes: dict[Hashable, Node] = {}
    for members, value in deadline.checking(zip(classes, values.values(), strict=True)):
        for member in members:
            if member.op not in (CONST, VAR):
                operands = tuple(values[class_key(operand)] for operand in member.operands)
                key = node_key(member)
                nodes[key] = _node(member, value, operands, view, key in given)
                nodes[key].is_tidied = member in tidied
                value.nodes.append(nodes[key])
    value_of = {node: values[key] for node, term in term_of.items() if (key := class_key(term)) in values}
    node_of = {node: nodes[key] for node, term in term_of.items() if (key := node_key(term)) in nodes}
    for value, count in _uses(set(node_of.values())).items():
        value.uses = count
    for value in values.values():
        value.is_fixed = value.is_constant or any(map(_is_fixed, value.nodes))
    root = value_of[function.result]
    for value in (root, *(x for node in root.nodes if node.op is ops.tuple_ for x in node.operands)):
        value.is_result = True
    return Snapshot(list(values.values()), root, value_of, node_of)


def _node(expr: Expr, value: Value, operands: tuple[Value, ...], view: Viewpoint, is_input: bool) -> Node:
    op = expr.op
    work = op.work(expr.attrs, value.type, *(x.type for x in operands)) if callable(op.work) else op.work
    kind = view.kinds.get(op.name, op.kind) if op.is_pure(expr.attrs) else op.kind
    return Node(expr, op, expr.attrs, kind, value, operands, work, is_input)


def _is_fixed(node: Node) -> bool:
    if not node.operands and node.attrs.get("name") == "initializer":
        return True
    return node.op.is_pure(node.attrs) and all(x.is_fixed for x in node.operands)


def _uses(nodes: Iterable[Node]) -> Counter[Value]:
    return Counter(operand for node in nodes for operand in set(node.operands))
