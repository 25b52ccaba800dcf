"""Every operator's record. Each is an attribute here under the name that it has in its family's file."""

from __future__ import annotations

from lowering.ir.operator import Operator
from lowering.ops import (
    activations,
    contractions,
    convolutions,
    fills,
    indexing,
    movement,
    norms,
    passthrough,
    pixel_shuffles,
    pointwise,
    pooling,
    quantized,
    reductions,
    reshapes,
    resizing,
    sized,
    structure,
)

_FAMILIES = (
    structure, pointwise, reshapes, movement, fills, reductions, convolutions, pooling, resizing,
    pixel_shuffles, norms, quantized, activations, passthrough, sized, contractions, indexing,
)  # fmt: skip

# A trailing underscore keeps a record from hiding a built-in.
BY_PYTHON_NAME: dict[str, Operator] = {
    name: record
    for family in _FAMILIES
    for name, record in vars(family).items()
    if isinstance(record, Operator) and name.islower()  # CONST and VAR belong to the IR
}
OPERATORS: dict[str, Operator] = {record.name: record for record in BY_PYTHON_NAME.values()}
globals().update(BY_PYTHON_NAME)


def __getattr__(name: str) -> Operator:
    """Gives type checkers the type of the records above."""
    raise AttributeError(f"there is no operator {name!r}")
