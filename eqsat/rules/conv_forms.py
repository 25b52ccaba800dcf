"""Other ways to compute a convolution, for runtimes whose kernels are fast only at some shapes."""

from __future__ import annotations

import numpy as np

from eqsat.rules.arithmetic import require_regroupable
from eqsat.rules.examples import Weights, example
from eqsat.rules.guards import NOT_FINITE, constant
from eqsat.rules.language import present, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.expr import Expr, var
from lowering.ops.movement import END
from lowering.ops.reshapes import reshaped

FEW_OUTPUTS = 8  # channels that leave vector registers idle
_ENOUGH_OUTPUTS = 32  # channels that fill them
_MAX_PARTS = 8  # each part of a sum is a pass over the result


def require_plain_conv(conv: Term) -> None:
    """Channels first, with constant weights, in a dtype whose sums may be regrouped."""
    x, w = conv.operands
    require_regroupable(conv)
    require(w.is_constant and x.dtype == w.dtype == conv.dtype, "the weights are not constant, in its dtype")
    plain = all(conv.attrs[name] == letters for name, letters in conv.op.layout_attributes.items())
    require(plain and not conv.attrs["out_layout"], "the channels are not first")
    require(0 not in (*x.shape, *w.shape, *conv.shape), "an axis is empty")


@rule(
    "conv1d(x, w := const())",
    exact=False,
    examples=[
        example(lambda x, w: ops.conv1d(x, w, 2, (3, 1), 2, 2), (2, 4, 11), Weights(6, 2, 3)),
        example(lambda x, w: ops.conv1d(x, w, groups=3), (1, 3, 5), Weights(3, 1, 2)),
    ],
)
def conv1d_as_conv2d(root: Term, x: Term, w: Term) -> Expr:
    """A 1-D convolution is a 2-D one of height 1, for which runtimes have their best kernels."""
    require_plain_conv(root)
    (stride,), (dilation,), (before, after) = (
        root.attrs[name] for name in ("strides", "dilation", "padding")
    )
    flat = ops.conv2d(
        ops.expand_dims(x, 2), ops.expand_dims(w, 2), (1, stride), (0, before, 0, after), (1, dilation),
        root.attrs["groups"],
    )  # fmt: skip
    return ops.squeeze(flat, 2)


def _outputs(conv: Term) -> int:
    require_plain_conv(conv)
    outputs = dims.fixed(conv.shape[1])
    require(conv.attrs["groups"] == 1, "it has groups")
    require(conv.operands[1].range.finite, "a weight is not finite")
    return outputs


@rule(
    "conv2d(x, w := const())",
    exact=False,
    examples=[
        example(lambda x, w: ops.conv2d(x, w, padding=(2, 1, 0, 3)), (2, 3, 6, 7), Weights(2, 3, 3, 2)),
        example(lambda x, w: ops.conv2d(x, w, (1, 2), (0, 3, 0, 2)), (1, 1, 1, 41), Weights(1, 1, 1, 16)),
        example(lambda x, w: ops.conv2d(x, w, (2, 1), 1, (2, 3)), (1, 2, 10, 9), Weights(3, 2, 4, 2)),
    ],
)
def split_window(root: Term, x: Term, w: Term) -> Expr:
    """A convolution with few output channels can compute parts of its window as channels, and sum them."""
    outputs, attrs = _outputs(root), root.attrs
    splits = [
        (parts, -axis)
        for axis, taps in enumerate(attrs["kernel_size"])
        for parts in range(2, min(_MAX_PARTS, _ENOUGH_OUTPUTS // outputs) + 1)
        if taps % parts == 0 and taps // parts * attrs["dilation"][axis] % attrs["strides"][axis] == 0
    ]
    parts, axis = present(
        max(splits, default=None), "the window has no equal parts at multiples of the stride"
    )
    axis = abs(axis)
    weights = np.concatenate(np.split(w.array(), parts, 2 + axis))
    step = weights.shape[2 + axis] * attrs["dilation"][axis] // attrs["strides"][axis]
    wide = root.rebuilt(x, constant(weights, root.dtype), channels=None, kernel_size=None)

    def part(i: int) -> Expr:
        end = (i + 1 - parts) * step or END
        return ops.strided_slice(wide, [i * outputs, i * step], [(i + 1) * outputs, end], axes=[1, 2 + axis])

    return sum(map(part, range(1, parts)), part(0))


@rule(
    "conv2d(x, w := const())",
    exact=False,
    examples=[
        example(
            lambda x, w, strides=strides: ops.conv2d(ops.cast(x, "float32"), w, strides, (1, 4, 0, 2)),
            var("bytes", (2, 2, 4, 53), "int8"),
            Weights(5, 2, 2, 9),
        )
        for strides in ((1, 1), (2, 2))
    ],
)
def pack_columns(root: Term, x: Term, w: Term) -> Expr:
    """A convolution with few output channels can compute adjacent columns as further channels."""
    outputs, attrs = _outputs(root), root.attrs
    require(x.range.finite, NOT_FINITE)
    require(attrs["dilation"][1] == 1 and dims.is_static(root.shape[2:]), "dilated, or of a symbolic size")
    height, width = (dims.fixed(dim) for dim in root.shape[2:])
    taps, stride = attrs["kernel_size"][1], attrs["strides"][1]
    # The zeros add at most as much work again, unless they only fill a first block of channels.
    count = min(max(FEW_OUTPUTS // outputs, taps // stride), _ENOUGH_OUTPUTS // outputs, width)
    require(count > 1 and taps > 1, "the window is too narrow")
    margins = (((0, 0),) * 3 + ((i * stride, (count - 1 - i) * stride),) for i in range(count))
    weights = np.stack([np.pad(w.array(), margin) for margin in margins], 1)
    spare = -width % count
    top, left, bottom, right = attrs["padding"]
    packed = root.rebuilt(
        x, constant(weights.reshape(outputs * count, *weights.shape[2:]), root.dtype), channels=None,
        kernel_size=None, strides=(attrs["strides"][0], stride * count),
        padding=(top, left, bottom, right + spare * stride),
    )  # fmt: skip
    columns = ops.transpose(
        ops.reshape(packed, (0, outputs, count, height, (width + spare) // count)), (0, 1, 3, 4, 2)
    )
    whole = reshaped(columns, (root.shape[0], outputs, height, width + spare))
    return ops.strided_slice(whole, [0], [width], axes=[3]) if spare else whole


@rule(
    "conv2d(joined := concatenate(), w := const())",
    exact=False,
    examples=[
        example(
            lambda a, b, w: ops.conv2d(ops.concatenate([a, b], 1), w, padding=1),
            (1, 1, 4, 5), (1, 3, 4, 5), Weights(2, 4, 3, 3),
        )
    ],
)  # fmt: skip
def split_conv_of_concatenate(root: Term, joined: Term, w: Term) -> Expr:
    """A convolution of joined channels is the sum of one for each part, which needs no join."""
    require_plain_conv(root)
    require(root.attrs["groups"] == 1, "it has groups")
    parts = joined.operands
    require(joined.attrs["axis"] == 1, "it is no join of channels")
    require(all(isinstance(x.shape[1], int) and x.shape[1] for x in parts), "a part's channels are not fixed")
    edges = np.cumsum([x.shape[1] for x in parts])[:-1]
    first, *rest = (
        root.rebuilt(x, constant(weights, root.dtype))
        for x, weights in zip(parts, np.split(w.array(), edges, 1), strict=True)
    )
    return sum(rest, first)
