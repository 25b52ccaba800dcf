"""Why a cost model leaves no program that can run."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from eqsat.cost.protocol import CostModel, Kernel
from eqsat.extract.candidates import Pool
from lowering.egraph.snapshot import Node, Snapshot, Value

_LISTED = 6


class _Recording(CostModel):
    def __init__(self, model: CostModel) -> None:
        self.model, self.knows_fusion = model, model.knows_fusion
        self.refused: list[Kernel] = []
        self.computed: set[Value] = set()  # in some kernel that can run

    def cost(self, kernel: Kernel) -> float:
        if (cost := self.model.cost(kernel)) == math.inf:
            self.refused.append(kernel)
        else:
            self.computed.update(node.value for node in kernel.nodes)
        return cost

    def fuse(self, node: Node, operands: Sequence[Hashable | None]) -> Hashable | None:
        return self.model.fuse(node, operands)


def refusal(snapshot: Snapshot, model: CostModel) -> str:
    """Names the first value of the input that cannot be had, and the refused kernels that would compute it."""
    seen = _Recording(model)
    pool = Pool(snapshot, seen)
    pool.enumerate(())
    stored = {value for value in pool.kernels if value.source is not None}
    while more := {
        value
        for value, kernels in pool.kernels.items()
        if value not in stored and any(stored.issuperset(inputs) for inputs in kernels)
    }:
        stored |= more
    missing = [node for node in snapshot.node_of.values() if node.value not in stored]
    if not missing:
        return f"no plan was found that the cost model {model.name} gives a finite cost"
    node = next((node for node in missing if node.value not in seen.computed), missing[0])
    holding = (kernel for kernel in seen.refused if any(each.value is node.value for each in kernel.nodes))
    texts = list(dict.fromkeys(map(str, sorted(holding, key=lambda kernel: len(kernel.nodes)))))
    lines = [*texts[:_LISTED], *[f"and {len(texts) - _LISTED} more"] * (len(texts) > _LISTED)]
    return "\n  ".join(
        [
            f"the cost model {model.name} leaves no way to compute the result of {node.name}, {node.value.type}; "
            "it gave an infinite cost to:",
            *lines,
        ]
    )
