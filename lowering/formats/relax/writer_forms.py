"""eqsat operators that are spelled differently in Relax, or as several operators.

A form takes the call and gives the Relax expression. One that raises EqsatError has no spelling.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lowering.errors import expect
from lowering.formats.relax.library import import_tvm
from lowering.formats.relax.names import BY_OUR_NAME, RESIZE_ATTRIBUTES
from lowering.formats.relax.shapes import Symbols
from lowering.ir import dims, dtypes, layouts
from lowering.ir.dims import Shape
from lowering.ir.dtypes import Array, Number
from lowering.ir.expr import Expr
from lowering.ops.common import layout_of, result_layout
from lowering.ops.norms import instance_axes
from lowering.ops.pointwise import clip_bounds
from lowering.ops.reductions import reduced_count
from lowering.ops.resizing import upsampling_as_resize


def constant(array: Array) -> Any:
    return import_tvm("relax").const(import_tvm("runtime").tensor(np.asarray(array, order="C")))


def op(name: str, *args: Any, **attrs: Any) -> Any:
    """A call of a Relax operator. Where eqsat has "" for "as the operand", Relax has None."""
    function = import_tvm("relax").op
    for part in name.split("."):
        function = getattr(function, part)
    given = {key: list(value) if isinstance(value, tuple) else value for key, value in attrs.items()}
    return function(*args, **{key: None if isinstance(v, str) and not v else v for key, v in given.items()})


@dataclass(frozen=True)
class Call:
    node: Expr
    args: list[Any]
    symbols: Symbols

    @property
    def x(self) -> Any:
        return self.args[0]

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.node.attrs

    @property
    def shape(self) -> Any:
        return self.symbols.write_shape(self.node.shape)

    def chosen(self, *names: str) -> dict[str, Any]:
        return {name: self.attrs[name] for name in names}

    def reshape(self, value: Any, shape: Shape) -> Any:
        return op("reshape", value, self.symbols.write_shape(shape))

    def number(self, value: Number) -> Any:
        return constant(dtypes.convert(np.asarray(value), self.node.dtype))


def by_table(call: Call, name: str = "", **changed: Any) -> Any:
    row = BY_OUR_NAME[name or call.node.op.name]
    expect(not call.attrs.get("exclude"), "Relax cannot reduce over no axes")
    args = [call.args] if call.node.op.arity is None else call.args
    attrs = {**call.attrs, **changed}
    return op(row.relax, *args, **{theirs: attrs[ours] for theirs, ours in row.attributes.items()})


def _clip(call: Call) -> Any:
    low, high = clip_bounds(call.attrs, call.node.dtype)
    if low > high or high >= 2**63:
        return op("minimum", op("maximum", call.x, call.number(low)), call.number(high))
    return op("clip", call.x, low, high)


def _slice(call: Call) -> Any:
    cuts = [list(call.attrs[name]) for name in ("axes", "begin", "end", "strides")]
    return op("strided_slice", call.x, *cuts) if cuts[0] else call.x


def _pad(call: Call) -> Any:
    fill, widths, mode = call.node.operands[1], call.attrs["pad_width"], call.attrs["pad_mode"]
    flat = [width for pair in widths for width in pair]
    expect(
        fill.op.name == "const" and min(flat, default=0) >= 0, "Relax pads with a constant, and cannot crop"
    )
    value = float(dtypes.convert(fill.attrs["value"].array(), call.node.dtype).item())
    return op("nn.pad", call.x, flat, {"edge": "replicate"}.get(mode, mode), value)


def _take(call: Call) -> Any:
    expect(not call.attrs["batch_dims"], "Relax's take has no batch axes")
    if call.attrs["axis"] is None:
        return op("take", op("flatten", call.x), call.args[1], 0, call.attrs["mode"])
    return by_table(call)


def _layout_transform(call: Call) -> Any:
    change, x = layouts.Transform.parse(call.attrs["src_layout"], call.attrs["dst_layout"]), call.x
    logical = layouts.logical_shape(call.node.operands[0].shape, change.source)
    x = call.reshape(op("permute_dims", x, layouts.significance(change.source)), logical)
    if not layouts.divides(change.target, logical):
        expect(dims.is_static(logical), "cannot pad a block of a symbolic axis")
        missing = [-dims.fixed(n) % layouts.blocking(change.target, i) for i, n in enumerate(logical)]
        x = op("nn.pad", x, [width for after in missing for width in (0, after)])
    order = layouts.significance(change.target)
    x = call.reshape(x, tuple(call.node.shape[i] for i in order))
    return op("permute_dims", x, [order.index(i) for i in range(len(order))])


def _matmul(call: Call) -> Any:
    flips = call.attrs.get("transpose_a", False), call.attrs.get("transpose_b", True)
    factors = [
        op("permute_dims", arg, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) if flip and x.rank > 1 else arg
        for arg, x, flip in zip(call.args, call.node.operands, flips, strict=True)
    ]
    return op("matmul", *factors, **call.chosen("out_dtype"))


def _conv(call: Call, name: str) -> Any:
    data, kernel = (
        layouts.parse(call.attrs[key], axes) for key, axes in call.node.op.layout_attributes.items()
    )
    channels = layouts.logical_shape(call.node.operands[0].shape, data)[1]
    depth = layouts.logical_shape(call.node.operands[1].shape, kernel)[1]
    expect(
        dims.may_equal(depth * call.attrs["groups"], channels), "Relax has no kernels with a multiplier axis"
    )
    return by_table(call, name)


def _expanded(value: Any, axis: int, count: int) -> Any:
    return op("expand_dims", value, list(range(axis, axis + count))) if count else value


def _bias_add(call: Call) -> Any:
    return op("add", call.x, _expanded(call.args[1], 1, call.node.rank - 1 - call.attrs["axis"]))


def _variance(call: Call) -> Any:
    axes, x = call.attrs["axis"], call.node.operands[0]
    mean = (
        call.args[1] if call.node.operands[1].rank == x.rank else op("expand_dims", call.args[1], list(axes))
    )
    result = op("mean", op("square", op("subtract", call.x, mean)), **call.chosen("axis", "keepdims"))
    if not call.attrs["unbiased"]:
        return result
    count = reduced_count(call.node)
    expect(isinstance(count, int), "an unbiased variance needs a fixed count")
    size = dims.fixed(count)
    return op("multiply", result, call.number(size / (size - 1) if size != 1 else math.nan))


def _index(name: str, call: Call) -> Any:
    axes = call.attrs["axis"]
    is_whole = len(axes) == call.node.operands[0].rank
    expect(
        (len(axes) == 1 or is_whole) and not call.attrs["select_last_index"], "Relax takes one axis or all"
    )
    return op(
        "astype", op(name, call.x, axes[0] if len(axes) == 1 else None, call.attrs["keepdims"]), "int32"
    )


def _norm_operands(call: Call) -> list[Any]:
    """TVM's kernels ignore `scale` and `center`, so a vector that is switched off is made harmless."""
    vectors = zip(call.args[1:], ("scale", "center"), ("ones_like", "zeros_like"), strict=False)
    return [call.x, *(vector if call.attrs[flag] else op(fill, vector) for vector, flag, fill in vectors)]


