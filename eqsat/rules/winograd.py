"""Winograd's F(4, 3) down the rows of an image: six products for four results, where a window of 3 takes twelve."""

from __future__ import annotations

import numpy as np
from numpy.polynomial import polynomial

from eqsat.rules.arithmetic import MODEST_SHIFT, require_regroupable
from eqsat.rules.axes import shaped
from eqsat.rules.conv_parts import has_channels_first
from eqsat.rules.examples import Bounded, Weights, example
from eqsat.rules.guards import constant, require_finite
from eqsat.rules.language import require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr

TILE, TAPS = 4, 3
_POINTS = np.array([0, 0.625, -0.625, 1.5, -1.5])  # and infinity; 1 and 2 would give twice the error


def _powers(count: int) -> Array:
    """A polynomial's values at the points, from its coefficients."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


_VANISHING = [polynomial.polyfromroots(np.delete(_POINTS, i)) for i in range(len(_POINTS))]
_OF_DATA = [*(np.append(each, 0) for each in _VANISHING), polynomial.polyfromroots(_POINTS)]
_OF_KERNEL = _powers(TAPS) / np.array([*map(polynomial.polyval, _POINTS, _VANISHING), 1])[:, None]
_OF_PRODUCTS = _powers(TILE).T


def _transformed_data(x: Term, point: int, top: int, growth: int, dilation: int) -> Expr:
    """One row for each tile, by a depthwise convolution that leaves out the taps that are 0.

    The result of the whole convolution has `growth` more rows than its data.
    """
    taps, channels = _OF_DATA[point], dims.fixed(x.shape[1])
    used = np.flatnonzero(taps)
    first, last = min(int(used[0]), top // dilation), int(used[-1])
    step = int(np.gcd.reduce(used - first))
    kernel = constant(np.tile(taps[first : last + 1 : step, None], (channels, 1, 1, 1)), x.dtype)
    padding = (top - first * dilation, 0, last * dilation + growth - top, 0)
    return ops.conv2d(x, kernel, (TILE * dilation, 1), padding, (step * dilation, 1), channels)


@rule(
    "conv2d(x, w)",
    exact=False,
    examples=[
        example(lambda x, w: ops.conv2d(x, w, padding=1), Bounded(2, 3, 7, 4), Weights(2, 3, 3, 3)),
        example(
            lambda x, w: ops.conv2d(x, w, (1, 2), (1, 1, 2, 0), (2, 1), groups=2),
            Bounded(1, 4, 9, 3),
            Weights(2, 2, 3, 2),
        ),
    ],
)
def winograd_rows(root: Term, x: Term, w: Term) -> Expr:
    """In Winograd's form, a convolution with a window three rows high takes half the multiplications."""
    require_regroupable(root)
    require(has_channels_first(root) and x.dtype == w.dtype == root.dtype, "the channels are not first")
    require(0 not in (*x.shape, *root.shape) and isinstance(x.shape[1], int), "an axis is empty")
    attrs, outputs, rows = root.attrs, root.shape[1], w.shape[2]
    (top, left, _, right), dilation = attrs["padding"], attrs["dilation"][0]
    require((rows, attrs["strides"][0]) == (TAPS, 1), "the window is not three rows at a stride of 1")
    require(top >= dilation - 1, "a dilated window has too little padding")
    require_finite(x, w)
    # A result's rounding error follows the largest of the six rows of its tile, though it reads only three.
    modest = x.range.magnitude * w.range.magnitude <= MODEST_SHIFT
    require(modest or root.graph.context.assume_finite, "large terms could cancel")
    batch, _, height, width = root.shape
    growth = dims.fixed(height - x.shape[2])
    # Under a dilation, the rows at each offset are an image of their own.
    products = [
        root.rebuilt(
            _transformed_data(x, point, top - offset, growth, dilation), ops.matmul(constant(row[None], w.dtype), w),
            kernel_size=None, padding=(0, left, 0, right), dilation=(1, attrs["dilation"][1]),
        )
        for point, row in enumerate(_OF_KERNEL)
        for offset in range(dilation)
    ]  # fmt: skip
    tiles, tile = products[0].shape[2], TILE * dilation
    stacked = shaped(
        ops.concatenate(products, 1), (batch, len(_OF_KERNEL), dilation * outputs * tiles * width), root
    )
    phases = shaped(
        ops.matmul(constant(_OF_PRODUCTS, root.dtype), stacked), (batch, tile, outputs * tiles, width), root
    )
    whole = shaped(ops.transpose(phases, (0, 2, 1, 3)), (batch, outputs, tiles * tile, width), root)
    if whole.shape == root.shape:
        return whole
    require(isinstance(height, int), "a symbolic height is not known to be whole tiles")
    return ops.strided_slice(whole, [0], [height], axes=[2])
