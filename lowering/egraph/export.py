"""An e-graph for other tools: as an egglog program, as egglog's serialized form, and as a drawing."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping

from lowering.egraph.explain import attributes, spelled
from lowering.egraph.graph import EGraph
from lowering.egraph.language import Rewrite, call, constructor
from lowering.egraph.snapshot import Node, Snapshot, Value
from lowering.egraph.terms import Term
from lowering.errors import printable
from lowering.formats import dot
from lowering.ir.expr import CONST, VAR, Expr, postorder


def as_egglog(graph: EGraph, result: Expr, term_of: Mapping[Expr, Term]) -> str:
    """A program that checks the input equal to a result whose nodes came from these terms."""
    return "\n".join(_Egglog(graph).lines(result, term_of)) + "\n"


class _Egglog:
    """Attributes, which the engine sees as numbers, are strings here."""

    def __init__(self, graph: EGraph) -> None:
        self.graph = graph
        self.by_head: dict[int, str] = {}
        taken: dict[tuple[object, str], object] = {}
        for term in graph.terms:
            if term.op.attributes and term.head not in self.by_head:
                text = _described(term)
                identity = term.attrs if term.op.is_pure(term.attrs) else term.head
                unique = (
                    text
                    if taken.setdefault((term.op, text), identity) == identity
                    else f"{text} #{term.head}"
                )
                self.by_head[term.head] = (
                    '"' + printable(unique).replace("\\", "\\\\").replace('"', '\\"') + '"'
                )
        self.named: set[Term] = set()

    def lines(self, result: Expr, term_of: Mapping[Expr, Term]) -> Iterator[str]:
        graph = self.graph
        instances = [union.instance for union in graph.unions if union.instance is not None]
        rewrites = {
            rewrite: number for number, rewrite in enumerate(dict.fromkeys(i.rewrite for i in instances))
        }
        yield ";; Operators. The string holds the attributes."
        yield "(datatype Tensor"
        for op, arity in dict.fromkeys((term.op, len(term.operands)) for term in graph.terms):
            yield f"  ({constructor(op, arity)}{' String' * bool(op.attributes)}{' Tensor' * arity})"
        yield ")"
        yield "\n;; Facts, which eqsat works out from types and ranges."
        guards = {fact: len(arguments) for rewrite in rewrites for fact, arguments in rewrite.guards}
        yield from (f"(relation {fact} ({' '.join(['Tensor'] * count)}))" for fact, count in guards.items())
        for rewrite, number in rewrites.items():
            sorts = " ".join("Tensor" if tensor else "String" for tensor in rewrite.is_tensor)
            yield from [f"(relation {_supplier(rewrite, number)} ({sorts}))"] * _needs_values(rewrite)
        yield "\n;; Rules that are equations, for the operators that they met."
        for rewrite, number in rewrites.items():
            supplied = [f"({_supplier(rewrite, number)} {' '.join(rewrite.names)})"] * _needs_values(rewrite)
            yield f"{rewrite.command(*supplied)}) ; {rewrite.rule}"
        yield "\n;; The input."
        yield from self._naming(graph.root)
        yield "\n;; The facts that hold, and the attributes and constants that the equations' results need."
        for rewrite, values in instances:
            kinds = list(zip(values, rewrite.is_tensor, strict=True))
            yield from self._naming(*(graph.terms[value] for value, tensor in kinds if tensor))
            texts = [f"$t{value}" if tensor else self.by_head[value] for value, tensor in kinds]
            yield from rewrite.facts(texts)
            yield from [f"({_supplier(rewrite, rewrites[rewrite])} {' '.join(texts)})"] * _needs_values(
                rewrite
            )
        yield "\n;; What the rules that compute in Python found."
        for union in graph.unions:
            if union.instance is None:
                yield from self._naming(union.left, union.right)
                yield f"(union $t{union.left.id} $t{union.right.id}) ; {union.reason}"
        yield f"\n(run {graph.step + 1})\n\n;; The result."
        names: dict[Expr, str] = {}
        for node in postorder([result]):
            names[node] = f"$r{len(names)}"
            yield f"(let {names[node]} {self._call(term_of[node], [names[x] for x in node.operands])})"
        yield f"(check (= $t{graph.root.id} {names[result]}))"

    def _call(self, term: Term, operands: list[str]) -> str:
        return call(term.op, self.by_head.get(term.head), operands)

    def _naming(self, *terms: Term) -> Iterator[str]:
        for term in postorder(terms, stop=self.named):
            assert isinstance(term, Term)
            self.named.add(term)
            yield f"(let $t{term.id} {self._call(term, [f'$t{x.id}' for x in term.operands])})"


def _described(term: Term) -> str:
    if term.op in (VAR, CONST):
        return f"{spelled(term)}: {term.type}" if term.op is VAR or not term.rank else str(term.type)
    return str(term.attrs["name"]) if "source" in term.attrs else ", ".join(attributes(term))


def _needs_values(rewrite: Rewrite) -> bool:
    return len(rewrite.names) > rewrite.matched


def _supplier(rewrite: Rewrite, number: int) -> str:
    return f"{rewrite.rule}-{number}-values"


def as_json(snapshot: Snapshot, cost: Callable[[Node], float]) -> str:
    """In the format of the crate egraph-serialize, where a child is any node of the operand's class."""

    def first(value: Value) -> str:
        return f"{value.id}.0"

    nodes = {}
    for value in snapshot.values:
        forms = [(node.expr, list(map(first, node.operands)), cost(node)) for node in value.nodes]
        given = [] if value.source is None else [(value.source, list[str](), 0.0)]
        for i, (expr, children, price) in enumerate(given + forms):
            nodes[f"{value.id}.{i}"] = {
                "op": _label(expr),
                "children": children,
                "eclass": str(value.id),
                "cost": price,
            }
    types = {str(value.id): {"type": str(value.type)} for value in snapshot.values}
    document = {"nodes": nodes, "root_eclasses": [str(snapshot.root.id)], "class_data": types}
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def _label(node: Expr) -> str:
    if node.op in (VAR, CONST):
        return spelled(node)
    return " ".join([node.attrs.get("name", node.op.name), *attributes(node)])


def as_dot(snapshot: Snapshot, chosen: set[Term]) -> str:
    """Each class is a box of equal nodes, coloured by its dtype. The chosen ones are bold."""
    lines = ["digraph egraph {", "graph [compound=true, fontname=Helvetica, fontsize=9];"]
    lines.append(
        'node [shape=box, style="rounded,filled", fillcolor=white, fontname=Helvetica, fontsize=11];'
    )
    edges = []
    for value in snapshot.values:
        forms = [(node.expr, node.operands) for node in value.nodes]
        forms[:0] = [] if value.source is None else [(value.source, ())]
        style = f'style="rounded,dashed,filled"; fillcolor="{dot.colours(forms[0][0])[0]}"'
        lines.append(f"subgraph cluster_{value.id} {{ {style}; label={dot.quoted(str(forms[0][0].type))};")
        for i, (expr, operands) in enumerate(forms):
            width = 2.5 if expr in chosen else 0.6
            lines.append(f"n{value.id}_{i} [label={dot.quoted(_label(expr))}, penwidth={width}];")
            edges += [
                f"n{value.id}_{i} -> n{x.id}_0 [lhead=cluster_{x.id}, penwidth={width}];" for x in operands
            ]
        lines.append("}")
    return "\n".join([*lines, *edges, "}"]) + "\n"
