"""What a user can ask of the ONNX reader."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lowering.errors import EqsatError

FOLD_LIMIT = 1 << 16


@dataclass(frozen=True)
class OnnxOptions:
    typical_shape: Mapping[str, Sequence[int]] = field(default_factory=dict)  # for costs and checks only
    fix_shape: Mapping[str, Sequence[int]] = field(default_factory=dict)  # specialises the model
    outputs: Sequence[str] | None = None  # the values to compute, in place of the model's outputs
    opset: int | None = None  # at least the model's own
    freeze_initializers: bool = False  # an initializer that is also an input becomes a constant
    independent_dims: bool = False  # axes of the inputs may differ in size although they have one name
    fold_limit: int = FOLD_LIMIT  # bytes by which folding may grow a constant
    custom_op_library: str | Path | None = None  # loaded into ONNX Runtime to run the model
    contrib_ops: bool = False  # whether rules may add ONNX Runtime's own operators, of `com.microsoft`

    def __post_init__(self) -> None:
        """Checks each value, and gives it one spelling, so that equal requests compare equal."""
        for name in ("typical_shape", "fix_shape"):
            object.__setattr__(self, name, _shapes(name, getattr(self, name)))
        if self.outputs is not None:
            many = isinstance(self.outputs, Iterable) and not isinstance(self.outputs, str)
            object.__setattr__(self, "outputs", tuple(self.outputs) if many else (self.outputs,))
            if not self.outputs or not all(isinstance(name, str) for name in self.outputs):
                raise EqsatError(f"outputs must be one or more names, not {self.outputs!r}")
        if not isinstance(self.opset, numbers.Integral | None):
            raise EqsatError(f"opset must be an integer, not {self.opset!r}")
        if not _is_size(self.fold_limit):
            raise EqsatError(f"fold_limit must be a number of bytes from 0 up, not {self.fold_limit!r}")


def _is_size(value: object) -> bool:
    return isinstance(value, numbers.Integral) and 0 <= int(value) < 2**63


def _shapes(option: str, given: object) -> dict[str, tuple[int, ...]]:
    if not isinstance(given, Mapping):
        raise EqsatError(f"{option} must be a dict from inputs to shapes, not {given!r}")
    for name, shape in given.items():
        if not isinstance(shape, Iterable) or not all(map(_is_size, shape)):
            raise EqsatError(f"{option}: the shape of {name!r} must be sizes from 0 up, not {shape!r}")
    return {name: tuple(map(int, shape)) for name, shape in given.items()}
