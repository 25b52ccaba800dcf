"""The cost model."""

from __future__ import annotations

import math

from eqsat.cost.estimate import Estimate, is_product
from lowering import ops
from lowering.egraph.snapshot import Node
from lowering.ir.dims import fixed
from lowering.ir.operator import Trait
from lowering.ir.types import TensorType

_LANES = 16  # output channels that a convolution computes at a time
# Of the time of a multiply-add in a large product.
_DEPTHWISE, _TRANSPOSED = 4.0, 1.6
# Nanoseconds an element, for the operators that have no generated kernel, and so join no other.
_UNFUSED_NS = {ops.hard_sigmoid: 1.5, ops.log: 2.5}


def _shape(type: object) -> list[int]:
    return list(map(fixed, type.shape)) if isinstance(type, TensorType) else []


class OpenVinoModel(Estimate):
    """Nanoseconds. Products and elementwise operators take in the operators on one tensor that follow them."""

    name = "openvino"

    def hosts(self, node: Node) -> bool:
        return is_product(node) or self.follows(node)

    def follows(self, node: Node) -> bool:
        return super().follows(node) and node.op not in _UNFUSED_NS

    def arithmetic_ns(self, node: Node) -> float:
        if node.op in _UNFUSED_NS:
            return node.value.elements * _UNFUSED_NS[node.op]
        return super().arithmetic_ns(node) * (_slowness(node) if Trait.CONVOLVES in node.op.traits else 1)


def _slowness(conv: Node) -> float:
    if "output_padding" in conv.attrs:
        return _TRANSPOSED
    outputs = max(_shape(conv.value.type)[conv.attrs["data_layout"].index("C")] // conv.attrs["groups"], 1)
    if outputs == 1 and conv.attrs["groups"] > 1:
        return _DEPTHWISE
    return float(math.ceil(outputs / _LANES) * _LANES / outputs)
