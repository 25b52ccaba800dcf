"""The number of kernels."""

from __future__ import annotations

from eqsat.cost.protocol import CostModel, Kernel


class Fusion(CostModel):
    """Kernels, whatever the width of what they store."""

    name = "fusion"

    def cost(self, kernel: Kernel) -> float:
        return 0 if kernel.only_reshapes else 1
