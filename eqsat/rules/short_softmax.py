"""A softmax over a few entries, spelled out so that every kernel runs along a long axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from eqsat.rules.arithmetic import require_regroupable
from eqsat.rules.axes import shaped
from eqsat.rules.conv_parts import CONV, first_form, kernel_of, require_pointwise
from eqsat.rules.examples import Weights, example
from eqsat.rules.guards import constant, full_rank
from eqsat.rules.language import require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.dims import Dim, Shape
from lowering.ir.expr import Expr
from lowering.ir.operator import Trait
from lowering.ops.reshapes import reshaped


class Stored(NamedTuple):
    """An axis of a value, where it lay before some reshapes and transposes."""

    source: Expr
    outer: Dim  # elements of the axes before it
    inner: Dim
    # Takes (outer, any number of entries, inner) to the value's shape, with that many entries.
    restore: Callable[[Expr], Expr]


def _with(shape: Shape, axis: int, *extents: Dim) -> Shape:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def _in_place(x: Term, axis: int) -> Stored:
    outer, inner = dims.product(x.shape[:axis]), dims.product(x.shape[axis + 1 :])
    return Stored(x, outer, inner, lambda y: shaped(y, _with(x.shape, axis, y.shape[1]), x))


def _before_transpose(x: Term, axis: int) -> Stored | None:
    """The axis may be the whole of a transposed one, or a part of it."""
    view = first_form(x, Trait.RESHAPES)
    move = first_form(x if view is None else view.operands[0], ops.transpose)
    if move is None:
        return None
    source, order, count = move.operands[0], move.attrs["axes"], x.shape[axis]
    for at, extent in enumerate(move.shape):
        minor = dims.exact_quotient(dims.product(x.shape[axis + 1 :]), dims.product(move.shape[at + 1 :]))
        major = None if minor is None else dims.exact_quotient(extent, minor * count)
        if minor is not None and major is not None:
            break
    else:
        return None
    _, outer, inner, _ = _in_place(source, order[at])

    def restore(y: Expr) -> Expr:
        laid = shaped(y, _with(source.shape, order[at], major * y.shape[1] * minor), x)
        return shaped(ops.transpose(laid, order), _with(x.shape, axis, y.shape[1]), x)

    return Stored(source, outer * major, minor * inner, restore)


def along_longest_run(x: Term, axis: int) -> Stored:
    """Where the most elements lie between two entries. A symbol counts as long."""
    here, earlier = _in_place(x, axis), _before_transpose(x, axis)
    if earlier and isinstance(here.inner, int) and dims.may_reach(earlier.inner, here.inner):
        return earlier
    if here.inner != 1:
        return here
    rows = shaped(x, (here.outer, x.shape[axis]), x)

    def restore(y: Expr) -> Expr:
        return shaped(ops.transpose(y, (0, 2, 1)), _with(x.shape, axis, y.shape[1]), x)

    return Stored(ops.transpose(rows, (1, 0)), 1, here.outer, restore)


def _spelled(softmax: Term) -> tuple[Stored, Expr, Expr, Expr]:
    """The scores less their maxima as (outer, entries, inner), their exponentials, and the sums of those."""
    require_regroupable(softmax)
    x, axis = softmax.operands[0], softmax.attrs["axis"]
    count = x.shape[axis]
    require(isinstance(count, int) and 0 not in x.shape, "the axis has no fixed size")
    stored = along_longest_run(x, axis)
    scores = shaped(stored.source, (stored.outer, count, stored.inner), x)
    below = scores - ops.max_(scores, [1], keepdims=True)
    # The bounds change no value. They show that nothing overflows, which ranges cannot see by themselves.
    powers = ops.exp(below if softmax.graph.context.assume_finite else ops.minimum(below, 0))
    sums = ops.matmul(constant(np.ones((1, dims.fixed(count))), x.dtype), powers)
    return stored, below, powers, ops.maximum(sums, 1)


def _decoded(x: Expr) -> Expr:
    return ops.softmax(ops.reshape(ops.transpose(x, (0, 2, 3, 1)), (-1, 3)))


@rule(
    "(softmax | log_softmax)(x)",
    exact=False,
    examples=[example(lambda x: ops.log_softmax(x, 1), (2, 3, 5)), example(_decoded, (2, 6, 2, 5))],
)
def spell_out_softmax(root: Term) -> Expr:
    """A softmax is a maximum, a difference, an exponential and a sum, which can all run along another axis."""
    stored, below, powers, sums = _spelled(root)
    return stored.restore(powers / sums if root.op is ops.softmax else ops.minimum(below, 0) - ops.log(sums))


def _expectation(root: Term, softmax: Term, weights: Expr) -> Expr:
    stored, _, powers, sums = _spelled(softmax)
    return shaped(stored.restore(ops.matmul(weights, powers) / sums), root.shape, root)


@rule(
    "(matmul | dense)(p := softmax(), w := const())",
    f"{CONV}(p := softmax(), w := const())",
    exact=False,
    examples=[
        example(lambda x, w: ops.matmul(_decoded(x), w), (2, 6, 2, 5), Weights(3, 2)),
        example(
            lambda x, w: ops.conv2d(ops.softmax(ops.transpose(x, (0, 2, 1, 3)), 1), w),
            (2, 4, 3, 5),
            Weights(1, 3, 1, 1),
        ),
    ],
)
def weigh_before_normalizing(root: Term, p: Term, w: Term) -> Expr:
    """Weighted sums of a softmax's entries are those of its exponentials, divided once."""
    require(w.range.finite and w.dtype == p.dtype == root.dtype, "the weights are not finite, in its dtype")
    if Trait.CONVOLVES in root.op.traits:
        require_pointwise(root)
        require(p.attrs["axis"] == 1 and root.attrs["groups"] == 1, "it sums along another axis")
        return _expectation(root, p, reshaped(w, kernel_of(root).shape[:2]))
    along_last = p.attrs["axis"] == p.rank - 1 and w.rank == 2 and not root.attrs.get("transpose_a")
    require(along_last, "it sums along another axis")
    return _expectation(root, p, w if root.attrs.get("transpose_b", True) else ops.transpose(w, (1, 0)))


@rule(
    "sum(product := multiply(p := softmax(), w := const()))",
    exact=False,
    examples=[example(lambda x, w: ops.sum_(_decoded(x) * w, [1]), (2, 6, 2, 5), Weights(3))],
)
def expect_before_normalizing(root: Term, product: Term, p: Term, w: Term) -> Expr:
    """An expectation under a softmax, spelled as a product and a sum, needs only one division."""
    axis = p.attrs["axis"]
    along = root.attrs["axis"] == (axis,) and product.shape == p.shape
    require(along and w.range.finite, "it sums along another axis")
    is_vector = full_rank(w.shape, p.rank)[axis] == dims.product(w.shape) == p.shape[axis]
    require(is_vector, "the weights are not one number an entry")
    return _expectation(root, p, reshaped(w, (1, p.shape[axis])))
