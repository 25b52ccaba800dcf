"""Pools, gates, resizes and patches in the forms for which a runtime with a blocked layout has fast kernels."""

from __future__ import annotations

import math

import numpy as np

from eqsat.rules.arithmetic import require_regroupable
from eqsat.rules.axes import shaped
from eqsat.rules.conv_parts import CONV, has_channels_first, kernel_of, require_pointwise
from eqsat.rules.examples import Bounded, Weights, example
from eqsat.rules.guards import constant, require_finite
from eqsat.rules.language import present, require, rule
from eqsat.rules.linear_paths import filter_of, is_linear_average
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ops.reshapes import reshaped
from lowering.ops.resizing import Taps, taps_of

_IMAGE = (2, 3, 4, 6)
_SMALL_MATRIX, _LARGEST_MATRIX = 1 << 12, 1 << 20  # elements
_LEAST_BAND = 8  # rows
_GATHER = 16  # multiply-adds that take as long as copying an element


@rule("mean(x)", exact=False, examples=[example(lambda x: ops.mean(x, [2, 3]), _IMAGE)])
def mean_as_global_pool(root: Term, x: Term) -> Expr:
    """The mean of each channel of an image is a global pool, which keeps its neighbours' layout."""
    require_regroupable(root)
    require(x.rank == 4 and root.attrs["axis"] == (2, 3), "it is no mean of an image's positions")
    require(dims.is_static(x.shape[1:]) and 0 not in x.shape, "the image may be empty")
    return reshaped(ops.global_avg_pool2d(x), root.shape)


@rule("avg_pool2d(x)", exact=False, examples=[example(lambda x: ops.avg_pool2d(x, (3, 2), 2), _IMAGE)])
def average_pool_as_depthwise(root: Term, x: Term) -> Expr:
    """An average pool is a depthwise convolution, which takes a shift and an activation into its kernel."""
    require_regroupable(root)
    require(is_linear_average(root) and 0 not in root.shape, "its windows have different divisors")
    return filter_of(root).on(x)


@rule("multiply(x, gate)", exact=True, examples=[example(ops.multiply, _IMAGE, (2, 3, 1, 1))])
def enlarge_gate(root: Term, x: Term, gate: Term) -> Expr:
    """A gate for each channel can be resized to its image, since only a product of equal shapes stays in blocks."""
    fits = root.rank == 4 and x.shape == root.shape != gate.shape == (*x.shape[:2], 1, 1)
    require(fits and root.dtype == "float32", "it is no gate on the channels of a float32 image")
    require(dims.is_static(x.shape[2:]) and 0 not in x.shape, "the image has no fixed size")
    return x * ops.interpolate(
        gate, x.shape[2:], coordinate_transformation_mode="asymmetric", rounding_method="floor"
    )


def _gated(root: Term, x: Expr, gate: Term, copies: int) -> Expr:
    require_pointwise(root)
    require(root.attrs["groups"] == 1 == root.shape[0], "it has groups, or several images")
    kernel = kernel_of(root)
    outputs, inputs, *window = kernel.shape
    shape = (outputs, inputs * copies, *window)
    weights = kernel.then(np.tile, shape, (1, copies, *window)).constant(root.dtype)
    require(dims.product(gate.shape) == shape[1], "the gate is not one number a channel")
    require_finite(gate)
    return root.rebuilt(x, weights * reshaped(gate, (1, *shape[1:])))


@rule(
    "conv2d(product := multiply(x, gate), const())",
    exact=False,
    examples=[
        example(lambda x, g, w: ops.conv2d(x * g, w), (1, 3, 4, 5), Bounded(1, 3, 1, 1), Weights(2, 3, 1, 1))
    ],
)
def gate_into_weights(root: Term, product: Term, x: Term, gate: Term) -> Expr:
    """For a single image, a gate for each channel can scale the weights that come after it."""
    require(
        x.shape == product.shape and gate.shape == (*x.shape[:2], 1, 1),
        "the gate is not one number a channel",
    )
    return _gated(root, x, gate, 1)


