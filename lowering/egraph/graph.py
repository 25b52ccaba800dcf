"""The terms of an e-graph, and the facts about their classes: type, range and constant value."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lowering.egraph import folding
from lowering.egraph.engine import Engine
from lowering.egraph.terms import TERMS, EClass, Term
from lowering.evaluate import node_range
from lowering.ir.expr import CONST, VAR, Expr, postorder
from lowering.ir.program import Function
from lowering.ir.ranges import Range
from lowering.ir.types import byte_size
from lowering.limits import MAX_FOLDED_BYTES

FOLD = "fold_constants"
SHARE = "share_equal_nodes"
_WIDENING_STEPS = 500


def usual_fold_limit(operand_bytes: int) -> int:
    """Room for any cast of a weight, and for a small fill."""
    return 7 * operand_bytes + (1 << 20)


@dataclass(frozen=True)
class Context:
    """What the user promised and requires."""

    input_ranges: Mapping[str, Range] = field(default_factory=dict)
    assume_finite: bool = False
    keep: frozenset[str] = frozenset()  # operators that rules must not take apart
    admits: Callable[[Expr], bool] = lambda node: True  # whether a rule may add this node
    # By how many bytes a folded constant may exceed its operands, given theirs; None turns folding off.
    fold_limit: Callable[[int], int] | None = usual_fold_limit


class Union(NamedTuple):
    """Why two terms are equal: a rule, and the other equalities on which its match rests."""

    left: Term
    right: Term
    reason: str
    premises: Sequence[tuple[Term, Term]] = ()


class EGraph:
    def __init__(self, function: Function, engine: Engine, context: Context) -> None:
        self.context = context
        self.engine = engine
        self.terms: list[Term] = []
        self.unions: list[Union] = []
        self.folded: set[Term] = set()  # constants that stand for an operator on constants
        self.changed: list[Term] = []  # members of the classes that have grown
        self.ranges_read: list[Term] = []
        self.members_read: list[Term] = []
        self._heads: dict[Any, int] = {}
        self._memo: dict[tuple[int, ...], Term] = {}
        self.term_of: dict[Expr, Term] = {}
        for node in function.nodes:
            self.term_of[node] = self._add(node, tuple(self.term_of[operand] for operand in node.operands))
        self.root = self.term_of[function.result]
        self.input_terms = len(self.terms)

    def is_live(self, term: Term) -> bool:
        """Whether rules have anything to gain from a term: it is no copy by congruence, and no identity."""
        classes = [x.eclass.id for x in term.operands]
        return term.eclass.id not in classes and self._memo.setdefault((term.head, *classes), term) is term

    def add(self, expression: Expr, folding_reason: str = FOLD) -> Term | None:
        """The term of an expression over terms; None if it needs a node that is not admitted."""
        nodes = postorder([expression], stop=TERMS)
        constant: set[Expr] = set()
        for node in nodes:
            known = all(x.is_constant if isinstance(x, Term) else x in constant for x in node.operands)
            if node.op is CONST or (known and self._folds(node)):
                constant.add(node)
            elif not self.context.admits(node):
                return None
        terms: dict[Expr, Any] = {}
        for node in nodes:
            terms[node] = self._add(node, tuple(terms.get(x, x) for x in node.operands), folding_reason)
        term: Term = terms.get(expression, expression)
        return term

    def _growth(self, node: Expr) -> int:
        return byte_size(node.type) - sum(byte_size(operand.type) for operand in set(node.operands))

    def _folds(self, node: Expr) -> bool:
        if self.context.fold_limit is None or not folding.is_foldable(node):
            return False
        size, growth = byte_size(node.type), self._growth(node)
        return growth <= 0 or (size <= MAX_FOLDED_BYTES and growth <= self.context.fold_limit(size - growth))

    def folded_value(self, node: Expr, operands: Sequence[Term]) -> Expr | None:
        """The node as a constant, if its operands are constants and it may be folded."""
        constants = [operand.eclass.constant for operand in operands]
        if any(constant is None for constant in constants) or not self._folds(node):
            return None
        value = folding.fold(
            node, [constant.attrs["value"] for constant in constants if constant is not None]
        )
        return None if value is None else CONST(value)

    def _add(self, node: Expr, operands: tuple[Term, ...], reason: str | None = None) -> Term:
        """`reason` is None for the input's own nodes, which need no admission."""
        identity = (node.op, node.attrs) if node.op.is_pure(node.attrs) else len(self.terms)
        head = self._heads.setdefault(identity, len(self._heads))
        key = (head, *(operand.eclass.id for operand in operands))
        if (known := self._memo.get(key)) is not None:
            return known
        constant = None
        if (value := self.folded_value(node, operands)) is not None:
            count = len(self.terms)
            constant = self._memo[key] = self._add(value, ())
            if reason is None or constant.id >= count:
                self.folded.add(constant)
            # A fill or an upcast is smaller than its result, so it stays a choice beside the constant.
            if self._growth(node) <= 0 or not (reason is None or self.context.admits(node)):
                return constant
        term = self._memo[key] = Term(node.op, operands, node.attrs, node.type)
        term.graph, term.head, term.id = self, head, len(self.terms)
        term.eclass = EClass(term.id, [term], self._range(term, {}), term if node.op is CONST else None)
        self.terms.append(term)
        for operand in operands:
            operand.eclass.users.append(term)
        self.engine.add(term.id, term.op, head, [operand.id for operand in operands])
        if constant is not None:
            self.union(Union(term, constant, reason or FOLD))
        return term

    def _range(self, term: Term, pending: Mapping[EClass, Range]) -> Range:
        operands = [pending.get(operand.eclass, operand.eclass.range) for operand in term.operands]
        result = node_range(term, operands, finite=self.context.assume_finite)
        promised = self.context.input_ranges.get(term.attrs["name"]) if term.op is VAR else None
        return result if promised is None else result.intersection(promised)

    def union(self, why: Union, *, loose: bool = False) -> bool:
        """Makes two terms equal, unless that would widen a range that a rewrite has relied on."""
        a, b = why.left.eclass, why.right.eclass
        if a is b:
            return False
        joint = _joint_range(a, b, loose)
        if (widened := self._widening({c: joint for c in (a, b) if c.range.hull(joint) != c.range})) is None:
            return False
        for eclass, wider in widened.items():
            eclass.range = wider
        self._merge(why, widened.get(a, joint).hull(widened.get(b, joint)), loose)
        self.engine.union(why.left.id, why.right.id)
        return True

    def note_congruence(self, left: Term, right: Term) -> None:
        """Takes over an equality that egglog has found."""
        if left.same(right):
            return
        # egglog names the classes; the terms that are congruent are found among their members.
        keys = {(t.head, *(x.eclass.id for x in t.operands)): t for t in left.eclass.members}
        for term in right.eclass.members:
            if (twin := keys.get((term.head, *(x.eclass.id for x in term.operands)))) is not None:
                left, right = twin, term
                break
        premises = list(zip(left.operands, right.operands, strict=True)) if left.head == right.head else []
        self._merge(
            Union(left, right, SHARE, premises), _joint_range(left.eclass, right.eclass, False), False
        )

    def _widening(self, wider: dict[EClass, Range]) -> dict[EClass, Range] | None:
        """The ranges that must grow if these do; None if one of them is pinned."""
        pending = list(wider)
        for _ in range(_WIDENING_STEPS):
            if not pending:
                return wider
            eclass = pending.pop()
            if eclass.pinned and eclass.constant is None and not _only_zero_sign(eclass.range, wider[eclass]):
                return None
            for user in eclass.users:
                before = wider.get(user.eclass, user.eclass.range)
                if not user.is_constant and (after := before.hull(self._range(user, wider))) != before:
                    wider[user.eclass] = after
                    pending.append(user.eclass)
        return None

    def _merge(self, why: Union, joint: Range, loose: bool) -> None:
        small, large = sorted(
            (why.left.eclass, why.right.eclass), key=lambda c: len(c.members) + len(c.users)
        )
        for term in small.members:
            term.eclass = large
        large.members += small.members
        large.users += small.users
        large.id = min(large.id, small.id)
        large.loose |= small.loose or loose
        large.pinned |= small.pinned
        constants = [c.constant for c in (small, large) if c.constant is not None]
        large.constant = min(constants, key=lambda term: term.id, default=None)
        large.range = joint if large.constant is None else large.constant.attrs["value"].range
        self.unions.append(why)
        self.changed += (why.left, why.right)


def _joint_range(a: EClass, b: EClass, loose: bool) -> Range:
    """A range that holds for every member of both classes."""
    if loose or (a.loose and b.loose):
        return a.range.hull(b.range)
    return a.range if a.loose else b.range if b.loose else a.range.intersection(b.range)


def _only_zero_sign(before: Range, after: Range) -> bool:
    """Where classes are loose at all, the sign of zero is free to change."""
    return (before.low, before.high, before.nan, before.whole) == (
        after.low,
        after.high,
        after.nan,
        after.whole,
    )
