"""What a promise that the user did not make would gain.

Optimizing the whole model again would double the wait. So only the places where a rule wanted the promise are cut out
of the result and optimized under it, one of each kind if there are many.
"""

from __future__ import annotations

import math
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from eqsat.cost.protocol import CostModel
from eqsat.rules.guards import NOT_FINITE
from eqsat.rules.tables import tabulate
from eqsat.search import growth, pipeline
from eqsat.search.choose import Explored, choose
from eqsat.search.regions import Difference, Side
from eqsat.search.run import Run
from eqsat.search.windows import around, cut
from lowering.egraph.terms import Term
from lowering.formats.onnx.parts import as_model
from lowering.ir import dtypes
from lowering.ir.expr import VAR, Expr
from lowering.ir.operator import Trait

CLEARLY_FASTER = 1.03
_MOST_NODES = 80  # that are optimized again
_MOST_TERMS = 1200  # in their e-graph
_WAIT, _LEAST_SECONDS = 0.2, 2.0  # it may take this share of the time so far, and this long in any case
_BYTE = (0, 255)  # the range that is tried for an integer input
_KEY_DISTANCE = 8  # operators from an integer input to the work that a table would replace


@dataclass(frozen=True)
class _Promise:
    flag: str
    rules: set[str]  # that wanted it
    sites: Sequence[Expr]  # in the result
    bounded: Expr | None = None  # the input that it bounds; None for a promise of finite values


def promised_gains(
    explored: Explored, difference: Difference, model: CostModel, run: Run
) -> dict[str, float]:
    """For the flag of each promise that clearly pays, the nanoseconds that it is predicted to save."""
    least = (1 - 1 / CLEARLY_FASTER) * math.fsum(step.ns for step in difference.after.steps)
    gains = {
        each.flag: _gain(each, least, difference, model, run) for each in _promises(explored, difference, run)
    }
    return {flag: gain for flag, gain in gains.items() if gain > least}


def _promises(explored: Explored, difference: Difference, run: Run) -> Iterator[_Promise]:
    refused = explored.saturation.refused if explored.saturation else {}
    unproved = {why: roots for why, roots in refused.items() if why.reason == NOT_FINITE}
    if unproved and not run.options.assume_finite:
        sites = (node for roots in unproved.values() for root in roots for node in difference.places_of(root))
        yield _Promise("--assume-finite", {why.rule for why in unproved}, list(dict.fromkeys(sites)))
    keyed: defaultdict[str, list[Expr]] = defaultdict(list)
    for root in (root for why, roots in refused.items() if why.rule == tabulate.name for root in roots):
        if (name := _integer_input(root)) is not None and name not in run.options.input_ranges:
            keyed[name] += difference.places_of(root)
    for name, nodes in keyed.items():
        flag = f"--input-range {name}={_BYTE[0]},{_BYTE[1]}"
        yield _Promise(flag, {tabulate.name}, list(dict.fromkeys(nodes)), explored.function.inputs[name])


def _integer_input(term: Term) -> str | None:
    """The wide one of which the term is a simple function, if there is one."""
    for _ in range(_KEY_DISTANCE):
        data = {x.eclass: x for x in term.operands if not x.is_constant}
        if len(data) != 1:
            return None
        (term,) = data.values()
        if term.op is VAR:
            return (
                term.attrs["name"] if dtypes.is_integer(term.dtype) and dtypes.width(term.dtype) > 1 else None
            )
        if term.op.traits.isdisjoint((Trait.POINTWISE, Trait.RESHAPES)):
            return None
    return None


def _gain(promise: _Promise, least: float, difference: Difference, model: CostModel, run: Run) -> float:
    side = difference.after
    if run.deadline.passed or _time(around(promise.sites, side), side) <= least:
        return 0.0
    nodes = _sample(promise, side)
    window = cut(nodes, difference)
    ranges = {
        x.attrs["name"]: _BYTE
        for x, own in zip(window.new.params, window.sources, strict=True)
        if own is promise.bounded
    }
    own, whole = (growth.constant_bytes([each]) + 1 for each in (window.new, side.function))
    room = own / whole * max(growth.room(run) - growth.of(difference.before.function, side.function), 0)
    options = replace(
        run.options,
        assume_finite=run.options.assume_finite or promise.bounded is None,
        input_ranges=ranges,
        functions=("main",),
        max_nodes=_MOST_TERMS,
        time_limit=min(max((time.monotonic() - run.started) * _WAIT, _LEAST_SECONDS), run.deadline.left),
        max_growth=None if promise.bounded is not None else room,
    )
    part = Run(as_model(window.new, run.program), options, run.progress)
    explored = pipeline.explore(part, model)["main"]
    found = Difference(explored, choose(explored, model, part, growth.room(part)), model, part)
    weights = _weights(promise.sites, set(nodes), window.copies)
    return math.fsum(
        region.saved_ns
        * statistics.median([weights[node] for node in region.before if node in weights] or [1])
        for region in found.regions
        if not promise.rules.isdisjoint(region.rules)
    )


def _time(nodes: Sequence[Expr], side: Side) -> float:
    return math.fsum(step.ns for step in {side.step_of[node] for node in nodes if node in side.step_of})


def _kind(node: Expr) -> Hashable:
    return node.op, node.type, *((x.op, x.attrs.get("name"), x.type) for x in node.operands)


def _sample(promise: _Promise, side: Side) -> list[Expr]:
    """The surroundings of a site of each kind, the kinds that take most time first; or else all of a small function."""
    everything = [node for node in side.function.nodes if node.operands and node is not side.function.result]
    if len(everything) <= _MOST_NODES:
        return around(everything or promise.sites, side)
    kinds: defaultdict[Hashable, list[Expr]] = defaultdict(list)
    for site in promise.sites:
        kinds[_kind(site)].append(site)
    nodes = [] if promise.bounded is None else around([promise.bounded], side)
    for sites in sorted(kinds.values(), key=lambda sites: -_time(sites, side)):
        near = sites[:1]
        for _ in range(2 if promise.bounded is None else _KEY_DISTANCE):
            near = around(near, side)
        if len(nodes) < _MOST_NODES:
            nodes = list(dict.fromkeys([*nodes, *near]))
    return nodes


def _weights(sites: Sequence[Expr], sampled: set[Expr], copies: Mapping[Expr, Expr]) -> dict[Expr, float]:
    """For the copy of each site in the sample, the number of sites that it stands for."""
    everywhere, inside = Counter(map(_kind, sites)), Counter(_kind(x) for x in sites if x in sampled)
    return {copies[x]: everywhere[_kind(x)] / inside[_kind(x)] for x in sites if x in sampled and x in copies}
