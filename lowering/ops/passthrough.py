"""An operator that only its source format understands, but that is known to be a function of its operands."""

from __future__ import annotations

from lowering.ir.attrs import anything, text
from lowering.ir.operator import Kind, Operator

# Like `opaque`, except that equal calls may be merged, and that `source.evaluate(*arrays)` gives its value.
foreign = Operator(
    "foreign", None, Kind.OPAQUE, lambda attrs, *types: attrs["type"],
    lambda attrs, *values: attrs["source"].evaluate(*values),
    {"name": text(), "type": anything(), "source": anything()}, takes_any_type=True,
)  # fmt: skip
