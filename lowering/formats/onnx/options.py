"""What a user can ask of the ONNX reader."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

FOLD_LIMIT = 1 << 16


@dataclass(frozen=True)
class OnnxOptions:
    typical_shape: Mapping[str, Sequence[int]] = field(default_factory=dict)  # for costs and checks only
    fix_shape: Mapping[str, Sequence[int]] = field(default_factory=dict)  # specialises the model
    outputs: Sequence[str] | None = None  # the values to compute, in place of the model's outputs
    opset: int | None = None  # at least the model's own
    freeze_initializers: bool = False  # an initializer that is also an input becomes a constant
    fold_limit: int = FOLD_LIMIT  # bytes by which folding may grow a constant
    custom_op_library: str | Path | None = None  # loaded into ONNX Runtime to run the model
