"""The cost models."""

from __future__ import annotations

from eqsat.cost.estimate import Estimate
from lowering import ops
from lowering.egraph.snapshot import Node

_HARD_SIGMOID_NS = 1.5  # an element, in a runtime that fuses the clip which spells it, but not the operator


class PortableModel(Estimate):
    """Nanoseconds on no machine in particular. Only a clear saving is worth a form that the author did not write."""

    name = "portable"
    doubt = 0.25
    clutter_ns = 1000.0  # a runtime that does not fuse a node launches it

    def arithmetic_ns(self, node: Node) -> float:
        if node.op is ops.hard_sigmoid and not node.is_input:
            return node.value.elements * _HARD_SIGMOID_NS
        return super().arithmetic_ns(node)