@rule(
    "conv2d(total := sum(product := multiply(view := reshape(x), gate)), const())",
    exact=False,
    examples=[
        example(
            lambda x, g, w: ops.conv2d(ops.sum_(ops.reshape(x, (1, 2, 3, 4, 5)) * g, [1]), w),
            (1, 6, 4, 5), Bounded(1, 2, 3, 1, 1), Weights(2, 3, 1, 1),
        )
    ],
)  # fmt: skip
def split_attention_into_weights(
    root: Term, total: Term, product: Term, view: Term, x: Term, gate: Term
) -> Expr:
    """Gates of groups of channels that are then summed can scale a copy of the weights for each group."""
    require(total.attrs["axis"] == (1,) and view.rank == 5 and x.rank == 4, "it sums no groups of channels")
    keeps = view.shape == product.shape and (x.shape[0], *x.shape[2:]) == (view.shape[0], *view.shape[3:])
    require(keeps and gate.shape == (*view.shape[:3], 1, 1), "the gate is not one number a channel")
    return _gated(root, x, gate, dims.fixed(view.shape[1]))


def _matrix(taps: Taps, before: int) -> Array:
    matrix = np.zeros((len(taps[0][0]), before))
    for index, weight in taps:
        np.add.at(matrix, (np.arange(len(index)), index), 1 if weight is None else weight)
    return matrix


def _bands(matrix: Array, height: int) -> tuple[Array, Array]:
    """For each band of so many rows, the neighbouring columns outside which it is 0, and its entries there."""
    bands = matrix.reshape(-1, height, matrix.shape[1])
    used = np.asarray(bands.any(1))
    first, end = used.argmax(1), used.shape[1] - used[:, ::-1].argmax(1)
    width = np.max(end - first)
    columns = np.minimum(first, used.shape[1] - width)[:, None] + np.arange(width)
    return columns, np.take_along_axis(bands, columns[:, None], 2)


def _resize_matrices(root: Term, x: Term) -> list[Array]:
    """Down the columns and along the rows, as (after, before)."""
    require_regroupable(root)
    crops = root.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    require(has_channels_first(root) and not crops and x.rank == 4, "it is no plain resize of an image")
    sizes = [dims.fixed(extent) for extent in (*x.shape[2:], *root.shape[2:])]
    largest = max(sizes[0] * sizes[2], sizes[1] * sizes[3])
    require(0 < min(sizes) <= largest <= _LARGEST_MATRIX, "a matrix would be huge")
    require_finite(x)
    return list(map(_matrix, taps_of(root), sizes))


def _factor(root: Term, matrix: Array, axis: int) -> Expr:
    """A large one is the resized identity, which a runtime can compute as it loads if the file has no room for it."""
    if matrix.size <= _SMALL_MATRIX or root.op is not ops.interpolate:
        return constant(matrix.T if axis else matrix, root.dtype)
    count = matrix.shape[1]
    name, same = ("scale", 1.0) if root.attrs["scale"] else ("size", count)
    extents = [root.attrs[name][axis] if i == axis else same for i in range(2)]
    return root.rebuilt(constant(np.eye(count)[None, None], root.dtype), **{name: extents})


@rule(
    "resamples(x)",
    exact=False,
    examples=[
        example(lambda x: ops.interpolate(x, (9, 7), method="linear"), Bounded(2, 2, 3, 4)),
        example(lambda x: ops.interpolate(x, (3, 130), method="cubic"), Bounded(1, 1, 2, 33)),
    ],
)
def resize_as_products(root: Term, x: Term) -> Expr:
    """A resize is one matrix product down the columns of an image and one along its rows."""
    down, across = _resize_matrices(root, x)
    return ops.matmul(ops.matmul(_factor(root, down, 0), x), _factor(root, across, 1))


