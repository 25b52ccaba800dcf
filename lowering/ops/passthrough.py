"""An operator that only its source format understands, but that is known to be a function of its operands."""

from __future__ import annotations

from dataclasses import replace

from lowering.ir import ranges
from lowering.ir.attrs import anything, text
from lowering.ir.expr import Expr
from lowering.ir.facts import Lanes, Order
from lowering.ir.operator import Kind, Operator
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType
from lowering.ops import lanes


def _lanes(node: Expr) -> Lanes | None:
    axes = node.attrs["source"].consumes
    if axes is None or not all(isinstance(x.type, TensorType) for x in (node, *node.operands)):
        return None
    found = lanes.apart_from(lambda node: axes)(node) if axes else lanes.elementwise(node)
    return replace(found, attrs=lambda shape, windows: {"type": TensorType(shape, node.dtype)})


def _range(node: Expr, *operands: Range) -> Range:
    return operands[0] if node.attrs["source"].moves else ranges.ANYTHING


# Like `opaque`, except that equal calls may be merged, and that `source.evaluate(*arrays)` gives its value.
foreign = Operator(
    "foreign", None, Kind.OPAQUE, lambda attrs, *types: attrs["type"],
    lambda attrs, *values: attrs["source"].evaluate(*values),
    {"name": text(), "type": anything(), "source": anything()}, bounds=_range, takes_any_type=True, lanes=_lanes,
    order=lambda node, *operands: Order() if node.attrs["source"].rises else None,
)  # fmt: skip
