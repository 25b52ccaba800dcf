"""Float arithmetic on sizes and other whole numbers, which keeps every bit where a decision rests on it.

`ceil(21 / 7)` is 3, and `ceil(21 * (1 / 7))` is 4. A value is *counted* if it is computed from whole numbers and
constants by simple arithmetic, and *kept* if it also leads to a floor, ceil, round, integer cast or comparison.
"""

from __future__ import annotations

from collections.abc import Iterable

from lowering import ops
from lowering.egraph.bounds import is_exactly_whole, is_float
from lowering.egraph.terms import TERMS, Term
from lowering.ir.expr import VAR, Expr, postorder
from lowering.ir.operator import Kind, Trait
from lowering.ir.types import TensorType, elements, is_fixed

MOST_SIZES = 64  # a float input with no more elements may hold sizes, and has nothing to gain from regrouping
_UNKNOWN = (ops.foreign, ops.opaque, ops.call)  # they may round their operands, as Resize and Range do
_ROUNDINGS = (ops.floor, ops.ceil, ops.round_, ops.trunc, ops.sign, ops.floor_divide, ops.mod, ops.floor_mod)


class Counting:
    def __init__(self) -> None:
        self._counted: set[Term] = set()
        self._kept: set[Term] = set()

    def note(self, term: Term) -> None:
        """A new term, after its operands."""
        if self._is_counted(term):
            self._counted.add(term)
        if _decides(term):
            self.keep(term.operands)

    def keep(self, terms: Iterable[Term]) -> None:
        pending = list(terms)
        for term in pending:
            if term not in self._kept and (term.op is ops.tuple_ or self._counts(term)):
                self._kept.add(term)
                # What is computed before a whole number is decided on is no part of this arithmetic.
                pending += () if _decides(term) else term.operands

    def is_kept(self, term: Term) -> bool:
        return not self._kept.isdisjoint(term.eclass.members)

    def forbids(self, root: Term, replacement: Expr) -> bool:
        """Whether a rounding rule must not put this in the root's place."""
        if not self._kept:
            return False
        if is_float(root) and self.is_kept(root) and not is_exactly_whole(root.eclass.range, root.dtype):
            return True
        if not (_decides(root) and any(is_float(x) and self.is_kept(x) for x in root.operands)):
            return False
        return not any(root in node.operands for node in postorder([replacement], stop=TERMS))

    def _counts(self, term: Term) -> bool:
        return not self._counted.isdisjoint(term.eclass.members)

    def _is_counted(self, term: Term) -> bool:
        if term.constant is not None:
            return False
        if not is_float(term) or term.bounds.range.whole:
            return isinstance(term.type, TensorType) or self._reads(term)
        unknown = term.op in (VAR, ops.field, *_UNKNOWN)
        if unknown and is_fixed(term.type) and elements(term.type) <= MOST_SIZES:
            return True
        simple = term.op.kind is not Kind.ANCHOR and Trait.NORMALIZES not in term.op.traits
        return simple and self._reads(term)

    def _reads(self, term: Term) -> bool:
        data = [x for x in term.operands[term.op.data_operands] if not x.is_constant]
        return all(map(self._counts, data)) and (bool(data) or term.op is ops.where)


def _decides(term: Term) -> bool:
    if term.op in _UNKNOWN or term.op in _ROUNDINGS:
        return True
    return term.op.kind is not Kind.FREE and not is_float(term) and any(map(is_float, term.operands))