@rule(
    "resamples(x)",
    exact=False,
    examples=[example(lambda x: ops.interpolate(x, (32, 3), method="linear"), Bounded(1, 2, 9, 2))],
)
def resize_in_bands(root: Term, x: Term) -> Expr:
    """A tall image can be resized in bands, each of which reads only a few rows."""
    down, across = _resize_matrices(root, x)
    after = len(down)
    options = (_bands(down, height) for height in range(_LEAST_BAND, after // 2 + 1) if after % height == 0)
    best = min(options, key=lambda each: after * each[0].shape[1] + _GATHER * each[0].size, default=None)
    read, weights = present(best, "the rows make no equal bands")
    rows = ops.take(ops.matmul(x, _factor(root, across, 1)), constant(read, "int64"), 2, mode="fast")
    return reshaped(ops.matmul(constant(weights, x.dtype), rows), root.shape)


@rule(
    "depth_to_space(x)",
    exact=True,
    examples=[
        example(lambda x, mode=mode: ops.depth_to_space(x, 2, mode=mode), (2, 12, 2, 3))
        for mode in ("DCR", "CRD")
    ],
)
def interleave_by_transposes(root: Term, x: Term) -> Expr:
    """Interleaving columns and then rows takes two transposes of one axis each, which have fast kernels."""
    require(
        root.attrs["layout"] == "NCHW" and 0 not in x.shape, "the channels are not first, or an axis is empty"
    )
    count, (batch, channels, _, width), height = root.attrs["block_size"], root.shape, x.shape[2]
    outer, rows = (batch * channels, height) if root.attrs["mode"] == "CRD" else (batch, channels * height)
    columns = ops.transpose(shaped(x, (outer * count, count, rows * x.shape[3]), root), (0, 2, 1))
    return shaped(
        ops.transpose(shaped(columns, (outer, count, rows, width), root), (0, 2, 1, 3)), root.shape, root
    )


def _as_columns(kernel: Array) -> Array:
    return kernel.reshape(len(kernel), -1).T


@rule(
    f"{CONV}(x, const())",
    exact=False,
    examples=[
        example(lambda x, w: ops.conv3d(x, w, (2, 3, 2)), (2, 3, 2, 3, 2), Weights(4, 3, 2, 3, 2)),
        example(lambda x, w: ops.conv2d(x, w, (2, 3)), (2, 3, 4, 6), Weights(4, 3, 2, 3)),
    ],
)
def patches_as_product(root: Term, x: Term) -> Expr:
    """A convolution whose windows tile its data is a matrix product, with a row for each window."""
    kernel, attrs, count = kernel_of(root), root.attrs, root.rank - 2
    window, grid = attrs["kernel_size"], root.shape[2:]
    require(attrs["groups"] == 1 and not any(attrs["padding"]), "it has groups or padding")
    axes = list(zip(grid, window, attrs["strides"], attrs["dilation"], strict=True))
    adjacent = all((n == 1 or stride == size) and (size == 1 or step == 1) for n, size, stride, step in axes)
    require(
        adjacent and x.shape[2:] == tuple(n * size for n, size, *_ in axes),
        "the windows do not tile the data",
    )
    depth, (batch, outputs) = math.prod(kernel.shape[1:]), root.shape[:2]
    weights = kernel.then(_as_columns, (depth, kernel.shape[0])).constant(root.dtype)
    if set(grid) == {1}:
        return reshaped(ops.matmul(reshaped(x, (batch, depth)), weights), root.shape)
    tiled = reshaped(x, (*x.shape[:2], *(dim for n, size, *_ in axes for dim in (n, size))))
    rows = ops.transpose(tiled, (0, *range(2, 2 + 2 * count, 2), *range(1, 2 + 2 * count, 2)))
    product = ops.matmul(reshaped(rows, (batch, dims.product(grid), depth)), weights)
    return reshaped(ops.transpose(product, (0, 2, 1)), (batch, outputs, *grid))
