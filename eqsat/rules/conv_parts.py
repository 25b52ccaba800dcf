"""What the rules on convolutional networks share: weights that are computed late, and ways to look at a value."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from eqsat.rules.arithmetic import MODEST_FACTOR, require_regroupable
from eqsat.rules.guards import constant, full_rank
from eqsat.rules.language import require
from lowering import ops
from lowering.egraph.folding import EAGER_ELEMENTS, Deferred
from lowering.egraph.terms import Term
from lowering.ir import dims, ranges
from lowering.ir.attrs import Attrs
from lowering.ir.constant import Constant
from lowering.ir.dtypes import Array
from lowering.ir.expr import CONST, Expr
from lowering.ir.operator import Kind, Operator, Trait
from lowering.ir.types import TensorType

CONVS = (ops.conv1d, ops.conv2d, ops.conv3d)
CONV = "(conv1d | conv2d | conv3d)"
WINDOW_AVERAGES = (ops.avg_pool1d, ops.avg_pool2d, ops.avg_pool3d)

_FOLLOW = Operator(
    "follow_recipe", 0, Kind.OPAQUE, lambda attrs: attrs["type"], lambda attrs: attrs["recipe"].array()
)


@dataclass(frozen=True)
class Recipe:
    """Weights that are computed only if their form is picked. Equal recipes are one constant."""

    function: Callable[..., Array]
    arguments: tuple[Hashable, ...]  # recipes and constants among them are passed as arrays
    shape: tuple[int, ...]
    magnitude: float = field(compare=False)  # no element is larger in size

    @staticmethod
    def of(x: Term, *shape: int) -> Recipe:
        assert x.eclass.constant is not None and x.range.finite
        shape = shape or tuple(map(dims.fixed, x.shape))
        return Recipe(np.reshape, (x.eclass.constant.attrs["value"], shape), shape, x.range.magnitude)

    def then(
        self, function: Callable[..., Array], shape: tuple[int, ...], *more: Hashable, gain: float = 1
    ) -> Recipe:
        return Recipe(function, (self, *more), shape, self.magnitude * gain)

    def array(self) -> Array:
        return self.function(*(x.array() if isinstance(x, Recipe | Constant) else x for x in self.arguments))

    def constant(self, dtype: str) -> Expr:
        require(self.magnitude <= MODEST_FACTOR**3, "a weight may be extreme")
        if np.prod(self.shape) <= EAGER_ELEMENTS:
            return constant(self.array(), dtype)
        value = Deferred(
            Expr(_FOLLOW, (), Attrs({"recipe": self, "dtype": dtype}), TensorType(self.shape, dtype)), ()
        )
        value.range = ranges.between(-1.001 * self.magnitude, 1.001 * self.magnitude, dtype)
        return CONST(value)

    @cached_property
    def _hash(self) -> int:
        return hash((self.function, self.arguments))

    def __hash__(self) -> int:
        return self._hash


def has_channels_first(node: Term) -> bool:
    plain = all(node.attrs[name] == letters for name, letters in node.op.layout_attributes.items())
    return plain and not node.attrs.get("out_layout") and not node.attrs.get("out_dtype")


def is_plain_conv(conv: Term) -> bool:
    """Channels first, with finite constant weights, in a dtype whose sums may be regrouped."""
    x, w = conv.operands
    typed = x.dtype == w.dtype == conv.dtype in ("float32", "float64")
    sized = isinstance(x.shape[1], int) and 0 not in (*x.shape, *w.shape, *conv.shape)
    return typed and sized and has_channels_first(conv) and w.is_constant and w.range.finite


def kernel_of(conv: Term) -> Recipe:
    """A convolution's weights as (outputs, inputs of a group, *window); a transposed one's as they are."""
    require_regroupable(conv)
    require(is_plain_conv(conv), "the channels are not first, or the weights no finite constants")
    x, w = conv.operands
    if "output_padding" in conv.attrs:
        return Recipe.of(w)
    inputs = dims.fixed(x.shape[1]) // conv.attrs["groups"]
    return Recipe.of(w, dims.fixed(conv.shape[1]), inputs, *conv.attrs["kernel_size"])


def with_kernel(conv: Term, x: Expr, kernel: Recipe, **attrs: object) -> Expr:
    return conv.rebuilt(x, kernel.constant(conv.dtype), channels=None, kernel_size=None, **attrs)


def require_pointwise(conv: Term) -> None:
    """It must mix the channels of each position, and do nothing else."""
    kernel_of(conv)
    attrs = conv.attrs
    require({*attrs["kernel_size"], *attrs["strides"]} == {1} and not any(attrs["padding"]), "it is no 1x1")


def is_per_channel(x: Expr, rank: int) -> bool:
    """Whether it is the same at all positions of all images."""
    return x.rank <= rank and all(dim == 1 for i, dim in enumerate(full_rank(x.shape, rank)) if i != 1)


def channel_vector(x: Term, count: int) -> Array:
    return np.broadcast_to(x.array().reshape(-1), count)


def channel_constant(vector: Array, like: Expr) -> Expr:
    return constant(vector.reshape(-1, *[1] * (like.rank - 2)), like.dtype)


def first_form(
    x: Term, *kinds: Operator | Trait, fits: Callable[[Term], bool] = lambda form: True
) -> Term | None:
    """The oldest way to compute a value, if it fits. A norm, a field or a bias counts as its first spelling."""
    for form in x.producers():
        if (form.op in kinds or not form.op.traits.isdisjoint(kinds)) and fits(form):
            return form
        if form.op not in (ops.field, ops.bias_add, ops.divide, ops.subtract):
            break
    return None
