"""Enlarging by a whole factor as a convolution for each *phase*: the pixels at one place in every square.

The phases are interleaved by a depth_to_space, which moves on to where few channels are left.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from eqsat.rules.conv_parts import Recipe, has_channels_first, is_per_channel, kernel_of, require_pointwise
from eqsat.rules.examples import Bounded, Weights, example
from eqsat.rules.guards import has_positions, require_finite
from eqsat.rules.language import require, rule
from eqsat.rules.linear_paths import Filter, Window, windows_of
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.dims import Dim
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr, var
from lowering.ops.resizing import copies_elements, taps_of

_LARGEST_FACTOR = 4
# For each tap of a kernel along one axis, the offset in the data that it reads for a phase, if it reads any.
Offsets = tuple[int | None, ...]


def _gathered(kernel: Array, *axes: Offsets) -> Array:
    """The taps that read the same element, summed."""
    for axis, offsets in enumerate(axes, 2):
        read = sorted({offset for offset in offsets if offset is not None})
        sums = [
            np.compress([offset == at for offset in offsets], kernel, axis).sum(axis, np.float64)
            for at in read
        ]
        kernel = np.stack(sums, axis)
    return kernel


def _phase(x: Term, kernel: Recipe, groups: int, axes: Sequence[Offsets], extents: Sequence[Dim]) -> Expr:
    windows, cuts = [], []
    for offsets, old, new in zip(axes, x.shape[2:], extents, strict=True):
        read = sorted({offset for offset in offsets if offset is not None})
        require(read and read[-1] - read[0] < len(read), "a phase reads no run of neighbours")
        before, after = -read[0], dims.fixed(new - old) + read[-1]
        windows.append(Window(len(read), before=max(before, 0), after=max(after, 0)))
        cuts.append((max(-before, 0), min(after, 0)))
    require(not any(map(any, cuts)), "a phase leaves out the edge of the data")
    shape = (*kernel.shape[:2], *(window.size for window in windows))
    gain = np.prod(kernel.shape[2:])
    return Filter(kernel.then(_gathered, shape, *axes, gain=float(gain)), groups, tuple(windows)).on(x)


def _interleaved(phases: Sequence[Expr], factor: int) -> Expr:
    return ops.depth_to_space(ops.concatenate(phases, 1), factor)


def _by_phases(
    root: Term, x: Term, kernel: Recipe, factor: int, offset: Callable[[int, int, Window], int | None]
) -> Expr:
    """`offset` takes a phase, a tap and the root's window along their axis."""
    require(1 < factor <= _LARGEST_FACTOR, "it does not enlarge both axes by one small factor")
    extents = [extent // factor for extent in root.shape[2:]]
    require(tuple(n * factor for n in extents) == root.shape[2:], "the phases differ in size")
    rows, columns = (
        [tuple(offset(phase, tap, window) for tap in range(window.size)) for phase in range(factor)]
        for window in windows_of(root)
    )
    groups = root.attrs["groups"]
    return _interleaved([_phase(x, kernel, groups, axes, extents) for axes in product(rows, columns)], factor)


def _outputs_first(kernel: Array, groups: int) -> Array:
    inputs, outputs, *window = kernel.shape
    return (
        kernel.reshape(groups, inputs // groups, outputs, -1)
        .swapaxes(1, 2)
        .reshape(groups * outputs, -1, *window)
    )


@rule(
    "conv2d_transpose(x, const())",
    exact=False,
    examples=[
        example(lambda x, w: ops.conv2d_transpose(x, w, 2), (2, 3, 4, 5), Weights(3, 2, 2, 2)),
        example(lambda x, w: ops.conv2d_transpose(x, w, 2, 1, groups=2), (1, 4, 3, 5), Weights(4, 3, 4, 4)),
        example(
            lambda x, w: ops.conv2d_transpose(x, w, 2, 1, output_padding=1), (1, 2, 3, 4), Weights(2, 3, 3, 3)
        ),
    ],
)
def transposed_conv_by_phases(root: Term, x: Term) -> Expr:
    """A transposed convolution is several plain ones, whose results are interleaved."""
    kernel, groups, (factor, across) = kernel_of(root), root.attrs["groups"], root.attrs["strides"]
    require(has_positions(x), "the image may be empty")
    inputs, outputs, *window = kernel.shape
    kernel = kernel.then(_outputs_first, (groups * outputs, inputs // groups, *window), groups)

    def offset(phase: int, tap: int, window: Window) -> int | None:
        at, rest = divmod(phase + window.before - tap * window.dilation, factor)
        return None if rest else at

    return _by_phases(root, x, kernel, factor * (factor == across), offset)


def repetitions(resize: Term) -> int:
    """How often a resize repeats each row and each column; 0 if it does anything else."""
    x = resize.operands[0]
    factor = dims.exact_quotient(resize.shape[2], x.shape[2])
    if not (copies_elements(resize.attrs) and has_channels_first(resize) and isinstance(factor, int)):
        return 0
    if resize.shape[2:] != tuple(factor * extent for extent in x.shape[2:]):
        return 0
    sample: Expr = resize
    if not dims.is_static(
        x.shape[2:]
    ):  # with a power of 2, coordinates are exact, and so alike in every square
        if factor & (factor - 1) or resize.attrs.get("coordinate_transformation_mode") == "align_corners":
            return 0
        if not resize.attrs.get("scale"):
            return 0
        sample = resize.rebuilt(var("sample", (1, 1, 3, 3), x.dtype))
    reads = (index for ((index, _),) in taps_of(sample))
    return factor * all(np.array_equal(index, np.arange(len(index)) // factor) for index in reads)


@rule(
    "conv2d(resize := resamples(x), const())",
    exact=False,
    examples=[
        example(
            lambda x, w, k=k: ops.conv2d(ops.upsampling(x, k, k), w, padding=(1, 2)),
            Bounded(2, 3, 4, 3), Weights(2, 3, 3, 5),
        )
        for k in (2, 3)
    ],
)  # fmt: skip
def convolve_before_repeating(root: Term, resize: Term, x: Term) -> Expr:
    """A convolution of repeated pixels is several smaller ones before the resize, interleaved."""
    kernel, factor = kernel_of(root), repetitions(resize)
    require(root.attrs["strides"] == (1, 1), "the convolution has strides")
    fails_on_empty = all(window.reach >= window.before + window.after for window in windows_of(root))
    require(fails_on_empty or has_positions(x), "the image may be empty")
    require_finite(x)
    return _by_phases(
        root,
        x,
        kernel,
        factor,
        lambda phase, tap, window: (phase - window.before + tap * window.dilation) // factor,
    )


def _phases_of(shuffle: Term) -> Sequence[Expr]:
    require(shuffle.attrs["layout"] == "NCHW", "the channels are not first")
    x, count, channels = shuffle.operands[0], shuffle.attrs["block_size"] ** 2, dims.fixed(shuffle.shape[1])
    require(1 < count <= _LARGEST_FACTOR**2 and channels, "it does not enlarge both axes by one small factor")
    if shuffle.attrs["mode"] == "CRD":
        return [ops.strided_slice(x, [i], [count * channels], [count], [1]) for i in range(count)]
    for joined in x.producers(ops.concatenate):
        if joined.attrs["axis"] == 1 and all(part.shape[1] == channels for part in joined.operands):
            return joined.operands
    return [ops.strided_slice(x, [i * channels], [(i + 1) * channels], axes=[1]) for i in range(count)]


@rule(
    "pointwise(..., shuffle := depth_to_space())",
    exact=True,
    examples=[
        example(
            lambda x, b, mode=mode: ops.depth_to_space(x, 2, mode=mode) + b, (2, 12, 2, 3), Weights(3, 1, 1)
        )
        for mode in ("DCR", "CRD")
    ],
)
def compute_before_interleaving(root: Term, shuffle: Term) -> Expr:
    """An activation, a scale or a shift can be done on each part of an image before they are interleaved."""
    others = [x for x in root.operands if not x.same(shuffle)]
    alike = all(x.is_constant and is_per_channel(x, 4) for x in others) and root.shape == shuffle.shape
    require(alike, "an operand varies within a channel")
    phases = [
        root.rebuilt(*(each if x.same(shuffle) else x for x in root.operands)) for each in _phases_of(shuffle)
    ]
    return _interleaved(phases, shuffle.attrs["block_size"])


@rule(
    "conv2d(shuffle := depth_to_space(), w := const())",
    exact=False,
    examples=[
        example(lambda x, w: ops.conv2d(ops.depth_to_space(x, 2), w), (2, 12, 2, 3), Weights(2, 3, 1, 1))
    ],
)
def pointwise_conv_before_interleaving(root: Term, shuffle: Term, w: Term) -> Expr:
    """A 1x1 convolution can be done on each part of an image before the parts are interleaved."""
    require_pointwise(root)
    return _interleaved([root.rebuilt(each, w) for each in _phases_of(shuffle)], shuffle.attrs["block_size"])
