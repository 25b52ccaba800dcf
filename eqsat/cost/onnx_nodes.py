"""The number of nodes in the ONNX model that would be written."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from eqsat.cost.protocol import CostModel, Kernel
from lowering.egraph.snapshot import Node

if TYPE_CHECKING:
    from lowering.formats.onnx.target import Target

_CLOSED = "closed"


class OnnxNodes(CostModel):
    """A kernel is one operator, or a Conv or a Gemm with its bias."""

    name = "op-count"

    def __init__(self, target: Target) -> None:
        self.target = target

    def cost(self, kernel: Kernel) -> float:
        count = self.target.node_count(kernel.nodes[0].expr)
        return math.inf if count is None else count

    def fuse(self, node: Node, operands: Sequence[Hashable | None]) -> Hashable | None:
        inlined = [position for position, state in enumerate(operands) if state is not None]
        if not inlined:
            # A layer that several nodes read is not computed again for each, though that would save nodes.
            return node if self.target.may_join(node.expr) and node.value.uses <= 1 else _CLOSED
        layer = operands[inlined[0]]
        if len(inlined) > 1 or not isinstance(layer, Node):
            return None
        return _CLOSED if self.target.joined(node.expr, inlined[0], layer.expr) else None
