"""Simple operators in the forms for which a runtime that runs them one at a time has fast kernels."""

from __future__ import annotations

import math

import numpy as np

from eqsat.rules.arithmetic import require_regroupable
from eqsat.rules.examples import Weights, example
from eqsat.rules.gelu import GELU_PATTERNS, gelu_in, spelled_gelu
from eqsat.rules.guards import constant, full_rank, has_positions
from eqsat.rules.language import require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims, dtypes
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ops.reshapes import reshaped


def _depthwise(root: Term, x: Term, scale: Array | int) -> Expr:
    require(x.rank == 4 and x.shape == root.shape and root.dtype == "float32", "the data is no float32 image")
    channels = x.shape[1]
    require(isinstance(channels, int) and channels, "the channels are not fixed")
    require(has_positions(x), "the image may be empty")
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
    """A scale and a shift can be one depthwise convolution, which keeps its neighbours' layout."""
    _require_per_channel(root, scale, shift)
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
    """A lone scale or shift is a depthwise convolution, which keeps its neighbours' layout."""
    _require_per_channel(root, c)
    return _depthwise(root, x, 1) + c if root.op is ops.add else _depthwise(root, x, c.array())


@rule(
    "(leaky_relu | clip)(x := add(a, b))",
    exact=False,
    examples=[example(lambda x, w, y: ops.leaky_relu(ops.conv2d(x, w) + y), *_IMAGE, (1, 3, 3, 4))],
)
def activation_in_depthwise(root: Term, x: Term) -> Expr:
    """An activation can fuse into a depthwise convolution that only copies, and so keep its layout."""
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
    ones = np.full((1, count), 1 / count if root.op is ops.mean else 1)
    rows = reshaped(x, (*x.shape[: axes[0]], count, rest))
    return reshaped(ops.matmul(constant(ones, root.dtype), rows), root.shape)


@rule("add(a, b)", exact=True, examples=[example(lambda a, b: a + b, (2, 3, 4), (2, 3, 4))])
def sum_at_higher_rank(root: Term, a: Term, b: Term) -> Expr:
    """An extra axis keeps a sum from being fused with the layer norm after it, which would be slower."""
    require(a.shape == root.shape, "the first operand is broadcast")
    return ops.squeeze(ops.expand_dims(a, 0) + b, 0)


@rule(
    *GELU_PATTERNS,
    exact=False,
    examples=[example(lambda x, form=form: spelled_gelu(x, form, 3), (4, 50)) for form in ("none", "tanh")],
)
def gelu_as_fused(root: Term, factor: Term, gate: Term, curve: Term, argument: Term) -> Expr:
    """Where the opset has no Gelu, its parts can be grouped so that the runtime fuses them."""
    x, form, scale = gelu_in(root, factor, gate, curve, argument)
    if form == "none":
        gelu = x * 0.5 * (ops.erf(x / math.sqrt(2)) + 1)
    else:
        gelu = x * 0.5 * (ops.tanh((x + x**3 * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return gelu if scale == 1 else gelu * constant(scale, root.dtype)


@rule("multiply(x, x)", exact=False, examples=[example(lambda x: x * x, (3, 4))])
def square_as_power(root: Term, x: Term) -> Expr:
    """A norm's square can be spelled as a power, which the runtime needs in order to fuse the norm."""
    require(dtypes.is_float(root.dtype), "a power of integers is computed in floats")
    return ops.power(x, constant(np.asarray(2), root.dtype))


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
    require(root.rank and dims.is_static(root.shape[-1:]), "the last axis has no fixed size")
    shape = [dims.fixed(dim) for dim in (*full_rank(c.shape, root.rank)[:-1], root.shape[-1])]
    wide = constant(np.broadcast_to(c.array(), shape), c.dtype)
    return root.rebuilt(*(wide if x.same(c) else x for x in root.operands))
