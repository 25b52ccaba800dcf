"""Winograd's F(4, 3) down the rows of an image: six products for four results, where a window of 3 takes twelve."""

from __future__ import annotations

import numpy as np
from numpy.polynomial import polynomial

from eqsat.rules.arithmetic import MODEST_SHIFT
from eqsat.rules.conv_parts import finite, kernel_of, require_finite, with_kernel
from eqsat.rules.examples import Weights, example
from eqsat.rules.guards import constant
from eqsat.rules.language import require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ops.reshapes import reshaped

TILE, TAPS = 4, 3
_POINTS = np.array([0, 0.625, -0.625, 1.5, -1.5])  # and infinity; 1 and 2 would give twice the error


def _powers(count: int) -> Array:
    """A polynomial's values at the points, from its coefficients."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


_VANISHING = [polynomial.polyfromroots(np.delete(_POINTS, i)) for i in range(len(_POINTS))]
_OF_DATA = [*(np.append(each, 0) for each in _VANISHING), polynomial.polyfromroots(_POINTS)]
_OF_KERNEL = _powers(TAPS) / np.array([*map(polynomial.polyval, _POINTS, _VANISHING), 1])[:, None]
_OF_PRODUCTS = _powers(TILE).T


def _transformed_kernel(kernel: Array, point: int) -> Array:
    return np.asarray(_OF_KERNEL[point : point + 1] @ kernel)


def _transformed_data(x: Term, point: int, top: int, tiles: int) -> Expr:
    """One row for each tile, by a depthwise convolution that leaves out the taps that are 0."""
    taps, channels = _OF_DATA[point], dims.fixed(x.shape[1])
    used = np.flatnonzero(taps)
    first, last = min(int(used[0]), top), int(used[-1])
    step = int(np.gcd.reduce(used - first))
    kernel = np.tile(taps[first : last + 1 : step, None], (channels, 1, 1, 1))
    below = max((tiles - 1) * TILE + last + 1 - top - dims.fixed(x.shape[2]), 0)
    rows = ops.conv2d(
        x, constant(kernel, x.dtype), (TILE, 1), (top - first, 0, below, 0), (step, 1), channels
    )
    return rows if rows.shape[2] == tiles else ops.strided_slice(rows, [0], [tiles], axes=[2])


@rule(
    "conv2d(x, const())",
    exact=False,
    examples=[
        example(lambda x, w: ops.conv2d(x, w, padding=1), finite("x", 2, 3, 7, 4), Weights(2, 3, 3, 3)),
        example(
            lambda x, w: ops.conv2d(x, w, (1, 2), (0, 1, 2, 0), groups=2),
            finite("x", 1, 4, 8, 5),
            Weights(2, 2, 3, 2),
        ),
    ],
)
def winograd_rows(root: Term, x: Term) -> Expr:
    """A window three rows high takes half the multiplications on tiles of four rows, in a transformed basis."""
    kernel, attrs = kernel_of(root), root.attrs
    outputs, inputs, rows, columns = kernel.shape
    require(
        (rows, attrs["strides"][0], attrs["dilation"][0]) == (TAPS, 1, 1),
        "the window is not three adjacent rows",
    )
    require(isinstance(root.shape[2], int), "the height is symbolic")
    require_finite(x)
    # A result's rounding error follows the largest of the six rows of its tile, though it reads only three.
    modest = x.range.magnitude * kernel.magnitude <= MODEST_SHIFT
    require(modest or root.graph.context.assume_finite, "large terms could cancel")
    batch, _, height, width = root.shape
    top, left, _, right = attrs["padding"]
    tiles = -(-dims.fixed(height) // TILE)
    products = [
        with_kernel(
            root, _transformed_data(x, point, top, tiles),
            kernel.then(_transformed_kernel, (outputs, inputs, 1, columns), point, gain=np.abs(row).sum()),
            padding=(0, left, 0, right),
        )
        for point, row in enumerate(_OF_KERNEL)
    ]  # fmt: skip
    stacked = reshaped(ops.concatenate(products, 1), (batch, len(products), outputs * tiles * width))
    phases = reshaped(
        ops.matmul(constant(_OF_PRODUCTS, root.dtype), stacked), (batch, TILE, outputs * tiles, width)
    )
    whole = reshaped(ops.transpose(phases, (0, 2, 1, 3)), (batch, outputs, tiles * TILE, width))
    return whole if whole.shape == root.shape else ops.strided_slice(whole, [0], [height], axes=[2])
