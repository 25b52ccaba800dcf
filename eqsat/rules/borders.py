"""Where a convolution's window lies on its padding."""

from __future__ import annotations

import numpy as np

from eqsat.rules.arithmetic import require_modest_shifts
from eqsat.rules.conv_parts import CONV, channel_vector, is_per_channel, kernel_of, with_kernel
from eqsat.rules.examples import Weights, example
from eqsat.rules.guards import as_float64, constant
from eqsat.rules.language import require, rule
from eqsat.rules.linear_paths import Window, windows_of
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr


def _inside(conv: Term) -> list[Array]:
    """For each axis, whether each tap of each position reads the data."""

    def along(window: Window, before: int, after: int) -> Array:
        at = np.arange(after)[:, None] * window.stride + np.arange(window.size) * window.dilation
        return (at >= window.before) & (at < window.before + before)

    require(any(conv.attrs["padding"]), "it has no padding")
    require(dims.is_static(conv.operands[0].shape[2:]), "the image has no fixed size")
    sizes = (map(dims.fixed, x.shape[2:]) for x in (conv.operands[0], conv))
    return list(map(along, windows_of(conv), *sizes))


@rule(
    f"{CONV}(x, const())",
    exact=False,
    examples=[
        example(lambda x, w: ops.conv2d(x, w, 1, 4, 4), (2, 2, 3, 5), Weights(3, 2, 3, 3)),
        example(lambda x, w: ops.conv2d(x, w, 2, (1, 2, 1, 3), groups=2), (1, 2, 2, 2), Weights(2, 1, 3, 5)),
    ],
)
def drop_taps_on_padding(root: Term, x: Term) -> Expr:
    """The weights of a window that only ever read padding add nothing, and can be dropped."""
    kernel, before, after = kernel_of(root), [], []
    for axis, (window, inside) in enumerate(zip(windows_of(root), _inside(root), strict=True), 2):
        used = np.flatnonzero(inside.any(0))
        require(len(used), "only padding is read")
        first = min(int(used[0]), window.before // window.dilation)
        last = max(int(used[-1]), window.size - 1 - window.after // window.dilation)
        shape = (*kernel.shape[:axis], last + 1 - first, *kernel.shape[axis + 1 :])
        kernel = kernel.then(np.take, shape, range(first, last + 1), axis)
        before.append(window.before - first * window.dilation)
        after.append(window.after - (window.size - 1 - last) * window.dilation)
    require(kernel.shape[2:] != root.attrs["kernel_size"], "every tap reads data somewhere")
    dilation = [
        step if size > 1 else 1 for step, size in zip(root.attrs["dilation"], kernel.shape[2:], strict=True)
    ]
    return with_kernel(root, x, kernel, padding=(*before, *after), dilation=dilation)


@rule(
    "conv2d(x, const())",
    exact=False,
    examples=[
        example(
            lambda x, w: ops.conv2d(x, w, (2, 1), (1, 3, 1, 2), (1, 3)), (2, 2, 3, 5), Weights(3, 2, 2, 3)
        )
    ],
)
def convolve_columns_apart(root: Term, x: Term) -> Expr:
    """Each column of a window can be a convolution of its own, on only the columns of the data that it reaches."""
    kernel, (down, across), width = kernel_of(root), windows_of(root), root.shape[3]
    require(across.stride == 1 and across.size > 1, "the window has one column, or a stride")
    terms: list[Expr] = []
    for tap, inside in enumerate(_inside(root)[1].T):
        if len(reached := np.flatnonzero(inside)):
            first, end, offset = int(reached[0]), int(reached[-1]) + 1, tap * across.dilation - across.before
            data = (
                x
                if end - first == x.shape[3]
                else ops.strided_slice(x, [first + offset], [end + offset], axes=[3])
            )
            column = kernel.then(np.take, (*kernel.shape[:3], 1), (tap,), 3)
            term = with_kernel(
                root, data, column, padding=(down.before, 0, down.after, 0), dilation=(down.dilation, 1)
            )
            margins = ((0, 0),) * 3 + ((first, dims.fixed(width) - end),)
            terms.append(term if end - first == width else ops.pad(term, constant(0, root.dtype), margins))
    require(terms, "only padding is read")
    return sum(terms[1:], terms[0])


@rule(
    "conv2d(shifted := add(x, c := const()), w := const())",
    exact=False,
    examples=[
        example(
            lambda x, b, w: ops.conv2d(x + b, w, (1, 2), (1, 2, 1, 0), groups=2),
            (2, 4, 5, 6), Weights(4, 1, 1), Weights(2, 2, 3, 3),
        )
    ],
)  # fmt: skip
def convolve_shift_apart(root: Term, shifted: Term, x: Term, c: Term, w: Term) -> Expr:
    """Under padding, a shift of the data comes out as a constant image, which differs only along its border."""
    kernel, groups = kernel_of(root), root.attrs["groups"]
    require(is_per_channel(c, 4) and x.shape == shifted.shape, "the constant varies within a channel")
    require_modest_shifts(as_float64(c))
    (rows, down), (columns, across) = (np.unique(each, return_inverse=True, axis=0) for each in _inside(root))
    weights = kernel.array().reshape(groups, -1, *kernel.shape[1:])
    shift = channel_vector(c, groups * kernel.shape[1]).astype(np.float64).reshape(groups, -1)
    taps = np.einsum("goiyx,gi->goyx", weights, shift).reshape(-1, *kernel.shape[2:])
    # Stored as its few distinct rows and columns, it is still small if the runtime is left to spread them.
    image = constant(rows @ taps @ columns.T, root.dtype)
    for axis, index in enumerate((down, across), 1):
        image = ops.take(image, constant(index.reshape(-1), "int64"), axis, mode="fast")
    return root.rebuilt(x, w) + image
