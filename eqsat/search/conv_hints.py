"""Quick signs that a rule on convolutional networks cannot pay."""

from __future__ import annotations

import numpy as np

from eqsat.rules.channel_blocks import ALIGNMENT, BLOCK, whole_block_groups
from eqsat.rules.channel_origins import Origins, Tracer
from eqsat.rules.conv_parts import has_channels_first, is_plain_conv
from eqsat.rules.linear_paths import best_merger, linear_form, merge_linear_paths
from eqsat.rules.short_softmax import along_longest_run
from eqsat.rules.winograd import TILE
from eqsat.search.hints import Bound, follows_convolution, is_read_once
from eqsat.search.schedule import worthwhile
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.operator import Trait

_MOST_PARTS = 12
_MOST_COPIES = 0.15  # of the channels, beyond a block or two
_SHORT_AXIS, _LONG_AXIS = 32, 64
# The harmonic mean of a convolution's inputs and outputs from which Winograd's transforms repay their passes.
_WIDE = 48
_MANY_POSITIONS = 96
_LARGE_DILATION = 4


def _channels(x: Term) -> int:
    worthwhile(x.rank > 2 and isinstance(x.shape[1], int), "the channels are not fixed")
    return dims.fixed(x.shape[1])


def merger_saves_work(bound: Bound) -> None:
    root = bound["root"]
    worthwhile(linear_form(root) is root, "another form of the value stands for this one")
    worthwhile(
        root.op is not ops.add or not any(x.is_constant for x in root.operands), "it only adds a constant"
    )
    _, merged = best_merger(root)
    worthwhile(merged.work <= 1.2 * merged.replaced, "the one convolution is more work")


def is_no_merger(bound: Bound) -> None:
    """The mergers of a sum and of its partial sums read the same data, but only one of them will run."""
    worthwhile(
        bound["root"].author != merge_linear_paths.name, "its siblings are other forms of the same layer"
    )


def pool_shrinks(bound: Bound) -> None:
    root = bound["root"]
    before, after = (dims.product(x.shape[2:]) for x in (root.operands[0], root))
    if Trait.RESAMPLES in root.op.traits:
        grows = dims.never_negative(after - before)
        worthwhile(not grows or _channels(bound["x"]) < _channels(root), "nothing gets smaller")


def conv_shrinks(bound: Bound) -> None:
    root, node, x = bound["root"], bound["node"], bound["x"]
    grows = Trait.RESAMPLES in node.op.traits and not dims.never_negative(
        dims.product(x.shape[2:]) - dims.product(node.shape[2:])
    )
    keeps = x.shape[2:] == node.shape[2:] and _channels(root) < _channels(x)
    worthwhile(grows or keeps, "nothing gets smaller")


def _ends_a_conv(x: Term, reach: int = 3) -> bool:
    for form in x.producers(Trait.CONVOLVES, ops.add, ops.multiply):
        data = [y for y in form.operands if not y.is_constant]
        if Trait.CONVOLVES in form.op.traits or (
            reach and len(data) == 1 and _ends_a_conv(data[0], reach - 1)
        ):
            return True
    return False


def shifts_a_conv(bound: Bound) -> None:
    worthwhile(bound["x"].producers(Trait.CONVOLVES), "no convolution comes before")
    worthwhile(Trait.RESAMPLES not in bound["root"].op.traits, "the shift is cheap where it is")


def joins_a_conv(bound: Bound) -> None:
    worthwhile(_ends_a_conv(bound["x"]), "no convolution comes before")


def has_resized_part(bound: Bound) -> None:
    worthwhile(set(bound["root"].attrs["kernel_size"]) == {1}, "only a 1x1 can come before the resize")


def parts_are_convs(bound: Bound) -> None:
    parts = bound["joined"].operands
    private = [x for x in parts if _ends_a_conv(x) and is_read_once(x)]
    worthwhile(
        len(parts) <= _MOST_PARTS and 2 * len(private) > len(parts), "few parts come from convolutions"
    )


def _traced(bound: Bound) -> tuple[Origins, list[int]]:
    """Of a convolution's data, with the size of each part."""
    root, x = bound["root"], bound["x"]
    tracer = x.graph.memo.setdefault(Tracer, Tracer())
    worthwhile(root.attrs["groups"] == 1 and has_channels_first(root), "it has groups, or another layout")
    worthwhile(_channels(x) > ALIGNMENT, "it has few channels")
    sizes = [len(part) for part in tracer.parts(x)]
    worthwhile(len(sizes) <= _MOST_PARTS, "the channels come from too many places")
    return tracer.origins(x), sizes


def blocks_are_broken(bound: Bound) -> None:
    origins, sizes = _traced(bound)
    block = BLOCK if origins.strict else ALIGNMENT
    worthwhile(origins.moved or any(size % block for size in sizes), "the channels are in whole blocks")
    copies = sum(-size % BLOCK for size in sizes)
    worthwhile(
        sizes[1:] or origins.moved or 2 * copies <= max(*sizes, BLOCK), "many channels would be copies"
    )
    worthwhile(
        copies <= _MOST_COPIES * sum(sizes) + BLOCK * (1 + (not origins.moved)),
        "many channels would be copies",
    )


