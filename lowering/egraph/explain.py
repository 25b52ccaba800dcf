"""Which rules stand between the input program and an extracted one."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from lowering.egraph.graph import FOLD, SHARE, EGraph, Union
from lowering.egraph.terms import TERMS, Term
from lowering.ir.expr import CONST, Expr, postorder


def rules_used(graph: EGraph, result: Expr, term_of: Mapping[Expr, Term]) -> Counter[str]:
    """How often each rule is needed to prove the result, whose nodes came from these terms, equal to the input."""
    up = _proof_forest(graph.unions)
    pending = [(graph.root, term_of[result])]
    pending += [
        (written, term_of[chosen])
        for node, term in term_of.items()
        for written, chosen in zip(term.operands, node.operands, strict=True)
    ]
    used: dict[int, str] = {}
    while pending:
        for index in _path(up, *pending.pop()):
            if index not in used:
                used[index] = graph.unions[index].reason
                pending += graph.unions[index].premises
    counts = Counter(used.values())
    counts[FOLD] += len(graph.folded.intersection(term_of.values()))
    computed = [term for node, term in graph.term_of.items() if node.op is not CONST and term.op is not CONST]
    counts[SHARE] += len(computed) - len(set(computed))
    return +counts


def looked_up(
    replacement: Expr, searched: Sequence[Term], matched: Iterable[Term]
) -> list[tuple[Term, Term]]:
    """The equalities through which a rule, searching some terms' classes, reached operands beyond its match."""
    if not searched:
        return []
    operands = (x for node in postorder([replacement], stop=TERMS) for x in node.operands)
    reached = {x for x in (replacement, *operands) if isinstance(x, Term) and not x.is_constant}
    reached.difference_update(matched)
    return [
        (term, member)
        for term in dict.fromkeys(searched if reached else ())
        for member in term.eclass.members
        if not reached.isdisjoint(member.operands)
    ]


def _proof_forest(unions: list[Union]) -> dict[Term, tuple[Term, int, int]]:
    """Each union joined two classes, so they form trees: a term's parent, the union to it, and its depth."""
    edges: defaultdict[Term, list[tuple[Term, int]]] = defaultdict(list)
    for index, union in enumerate(unions):
        edges[union.left].append((union.right, index))
        edges[union.right].append((union.left, index))
    up: dict[Term, tuple[Term, int, int]] = {}
    for start in edges:
        if start not in up:
            up[start] = (start, -1, 0)
            reached = [start]
            for term in reached:
                for other, index in edges[term]:
                    if other not in up:
                        up[other] = (term, index, up[term][2] + 1)
                        reached.append(other)
    return up


def _path(up: Mapping[Term, tuple[Term, int, int]], a: Term, b: Term) -> list[int]:
    path = []
    while a is not b and a.same(b):
        if up[a][2] < up[b][2]:
            a, b = b, a
        a, index, _ = up[a]
        path.append(index)
    return path
