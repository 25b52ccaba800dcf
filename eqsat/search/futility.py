"""Giving up on a kind of match. A network repeats its blocks, and what fails in the first ones fails in the rest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

from lowering.egraph.terms import Term

LARGE = 1500  # terms; a smaller e-graph is searched in full
# Refusals without one firing, among matches of the same operators from the same rules, and of the same types too.
_ALIKE, _EQUAL = 64, 8
_FIRED = -1 << 60


class Futility:
    """A match among the input's own nodes is always tried."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._kinds: dict[Term, tuple[int, int]] = {}
        self._refusals: defaultdict[Hashable, int] = defaultdict(int)
        self._current: Sequence[Hashable] = ()

    def gives_up(self, pattern: int, matched: Sequence[Term]) -> bool:
        """Otherwise the match counts as refused, unless `fired` follows."""
        self._current = ()
        if not any(term.step for term in matched):
            return False
        kinds, refusals = self._kinds, self._refusals
        alike, equal = zip(
            (pattern, ~pattern), *[kinds.get(x) or self._kind(x) for x in matched], strict=True
        )
        if (refusals[alike] >= _ALIKE or refusals[equal] >= _EQUAL) and len(matched[0].graph.terms) > LARGE:
            return True
        self._current = alike, equal
        refusals[alike] += 1
        refusals[equal] += 1
        return False

    def fired(self) -> None:
        self._refusals.update(dict.fromkeys(self._current, _FIRED))

    def _kind(self, term: Term) -> tuple[int, int]:
        numbers, made = self._numbers, (term.op, term.author)
        typed = (*made, term.type, *[x.type for x in term.operands])
        self._kinds[term] = numbers.setdefault(made, len(numbers)), numbers.setdefault(typed, len(numbers))
        return self._kinds[term]
