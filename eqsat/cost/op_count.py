"""The number of operators."""

from __future__ import annotations

from eqsat.cost.protocol import CostModel, Kernel


class OpCount(CostModel):
    """Operators, each counted once however many others read it."""

    name = "op-count"
    knows_fusion = False

    def cost(self, kernel: Kernel) -> float:
        return len(kernel.nodes)
