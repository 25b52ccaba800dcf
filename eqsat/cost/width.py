"""Bytes, with no knowledge of fusion."""

from __future__ import annotations

from eqsat.cost.protocol import CostModel, Kernel


class Width(CostModel):
    """The bytes that each operator would read and write if it ran alone."""

    name = "width"
    knows_fusion = False

    def cost(self, kernel: Kernel) -> float:
        return kernel.traffic
