"""Why two terms are equal, rebuilt from the log of firings. egglog keeps no reasons."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from lowering.egraph.graph import FOLD, SHARE, EGraph, Union
from lowering.egraph.terms import TERMS, Term
from lowering.ir.expr import CONST, VAR, Expr, postorder

_SPELLED_OPERANDS = 5


class Proofs:
    """A forest over the terms, with an edge for each firing or congruence that joined two classes."""

    def __init__(self, graph: EGraph) -> None:
        edges: defaultdict[Term, list[tuple[Term, Union]]] = defaultdict(list)
        for union in _replayed(graph):
            edges[union.left].append((union.right, union))
            edges[union.right].append((union.left, union))
        self._depth: dict[Term, int] = {}
        self._up: dict[Term, tuple[Term, Union]] = {}
        for start in edges:
            reached = [] if start in self._depth else [start]
            self._depth.setdefault(start, 0)
            for term in reached:
                for other, union in edges[term]:
                    if other not in self._depth:
                        self._depth[other], self._up[other] = self._depth[term] + 1, (term, union)
                        reached.append(other)

    def path(self, a: Term, b: Term) -> list[tuple[Term, Term, Union]]:
        """The steps from one term to an equal one: from, to, and why."""
        there, back = [], []
        while a is not b and (a in self._up or b in self._up):
            if self._depth.get(a, 0) >= self._depth.get(b, 0):
                there.append((a, *self._up[a]))
                a = there[-1][1]
            else:
                back.append((self._up[b][0], b, self._up[b][1]))
                b = back[-1][0]
        return there + back[::-1]

    def steps(self, pairs: Sequence[tuple[Term, Term]]) -> Iterator[tuple[Term, Term, Union]]:
        """Every step that shows the pairs equal, once, and each after those on which it rests."""
        seen: set[int] = set()
        stack = [(step, False) for pair in reversed(pairs) for step in reversed(self.path(*pair))]
        while stack:
            step, ready = stack.pop()
            start, _, union = step
            if ready:
                yield step
            elif id(union) not in seen:
                seen.add(id(union))
                premises = union.premises if start is union.left else [pair[::-1] for pair in union.premises]
                stack.append((step, True))
                stack += [(each, False) for pair in reversed(premises) for each in reversed(self.path(*pair))]


def _replayed(graph: EGraph) -> Iterator[Union]:
    """The firings that joined two classes, and the congruences that followed, in an order in which they hold."""
    shared = [term for term in graph.terms if len(term.eclass.members) > 1]
    leader = {term: term for term in shared}
    group = {term: [term] for term in shared}
    seen: dict[tuple[object, ...], Term] = {}

    def congruences(terms: Iterable[Term]) -> Iterator[Union]:
        for term in terms:
            twin = seen.setdefault((term.head, *(leader.get(x, x) for x in term.operands)), term)
            if leader[twin] is not leader[term]:
                yield Union(twin, term, SHARE, list(zip(twin.operands, term.operands, strict=True)))

    pending = [*reversed(graph.unions), *congruences(shared)]
    while pending:
        union = pending.pop()
        if union.left not in leader or (small := leader[union.left]) is (large := leader[union.right]):
            continue
        yield union
        if len(group[small]) > len(group[large]):
            small, large = large, small
        moved = group.pop(small)
        group[large] += moved
        leader.update(dict.fromkeys(moved, large))
        pending += congruences(user for term in moved for user in term.readers if user in leader)


def firings_behind(graph: EGraph, result: Expr, term_of: Mapping[Expr, Term]) -> list[Union]:
    """Those that prove the result, whose nodes came from these terms, equal to the input."""
    pairs = [(graph.root, term_of[result])]
    pairs += [
        (written, term_of[chosen])
        for node, term in term_of.items()
        for written, chosen in zip(term.operands, node.operands, strict=True)
        if written is not term_of[chosen]
    ]
    return [union for _, _, union in Proofs(graph).steps(pairs)]


def rules_used(graph: EGraph, firings: Iterable[Union], chosen: Iterable[Term]) -> Counter[str]:
    counts = Counter(union.reason for union in firings)
    counts[FOLD] += len(graph.folded.intersection(chosen))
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


def spelled(node: Expr, depth: int = 2) -> str:
    """A node with its attributes, and its operands down to a depth."""
    if node.op is VAR:
        return str(node.attrs["name"])
    if node.op is CONST:
        return str(node.attrs["value"].array()) if not node.rank else f"const({node.type})"
    name = node.attrs.get("name", node.op.name)
    if not depth:
        return f"{name}(...)"
    operands = [spelled(x, depth - 1) for x in node.operands[:_SPELLED_OPERANDS]]
    return f"{name}({', '.join([*operands, *['...'] * (len(node.operands) > len(operands)), *attributes(node)])})"


def attributes(node: Expr) -> list[str]:
    """Those that are not at their defaults. An operator that is only passed through has none to show."""
    shown = () if "source" in node.attrs else node.attrs.items()
    return [f"{name}={value}" for name, value in shown if value != node.op.attributes[name].default]
