"""Operators and equations in egglog's language.

Each operator is a constructor under its own name, such as `(Clip attributes x)`. Its attributes are one interned
number, so no weight, float or name from a program enters a command.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from lowering import ops
from lowering.egraph.patterns import Pattern
from lowering.egraph.terms import Term
from lowering.ir.expr import CONST, Expr
from lowering.ir.operator import Operator
from lowering.ops.custom import CustomOperator

_BUILDER_NAMES = {op: name for name, op in ops.BY_PYTHON_NAME.items()}


@cache
def constructor(op: Operator, arity: int) -> str:
    """No name ends in a digit: egglog makes fresh names by appending a count, so `Log` and `Log2` would collide."""
    if isinstance(op, CustomOperator):
        return f"Own{op.revision or ''}-{op.name}_"
    words = re.findall(r"[A-Za-z0-9]+", _BUILDER_NAMES.get(op, op.name))
    name = "".join(word.capitalize() for word in words)
    return f"{name}<{arity}>" if op.arity is None else name + "_" * name[-1].isdigit()


def call(op: Operator, attributes: str | None, operands: Sequence[str]) -> str:
    """`attributes` is None for a constructor that has no column for them."""
    columns = operands if attributes is None else (attributes, *operands)
    return f"({' '.join((constructor(op, len(operands)), *columns))})"


class Atom(NamedTuple):
    """A guard of an equation: a fact, and the names in the pattern of which it must hold."""

    fact: str
    names: tuple[str, ...]


@dataclass(frozen=True)
class Rewrite:
    """An equation for particular operators, as egglog's text with `{0}`, `{1}`, ... for its variables."""

    rule: str
    left: str
    right: str
    guards: tuple[tuple[str, tuple[str, ...]], ...]  # each fact's name, and its arguments
    names: tuple[str, ...]
    is_tensor: tuple[bool, ...]  # for each variable; the others are attributes
    matched: int  # how many variables the left side has; the rest are attributes and constants that Python computes

    def facts(self, variables: Sequence[str]) -> list[str]:
        return [f"({fact} {' '.join(arguments)})".format(*variables) for fact, arguments in self.guards]

    def command(self, *conditions: str) -> str:
        """Without its closing bracket, for options to follow."""
        when = " ".join([*self.facts(self.names), *conditions])
        sides = f"(rewrite {self.left} {self.right}".format(*self.names)
        return f"{sides} :when ({when})" if when else sides


class Instance(NamedTuple):
    """A match of a rewrite: for each variable, a term's number or that of interned attributes."""

    rewrite: Rewrite
    values: tuple[int, ...]


def instance_of(
    rule: str,
    pattern: Pattern,
    matched: Mapping[Pattern, tuple[Term, Sequence[int]]],
    guards: Iterable[Atom],
    replacement: Expr,
    terms: Mapping[Expr, Term],
    rebuilt: Mapping[Expr, Term],
) -> Instance:
    """An equation's match and result, with variables in place of the terms.

    `matched` has each pattern node's term, and the places of the pattern's operands among the term's. `terms` has
    the term of each node of the replacement, and `rebuilt` the matched term whose attributes it took over.
    """
    names: list[str] = []
    is_tensor: list[bool] = []
    values: list[int] = []
    texts: dict[Expr, str] = {}
    attributes: dict[Term, str] = {}

    def variable(hint: str, value: int, *, tensor: bool) -> str:
        names.append(
            next(name for name in (hint + "_" * n for n in range(len(names) + 1)) if name not in names)
        )
        is_tensor.append(tensor)
        values.append(value)
        return f"{{{len(names) - 1}}}"

    def left(node: Pattern) -> str:
        term, places = matched[node]
        parts = dict(zip(places, node.operands, strict=True))
        if term.op.attributes:
            attributes[term] = variable(f"{node.name or 'its'}-attrs", term.head, tensor=False)
        operands = []
        for place, operand in enumerate(term.operands):
            part = parts.get(place)
            if isinstance(part, Pattern):
                text = left(part)
            else:
                text = named.get(part) or texts.get(operand) or variable(part or "y", operand.id, tensor=True)
                named.update({part: text} if part else {})
            operands.append(text)
            texts.setdefault(operand, text)
        text = call(term.op, attributes.get(term), operands)
        texts.setdefault(term, text)
        named.update({node.name: text} if node.name else {})
        return text

    def right(node: Expr) -> str:
        if node not in texts:
            term = terms.get(node, node)
            assert isinstance(term, Term)
            if node is term or term.op is CONST:
                texts[node] = variable("value", term.id, tensor=True)
            elif not node.op.attributes:
                texts[node] = call(node.op, None, [right(x) for x in node.operands])
            else:
                given = attributes.get(rebuilt[node]) if node in rebuilt else None
                own = given if given and rebuilt[node].head == term.head else None
                own = own or variable("new-attrs", term.head, tensor=False)
                texts[node] = call(node.op, own, [right(x) for x in node.operands])
        return texts[node]

    named: dict[str | None, str] = {}
    before = left(pattern)
    count = len(names)
    conditions = tuple((atom.fact, tuple(named[name] for name in atom.names)) for atom in guards)
    after = right(replacement)
    return Instance(
        Rewrite(rule, before, after, conditions, tuple(names), tuple(is_tensor), count), tuple(values)
    )