def _over_axis(call: Call) -> Any:
    return op(call.node.op.name, *_norm_operands(call), call.attrs["axis"], call.attrs["epsilon"])


def _over_space(names: tuple[str, ...], call: Call) -> Any:
    axis = call.attrs["axis"]
    expect(axis, "the channels cannot be the first axis")
    attrs = {"channel_axis": axis, "axes": instance_axes(axis, call.node.rank), **call.chosen(*names)}
    return op(call.node.op.name, *_norm_operands(call), **attrs)


def _split(call: Call) -> Any:
    parts = call.attrs["indices_or_sections"]
    expect(isinstance(parts, int) or len({0, *parts}) > len(parts), "Relax cannot split off an empty part")
    return by_table(call)


def _pool(call: Call) -> Any:
    attrs, letters = call.attrs, call.node.op.layout_attributes["layout"]
    extents = layouts.logical_shape(call.node.operands[0].shape, layout_of(attrs, "layout", letters))[2:]
    counts = layouts.logical_shape(call.node.shape, result_layout(attrs, "layout", letters))[2:]
    for i, (extent, count) in enumerate(zip(extents, counts, strict=True) if attrs["ceil_mode"] else ()):
        stride, (before, after) = attrs["strides"][i], attrs["padding"][i :: len(extents)]
        always = stride - 1 + after <= (attrs["pool_size"][i] - 1) * attrs["dilation"][i]
        inside = always or dims.never_negative(extent + before - 1 - (count - 1) * stride)
        expect(inside, "Relax leaves out a last window that starts in the padding")
    return by_table(call)


