"""Which of the many rules behind a change says most about it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from eqsat.search.policies import POLICIES
from eqsat.search.regions import Region
from eqsat.search.schedule import Phase
from lowering.egraph.graph import FOLD, SHARE, Union
from lowering.ir.expr import Expr
from lowering.ir.types import elements
from lowering.sizing import typical

_DEPTH = 3  # of the nodes that one rule matches or makes
_CLEARLY_LESS = 0.9


def multiply_adds(nodes: Iterable[Expr], sizes: Mapping[str, int]) -> float:
    total = 0.0
    for node in nodes:
        if callable(node.op.work):
            types = [typical(x.type, sizes) for x in (node, *node.operands)]
            total += node.op.work(node.attrs, *types).get("multiply_add", 0) * elements(types[0])
    return total


def ranked_rules(best: Region, alike: Sequence[Region], sizes: Mapping[str, int]) -> list[str]:
    """First those that removed the region's arithmetic, and then those that brought in its new operators."""
    counts = sum((region.rules for region in alike), Counter[str]())
    gained = Counter(x.op for x in best.after) - Counter(x.op for x in best.before)
    makers = {
        firing.reason
        for firing in best.firings
        if any(x.id > firing.left.id and x.op in gained for x in (firing.right, *firing.right.operands))
    }
    removed: defaultdict[str, float] = defaultdict(float)
    before, after = multiply_adds(best.before, sizes), multiply_adds(best.after, sizes)
    for firing in best.firings if after < _CLEARLY_LESS * before else ():
        removed[firing.reason] += _removed(firing, sizes)
    own = best.rules

    def rank(name: str) -> tuple[object, ...]:
        work = removed[name] if removed[name] > (before - after) / 10 else 0
        return name not in own, -work, name not in makers, _plainness(name), -counts[name], name

    return sorted(counts, key=rank)


def _removed(firing: Union, sizes: Mapping[str, int]) -> float:
    """The multiply-adds near the top of its match, less those near the top of its result."""
    matched = [firing.left, *firing.left.operands, *(pair[1] for pair in firing.premises)]
    made = ring = [firing.right]
    for _ in range(_DEPTH):
        ring = [x for term in ring if term.id > firing.left.id for x in term.operands]
        made = [*made, *ring]
    old, new = ({term.eclass: term for term in terms}.values() for terms in (matched, made))
    return multiply_adds(old, sizes) - multiply_adds(new, sizes)


def _plainness(rule: str) -> int:
    """A target's spelling says most about a change, and the rules that only prepare for others say least."""
    if rule in (FOLD, SHARE):
        return 3
    phase = POLICIES[rule].phase if rule in POLICIES else Phase.SPELL
    return {Phase.SPELL: 0, Phase.NORMALIZE: 2}.get(phase, 1)
