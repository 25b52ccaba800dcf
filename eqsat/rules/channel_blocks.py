"""Channels in whole blocks, for a runtime whose fast kernels take nothing else.

A convolution does not care in which order its channels come, or whether one comes twice at half its weight. So it
can have them made to its liking by the convolutions before it, through whatever treats each channel on its own.
Shuffles and splits then vanish, and a block is filled with copies, which unlike zeros keep every inf and NaN.
"""

from __future__ import annotations

import math

import numpy as np

from eqsat.rules.channel_origins import Cutter, Tracer, joined_channels
from eqsat.rules.conv_parts import kernel_of, with_kernel
from eqsat.rules.examples import Bounded, Weights, example
from eqsat.rules.guards import require_finite
from eqsat.rules.language import require, rule
from eqsat.rules.linear_paths import filter_of, with_groups
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr

BLOCK = 16  # channels; the widest block, and a multiple of the others
_NARROW_BLOCK = 8
ALIGNMENT = 4  # channels; a runtime fills a lone tensor's last block by itself from a multiple of this


def _shared_among_copies(kernel: Array, index: tuple[int, ...]) -> Array:
    return np.asarray(kernel[:, index] / np.bincount(index)[index, None, None])


def _filled(index: Array, block: int) -> Array:
    return np.resize(index, len(index) + -len(index) % block)


def _reading(root: Term, tracer: Tracer, parts: list[Array]) -> Expr:
    """The convolution of these parts of its data, joined."""
    kernel, x, index = kernel_of(root), root.operands[0], tuple(np.concatenate(parts).tolist())
    kernel = kernel.then(_shared_among_copies, (kernel.shape[0], len(index), *kernel.shape[2:]), index)
    return with_kernel(root, joined_channels([tracer.built(x, part) for part in parts]), kernel)


def _parts(root: Term, tracer: Tracer) -> list[Array]:
    kernel_of(root)
    require(root.attrs["groups"] == 1, "it has groups")
    x = root.operands[0]
    require(tracer.origins(x).form is not None, "nothing is known of where the channels come from")
    return tracer.parts(x)


def _shuffled_unit(x: Expr, u: Expr, b: Expr, v: Expr, w: Expr) -> Expr:
    y = ops.relu(ops.conv2d(x, u) + b)
    joined = ops.concatenate([ops.conv2d(y, v, padding=1, groups=3) + y, ops.max_pool2d(y, 3, padding=1)], 1)
    shuffled = ops.reshape(ops.transpose(ops.reshape(joined, (2, 2, 3, 12)), (0, 2, 1, 3)), (2, 6, 3, 4))
    return ops.conv2d(ops.strided_slice(shuffled, [1], [6], axes=[1]), w)


_UNIT = example(
    _shuffled_unit,
    (2, 2, 3, 4),
    Weights(3, 2, 1, 1),
    Weights(3, 1, 1),
    Weights(3, 1, 3, 3),
    Weights(2, 5, 1, 2),
)


_WIDENING = example(
    lambda x, v, w: ops.conv2d(ops.conv2d(x, v, groups=2), w),
    (1, 2, 2, 3),
    Weights(4, 1, 1, 2),
    Weights(2, 4, 1, 1),
)


@rule("conv2d(x, const())", exact=False, examples=[_UNIT, _WIDENING])
def fill_blocks(root: Term, x: Term) -> Expr:
    """A convolution's channels can be put back in order, and filled up with copies to whole blocks."""
    tracer = Tracer()
    parts = _parts(root, tracer)
    block = BLOCK if tracer.origins(x).strict else _NARROW_BLOCK
    return _reading(root, tracer, [_filled(part, block) for part in parts])


@rule("conv2d(x, const())", exact=False, examples=[_UNIT])
def join_shuffled_slices(root: Term, x: Term) -> Expr:
    """A convolution can read shuffled channels as one join of slices, so that each is copied only once."""
    cutter = Cutter()
    index = np.concatenate(_parts(root, cutter))
    require(cutter.origins(x).moved, "no channel is shuffled or split")
    return _reading(root, cutter, [_filled(index, ALIGNMENT)])


def whole_block_groups(groups: int, inputs: int, outputs: int) -> int:
    """How many are left when groups of these sizes are joined until they fill blocks."""
    least = BLOCK // math.gcd(BLOCK, inputs, outputs)
    return 1 if groups % least else groups // least


@rule(
    "conv2d(x, const())",
    exact=False,
    examples=[
        example(
            lambda x, w: ops.conv2d(x, w, padding=1, groups=8), Bounded(1, 32, 3, 2), Weights(32, 4, 3, 1)
        )
    ],
)
def join_narrow_groups(root: Term, x: Term) -> Expr:
    """A convolution's groups that are narrower than a block can be joined, with zero weights between."""
    kernel, groups = kernel_of(root), root.attrs["groups"]
    fewer = whole_block_groups(groups, kernel.shape[1], kernel.shape[0] // groups)
    require(fewer < groups, "it has no narrow groups")
    require_finite(x)
    return with_kernel(root, x, with_groups(filter_of(root), fewer), groups=fewer)
