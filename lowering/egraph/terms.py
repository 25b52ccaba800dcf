"""Terms and e-classes, as rules see them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.operator import Operator, Trait
from lowering.ir.ranges import Range

if TYPE_CHECKING:
    from lowering.egraph.bounds import Bounds
    from lowering.egraph.engine import Handle
    from lowering.egraph.graph import EGraph


class EClass:
    """A class as egglog gave it in this step. Its facts follow from those of its members."""

    __slots__ = ("_live", "_users", "constant", "handle", "id", "members", "range", "sharp_range")

    def __init__(self, members: Sequence[Term], handle: Handle | None) -> None:
        self.members = members  # oldest first
        self.handle = handle  # None for a term that is not loaded yet
        self.id = members[0].id
        self.constant: Term | None = None
        # The range holds for every member, and for those that rounding rules may yet add. The sharp one does not.
        self.range, _, self.sharp_range = members[0].bounds
        for term in members:
            if term.constant is not None:
                self.constant = term.constant
                self.range, _, self.sharp_range = term.constant.bounds
                break
            if term.bounds.range is not self.range or term.bounds.sharp is not self.sharp_range:
                self.range = self.range.intersection(term.bounds.range)
                self.sharp_range = self.sharp_range.intersection(term.bounds.sharp)
        self._live: Collection[Term] | None = members if len(members) == 1 else None
        self._users: dict[tuple[Operator | Trait, ...], list[Term]] = {}

    @property
    def live(self) -> Collection[Term]:
        """The members that are no copies by congruence, and no identities."""
        if self._live is None:
            nodes: dict[tuple[Any, ...], Term] = {}
            for term in self.members:
                if self not in (classes := [x.eclass for x in term.operands]):
                    nodes.setdefault((term.head, *classes), term)
            self._live = list(nodes.values())
        return self._live

    def users(self, kinds: tuple[Operator | Trait, ...]) -> list[Term]:
        if kinds not in self._users:
            found = set(_among((user for term in self.members for user in term.readers), kinds))
            self._users[kinds] = sorted((t for t in found if t in t.eclass.live), key=lambda term: term.id)
        return self._users[kinds]


def _among(terms: Iterable[Term], kinds: tuple[Operator | Trait, ...]) -> list[Term]:
    return [term for term in terms if not kinds or term.op in kinds or not term.op.traits.isdisjoint(kinds)]


def _records(kinds: Iterable[Any]) -> tuple[Operator | Trait, ...]:
    """A user names an operator by its builder."""
    return tuple([getattr(kind, "record", kind) for kind in kinds])


class Term(Expr):
    """A node of the e-graph. As an operand of a new expression, it stands for its whole e-class.

    A term holds what is true of the node alone. What it is equal to, only egglog knows.
    """

    __slots__ = ("author", "bounds", "constant", "graph", "head", "id", "readers", "step")

    operands: tuple[Term, ...]
    graph: EGraph
    id: int
    head: int  # equal for terms with the same operator and attributes
    step: int  # in which it was made; 0 for the input's
    author: str | None  # the rule that made it
    bounds: Bounds
    constant: Term | None  # its value, if that is known
    readers: list[Term]  # the terms that were made with this very one as an operand

    @property
    def eclass(self) -> EClass:
        return self.graph.classes[self]

    @property
    def range(self) -> Range:
        """Bounds on the value. A rule that declines is tried again when they change."""
        self.graph.ranges_read.append(self)
        return self.eclass.range

    @property
    def is_constant(self) -> bool:
        return self.eclass.constant is not None

    @property
    def is_input(self) -> bool:
        """Whether the input program has this very node."""
        return not self.step

    def array(self) -> Array:
        """A constant's elements."""
        assert self.eclass.constant is not None, "only a constant has elements"
        array: Array = self.eclass.constant.attrs["value"].array()
        return array

    def same(self, other: Term) -> bool:
        return self.eclass is other.eclass

    def rebuilt(self, *operands: Any, **attrs: Any) -> Expr:
        node = super().rebuilt(*operands, **attrs)
        if not attrs:
            self.graph.rebuilt[node] = self
        return node

    def producers(self, *kinds: Operator | Trait | Callable[..., Expr]) -> list[Term]:
        """The ways to compute this value with these operators. A rule that declines is retried when they change."""
        self.graph.members_read.append(self)
        return _among(self.eclass.live, _records(kinds))

    def users(self, *kinds: Operator | Trait | Callable[..., Expr]) -> list[Term]:
        """The nodes with these operators, or with any, that read this value; oldest first."""
        return self.eclass.users(_records(kinds))


class _Terms:
    def __contains__(self, node: object) -> bool:
        return isinstance(node, Term)


TERMS = _Terms()  # where a walk over a new expression stops
