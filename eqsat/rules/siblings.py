"""Convolutions and matrix products that read the same data can be one, with their weights side by side."""

from __future__ import annotations

from bisect import bisect_left, bisect_right

from eqsat.rules.examples import Weights, example
from eqsat.rules.language import require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims, layouts
from lowering.ir.expr import Expr
from lowering.ir.operator import Trait
from lowering.ops.common import layout_of, position, result_layout

_SIZES = ("channels", "units")
_MOST = 16  # siblings in one operator


def _neighbours(root: Term, x: Term) -> list[Term]:
    """Readers that were made in one step are different layers. Those from other steps may be forms of the same."""
    users = x.users(root.op)
    first, last = (find(users, root.step, key=lambda term: term.step) for find in (bisect_left, bisect_right))
    start = first + (bisect_left(users, root.id, key=lambda term: term.id) - first) // _MOST * _MOST
    return list({user.eclass: user for user in users[start : min(start + _MOST, last)]}.values())


def _output_axes(node: Term) -> tuple[int, int]:
    """The axis of the weight, and of the result, along which siblings are joined."""
    if Trait.CONVOLVES not in node.op.traits:
        return node.operands[1].rank - 1 - bool(node.attrs.get("transpose_b", True)), node.rank - 1
    require(node.attrs["groups"] == 1, "the convolution has groups")
    letters, kernel = node.op.layout_attributes.values()
    weight, result = (
        layout_of(node.attrs, "kernel_layout", kernel),
        result_layout(node.attrs, "data_layout", letters),
    )
    channels = node.attrs["channels"]
    require(channels and channels % layouts.blocking(result, 1) == 0, "the channels do not fill their blocks")
    return position(weight, kernel.index("O")), position(result, 1)


@rule(
    "(convolves | dense | matmul | batch_matmul)(x, w)",
    exact=False,
    examples=[
        example(
            lambda x, v, w: ops.concatenate([ops.conv2d(x, v, padding=1), -ops.conv2d(x, w, padding=1)], 1),
            (2, 3, 5, 4), Weights(2, 3, 3, 3), Weights(4, 3, 3, 3),
        ),
        example(lambda x, v, w: ops.dense(x, v) * ops.dense(x, w), (2, 3), Weights(4, 3), Weights(4, 3)),
        example(lambda x, v, w: ops.matmul(x, v) - ops.matmul(x, w), (2, 5, 3), (3, 4), (3, 1)),
    ],
)  # fmt: skip
def merge_siblings(root: Term, x: Term, w: Term) -> Expr:
    """Convolutions or products of the same data are slices of one wider operator, which reads it once."""
    weight_axis, axis = _output_axes(root)

    def signature(node: Term) -> object:
        weight = node.operands[1]
        rest = [dim for i, dim in enumerate(weight.shape) if i != weight_axis]
        attrs = {name: value for name, value in node.attrs.items() if name not in _SIZES}
        whole = (
            node.attrs.get("channels") is None
            or node.shape[axis] * w.shape[weight_axis] == root.shape[axis] * weight.shape[weight_axis]
        )
        return attrs, rest, weight.dtype, weight.is_constant, whole, dims.is_static(weight.shape)

    require(dims.is_static(w.shape), "the weight's shape is symbolic")
    users = (user for user in _neighbours(root, x) if user.operands[0].same(x))
    siblings = [user for user in users if signature(user) == signature(root)]
    require(len(siblings) > 1 and root in siblings, "no sibling reads the same data")
    weights = ops.concatenate([sibling.operands[1] for sibling in siblings], weight_axis)
    merged = root.rebuilt(x, weights, **{name: None for name in _SIZES if name in root.attrs})
    begin = sum(sibling.shape[axis] for sibling in siblings[: siblings.index(root)])
    return ops.strided_slice(merged, [begin], [begin + root.shape[axis]], axes=[axis])
