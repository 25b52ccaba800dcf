"""What a user can ask of the ONNX reader."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, TypeAlias

from lowering.errors import EqsatError

FOLD_LIMIT = 1 << 16
Shapes: TypeAlias = Mapping[str, Sequence[int]]


@dataclass(frozen=True, kw_only=True)
class OnnxOptions:
    typical_shape: Annotated[Shapes, "ONNX: the usual shapes of inputs, for costs and checks only."] = field(
        default_factory=dict
    )
    fix_shape: Annotated[Shapes, "ONNX: specialise the model to these shapes of inputs."] = field(
        default_factory=dict
    )
    outputs: Annotated[
        Sequence[str] | None, "ONNX: compute these values in place of the model's outputs."
    ] = None
    opset: Annotated[int | None, "ONNX: raise the opset to this one."] = None
    freeze_initializers: Annotated[bool, "ONNX: make initializers that are also inputs constant."] = False
    keep_functions: Annotated[bool, "ONNX: do not inline the model's own functions."] = False
    independent_dims: Annotated[bool, "ONNX: input axes that have one name may differ in size."] = False
    fold_limit: Annotated[int, "ONNX: the bytes by which folding may grow a constant."] = FOLD_LIMIT
    custom_op_library: Annotated[
        str | Path | None, "ONNX: a library that the runtime needs to run the model."
    ] = None
    contrib_ops: Annotated[
        bool, "ONNX: the result may use com.microsoft operators, if the target has them."
    ] = False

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
