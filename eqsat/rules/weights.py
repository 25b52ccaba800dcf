"""The channels of a convolution or a matrix product, as rules that change its weights need them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from eqsat.rules.guards import constant, full_rank
from eqsat.rules.language import require
from lowering.egraph.terms import Term
from lowering.ir import dims, dtypes, layouts
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.layouts import Layout, Transform
from lowering.ir.operator import Trait
from lowering.ops.common import layout_of, result_layout
from lowering.ops.reshapes import transformed


@dataclass(frozen=True)
class Channels:
    """Where the channels of a tensor are: a logical axis in a layout."""

    layout: Layout
    axis: int
    count: int

    def vector(self, operand: Term) -> Array:
        """A constant that is broadcast against the tensor, as one float64 for each channel."""
        require(operand.rank <= len(self.layout), "the constant adds axes")
        shape = full_rank(operand.shape, len(self.layout))
        others = (dim for dim, piece in zip(shape, self.layout, strict=True) if piece.axis != self.axis)
        require(all(dim == 1 for dim in others), "the constant varies within a channel")
        stored = self._stored_shape()
        require(
            all(dim in (1, full) for dim, full in zip(shape, stored, strict=True)),
            "the constant adds channels",
        )
        spread = np.broadcast_to(operand.array().astype(np.float64), stored)
        return spread.transpose(layouts.significance(self.layout)).reshape(-1)

    def operand(self, vector: Array, dtype: str) -> Expr:
        """One number for each channel, as a constant that broadcasts against the tensor."""
        order, stored = layouts.significance(self.layout), self._stored_shape()
        array = vector.reshape([stored[i] for i in order]).transpose(np.argsort(order))
        first = min(i for i, piece in enumerate(self.layout) if piece.axis == self.axis)
        return constant(array.reshape(stored[first:]), dtype)

    def _stored_shape(self) -> list[int]:
        outer = self.count // layouts.blocking(self.layout, self.axis)
        return [(block or outer) if axis == self.axis else 1 for axis, block in self.layout]


@dataclass(frozen=True)
class Linear:
    """A node whose result is linear in its data, with constant weights."""

    node: Term
    inputs: Channels
    outputs: Channels
    weight_layout: Layout
    groups: int
    inputs_first: bool  # whether the weight's first logical axis runs over input channels

    @staticmethod
    def of(node: Term) -> Linear:
        x, w = node.operands
        require(w.is_constant and 0 not in w.shape, "the weights are not constant")
        require(dtypes.is_float(node.dtype) and x.dtype == w.dtype == node.dtype, "not floats of one dtype")
        if Trait.CONVOLVES in node.op.traits:
            letters, kernel = node.op.layout_attributes.values()
            sides = (
                layout_of(node.attrs, "data_layout", letters),
                result_layout(node.attrs, "data_layout", letters),
            )
            counts = [
                layouts.logical_shape(y.shape, layout)[1] for y, layout in zip((x, node), sides, strict=True)
            ]
            require(
                isinstance(counts[0], int) and counts[1] == node.attrs["channels"],
                "the channels are not whole",
            )
            inputs, outputs = (Channels(s, 1, dims.fixed(n)) for s, n in zip(sides, counts, strict=True))
            weight_layout = layout_of(node.attrs, "kernel_layout", kernel)
            return Linear(node, inputs, outputs, weight_layout, node.attrs["groups"], kernel[0] == "I")
        require(w.rank == 2, "the weight is not one matrix")
        inputs_first = not node.attrs.get("transpose_b", True)
        sizes = [dims.fixed(dim) for dim in w.shape][:: 1 if inputs_first else -1]
        inner = x.rank - 1 - bool(node.attrs.get("transpose_a") and x.rank > 1)
        inputs = Channels(layouts.plain(x.rank), inner, sizes[0])
        outputs = Channels(layouts.plain(x.rank), x.rank - 1, sizes[1])
        return Linear(node, inputs, outputs, layouts.plain(2), 1, inputs_first)

    def weights(self) -> Array:
        """The weights as (groups, outputs of a group, inputs of a group, window)."""
        w = layouts.to_logical(dtypes.widened(self.node.operands[1].array()), self.weight_layout)
        outputs, inputs = self.outputs.count // self.groups, self.inputs.count // self.groups
        if self.inputs_first:
            return w.reshape(self.groups, inputs, outputs, -1).swapaxes(1, 2)
        return w.reshape(self.groups, outputs, inputs, -1)

    def scaled(self, data: Expr, *, inputs: Array | None = None, outputs: Array | None = None) -> Expr:
        """The node on other data, its weights scaled by input or by output channel."""
        w, dtype = self.node.operands[1], self.node.dtype
        vector = inputs if outputs is None else outputs
        assert vector is not None
        factors = vector.reshape((self.groups, 1, -1) if outputs is None else (self.groups, -1, 1))
        factors = dtypes.widened(dtypes.convert(factors, dtype))
        if not _are_plainly_normal(w, factors):
            _require_normal_products(self.weights(), factors[..., None], dtype)
        plain = layouts.plain(len({piece.axis for piece in self.weight_layout}))
        to_plain = Transform.between(self.weight_layout, plain)
        logical = transformed(w, to_plain)
        each = (side.count // self.groups for side in (self.outputs, self.inputs))
        factors = np.broadcast_to(factors, (self.groups, *each))
        factors = factors.swapaxes(1, 2) if self.inputs_first else factors
        factors = factors.reshape(*(dims.fixed(dim) for dim in logical.shape[:2]), *[1] * (logical.rank - 2))
        for axis in (0, 1):  # a factor that does not vary along an axis need not be as large as the weights
            if not factors.strides[axis] or np.all(factors == factors.take([0], axis)):
                factors = factors.take([0], axis)
        return self.node.rebuilt(data, transformed(logical * constant(factors, dtype), to_plain.inverse))


def _are_plainly_normal(w: Term, factors: Array) -> bool:
    """By the extremes alone, which spares a pass over the weights."""
    sizes = np.abs(factors.astype(np.float64))
    assert w.eclass.constant is not None
    least = w.eclass.constant.attrs["value"].smallest * np.min(sizes, where=sizes > 0, initial=1)
    greatest = w.range.magnitude * sizes.max()
    return bool(
        not w.range.nan and dtypes.smallest_normal(w.dtype) <= least and greatest <= dtypes.limits(w.dtype)[1]
    )


def _require_normal_products(weights: Array, factors: Array, dtype: str) -> None:
    tiny, greatest = dtypes.smallest_normal(dtype), dtypes.limits(dtype)[1]
    sizes = np.abs(weights)
    with np.errstate(all="ignore"):
        products = sizes * np.abs(factors)
    require(products.max() <= greatest, "a scaled weight is not finite")
    # A weight too small to show in any sum with its neighbours loses nothing by becoming subnormal.
    matters = sizes >= np.maximum(sizes.max((2, 3), keepdims=True) * dtypes.epsilon(dtype) ** 2, tiny)
    require(not np.any((products < tiny) & matters & (factors != 0)), "a scaled weight is not normal")
