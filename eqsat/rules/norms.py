"""Norms spelled out in simple operators. 16-bit floats are computed in float32, where a square cannot overflow."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from eqsat.rules.arithmetic import MODEST_SHIFT
from eqsat.rules.guards import as_float64, constant, may_be_taken_apart, on_axis
from eqsat.rules.language import equation, fact, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dtypes
from lowering.ir.expr import Expr
from lowering.ir.operator import Operator
from lowering.ops.common import along
from lowering.ops.norms import group_axes, instance_axes
from lowering.ops.reshapes import reshaped


def _wide(x: Expr) -> Expr:
    return ops.cast(x, "float32") if dtypes.width(x.dtype) == 2 else x


def _back(x: Expr, like: Expr) -> Expr:
    return x if x.dtype == like.dtype else ops.cast(x, like.dtype)


def _mean(x: Expr, axes: tuple[int, ...]) -> Expr:
    return ops.mean(x, axes, keepdims=True) if axes else x


def _standardized(norm: Expr, x: Expr, axes: tuple[int, ...]) -> tuple[Expr, Expr, Expr]:
    """The standardized value, the mean and the biased variance."""
    mean = _mean(x, axes)
    centered = x - mean
    variance = _mean(centered * centered, axes)
    return centered * ops.rsqrt(variance + norm.attrs["epsilon"]), mean, variance


def _affine(norm: Expr, y: Expr) -> Expr:
    x, gamma, *rest = norm.operands
    if norm.attrs["scale"]:
        y = y * on_axis(_wide(gamma), norm.attrs["axis"], x.rank)
    if norm.attrs.get("center"):
        y = y + on_axis(_wide(rest[0]), norm.attrs["axis"], x.rank)
    return _back(y, x)


def _over(axes: Callable[[int, int], tuple[int, ...]]) -> Callable[[Expr], Expr]:
    def decompose(norm: Expr) -> Expr:
        x = norm.operands[0]
        return _affine(norm, _standardized(norm, _wide(x), axes(norm.attrs["axis"], x.rank))[0])

    return decompose


def _group_norm(norm: Expr) -> Expr:
    x, axis, groups = norm.operands[0], norm.attrs["axis"], norm.attrs["num_groups"]
    # Relay's codes keep symbolic axes on either side of the one that is split and merged again.
    split = ops.reshape(_wide(x), [0] * axis + [-4, groups, -1, -2])
    standardized = _standardized(norm, split, group_axes(axis, x.rank))[0]
    return _affine(norm, ops.reshape(standardized, [0] * axis + [-3, -2]))


def _rms_norm(norm: Expr) -> Expr:
    x = _wide(norm.operands[0])
    return _affine(norm, x * ops.rsqrt(_mean(x * x, (norm.attrs["axis"],)) + norm.attrs["epsilon"]))


def _batch_norm(norm: Expr) -> Expr:
    x, gamma, beta, *stored = norm.operands
    axis, momentum = norm.attrs["axis"], norm.attrs["momentum"]
    if norm.attrs["training"]:
        y, *batch = _standardized(norm, _wide(x), tuple(i for i in range(x.rank) if i != axis))
        updated = (
            _back(_wide(old) * (1 - momentum) + reshaped(new, (x.shape[axis],)) * momentum, old)
            for old, new in zip(stored, batch, strict=True)
        )
        return ops.tuple_([_affine(norm, y), *updated])
    mean, variance = map(_wide, stored)
    scale = ops.rsqrt(variance + norm.attrs["epsilon"])
    if norm.attrs["scale"]:
        scale = scale * _wide(gamma)
    y = (_wide(x) - on_axis(mean, axis, x.rank)) * on_axis(scale, axis, x.rank)
    if norm.attrs["center"]:
        y = y + on_axis(_wide(beta), axis, x.rank)
    return ops.tuple_([_back(y, x), *stored])


def _dropout(node: Expr) -> Expr:
    x = node.operands[0]
    return node if node.attrs["training"] else ops.tuple_([x, ops.ones_like(x)])


# What a user can ask to have spelled out. An operator with several results gives a tuple that is written out.
DECOMPOSITIONS: dict[Operator, Callable[[Expr], Expr]] = {
    ops.layer_norm: _over(lambda axis, rank: (axis,)),
    ops.instance_norm: _over(instance_axes),
    ops.group_norm: _group_norm,
    ops.rms_norm: _rms_norm,
    ops.batch_norm: _batch_norm,
    ops.dropout: _dropout,
}


@equation("normalizes()", when=[may_be_taken_apart("root")], exact=False)
def decompose_norm(root: Term) -> Expr:
    """A layer, instance, group or rms norm is a few reductions and elementwise operators."""
    return DECOMPOSITIONS[root.op](root)


@fact("it is a statistic that is passed on")
def is_computed(field: Term, norm: Term) -> bool:
    return field.attrs["index"] == 0 or bool(norm.attrs["training"])


@equation(
    "field(norm := batch_norm())", when=[may_be_taken_apart("norm"), is_computed("root", "norm")], exact=False
)
def decompose_batch_norm(root: Term, norm: Term) -> Expr:
    """A batch norm is a shift, a scale and a shift; in training, by the batch's own statistics."""
    return _batch_norm(norm).operands[int(root.attrs["index"])]


@rule("field(norm := batch_norm())", exact=True)
def stored_statistic(root: Term, norm: Term) -> Expr:
    """In inference, a batch norm passes its mean and its variance on."""
    may_be_taken_apart.require(norm)
    require(not is_computed.holds(root, norm), "the result is computed")
    return norm.operands[2 + int(root.attrs["index"])]


@rule("field(norm := batch_norm(x, const(), const(), const(), const()))", exact=False)
def batch_norm_as_scale_and_shift(root: Term, norm: Term, x: Term) -> Expr:
    """With constant statistics, an inference batch norm is one scale and one shift."""
    may_be_taken_apart.require(norm)
    require(root.attrs["index"] == 0 and not norm.attrs["training"], "not the result of an inference")
    gamma, beta, mean, variance = map(as_float64, norm.operands[1:])
    with np.errstate(all="ignore"):
        scale = (gamma if norm.attrs["scale"] else 1) / np.sqrt(variance + norm.attrs["epsilon"])
        offset = mean * scale
    normal = (np.abs(scale) >= dtypes.smallest_normal(x.dtype)) | (scale == 0)
    require(
        np.all(normal & (np.abs(scale) <= dtypes.limits(x.dtype)[1])), "the scale is not finite and normal"
    )
    require(
        np.all(np.abs(offset) <= MODEST_SHIFT / (1 if dtypes.width(x.dtype) > 2 else 16)),
        "large terms could cancel",
    )
    shift = (beta if norm.attrs["center"] else 0) - offset
    scale_by, shift_by = (
        constant(along(vector, norm.attrs["axis"], x.rank), x.dtype) for vector in (scale, shift)
    )
    return x * scale_by + shift_by


@rule("field(node := dropout())", exact=True)
def drop_inference_dropout(root: Term, node: Term) -> Expr:
    """Outside training, dropout passes its operand on."""
    may_be_taken_apart.require(node)
    require(not node.attrs["training"], "the dropout is for training")
    return _dropout(node).operands[int(root.attrs["index"])]
