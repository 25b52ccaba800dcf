"""Simple operators in the forms for which a runtime that runs them one at a time has fast kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import numpy as np

from eqsat.rules.arithmetic import require_regroupable
from eqsat.rules.examples import Weights, example
from eqsat.rules.guards import constant, full_rank
from eqsat.rules.language import require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.operator import Trait
from lowering.ops.reshapes import reshaped

_REACH = 5  # operators back to a convolution
_AFFINE = (ops.add, ops.bias_add, ops.multiply)
_SHORT_RUN = 16  # elements that do not repay a call of a broadcast's inner loop
_MAX_WIDENED = 4096


def _follows_convolution(x: Term, reach: int, earlier: Callable[[Term], Iterable[Term]]) -> bool:
    """Whether a few steps back, each to the values that `earlier` gives, lead to a 2-D convolution."""
    level, seen = [x], {x.eclass}
    for _ in range(reach):
        if any(y.producers(ops.conv2d) for y in level):
            return True
        fresh = {y.eclass: y for value in level for y in earlier(value) if not y.is_constant}
        level = [y for eclass, y in fresh.items() if eclass not in seen]
        seen.update(fresh)
    return False


def _in_same_layout(x: Term) -> Iterable[Term]:
    return (y for node in x.producers(Trait.POINTWISE, Trait.POOLS, ops.concatenate) for y in node.operands)


def _unscaled(x: Term) -> Iterable[Term]:
    pairs = (node.operands for node in x.producers(*_AFFINE))
    return (y for a, b in pairs if a.is_constant != b.is_constant for y in (a, b))


def _depthwise(root: Term, x: Term, scale: Array | int) -> Expr:
    require(x.rank == 4 and x.shape == root.shape and root.dtype == "float32", "the data is no float32 image")
    channels = x.shape[1]
    require(isinstance(channels, int) and channels > 1, "the channels are not fixed, or only one")
    require(not _follows_convolution(x, _REACH - 1, _unscaled), "the convolution before it can do the work")
    require(_follows_convolution(x, _REACH, _in_same_layout), "no convolution comes shortly before")
    weights = np.broadcast_to(np.reshape(scale, (-1, 1, 1, 1)), (dims.fixed(channels), 1, 1, 1))
    return ops.conv2d(x, constant(weights, root.dtype), groups=channels)


def _require_per_channel(root: Term, *constants: Term) -> None:
    require(root.rank == 4, "the data is no image")
    for each in constants:
        batch, _, *space = full_rank(each.shape, 4)
        require({batch, *space} == {1} and each.range.finite, "a constant is not one number a channel")


def _after_activation(x: Expr, w: Expr) -> Expr:
    return ops.relu(ops.conv2d(x, w))


_IMAGE = ((1, 2, 3, 4), Weights(3, 2, 1, 1))


@rule(
    "add(multiply(x, scale := const()), shift := const())",
    exact=False,
    examples=[
        example(lambda x, w, a, b: _after_activation(x, w) * a + b, *_IMAGE, Weights(3, 1, 1), Weights(1))
    ],
)
def affine_as_depthwise(root: Term, x: Term, scale: Term, shift: Term) -> Expr:
    """A scale and a shift that no convolution can absorb are a depthwise one, which keeps its neighbours' layout."""
    _require_per_channel(root, scale, shift)
    require(any(node.is_input for node in root.producers(ops.add, ops.field)), "the input has no such value")
    return _depthwise(root, x, scale.array()) + shift


@rule(
    "(add | multiply)(x, c := const())",
    exact=False,
    examples=[
        example(lambda x, w, b: _after_activation(x, w) + b, *_IMAGE, Weights(3, 1, 1)),
        example(lambda x, w, a: _after_activation(x, w) * a, *_IMAGE, Weights()),
    ],
)
def scale_or_shift_as_depthwise(root: Term, x: Term, c: Term) -> Expr:
    """So is a scale or a shift alone."""
    _require_per_channel(root, c)
    require(root.is_input, "only the input's own operators are replaced")
    if root.op is ops.add:
        require(not x.producers(ops.multiply), "it has a scale too")
        return _depthwise(root, x, 1) + c
    require(not root.users(ops.add), "it has a shift too")
    return _depthwise(root, x, c.array())


@rule(
    "(leaky_relu | clip)(x := add(a, b))",
    exact=False,
    examples=[example(lambda x, w, y: ops.leaky_relu(ops.conv2d(x, w) + y), *_IMAGE, (1, 3, 3, 4))],
)
def activation_in_depthwise(root: Term, x: Term, a: Term, b: Term) -> Expr:
    """An activation that keeps a convolution's layout only inside its kernel can follow one that copies."""
    require(not a.is_constant and not b.is_constant, "the operand is no sum of two paths")
    return root.rebuilt(_depthwise(root, x, 1))


@rule(
    "(sum | mean)(x)",
    exact=False,
    examples=[
        example(lambda x: ops.sum_(x, [1]), (2, 40, 17)),
        example(lambda x: ops.mean(x, [1, 2], keepdims=True), (1, 4, 5, 2, 9)),
    ],
)
def sum_as_product(root: Term, x: Term) -> Expr:
    """A sum along an outer axis is a product with a row of ones, which reads its operand in order."""
    require_regroupable(root)
    axes = root.attrs["axis"]
    require(axes and axes[-1] - axes[0] == len(axes) - 1, "the axes are not adjacent")
    summed, inner = x.shape[axes[0] : axes[-1] + 1], x.shape[axes[-1] + 1 :]
    require(dims.is_static(summed) and inner and 0 not in x.shape, "not a fixed outer axis")
    count, rest = dims.fixed(dims.product(summed)), dims.product(inner)
    require(_SHORT_RUN <= count <= _MAX_WIDENED and dims.may_reach(rest, _SHORT_RUN), "an axis is too short")
    ones = np.full((1, count), 1 / count if root.op is ops.mean else 1)
    rows = reshaped(x, (*x.shape[: axes[0]], count, rest))
    return reshaped(ops.matmul(constant(ones, root.dtype), rows), root.shape)


@rule(
    "(add | subtract | multiply | divide)(..., c := const())",
    exact=True,
    examples=[
        example(lambda x, c: x * c, (5, 20, 2), Weights(20, 1)),
        example(lambda x, c: c - x, (5, 20, 1), Weights()),
    ],
)
def widen_constant(root: Term, c: Term) -> Expr:
    """A constant that is repeated over a short last axis can be stored so, which lengthens the inner loop."""
    require(
        root.rank > 1 and isinstance(last := root.shape[-1], int) and 0 < last < _SHORT_RUN,
        "a long last axis",
    )
    require(dims.may_reach(root.shape[-2], _SHORT_RUN), "the axis before it is short too")
    shape = tuple(dims.fixed(dim) for dim in full_rank(c.shape, root.rank))
    if root.shape[-1] != 1:
        require(shape[-1] == 1 != shape[-2], "the constant already covers long runs")
    else:
        require(c.rank <= 1, "the constant already covers long runs")
    shape = (*shape[:-1], dims.fixed(root.shape[-1]))
    require(math.prod(shape) <= _MAX_WIDENED, "the constant would be large")
    wide = constant(np.broadcast_to(c.array(), shape), c.dtype)
    return root.rebuilt(*(wide if x.same(c) else x for x in root.operands))
