"""Terms and e-classes, as rules see them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.operator import Operator, Trait
from lowering.ir.ranges import Range

if TYPE_CHECKING:
    from lowering.egraph.graph import EGraph


@dataclass(eq=False, slots=True)
class EClass:
    id: int  # of its oldest term
    members: list[Term]
    range: Range  # holds for every member
    constant: Term | None = None
    users: list[Term] = field(default_factory=list)
    loose: bool = False  # its members may differ, by rounding or where a result is unspecified
    pinned: bool = False  # a rewrite relied on the range, so it must not widen


class Term(Expr):
    """A node of the e-graph. As an operand of a new expression, it stands for its whole e-class."""

    __slots__ = ("eclass", "graph", "head", "id")
    operands: tuple[Term, ...]
    eclass: EClass
    graph: EGraph
    head: int  # equal for terms with the same operator and attributes
    id: int

    @property
    def range(self) -> Range:
        """Bounds on the value. A rewrite that reads them may rely on them."""
        self.graph.ranges_read.append(self)
        return self.eclass.range

    @property
    def is_constant(self) -> bool:
        return self.eclass.constant is not None

    @property
    def is_input(self) -> bool:
        """Whether the input program has this very node."""
        return self.id < self.graph.input_terms

    def array(self) -> Array:
        """A constant's elements."""
        assert self.eclass.constant is not None, "only a constant has elements"
        array: Array = self.eclass.constant.attrs["value"].array()
        return array

    def same(self, other: Term) -> bool:
        return self.eclass is other.eclass

    def producers(self, *kinds: Operator | Trait) -> list[Term]:
        """The ways to compute this value with these operators. A rule that declines is retried when they change."""
        self.graph.members_read.append(self)
        return self._among(self.eclass.members, kinds)

    def users(self, *kinds: Operator | Trait) -> list[Term]:
        return self._among(self.eclass.users, kinds)

    def _among(self, terms: Iterable[Term], kinds: tuple[Operator | Trait, ...]) -> list[Term]:
        found = {term for term in terms if term.op in kinds or not term.op.traits.isdisjoint(kinds)}
        return sorted(filter(self.graph.is_live, found), key=lambda term: term.id)


class _Terms:
    def __contains__(self, node: object) -> bool:
        return isinstance(node, Term)


TERMS = _Terms()  # where a walk over a new expression stops
