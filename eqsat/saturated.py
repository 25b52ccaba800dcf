"""A saturated e-graph that people can keep, question and draw."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from eqsat.cost.protocol import CostModel, Kernel, Runtime
from eqsat.report.result import Result, result_of
from eqsat.search.choose import Explored, cheapest
from eqsat.search.forms import forms_of
from eqsat.search.pipeline import choose_all
from eqsat.search.run import Run
from lowering import files
from lowering.egraph import export
from lowering.egraph.snapshot import Node, Snapshot, Value, snapshot_of_function
from lowering.errors import EqsatError, suggestion
from lowering.formats import dot, html
from lowering.ir.expr import VAR, Expr
from lowering.ir.operator import Kind
from lowering.ir.program import Function, Program

MAX_DRAWN = 400  # nodes
FORMATS = (".egg", ".json", ".dot", ".gv", ".svg")


@dataclass(frozen=True)
class Form:
    """One way to compute a value: the cheapest program that ends in one of its nodes."""

    program: Program
    cost: float


class Saturated:
    """The e-graphs of a program's functions. `cost_model` is by default the one that `saturate` was given."""

    def __init__(self, explored: Mapping[str, Explored], run: Run) -> None:
        self._explored, self._run = explored, run

    def extract(self, cost_model: Any = None) -> Result:
        """The cheapest program under a cost model, with its report."""
        model, run = self._run.model(cost_model), self._fresh_run()
        return result_of(model, self._explored, choose_all(self._explored, model, run), run)

    def forms(
        self,
        value: Expr | str | None = None,
        count: int = 3,
        *,
        cost_model: Any = None,
        function: str | None = None,
    ) -> list[Form]:
        """The cheapest forms of a node of the input, or of an ONNX value by its name; by default, of the result."""
        if not isinstance(count, int) or count < 1:
            raise EqsatError(f"count must be an integer from 1 up, not {count!r}")
        explored, snapshot = self._function(function)
        found = forms_of(
            _value(value, explored, snapshot), explored, self._run.model(cost_model), self._fresh_run()
        )
        return [Form(Program((each.built.function,)), each.cost[0]) for each in found[:count]]

    def save(
        self, path: str | os.PathLike[str], *, cost_model: Any = None, function: str | None = None
    ) -> None:
        """By extension: an egglog program (.egg), a serialized e-graph (.json), or a drawing (.dot, .svg)."""
        if not isinstance(path, str | os.PathLike):
            raise EqsatError(f"expected a path, not {type(path).__name__}")
        files.write_text(Path(path), self._text(expect_format(Path(path)), cost_model, function))

    def __repr__(self) -> str:
        snapshots = {name: each.snapshot for name, each in self._explored.items() if each.snapshot}
        sizes = (
            f"@{name}: {len(each.values):,} classes, {_size(each):,} nodes"
            for name, each in snapshots.items()
        )
        return f"<Saturated {'; '.join(sizes)}>"

    def _repr_html_(self) -> str:
        try:
            return f'<div style="max-height:640px;overflow:auto">{self._text(".svg", None, None)}</div>'
        except EqsatError as error:
            return f"<pre>{html.escape(self)}\n{html.escape(error)}</pre>"

    def _text(self, suffix: str, cost_model: Any, function: str | None) -> str:
        (explored, snapshot), model = self._function(function), self._run.model(cost_model)
        if suffix == ".json":
            return export.as_json(snapshot, lambda node: _price(node, model, self._run))
        if suffix != ".egg" and _size(snapshot) > MAX_DRAWN:
            raise EqsatError(f"the e-graph has {_size(snapshot):,} nodes, and a drawing at most {MAX_DRAWN}")
        found = cheapest(explored, snapshot, model, self._fresh_run())
        if found is None or found.extracted is None or explored.saturation is None:
            raise EqsatError(f"the cost model {model.name} allows no program")
        if suffix == ".egg":
            return export.as_egglog(explored.saturation.graph, found.extracted.result, found.terms)
        drawing = export.as_dot(snapshot, set(found.terms.values()))
        return dot.render_svg(drawing) if suffix == ".svg" else drawing

    def _fresh_run(self) -> Run:
        """Each question has the whole time limit."""
        run = self._run
        return replace(run, started=time.monotonic(), seconds=dict(run.seconds), warnings=list(run.warnings))

    def _function(self, name: str | None) -> tuple[Explored, Snapshot]:
        only = next(iter(self._explored)) if name is None and len(self._explored) == 1 else None
        name = only or self._run.program.function(name).name
        if name not in self._explored:
            raise EqsatError(f"@{name} is not among the functions that were saturated")
        explored = self._explored[name]
        if explored.snapshot is None:
            raise EqsatError(f"the time limit left no time to build the e-graph of @{name}")
        return explored, explored.snapshot


def expect_format(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise EqsatError(f"cannot write {path}: an e-graph's name ends in one of {', '.join(FORMATS)}")
    return path.suffix.lower()


def _size(snapshot: Snapshot) -> int:
    return sum(len(value.nodes) + (value.source is not None) for value in snapshot.values)


def _value(wanted: Expr | str | None, explored: Explored, snapshot: Snapshot) -> Value:
    if wanted is None:
        return snapshot.root
    if isinstance(wanted, str):
        named = {getattr(label, "value", ""): node for node, label in explored.function.labels.items()}
        if wanted not in named:
            raise EqsatError(f"the program has no value {wanted!r}{suggestion(wanted, filter(None, named))}")
        wanted = named[wanted]
    if not isinstance(wanted, Expr) or wanted not in snapshot.value_of:
        raise EqsatError(f"{wanted!r} is no node of the program, as its requirements leave it")
    return snapshot.value_of[wanted]


def _price(node: Node, model: CostModel, run: Run) -> float:
    """Of the node as a kernel of its own. JSON has no infinity."""
    if node.kind is Kind.FREE:
        return 0.0
    if isinstance(model, Runtime):  # its prices depend on what comes before, so the operands become inputs
        expr = node.expr
        operands = (
            x.source if x.source is not None and x.is_constant else VAR("x", x.type) for x in node.operands
        )
        alone = Expr(expr.op, tuple(operands), expr.attrs, node.value.type)
        node = snapshot_of_function(Function("", (), alone), run.view).root.nodes[0]
    return min(float(model.cost(Kernel.of([node]))), 1e30)
