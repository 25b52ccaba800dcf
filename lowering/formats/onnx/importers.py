"""ONNX operators as records. An importer raises TypeCheckError unless the meaning is exactly the same."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any, TypeAlias

from lowering import ops
from lowering.errors import TypeCheckError, expect
from lowering.formats.onnx import names
from lowering.formats.onnx.reshapes import reshape_codes
from lowering.formats.onnx.resizes import RESIZE_IMPORTERS
from lowering.formats.onnx.shape_rules import expanded_shape, reshape_target
from lowering.formats.onnx.spellings import starts_inside
from lowering.formats.onnx.tensors import CODES, DTYPES, as_weight, read_tensor
from lowering.formats.onnx.view import View
from lowering.ir import dims, dtypes
from lowering.ir.dims import Shape
from lowering.ir.expr import CONST, Expr, apply, const, fields
from lowering.ir.operator import Operator
from lowering.ir.types import TensorType, TupleType
from lowering.ops.common import axes_in
from lowering.ops.movement import FAR
from lowering.ops.reshapes import COPY, INFER
from lowering.ops.sized import sized

Importer: TypeAlias = Callable[[View], Expr | list[Expr]]


def _plain(record: Operator, node: View) -> Expr:
    if record in (ops.add, ops.maximum, ops.minimum) and len(node.operands) == 1:
        return node.x
    return apply(record, node.operands, {name: node.get(name) for name in record.attributes})


def _dtype(x: Expr) -> str | None:
    return None if isinstance(x.type, TupleType) else x.type.dtype


def _cast(node: View) -> Expr:
    node.unread -= {"saturate", "round_mode"}  # they concern 8-bit floats only
    dtype = _dtype(node[1]) if len(node.operands) > 1 else DTYPES.get(node.get("to"))
    expect(dtype, "the element type is not one of a program's")
    return node.x if _dtype(node.x) == dtype else ops.cast(node.x, dtype)


def _dropout(node: View) -> Expr:
    node.unread -= {"ratio", "seed"}
    expect(not node.get("training_mode"), "it is random")
    return node.x


def _only(value: Any) -> Any:
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    return value


def _clip(node: View) -> Expr:
    low, high = dtypes.limits(node.x.dtype)
    return ops.clip(node.x, _only(node.get("min", low)), _only(node.get("max", high)))


def _mod(node: View) -> Expr:
    expect(node.get("fmod") == dtypes.is_float(node.x.dtype), "the other remainder is computed in float64")
    return (ops.mod if node.get("fmod") else ops.floor_mod)(node.x, node[1])


def _reduction(record: Operator, node: View) -> Expr:
    expect(
        dtypes.is_float(node.x.dtype) or record is not ops.mean, "an integer mean has no specified rounding"
    )
    axes, keepdims = node.integers("axes"), node.get("keepdims")
    if node.get("noop_with_empty_axes") and not axes:
        return node.x
    expect(0 not in node.x.shape, "an empty reduction is left to the runtime")
    return record(node.x, axes or None, keepdims)


def _reshape(node: View) -> Expr:
    target, x = reshape_target(node), node.x
    if node[1].op is CONST:
        codes: Any = node.vector(1)
        expect(min(codes, default=0) >= INFER, "a size is negative")
        result = ops.reshape(x, codes, bool(node.get("allowzero", 0) and 0 in codes))
    else:
        codes = reshape_codes(x.shape, target)
        if codes is None:
            expect(all(target), "the shape is not known")
            return sized(ops.sized_reshape, x, tuple(filter(None, target)), node.params)
        result = ops.reshape(x, codes)
        determined = not any(node.sizes.zeros(x.shape[i]) for i, code in enumerate(codes) if code == COPY)
        expect(determined or result.shape == tuple(target), "beside an empty axis, any size fits")
    return x if result.shape == x.shape else result


def _flatten(node: View) -> Expr:
    x, axis = node.x, node.get("axis")
    expect(-x.rank <= axis <= x.rank, "the axis is out of range")
    shape = dims.product(x.shape[:axis]), dims.product(x.shape[axis:])
    codes = reshape_codes(x.shape, shape)
    expect(codes is not None, "the shape is not constant")
    return x if shape == x.shape else ops.reshape(x, codes)


def _squeeze(node: View) -> Expr:
    axes = node.integers("axes")
    expect(axes != [], "runtimes differ on an empty list of axes")
    return ops.squeeze(node.x, axes)


def _unsqueeze(node: View) -> Expr:
    given = node.integers("axes") or []
    axes = sorted(axes_in(given, node.x.rank + len(given)))
    if axes and axes[-1] - axes[0] == len(axes) - 1:
        return ops.expand_dims(node.x, axes[0], len(axes))
    shape = list(node.x.shape)
    for axis in axes:
        shape.insert(axis, 1)
    codes = reshape_codes(node.x.shape, shape)
    expect(codes is not None, "the shape is not constant")
    return ops.reshape(node.x, codes)


def _transpose(node: View) -> Expr:
    result = ops.transpose(node.x, node.get("perm"))
    return node.x if result.attrs["axes"] == tuple(range(result.rank)) else result


def _concat(node: View) -> Expr:
    result = ops.concatenate(node.operands, node.get("axis"))
    parts = [x for x in node.operands if x.shape[result.attrs["axis"]] != 0] or node.operands
    return parts[0] if len(parts) == 1 else result.rebuilt(*parts)


def _split(node: View) -> list[Expr]:
    x, axis, sizes, count = node.x, node.get("axis"), node.integers("split"), len(node.proto.output)
    extent = x.shape[axes_in([axis], x.rank)[0]]
    if sizes:
        expect(sum(sizes) == extent and len(sizes) == count, "the sizes are not known to fill the axis")
        return fields(ops.split(x, list(accumulate(sizes[:-1])), axis))
    uneven = node.get("num_outputs") is not None and dims.exact_quotient(extent, count) is None
    expect(not uneven, "the last part may be smaller")
    return fields(ops.split(x, count, axis))


def _slice(node: View) -> Expr:
    x, begins, ends = node.x, node.integers("starts") or [], node.integers("ends") or []
    axes = axes_in(node.integers("axes") or range(len(begins)), x.rank)
    strides = node.integers("steps") or [1] * len(begins)
    expect(len(begins) == len(ends) == len(axes) == len(strides), "the lists differ in length")
    for axis, begin, end, stride in zip(axes, begins, ends, strides, strict=True):
        same = stride > 0 or (starts_inside(begin, x.shape[axis]) and end < FAR)
        expect(same, "the bounds of a backward slice are clamped otherwise")
    result = ops.strided_slice(x, begins, ends, strides, axes)
    return result if result.attrs["axes"] else x


def _broadcast(node: View, x: Expr, shape: Shape) -> Expr:
    """The node's last input has the sizes. Those of the model's inputs serve best, since they are always there."""
    if shape == x.shape:
        return x
    if dims.is_static(shape):
        return ops.broadcast_to(x, shape)
    given = {dim for y in node.params if isinstance(y.type, TensorType) for dim in y.shape}
    if not all(isinstance(dim, int) or dim in given for dim in shape):
        for like in node.sizes.measured_for(node.operands[-1]):
            if like.shape == shape:
                return ops.broadcast_to_like(x, like)
    return sized(ops.sized_broadcast, x, shape, node.params)


def _constant_of_shape(node: View) -> Expr:
    tensor = node.get("value")
    weight = None if tensor is None else as_weight(read_tensor(tensor, "", None))
    expect(tensor is None or (weight and dims.product(weight.type.shape) == 1), "the fill is not one number")
    fill = const(weight.array().reshape(()) if weight else 0.0)
    return _broadcast(node, fill, _counts(node, 0))


def _counts(node: View, position: int) -> Shape:
    counts = node.vector(position)
    expect(all(map(node.sizes.never_negative, counts)), "a count is not known")
    return tuple(count for count in counts if count is not None)


def _tile(node: View) -> Expr:
    x, counts = node.x, _counts(node, 1)
    expect(len(counts) == x.rank, "there must be one count an axis")
    if dims.is_static(counts):
        return x if set(counts) <= {1} else ops.tile(x, counts)
    pairs = list(zip(x.shape, counts, strict=True))
    expect(all(1 in pair for pair in pairs), "a longer axis is repeated a symbolic number of times")
    return _broadcast(node, x, tuple(dim * count for dim, count in pairs))


def _scatter(node: View) -> Expr:
    expect(node.get("reduction", "none") == "none", "it combines the updates with the data")
    expect(any(x.op is not CONST for x in node.operands), "runtimes differ on a repeated index")
    return ops.scatter_nd(*node.operands)


def _pad(node: View) -> Expr:
    x, pads, mode = node.x, node.integers("pads") or [], node.get("mode")
    axes = axes_in(node.integers("axes") or range(x.rank), x.rank)
    expect(len(pads) == 2 * len(axes), "there must be two widths an axis")
    widths = {axis: pads[i :: len(axes)] for i, axis in enumerate(axes)}
    if (fill := node.moved("value")) is None:
        fill = const(node.get("value", 0), x.dtype)
    return ops.pad(x, fill, [widths.get(axis, (0, 0)) for axis in range(x.rank)], mode) if any(pads) else x


def _softmax(record: Operator, node: View) -> Expr:
    result = record(node.x, node.get("axis"))
    expect(node.opset >= 13 or result.attrs["axis"] == result.rank - 1, "it works on several axes at once")
    return result


def _for_rank(records: tuple[Operator, ...], x: Expr) -> Operator:
    expect(3 <= x.rank <= 5, "it takes one to three spatial axes")
    return records[x.rank - 3]


def _cropped(node: View, window: Any, strides: list[int], dilation: list[int]) -> list[int]:
    """What a ConvTranspose cuts off at each end to reach a given size, or else its stride times its operand's."""
    space, extra = node.x.shape[2:], node.get("output_padding", [0] * len(window))
    spread = [extent * stride for extent, stride in zip(space, strides, strict=False)]
    wanted = node.integers("output_shape") or spread
    expect(len(space) == len(wanted) == len(extra) == len(window), "the lists differ in length")
    totals = [
        dims.fixed(spread[i] - strides[i] + (size - 1) * dilation[i] + 1 + extra[i] - wanted[i])
        for i, size in enumerate(window)
    ]
    expect(all(total >= 0 and total % 2 == 0 for total in totals), "runtimes differ on this padding")
    return [total // 2 for total in totals]


def _window(node: View, window: Any) -> dict[str, Any]:
    ones = [1] * len(window)
    strides, dilation, mode = node.get("strides", ones), node.get("dilations", ones), node.get("auto_pad")
    padding = node.get("pads", [0] * 2 * len(window))
    expect(len(strides) == len(dilation) == len(window) == len(padding) / 2, "the lists differ in length")
    expect(mode in ("NOTSET", "") or not any(padding), "it has two paddings")
    if node.proto.op_type == "ConvTranspose" and (mode.startswith("SAME") or node.get("output_shape")):
        padding = _cropped(node, window, strides, dilation) * 2
    elif mode not in ("NOTSET", "", "VALID"):
        expect(node.proto.op_type == "Conv" and dilation == ones, "runtimes differ on this padding")
        totals = []
        for extent, size, stride in zip(node.x.shape[2:], window, strides, strict=False):
            expect(stride == 1 or (stride > 1 and isinstance(extent, int)), "the padding depends on the size")
            totals.append(size - 1 - (dims.fixed(extent) - 1) % stride)
        expect(
            all(isinstance(total, int) and total >= 0 for total in totals), "runtimes differ on this padding"
        )
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        padding = less + more if mode == "SAME_UPPER" else more + less
    return {"strides": strides, "dilation": dilation, "padding": padding}


def _conv(records: tuple[Operator, ...], node: View) -> Expr:
    record, w = _for_rank(records, node.x), node[1]
    attrs = _window(node, w.shape[2:]) | {
        "groups": node.get("group"),
        "kernel_size": node.get("kernel_shape"),
    }
    if "output_padding" in record.attributes:
        attrs["output_padding"] = node.get("output_padding", 0)
    result = record(node.x, w, **attrs)
    return result if (bias := node.optional(2)) is None else ops.bias_add(result, bias)


def _pool(records: tuple[Operator, ...], node: View) -> Expr:
    record, window = _for_rank(records, node.x), node.integers("kernel_shape") or []
    node.unread.discard("storage_order")  # it concerns the indices only
    attrs = _window(node, window)
    if "count_include_pad" in record.attributes:
        attrs["count_include_pad"] = node.get("count_include_pad", 0)
    result = record(node.x, window, **attrs)
    if node.get("ceil_mode"):
        expect(result.rebuilt(node.x, ceil_mode=True).shape == result.shape, "the last window is partial")
    return result


def _global_pool(records: tuple[Operator, ...], node: View) -> Expr:
    record = _for_rank(records, node.x)
    return record(node.x, 1) if "output_size" in record.attributes else record(node.x)


def _gemm(node: View) -> Expr:
    bias = node.optional(2)
    if node.get("alpha") != 1 or (node.get("beta") != 1 and bias is not None):
        expect(node.get("beta") or bias is None, "runtimes differ on a bias that is scaled by 0")
        return _plain(ops.gemm, node)
    expect(node.x.rank == node[1].rank == 2, "it takes matrices")
    product = ops.matmul(node.x, node[1], transpose_a=node.get("transA"), transpose_b=node.get("transB"))
    result = product if bias is None else ops.add(product, bias)
    expect(result.shape == product.shape, "the bias is not known to fit")
    return result


def _matmul(node: View) -> Expr:
    if node[1].rank == 1 and node.x.rank and node.x.shape[-1:] == node[1].shape:
        return ops.einsum(node.operands, "...k,k->...")
    return ops.matmul(node.x, node[1])


def _index(record: Operator, node: View) -> Expr:
    """No runtime has an axis of 2**31 elements."""
    expect(node.x.op is not CONST, "runtimes differ on a NaN")
    found = record(
        node.x, node.get("axis"), node.get("keepdims"), select_last_index=node.get("select_last_index", 0)
    )
    return ops.cast(found, "int64")


def _top_k(node: View) -> list[Expr]:
    expect(node.get("sorted", 1) and node.x.op is not CONST, "runtimes differ on the order")
    return fields(ops.top_k(node.x, _only(node.get("k")), node.get("axis"), node.get("largest", 1)))


def _eye(node: View) -> Expr:
    expect(not node.get("k") and node.get("dtype") in (None, CODES[node.x.dtype]), "it is no plain identity")
    return ops.eye_like(node.x)


def _trilu(node: View) -> Expr:
    k = node.operands[1:]
    expect(all(x.op is CONST for x in k), "k is not constant")
    return ops.trilu(
        node.x, _only(k[0].attrs["value"].array().ravel().tolist()) if k else 0, node.get("upper")
    )


def _batch_norm(node: View) -> Expr:
    node.unread.discard("momentum")
    expect(not node.get("training_mode") and node.get("spatial", 1), "it is not a plain inference")
    return ops.batch_norm(*node.operands, epsilon=node.get("epsilon"))[0]


def _last_axis_norm(record: Operator, node: View) -> Expr:
    x, scale = node.x, node[1]
    expect(
        node.get("axis") in (-1, x.rank - 1) and node.get("stash_type") == 1, "it is not along the last axis"
    )
    expect(
        all(vector.shape == x.shape[-1:] for vector in node.operands[1:]), "the scale or the shift broadcasts"
    )
    if record.arity == len(node.operands):
        return record(*node.operands, epsilon=node.get("epsilon"))
    return record(x, scale, scale, epsilon=node.get("epsilon"), center=False)


IMPORTERS: dict[str, Importer] = {
    **{op_type: partial(_plain, record) for op_type, record in names.PLAIN.items()},
    **{op_type: partial(_reduction, record) for op_type, record in names.REDUCTIONS.items()},
    **{op_type: partial(_softmax, record) for op_type, record in names.SOFTMAXES.items()},
    **{op_type: partial(_conv, records) for op_type, records in names.CONVOLUTIONS.items()},
    **{op_type: partial(_pool, records) for op_type, records in names.POOLS.items()},
    **{op_type: partial(_global_pool, records) for op_type, records in names.GLOBAL_POOLS.items()},
    **RESIZE_IMPORTERS,
    "ArgMax": partial(_index, ops.argmax),
    "ArgMin": partial(_index, ops.argmin),
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "CastLike": _cast,
    "Clip": _clip,
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "Dropout": _dropout,
    "Einsum": partial(_plain, ops.einsum),
    "Expand": lambda node: _broadcast(node, node.x, expanded_shape(node)),
    "EyeLike": _eye,
    "Trilu": _trilu,
    "Flatten": _flatten,
    "Gather": lambda node: ops.take(node.x, node[1], node.get("axis"), mode="fast"),
    "GatherElements": partial(_plain, ops.gather_elements),
    "Gemm": _gemm,
    "Identity": lambda node: node.x,
    "InstanceNormalization": lambda node: ops.instance_norm(*node.operands, epsilon=node.get("epsilon")),
    "LayerNormalization": partial(_last_axis_norm, ops.layer_norm),
    "MatMul": _matmul,
    "Mod": _mod,
    "Pad": _pad,
    "Reciprocal": lambda node: ops.divide(1, node.x),
    "Reshape": _reshape,
    "RMSNormalization": partial(_last_axis_norm, ops.rms_norm),
    "ScatterND": _scatter,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Sum": partial(_plain, ops.add),
    "Tile": _tile,
    "TopK": _top_k,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}


def imported(node: View) -> list[Expr] | None:
    """The node's first outputs as records; None if it has to pass through."""
    importer = IMPORTERS.get(node.proto.op_type)
    try:
        results = importer(node) if importer else None
    except TypeCheckError:
        return None
    return None if results is None or node.unread else results if isinstance(results, list) else [results]