def is_shuffled(bound: Bound) -> None:
    origins, _ = _traced(bound)
    places = origins.place + origins.part * (origins.place.max() + 2)
    runs, slices = (int(np.sum(np.diff(each) != 1)) for each in (places, np.sort(places)))
    worthwhile(origins.moved and slices < min(runs, _MOST_PARTS), "no other order has fewer slices")


def has_narrow_groups(bound: Bound) -> None:
    root, groups = bound["root"], bound["root"].attrs["groups"]
    worthwhile(groups > 1 and has_channels_first(root), "it has no groups, or another layout")
    inputs, outputs = _channels(bound["x"]), _channels(root)
    worthwhile(not inputs == outputs == groups, "depthwise convolutions have a kernel of their own")
    fewer = whole_block_groups(groups, inputs // groups, outputs // groups)
    worthwhile(groups <= fewer * BLOCK // 2, "nearly all weights would be 0")


def shift_parts_a_merger(bound: Bound) -> None:
    root = bound["root"]
    inner = next(iter(bound["x"].producers(ops.conv2d)), root)
    alike = (
        inner is not root
        and is_plain_conv(inner)
        and is_plain_conv(root)
        and inner.attrs["kernel_size"] == (1, 1)
    )
    narrows = alike and root.attrs["groups"] == 1 and 1.2 * _channels(inner.operands[0]) < _channels(inner)
    worthwhile(narrows, "no widening 1x1 convolution comes before")


def has_large_reach(bound: Bound) -> None:
    attrs, space = bound["root"].attrs, bound["x"].shape[2:]
    small = (
        isinstance(n, int) and n <= pad + stride
        for n, pad, stride in zip(space, attrs["padding"], attrs["strides"], strict=False)
    )
    worthwhile(any(small) and any(attrs["padding"]), "the image is larger than the padding")


def is_mostly_border(bound: Bound) -> None:
    """A column whose window reaches the padding is computed alone, at several times the cost."""
    root = bound["root"]
    dilated = root.attrs["dilation"][1] >= _LARGE_DILATION and root.attrs["kernel_size"][1] > 1
    worthwhile(dilated and root.attrs["groups"] == 1, "it has groups, or a small dilation")
    worthwhile(
        not dims.may_reach(root.shape[3], 4 * sum(root.attrs["padding"][1::2])), "most columns are inside"
    )


def is_wide(bound: Bound) -> None:
    root, x = bound["root"], bound["x"]
    worthwhile(
        root.attrs["kernel_size"][0] == 3 and has_channels_first(root), "the window is not three rows high"
    )
    inputs, outputs = (_channels(y) // root.attrs["groups"] for y in (x, root))
    width = 2 * inputs * outputs / max(inputs + outputs, 1) * root.attrs["kernel_size"][1] / 3
    tile = TILE * root.attrs["dilation"][0]
    worthwhile(width >= _WIDE and dims.may_reach(root.shape[2], tile), "it has few channels or rows")
    worthwhile(tile <= TILE * TILE, "a large dilation takes many kernels")
    positions = dims.product((root.shape[0], *root.shape[2:]))
    worthwhile(dims.may_reach(positions, _MANY_POSITIONS), "reading twice the weights would take the gain")


def comes_from_blocks(bound: Bound) -> None:
    x = bound["x"]
    worthwhile(x.rank == 4 and follows_convolution(x), "no convolution comes shortly before")


def gates_blocks(bound: Bound) -> None:
    worthwhile(not bound["gate"].is_constant and bound["gate"].shape != bound["x"].shape, "it is no gate")
    comes_from_blocks(bound)


def weights_are_smaller(bound: Bound) -> None:
    root = bound["root"]
    worthwhile(not bound["gate"].is_constant, "the scale folds")
    worthwhile(
        dims.may_reach(dims.product(root.shape[2:]), _channels(root)), "the weights are larger than the image"
    )


def interpolates(bound: Bound) -> None:
    root, x = bound["root"], bound["x"]
    worthwhile(root.attrs["method"] != "nearest_neighbor", "it only copies")
    worthwhile(x.shape[2:] != (1, 1), "it only copies")


def is_tall(bound: Bound) -> None:
    interpolates(bound)
    worthwhile(
        bound["x"].rank == 4 and dims.may_reach(bound["x"].shape[2], _SHORT_AXIS // 2), "the image is low"
    )


def has_large_patches(bound: Bound) -> None:
    root = bound["root"]
    worthwhile(set(root.attrs["kernel_size"]) != {1}, "it is a matrix product already")
    worthwhile(root.rank != 4 or set(root.shape[2:]) == {1}, "2-D patches have a blocked kernel")


def _is_short(softmax: Term) -> None:
    x, axis = softmax.operands[0], softmax.attrs["axis"]
    worthwhile(x.shape[axis] != 0 and not dims.may_reach(x.shape[axis], _SHORT_AXIS + 1), "the axis is long")
    worthwhile(
        dims.may_reach(along_longest_run(x, axis).inner, _LONG_AXIS), "there is no long axis to run along"
    )


def softmax_is_short(bound: Bound) -> None:
    _is_short(bound["root"])


def sums_a_short_softmax(bound: Bound) -> None:
    _is_short(bound["p"])
