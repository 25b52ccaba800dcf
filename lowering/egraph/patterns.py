"""The left-hand sides of rules, and the egglog queries that find them.

A pattern is a Python expression:

    cast(inner := cast(x))          operators by their builder names; `:=` names a matched node
    (clip | relu)(x)                any of several operators
    pointwise(..., t := transform(x))   a trait; `...` lets the operand be at any position
    add(x, c := const())            a constant; the operands of a commutative operator match in both orders
    operator()                      anything that computes; operands that are left out match anything
    mapped()                        anything that has an axis map; likewise `laned`, `linear` and `ordered`

A name that stands twice is one e-class.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from lowering import ops
from lowering.errors import EqsatError, suggestion
from lowering.ir.expr import CONST, VAR
from lowering.ir.operator import Kind, Operator, Trait
from lowering.ops.custom import DEFINED

ROOT = "root"


@dataclass(frozen=True)
class Family:
    """The operators that go by some names. One that a user defines later joins by its record."""

    names: frozenset[str]

    @property
    def members(self) -> frozenset[Operator]:
        return _members(self.names, tuple(DEFINED.values()))

    def __contains__(self, op: object) -> bool:
        return op in self.members

    def __iter__(self) -> Iterator[Operator]:
        return iter(self.members)


class Index(NamedTuple):
    """The terms that one node of a pattern can match."""

    operators: Family
    arity: int
    floats: bool  # the first operand may be at any position, and a second one is then the other

    def rows(self, operands: Sequence[int]) -> list[tuple[int, ...]]:
        """For each way to match a term: where the first operand is, and the operands in the pattern's order."""
        if len(operands) < self.arity:
            return []
        firsts = range(len(operands) if self.floats else 1)
        return [(first, *(operands[first ^ i] for i in range(self.arity))) for first in firsts]


@dataclass(frozen=True, eq=False)
class Pattern:
    operators: Family
    operands: tuple[Pattern | str, ...]
    name: str | None = None
    anywhere: bool = False  # its one operand may be at any position

    @cached_property
    def commutes(self) -> bool:
        return len(self.operands) == 2 and all(Trait.COMMUTES in op.traits for op in self.operators)

    @cached_property
    def nodes(self) -> tuple[Pattern, ...]:
        """This node, and those under it."""
        return (self, *(node for x in self.operands if isinstance(x, Pattern) for node in x.nodes))

    @cached_property
    def floating(self) -> tuple[Pattern, ...]:
        """The nodes for which a match also says where their first operand is."""
        return tuple(node for node in self.nodes if node.index.floats)

    @cached_property
    def places(self) -> dict[str, tuple[int, int | None, int | None]]:
        """Where a match has each name: which node, which of its operands, and the column of its first operand."""
        columns = {node: 1 + len(self.nodes) + i for i, node in enumerate(self.floating)}
        found: dict[str, tuple[int, int | None, int | None]] = {}
        for number, node in enumerate(self.nodes):
            if node.name is not None:
                found[node.name] = number, None, None
            for index, part in enumerate(node.operands):
                if isinstance(part, str):
                    found.setdefault(part, (number, index, columns.get(node)))
        return found

    def names(self) -> Iterator[str]:
        for node in self.nodes:
            yield from (name for name in (node.name, *node.operands) if isinstance(name, str))

    @cached_property
    def joins(self) -> bool:
        """Whether a match rests on some e-classes being the same."""
        names = list(self.names())
        return len(self.nodes) > 1 or len(set(names)) < len(names)

    @cached_property
    def index(self) -> Index:
        return Index(self.operators, len(self.operands), self.anywhere or self.commutes)

    def query(self, indexes: Mapping[Index, int]) -> tuple[str, list[str]]:
        """The egglog query, and the columns of a match: a term for each node, then the positions."""
        number = {node: i for i, node in enumerate(self.nodes)}
        classes: dict[Pattern | str, int] = {}

        def eclass(x: Pattern | str) -> str:
            """Numbered, so that patterns that differ only in their names have one query."""
            return f"c{classes.setdefault(x if isinstance(x, str) else x.name or x, len(classes))}_"

        atoms = (
            f"(Row{len(node.operands)}_ {indexes[node.index]} t{i}_ p{i}_ "
            f"{' '.join(map(eclass, (node, *node.operands)))})"
            for node, i in number.items()
        )
        return " ".join(atoms), [f"t{i}_" for i in number.values()] + [
            f"p{number[n]}_" for n in self.floating
        ]


@lru_cache(maxsize=4)
def _families(defined: tuple[Operator, ...]) -> dict[str, frozenset[Operator]]:
    records = (*ops.OPERATORS.values(), *defined)
    named = {**ops.BY_PYTHON_NAME, **{op.name: op for op in defined}, "const": CONST, "var": VAR}
    return {
        **{trait.value: frozenset(op for op in records if trait in op.traits) for trait in Trait},
        **{name if op in defined else name.rstrip("_"): frozenset({op}) for name, op in named.items()},
        "mapped": frozenset(op for op in records if op.axes is not None),
        "laned": frozenset(op for op in records if op.lanes is not None),
        "linear": frozenset(op for op in records if op.linear != slice(0)),
        "ordered": frozenset(op for op in records if op.order is not None),
        "operator": frozenset(op for op in records if op.kind is not Kind.FREE),
    }


@lru_cache(maxsize=4096)
def _members(names: frozenset[str], defined: tuple[Operator, ...]) -> frozenset[Operator]:
    return frozenset(op for name in names for op in _families(defined).get(name, ()))


def is_reserved(name: str) -> bool:
    return name in _families(())


def parse_pattern(text: str) -> Pattern:
    known = _families(tuple(DEFINED.values()))

    def fail(cause: str) -> EqsatError:
        return EqsatError(f"pattern {text!r}: {cause}")

    def family(node: ast.expr) -> Family:
        match node:
            case ast.BinOp(left, ast.BitOr(), right):
                return Family(family(left).names | family(right).names)
            case ast.Name(name) if name in known:
                return Family(frozenset({name}))
        raise fail(f"unknown operator {ast.unparse(node)!r}{suggestion(ast.unparse(node), known)}")

    def call(node: ast.expr, name: str | None) -> Pattern:
        match node:
            case ast.Call(head, [ast.Constant(), only], []):
                return Pattern(family(head), (operand(only),), name, anywhere=True)
            case ast.Call(head, args, []):
                return Pattern(family(head), tuple(map(operand, args)), name)
        raise fail(f"expected a call without attributes, not {ast.unparse(node)}")

    def operand(node: ast.expr) -> Pattern | str:
        if isinstance(node, ast.Name) and node.id.isascii():
            return node.id
        return call(node.value, node.target.id) if isinstance(node, ast.NamedExpr) else call(node, None)

    try:
        return call(ast.parse(text.strip(), mode="eval").body, ROOT)
    except SyntaxError as error:
        raise fail(error.msg) from None
