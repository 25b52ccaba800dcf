"""The lanes of the families of operators."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from lowering.ir.dims import Shape
from lowering.ir.expr import Expr
from lowering.ir.facts import Lanes, Window


def consumed(x: Expr) -> tuple[int, ...]:
    """The labels of an operand that is read whole."""
    return tuple(range(-1, -1 - x.rank, -1))


def aligned(x: Expr, rank: int) -> tuple[int, ...]:
    return tuple(range(rank - x.rank, rank))


def without(x: Expr, axes: Collection[int], *, keepdims: bool = True) -> tuple[int, ...]:
    """The labels of an operand of which these axes are consumed."""
    kept = [axis for axis in range(x.rank) if keepdims or axis not in axes]
    return tuple(-1 - axis if axis in axes else kept.index(axis) for axis in range(x.rank))


def elementwise(node: Expr) -> Lanes:
    return Lanes(tuple(aligned(x, node.rank) for x in node.operands), range(node.rank))


def apart_from(axes: Callable[[Expr], Collection[int]], *, elastic: bool = False) -> Callable[[Expr], Lanes]:
    """Of an operator that works along some axes of its first operand, and reads the other operands whole."""

    def lanes(node: Expr) -> Lanes:
        x, *others = node.operands
        labels = without(x, axes(node), keepdims=x.rank == node.rank)
        return Lanes((labels, *map(consumed, others)), [at for at in labels if at >= 0 and elastic])

    return lanes


along_axis = apart_from(lambda node: [node.attrs["axis"]], elastic=True)
reduction = apart_from(lambda node: node.attrs["axis"], elastic=True)


def per_channel(node: Expr) -> Lanes:
    every, axis = tuple(range(node.rank)), node.attrs["axis"]
    return Lanes((every, (axis,)), [at for at in every if at != axis])


def per_instance(node: Expr) -> Lanes:
    """Of a norm over all but the batch, and perhaps the channels."""
    x, axis = node.operands[0], node.attrs["axis"]
    kept = {0} - {axis} if "num_groups" in node.attrs else {0, axis}
    labels = without(x, set(range(x.rank)) - kept)
    return Lanes((labels, *[(labels[axis],)] * (len(node.operands) - 1)))


def joined(node: Expr) -> Lanes:
    return Lanes((without(node, [node.attrs["axis"]]),) * len(node.operands))


def transposed(node: Expr) -> Lanes:
    return Lanes((tuple(map(node.attrs["axes"].index, range(node.rank))),))


def broadcast(node: Expr) -> Lanes:
    x, *others = node.operands
    labels = (aligned(x, node.rank), *map(consumed, others))
    return Lanes(labels, spread=range(node.rank), attrs=lambda shape, windows: {"shape": shape})


def tiled(node: Expr) -> Lanes:
    return Lanes(
        (
            tuple(
                at if node.attrs["reps"][at] == 1 else -1 - at for at in aligned(node.operands[0], node.rank)
            ),
        )
    )


def taken(node: Expr) -> Lanes | None:
    indices, axis = node.operands[1], node.attrs["axis"]
    if axis is None or node.attrs["batch_dims"]:
        return None
    data = (*range(axis), -1, *range(axis + indices.rank, node.rank))
    return Lanes((data, tuple(range(axis, axis + indices.rank))))


def product(node: Expr) -> Lanes:
    (a, b), rank = node.operands, node.rank
    has_rows = a.rank > 1
    batch = tuple(range(rank - 1 - has_rows))
    rows = (rank - 2, -1)[:: -1 if node.attrs.get("transpose_a") else 1] if has_rows else (-1,)
    columns = (-1, rank - 1)[:: -1 if node.attrs.get("transpose_b", True) else 1]
    labels = tuple((*batch[len(batch) - x.rank + len(own) :], *own) for x, own in ((a, rows), (b, columns)))
    # With one matrix for the whole batch, the rows are just more of the batch.
    shared = b.rank == 2 and node.op.name != "nn.batch_matmul" and not node.attrs.get("transpose_a")
    free = {"units": None} if "units" in node.attrs else {}
    return Lanes(
        labels, range(rank - 1) if shared else batch if has_rows else (), attrs=lambda shape, windows: free
    )


def _windows(node: Expr, sizes: tuple[int, ...], places: list[int]) -> dict[int, Window]:
    attrs = node.attrs
    return {
        at: Window(
            (size - 1) * attrs["dilation"][i] + 1, attrs["strides"][i], *attrs["padding"][i :: len(sizes)]
        )
        for i, (size, at) in enumerate(zip(sizes, places, strict=True))
    }


def _window_attrs(windows: Mapping[int, Window], places: list[int]) -> dict[str, Any]:
    _, strides, before, after = zip(*(windows[at] for at in places), strict=True)
    return {"strides": strides, "padding": before + after}


def _places(node: Expr, attribute: str) -> list[int] | None:
    """Where each logical axis is stored, in a layout without blocks that the result shares."""
    letters, layout = node.op.layout_attributes[attribute], node.attrs[attribute]
    plain = sorted(layout) == sorted(letters) and not node.attrs.get("out_layout")
    return [layout.index(letter) for letter in letters] if plain else None


def image(node: Expr) -> Lanes | None:
    """Of a pool or a resize."""
    if (places := _places(node, "layout")) is None:
        return None
    space = places[2:]
    if "pool_size" not in node.attrs or node.attrs["ceil_mode"]:
        return Lanes((without(node, space), *map(consumed, node.operands[1:])))
    windows = _windows(node, node.attrs["pool_size"], space)
    return Lanes((tuple(range(node.rank)),), (), windows, attrs=lambda shape, new: _window_attrs(new, space))


def convolution(node: Expr) -> Lanes | None:
    (x, w), groups = node.operands, node.attrs["groups"]
    if (places := _places(node, "data_layout")) is None or (kernel := _places(node, "kernel_layout")) is None:
        return None
    (_, channels, *space), spreads = places, "output_padding" in node.attrs
    depthwise = 1 < groups == x.shape[channels] == node.shape[channels] == w.shape[kernel[0]]
    filters = kernel[spreads and not depthwise] if groups == 1 or depthwise else None
    data = without(x, [*([] if depthwise else [channels]), *(space if spreads else [])])
    weights = tuple(channels if at == filters else -1 - x.rank - at for at in range(w.rank))

    def attrs(shape: Shape, windows: Mapping[int, Window]) -> Mapping[str, Any]:
        sizes = {"channels": None, "groups": shape[channels] if depthwise else groups}
        return sizes if spreads else sizes | _window_attrs(windows, space)

    windows = {} if spreads else _windows(node, node.attrs["kernel_size"], space)
    return Lanes((data, weights), (), windows, attrs=attrs)
