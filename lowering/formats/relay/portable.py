"""Spellings that TVM 0.15 can parse, for text that is saved. `syntax` has the shorter ones that people read.

What TVM's parser has no word for follows in a comment, `? /* name=batch */`, which the reader takes in its place.
"""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np

from lowering import ops
from lowering.errors import EqsatError
from lowering.formats.relay import syntax
from lowering.ir.dims import Dim
from lowering.ir.dtypes import Array
from lowering.ir.operator import Operator
from lowering.ir.types import TensorType, Type

_KEYWORDS = "|".join(sorted(syntax.KEYWORDS))
_NAME = re.compile(rf"(?!inff|(?:{_KEYWORDS})\Z)[A-Za-z_]\w*", re.ASCII)
_LARGEST_INTEGER = 2**63 - 1  # the digits are read before the sign
_LARGEST_FLOAT32 = float(np.finfo("float32").max)

# Attributes for which TVM has no default, or another than ours.
ALWAYS_WRITTEN: dict[Operator, tuple[str, ...]] = {
    ops.strided_slice: ("strides", "axes"),
    ops.upsampling: ("scale_h", "scale_w"),
    **dict.fromkeys((ops.transpose, ops.slice_like), ("axes",)),
    **dict.fromkeys((ops.repeat, ops.reverse), ("axis",)),
    **dict.fromkeys((ops.zeros, ops.ones, ops.shape_of, ops.ndarray_size), ("dtype",)),
    **dict.fromkeys((ops.dense, ops.matmul, ops.qnn_dense), ("units",)),
    **dict.fromkeys((ops.quantize, ops.dequantize, ops.requantize), ("out_dtype",)),
}


def spell_names(sigil: str, names: Iterable[str]) -> dict[str, str]:
    spelled = {name: sigil + syntax.spell_name(name) for name in names}
    taken = set(spelled)
    for name in spelled:
        if not _NAME.fullmatch(name):
            plain = re.sub(r"\W", "_", name, flags=re.ASCII)
            while plain in taken or not _NAME.fullmatch(plain):
                plain = f"v{plain}"
            taken.add(plain)
            spelled[name] = f"{sigil}{plain} /* name={spelled[name]} */"
    return spelled


def spell_type(type: Type) -> str:
    return syntax.spell_type(type, _spell_tensor)


def _spell_tensor(type: TensorType) -> str:
    if not type.shape and type.dtype != "bfloat16":  # alone, TVM takes that for the name of a type definition
        return type.dtype
    return f"Tensor[({', '.join(map(_spell_dimension, type.shape))}), {type.dtype}]"


def _spell_dimension(dim: Dim) -> str:
    text = syntax.spell_dimension(dim)
    return text if isinstance(dim, int) or text == "?" else f"? /* name={text} */"


def spell_scalar(array: Array) -> str | None:
    """None for a value that must go into the metadata."""
    value, dtype = array.item(), array.dtype.name
    if dtype == "float32" and abs(value) == _LARGEST_FLOAT32:
        return f"{value!r}f"  # its shortest digits lie beyond it
    only_in_float32 = math.isinf(value) and dtype != "float32"
    if only_in_float32 or _is_subnormal(value) or (dtype == "int64" and value < -_LARGEST_INTEGER):
        return None
    return syntax.spell_scalar(array)


def spell_attribute(op: Operator, name: str, value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(spell_attribute(op, name, item) for item in value)}]"
    too_wide = isinstance(value, int) and abs(value) > _LARGEST_INTEGER
    if too_wide and "number" in op.attributes[name].expected:
        return f"{value}f"
    if too_wide and op is ops.strided_slice:
        return str(_LARGEST_INTEGER if value > 0 else -_LARGEST_INTEGER)  # as far past the end of any axis
    if too_wide or value != value:
        raise EqsatError(f"{op.name} has {value} in its {name}, which Relay text cannot spell")
    if not isinstance(value, float):
        return syntax.spell_value(value)
    if _is_subnormal(value):
        return f"{Decimal(value):e}f"  # with every digit: C++ calls a rounded one out of range
    return syntax.spell_value(value) + ("64" if _LARGEST_FLOAT32 < abs(value) < math.inf else "")


def _is_subnormal(value: float) -> bool:
    return 0 < abs(value) < sys.float_info.min
