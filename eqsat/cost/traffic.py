"""Memory traffic."""

from __future__ import annotations

from eqsat.cost.protocol import CostModel, Kernel


class Traffic(CostModel):
    """Bytes at kernel boundaries."""

    name = "traffic"

    def cost(self, kernel: Kernel) -> float:
        return kernel.traffic
