"""Explicit padding that a convolution, a pool or another pad can do itself."""

from __future__ import annotations

from eqsat.rules.examples import example
from eqsat.rules.guards import computed, has_positions
from eqsat.rules.language import Example, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims, ranges
from lowering.ir.dtypes import Number
from lowering.ir.expr import Expr
from lowering.ops.common import layout_of
from lowering.ops.pooling import lowest


def _joint_padding(root: Term, padded: Term, fill: Number) -> list[int]:
    """The operator's padding with the pad's added, if the pad is what the operator would pad with."""
    require(padded.attrs["pad_mode"] == "constant", "the padding is not constant")
    written = ranges.range_of(computed(ops.cast(padded.operands[1], padded.dtype)))
    require(written.only == fill and not written.minus_zero, "the operator pads with another value")
    layout = layout_of(root.attrs, *next(iter(root.op.layout_attributes.items())))
    padding = list(root.attrs["padding"])
    for (before, after), piece in zip(padded.attrs["pad_width"], layout, strict=True):
        require(min(before, after) >= 0, "the pad crops")
        if before or after:
            require(piece.axis >= 2 and piece == (piece.axis, 0), "the pad is not spatial")
            require(
                all(other.axis != piece.axis or other is piece for other in layout), "the axis is blocked"
            )
            padding[piece.axis - 2] += before
            padding[piece.axis - 2 + len(padding) // 2] += after
    return padding


@rule("(conv1d | conv2d | conv3d)(padded := pad(x, const()), w)", exact=True)
def pad_into_conv(root: Term, padded: Term, x: Term, w: Term) -> Expr:
    """A convolution can pad with zeros itself."""
    return root.rebuilt(x, w, padding=_joint_padding(root, padded, 0))


@rule("qnn_conv2d(padded := pad(x, const()), w, zero := const())", exact=True)
def pad_into_quantized_conv(root: Term, padded: Term, x: Term, zero: Term) -> Expr:
    """A quantized convolution can pad with its zero point itself."""
    require(zero.range.only is not None, "the zero point differs by channel")
    return root.rebuilt(x, *root.operands[1:], padding=_joint_padding(root, padded, zero.range.low))


def _pooled(root: Term, padded: Term, x: Term, fill: Number, **attrs: bool) -> Expr:
    padding = _joint_padding(root, padded, fill)
    widened = (dim for dim, widths in zip(x.shape, padded.attrs["pad_width"], strict=True) if any(widths))
    require(not any(map(dims.zeros, widened)) or has_positions(x), "a pool fails on an empty image")
    return root.rebuilt(x, padding=padding, **attrs)


@rule("(avg_pool1d | avg_pool2d | avg_pool3d)(padded := pad(x, const()))", exact=True)
def pad_into_average_pool(root: Term, padded: Term, x: Term) -> Expr:
    """An average pool can pad with zeros itself, if it counts them."""
    require(
        root.attrs["count_include_pad"] or not any(root.attrs["padding"]), "its own padding is not counted"
    )
    require(not root.attrs["ceil_mode"], "runtimes disagree on the last window under ceil_mode")
    return _pooled(root, padded, x, 0, count_include_pad=True)


@rule("(max_pool1d | max_pool2d | max_pool3d)(padded := pad(x, const()))", exact=True)
def lowest_pad_into_max_pool(root: Term, padded: Term, x: Term) -> Expr:
    """A max-pool can do the padding itself, if the pad's value is the dtype's lowest."""
    require(not root.attrs["ceil_mode"], "runtimes disagree on the last window under ceil_mode")
    return _pooled(root, padded, x, lowest(root.dtype))


def _twice(mode: str, outer: tuple[int, int]) -> Example:
    return example(lambda x: ops.pad(ops.pad(x, 2, ((1, 2), (0, 0)), mode), 2, (outer, (1, 0)), mode), (3, 2))


@rule(
    "pad(inner := pad(x))",
    exact=True,
    examples=[_twice("constant", (1, 0)), _twice("edge", (2, 1)), _twice("reflect", (0, 0))],
)
def merge_pads(root: Term, inner: Term, x: Term) -> Expr:
    """Two pads of the same kind in a row are one pad."""
    mode, pairs = (
        root.attrs["pad_mode"],
        list(zip(inner.attrs["pad_width"], root.attrs["pad_width"], strict=True)),
    )
    require(mode == inner.attrs["pad_mode"], "the modes differ")
    require(all(min(*first, *then) >= 0 for first, then in pairs), "the pad crops")
    require(mode != "reflect" or not any(any(a) and any(b) for a, b in pairs), "padding is reflected")
    fills = root.operands[1], inner.operands[1]
    if mode == "constant" and not Term.same(*fills):
        known = {
            computed(ops.cast(fill, root.dtype)).tobytes() if fill.is_constant else fill for fill in fills
        }
        require(len(known) == 1, "the fills differ")
    return root.rebuilt(x, fills[0], pad_width=[(a[0] + b[0], a[1] + b[1]) for a, b in pairs])
