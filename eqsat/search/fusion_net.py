"""The net beneath a cost model: the runtime itself says which fusions a result has lost.

A model that does not know a fusion takes its parts for separate kernels, and sees a gain in respelling them.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from eqsat.cost.protocol import CostModel
from eqsat.search.choose import Chosen, Explored, program_with
from eqsat.search.regions import Difference, Region
from eqsat.search.run import Run
from eqsat.targets.models import ModelTarget
from lowering.errors import EqsatError
from lowering.ir.expr import Expr

if TYPE_CHECKING:
    from lowering.formats.onnx.optimized import Fusion

_MOST_SAVED = 0.9  # of the time of the nodes that a fusion takes in
_ASKING_SECONDS = 5e-4  # for each node


def keeping_fusions(
    explored: Mapping[str, Explored], chosen: dict[str, Chosen], model: CostModel, run: Run
) -> dict[str, Chosen]:
    """The choices, without the regions that gain less than a fusion which they lose may be worth."""
    target = run.target
    if not isinstance(target, ModelTarget) or model.name != target.model_name:
        return chosen
    nodes = sum(len(each.function.nodes) for each in explored.values())
    if not any(each.rules for each in chosen.values()) or run.deadline.left < _ASKING_SECONDS * nodes:
        return chosen
    try:
        with run.phase("ask the runtime"):
            # Reading drops what the source declared of shapes, so only this form can be had back.
            before = target.optimized(run.program)
            after = target.optimized(program_with(run.program, chosen)) if before and before.fusions else None
    except EqsatError:  # a model that the runtime cannot load has no fusions to lose
        return chosen
    if before is None or after is None:
        return chosen
    lost = [
        fusion
        for fusion in before.fusions.values()
        if fusion.output not in after.fusions and fusion.kernel not in target.slow_fusions
        if after.kernels[fusion.kernel] < before.kernels[fusion.kernel]
    ]
    if not lost:
        return chosen
    differences = {name: Difference(explored[name], each, model, run) for name, each in chosen.items()}
    return {name: each.without(_losing(each, lost, run)) for name, each in differences.items()}


@dataclass(eq=False)
class _Stake:
    """Regions that lose fusions together, and so are judged together."""

    regions: set[Region]
    kernels: Counter[str]
    worth_ns: float


def _losing(difference: Difference, lost: Iterable[Fusion], run: Run) -> set[Region]:
    named = {getattr(label, "value", None): node for node, label in difference.before.function.labels.items()}
    stakes: dict[Region, _Stake] = {}
    for fusion in lost:
        nodes = [named[name] for name in fusion.values if named.get(name) in difference.before.readers]
        # Unchanged nodes stop fusing when one of them gets another reader or another operand.
        causes = [node for node in nodes if node in difference.changed] or difference.changed_near(nodes)
        regions = {difference.region_of[node] for node in causes}
        stake = _Stake(regions, Counter([fusion.kernel]), _unpriced_worth(difference, nodes))
        for other in dict.fromkeys(stakes[region] for region in regions if region in stakes):
            stake = _Stake(
                stake.regions | other.regions, stake.kernels + other.kernels, stake.worth_ns + other.worth_ns
            )
        stakes |= dict.fromkeys(stake.regions, stake)
    losing: set[Region] = set()
    for stake in dict.fromkeys(stakes.values()):
        if _MOST_SAVED * stake.worth_ns > max(math.fsum(region.saved_ns for region in stake.regions), 0):
            losing |= stake.regions
            run.kept_fusions += stake.kernels
    return losing


def _unpriced_worth(difference: Difference, nodes: list[Expr]) -> float:
    """The predicted time that fusing the nodes could remove. The products, or the longest part, remain."""
    steps = list(dict.fromkeys(filter(None, map(difference.before.step_of.get, nodes))))
    light = [step.ns for step in steps if not step.is_product]
    if len(steps) != 1:
        return sum(light) - (max(light, default=0) if len(light) == len(steps) else 0)
    # The model knows this fusion, and so priced its loss, unless it wrongly sees one in the result.
    new = difference.in_result(steps[0].nodes[-1])
    step = None if new is None else difference.after.step_of.get(new)
    is_imagined = step is not None and not step.is_product and len(step.nodes) > 2
    return math.inf if is_imagined else 0.0