def _resize(call: Call, attrs: Mapping[str, Any]) -> Any:
    usual = "round" if attrs["coordinate_transformation_mode"] == "align_corners" else "floor"
    given = {name: attrs[name] for name in RESIZE_ATTRIBUTES} | {
        "rounding_method": attrs["rounding_method"] or usual
    }
    return op(f"image.resize{len(attrs['size'])}d", call.x, list(attrs["size"]), **given)


def _upsampling(call: Call) -> Any:
    space = layouts.logical_shape(call.node.operands[0].shape, layouts.parse(call.attrs["layout"], "NCHW"))[
        2:
    ]
    expect(dims.is_static(space), "the image must have a fixed size")
    return _resize(call, upsampling_as_resize(call.attrs, space))


_RESHAPES = ("reshape", "contrib_reverse_reshape", "reshape_like")

FORMS: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(_RESHAPES, lambda call: op("reshape", call.x, call.shape)),
    **dict.fromkeys(
        ("broadcast_to", "broadcast_to_like"), lambda call: op("broadcast_to", call.x, call.shape)
    ),
    **dict.fromkeys(("nn.dense", "nn.matmul", "nn.batch_matmul"), _matmul),
    **dict.fromkeys(("image.resize2d", "image.resize3d"), lambda call: _resize(call, call.attrs)),
    **dict.fromkeys(("nn.conv2d", "nn.contrib_depthwise_conv2d_NCHWc"), partial(_conv, name="nn.conv2d")),
    **dict.fromkeys((f"nn.{kind}_pool{n}d" for kind in ("max", "avg") for n in "123"), _pool),
    "expand_dims": lambda call: _expanded(call.x, call.attrs["axis"], call.attrs["num_newaxis"]),
    "copy": lambda call: call.x,
    "cast_like": lambda call: op("astype", call.x, call.node.dtype),
    "zeros": lambda call: op("zeros", call.shape, call.node.dtype),
    "ones": lambda call: op("ones", call.shape, call.node.dtype),
    "full": lambda call: op("full", call.shape, call.x, call.node.dtype),
    "clip": _clip,
    "strided_slice": _slice,
    "take": _take,
    "layout_transform": _layout_transform,
    "variance": _variance,
    "argmax": partial(_index, "argmax"),
    "argmin": partial(_index, "argmin"),
    "nn.pad": _pad,
    "nn.bias_add": _bias_add,
    "nn.global_avg_pool2d": lambda call: by_table(call, "nn.adaptive_avg_pool2d", output_size=(1, 1)),
    "split": _split,
    "nn.gelu": lambda call: op("nn.gelu_tanh" if call.attrs["approximate"] == "tanh" else "nn.gelu", call.x),
    **dict.fromkeys(("nn.layer_norm", "nn.rms_norm"), _over_axis),
    "nn.group_norm": partial(_over_space, ("num_groups", "epsilon")),
    "nn.instance_norm": partial(_over_space, ("epsilon",)),
    "nn.upsampling": _upsampling,
}
