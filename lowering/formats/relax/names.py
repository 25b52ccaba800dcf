"""The operators that Relax and eqsat share, with the attributes that carry over.

Those that differ by more than their names are functions in `reader_forms` and `writer_forms`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class Row(NamedTuple):
    relax: str  # without the prefix "relax."
    ours: str
    attributes: Mapping[str, str]  # Relax's name for each -> ours


def _row(relax: str, ours: str = "", same: str = "", **renamed: str) -> Row:
    return Row(relax, ours or relax, {name: name for name in same.split()} | renamed)


# `round` is missing because Relax sends a tie to the even neighbour, and eqsat away from zero.
_PLAIN = """add subtract multiply divide floor_divide mod floor_mod power maximum minimum left_shift
right_shift bitwise_and bitwise_or bitwise_xor bitwise_not logical_and logical_or logical_xor logical_not
equal not_equal less less_equal greater greater_equal isnan isinf isfinite negative abs sign floor ceil trunc
sqrt rsqrt exp log sigmoid tanh erf sin cos tan atan where zeros_like ones_like full_like nn.relu
nn.batch_flatten"""
_CONV = "strides padding dilation groups data_layout kernel_layout out_layout out_dtype"
_POOL = "pool_size strides padding dilation ceil_mode layout out_layout"

ROWS = (
    *map(_row, _PLAIN.split()),
    *(_row(name, same="axis keepdims") for name in ("sum", "mean", "prod", "max", "min")),
    *(_row(name, same="axis") for name in ("squeeze", "stack", "nn.prelu", "nn.softmax", "nn.log_softmax")),
    *(_row(f"nn.conv{n}d", same=_CONV) for n in "123"),
    *(_row(f"nn.conv{n}d_transpose", same=f"{_CONV} output_padding") for n in "123"),
    *(_row(f"nn.max_pool{n}d", same=_POOL) for n in "123"),
    *(_row(f"nn.avg_pool{n}d", same=f"{_POOL} count_include_pad") for n in "123"),
    *(_row(f"nn.adaptive_avg_pool{n}d", same="output_size layout out_layout") for n in "123"),
    _row("astype", "cast", "dtype"),
    _row("permute_dims", "transpose", "axes"),
    _row("concat", "concatenate", "axis"),
    _row("einsum", subscripts="equation"),
    _row("split", same="indices_or_sections axis"),
    _row("take", same="axis mode"),
    _row("repeat", same="repeats axis"),
    _row("tile", repeats="reps"),
    _row("flip", "reverse", "axis"),
    _row("nn.leakyrelu", "nn.leaky_relu", "alpha"),
    _row("nn.batch_norm", same="axis epsilon center scale momentum training"),
    _row("nn.dropout", same="rate"),
)
BY_RELAX_NAME = {row.relax: row for row in ROWS}
BY_OUR_NAME = {row.ours: row for row in ROWS}

RESIZE_ATTRIBUTES = (
    "roi", "layout", "method", "coordinate_transformation_mode", "rounding_method", "cubic_alpha",
    "cubic_exclude", "extrapolation_value", "out_dtype",
)  # fmt: skip
