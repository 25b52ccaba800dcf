"""What ONNX Runtime's kernels take on one core. `eqsat calibrate` measures the rates."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from lowering.errors import EqsatError, suggestion


@dataclass(frozen=True)
class Rates:
    """Nanoseconds, for float32. The defaults are fixed, so that results are the same everywhere: an AVX2 core's."""

    block: int = 8  # channels in a block of the NCHWc layout; 1 where ONNX Runtime has no such layout
    launch: float = 450.0  # for each node
    stream: float = 0.2  # for each element of a simple elementwise operator or a copy
    span: float = 15.0  # for each run of elements over which no operand starts or stops being broadcast
    reorder: float = 0.2  # for each element that enters or leaves the blocked layout
    curve: float = 0.38  # for each element of a sigmoid, tanh, exp or square root
    library: float = 2.3  # for each element of a function that is not vectorised, such as log
    shuffle: float = 0.85  # for each element of a transpose that moves one axis
    strided: float = 2.5  # for each element of a reduction that has no fast kernel
    product: float = 0.023  # for each multiply-add of a matrix product
    unfold: float = 0.25  # for each element of the matrix that a plain convolution copies its windows into
    blocked: float = 0.015  # for each multiply-add of a blocked convolution
    blocked_load: float = 0.24  # for each element that it loads, once for up to four blocks of filters
    depthwise: float = 0.033  # for each multiply-add of a blocked depthwise convolution
    threads: int = 1  # the user's choice, and so the one field that is in no profile

    def section(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "threads"}

    @staticmethod
    def of(section: Mapping[str, Any] | None, threads: int = 1) -> Rates:
        names = list(Rates().section())
        for name, value in (section or {}).items():
            if name not in names:
                raise EqsatError(f"profile: onnxruntime has no entry {name!r}{suggestion(name, names)}")
            if type(value) not in (int, float) or not 0 < value < math.inf:
                raise EqsatError(f"profile: onnxruntime's {name} must be a number above 0, not {value!r}")
            if name == "block" and not isinstance(value, int):
                raise EqsatError(f"profile: onnxruntime's block must be a whole number, not {value!r}")
        return Rates(**(section or {}), threads=threads)
