"""Each record as ONNX nodes. A spelling raises TypeCheckError for a node that it cannot express."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from lowering import ops
from lowering.errors import expect
from lowering.formats.onnx import names
from lowering.formats.onnx.calls import CONTRIB, Call, Operand, call, constant_of, dtype_of
from lowering.formats.onnx.reshapes import measured_shape
from lowering.formats.onnx.tensors import CODES, as_tensor
from lowering.ir import dims, dtypes
from lowering.ir.constant import Constant
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.operator import Operator
from lowering.ir.types import TupleType, elements
from lowering.ops.contractions import subscripts
from lowering.ops.movement import END, FAR
from lowering.ops.pointwise import clip_bounds
from lowering.ops.reshapes import INFER, transform_of

Spelling: TypeAlias = Callable[[Expr, int], Operand]


def _ints(values: Any) -> Array:
    return np.asarray(values, np.int64)


def _scalar(value: float, dtype: str) -> Array:
    return np.asarray(value, dtypes.numpy_dtype(dtype))


def _only_element(x: Expr) -> Array | None:
    value = constant_of(x)
    return value.array().reshape(()) if value is not None and elements(x.type) == 1 else None


def cast(x: Operand, dtype: str) -> Operand:
    return x if dtype_of(x) == dtype else call("Cast", x, dtype=dtype, to=CODES[dtype])


def permuted(x: Operand, axes: Sequence[int]) -> Operand:
    if list(axes) == sorted(axes):
        return x
    if isinstance(x, Expr) and (value := constant_of(x)) is not None:
        return Constant(ops.transpose(x, axes).tensor_type, lambda: value.array().transpose(axes))
    return call("Transpose", x, perm=list(axes))


def shaped(x: Expr, shape: Sequence[int]) -> Operand:
    """`x` in a shape that has neither symbols nor zeros."""
    result = ops.reshape(x, shape)
    if result.shape == x.shape:
        return x
    if (value := constant_of(x)) is not None:
        return Constant(result.tensor_type, lambda: value.array().reshape(shape))
    return call("Reshape", x, _ints(shape))


def _plain(op_type: str, node: Expr, opset: int) -> Operand:
    return call(op_type, *node.operands, dtype=node.dtype, **node.attrs)


def _divisor(x: Expr) -> Operand:
    """With 1 for an integer 0. ONNX Runtime does not load a division by that, even in a branch that is not taken."""
    value = constant_of(x) if dtypes.is_integer(x.dtype) else None
    return x if value is None or value.array().all() else np.asarray(value.array() + (value.array() == 0))


def _divide(node: Expr, opset: int) -> Operand:
    a, b = node.operands
    # ONNX Runtime recognises a norm whose root is inverted by Div, and not by Reciprocal.
    if node.dtype == "float32" and a.rank <= b.rank and _only_element(a) == 1 and b.op is not ops.sqrt:
        return call("Reciprocal", b)
    divisor, value = _divisor(b), constant_of(b)
    if divisor is b or value is None:
        return call("Div", a, b)
    return call("Mul", call("Div", a, divisor), np.asarray(value.array() != 0, dtypes.numpy_dtype(b.dtype)))


def _negation(op_type: str) -> Spelling:
    return lambda node, opset: call("Not", call(op_type, *node.operands, dtype="bool"))


def _clip(node: Expr, opset: int) -> Operand:
    """A bound that is left out is the dtype's finite limit, so an infinite one is written."""
    bounds = zip(clip_bounds(node.attrs, node.dtype), dtypes.limits(node.dtype), strict=True)
    low, high = (None if bound == limit else bound for bound, limit in bounds)
    return call("Clip", node.operands[0], min=low, max=high)


def _per_channel(op_type: str, node: Expr, opset: int) -> Operand:
    x, vector = node.operands
    return call(op_type, x, shaped(vector, [INFER] + [1] * (x.rank - 1 - node.attrs["axis"])))


def _reduction(op_type: str, node: Expr, opset: int) -> Operand:
    x, axes = node.operands[0], list(node.attrs["axis"])
    return call(op_type, x, axes=axes, keepdims=int(node.attrs["keepdims"])) if axes else x


def _index(op_type: str, node: Expr, opset: int) -> Operand:
    attrs = node.attrs
    expect(len(attrs["axis"]) == 1, "it works along one axis only")
    found = call(
        op_type, node.operands[0], dtype="int64", axis=attrs["axis"][0], keepdims=int(attrs["keepdims"]),
        select_last_index=int(attrs["select_last_index"]) or None,
    )  # fmt: skip
    return cast(found, node.dtype)


def _top_k(node: Expr, opset: int) -> Operand:
    attrs = node.attrs
    return call(
        "TopK",
        node.operands[0],
        outputs=2,
        k=attrs["k"],
        axis=attrs["axis"],
        largest=None if attrs["largest"] else 0,
    )


def _einsum(node: Expr, opset: int) -> Operand:
    (first, *others), result = subscripts(node.attrs["equation"])
    by_vector = first and others == [first[-1]] and result == first[:-1] and len(set(first)) == len(first)
    if by_vector and node.operands[0].shape[-1:] == node.operands[1].shape:
        return call("MatMul", *node.operands)
    return _plain("Einsum", node, opset)


def _gemm(node: Expr, opset: int) -> Operand:
    return call("Gemm", *node.operands, **{name: value + 0 for name, value in node.attrs.items()})


def _attention(node: Expr, opset: int) -> Operand:
    heads, scale, (q, k, v, *mask) = node.attrs["num_heads"], node.attrs["scale"], node.operands
    expect(node.dtype == "float32" and scale > 0, "it has no fast kernel")
    if node.attrs["standard"]:
        return call("Attention", q, k, v, *mask, q_num_heads=heads, kv_num_heads=heads, scale=scale)
    inputs = (q, k, v, None, None, *mask) if mask else (q, k, v)
    return Call(
        "MultiHeadAttention", inputs, {"num_heads": heads, "scale": scale}, node.dtype, domain=CONTRIB
    )


def _trilu(node: Expr, opset: int) -> Operand:
    k = [_scalar(node.attrs["k"], "int64")] if node.attrs["k"] else []
    return call("Trilu", *node.operands, *k, upper=int(node.attrs["upper"]))


def _softmax(op_type: str, node: Expr, opset: int) -> Operand:
    expect(opset >= 13 or node.attrs["axis"] == node.rank - 1, "before opset 13 it takes only the last axis")
    return call(op_type, node.operands[0], axis=node.attrs["axis"])


def _along(op_type: str, x: Expr, axes: Sequence[int]) -> Operand:
    return call(op_type, x, axes=list(axes)) if axes else x


def _expand_dims(node: Expr, opset: int) -> Operand:
    first = node.attrs["axis"]
    return _along("Unsqueeze", node.operands[0], range(first, first + node.attrs["num_newaxis"]))


def _transform(node: Expr, opset: int) -> Operand:
    change = transform_of(node)
    axes = change and change.permutation
    expect(axes is not None, "it has no blocked layouts")
    return permuted(node.operands[0], axes or ())


def _slice(node: Expr, opset: int) -> Operand:
    x, attrs = node.operands[0], node.attrs
    for axis, begin, stride in zip(attrs["axes"], attrs["begin"], attrs["strides"], strict=True):
        expect(
            stride > 0 or starts_inside(begin, x.shape[axis]), "it clamps a backward slice's start otherwise"
        )
    if not attrs["axes"]:
        return x
    # ONNX Runtime takes the largest integers for "to the first element" when it goes backward.
    ends = [
        -1 if step < 0 and end >= FAR else end
        for end, step in zip(attrs["end"], attrs["strides"], strict=True)
    ]
    steps = list(attrs["strides"]) if set(attrs["strides"]) != {1} else None
    return call("Slice", x, starts=list(attrs["begin"]), ends=ends, axes=list(attrs["axes"]), steps=steps)


def starts_inside(begin: int, extent: dims.Dim) -> bool:
    return begin >= -1 or (isinstance(extent, int) and begin >= -extent)


def _reverse(node: Expr, opset: int) -> Operand:
    return call("Slice", node.operands[0], starts=[-1], ends=[-END], axes=[node.attrs["axis"]], steps=[-1])


def _split(node: Expr, opset: int) -> Operand:
    x, axis = node.operands[0], node.attrs["axis"]
    assert isinstance(node.type, TupleType)
    sizes = [node[i].shape[axis] for i in range(len(node.type.fields))]
    if isinstance(node.attrs["indices_or_sections"], int):
        return call(
            "Split", x, outputs=len(sizes), axis=axis, num_outputs=len(sizes) if opset >= 18 else None
        )
    expect(dims.is_static(tuple(sizes)), "the parts' sizes must be fixed")
    return call("Split", x, outputs=len(sizes), axis=axis, split=sizes)


def _stack(node: Expr, opset: int) -> Operand:
    axis = node.attrs["axis"]
    return call("Concat", *(_along("Unsqueeze", x, [axis]) for x in node.operands), axis=axis)


def _take(node: Expr, opset: int) -> Operand:
    (x, given), axis, mode = node.operands, node.attrs["axis"], node.attrs["mode"]
    expect(not node.attrs["batch_dims"] and given.dtype != "uint64", "it has no batched or uint64 indices")
    indices = given if given.dtype == "int32" else cast(given, "int64")
    if mode != "fast":
        extent = dims.product(x.shape) if axis is None else x.shape[axis]
        expect(isinstance(extent, int), "the axis must have a fixed size")
        size = _scalar(dims.fixed(extent), dtype_of(indices))
        indices = call("Mod", indices, size) if mode == "wrap" else call("Clip", indices, min=0, max=size - 1)
    return call("Gather", shaped(x, [INFER]) if axis is None else x, indices, axis=axis or 0)


def _filled(node: Expr, opset: int, fill: Operand) -> Operand:
    shape = _ints(node.shape) if dims.is_static(node.shape) else measured_shape(node)
    value = _only_element(fill) if isinstance(fill, Expr) else fill
    if isinstance(value, np.ndarray) and opset >= 9 and node.dtype != "bfloat16":
        tensor = as_tensor(dtypes.convert(value, node.dtype).reshape(1))
        return call("ConstantOfShape", shape, dtype=node.dtype, value=tensor)
    return call("Expand", cast(fill, node.dtype), shape)


def _tile(node: Expr, opset: int) -> Operand:
    x = node.operands[0]
    return call("Tile", _along("Unsqueeze", x, range(node.rank - x.rank)), _ints(node.attrs["reps"]))


def _pad(node: Expr, opset: int) -> Operand:
    (x, fill), mode = node.operands, node.attrs["pad_mode"]
    pads = [pair[side] for side in (0, 1) for pair in node.attrs["pad_width"]]
    expect(mode == "constant" or min(pads, default=0) >= 0, f"it cannot both crop and pad by {mode}")
    value: Any = None
    if mode == "constant" and (known := _only_element(fill)) is not None:
        value = dtypes.convert(known, x.dtype).item()
        value = None if value == 0 and math.copysign(1, value) > 0 else value
        expect(
            opset >= 11 or value is None or dtypes.nearest(value, "float32") == value, "its fill is a float32"
        )
    elif mode == "constant":
        value = cast(shaped(fill, []), x.dtype)
    return call("Pad", x, pads=pads, value=value, mode=mode) if any(pads) else x


def _where(node: Expr, opset: int) -> Operand:
    condition, a, b = node.operands
    return call("Where", cast(condition, "bool"), a, b, dtype=node.dtype)


def _floor_mod(node: Expr, opset: int) -> Operand:
    expect(dtypes.is_integer(node.dtype), "it takes integers only")
    return call("Mod", node.operands[0], _divisor(node.operands[1]))


def _shape_of(node: Expr, opset: int) -> Call:
    return call("Shape" if node.rank else "Size", node.operands[0], dtype="int64")


def _constant_fill(value: int) -> Spelling:
    return lambda node, opset: _filled(node, opset, _scalar(value, node.dtype))


SPELLINGS: dict[Operator, Spelling] = {
    **{record: partial(_plain, op_type) for op_type, record in names.PLAIN.items()},
    **{record: partial(_reduction, op_type) for op_type, record in names.REDUCTIONS.items()},
    **{record: partial(_softmax, op_type) for op_type, record in names.SOFTMAXES.items()},
    **dict.fromkeys((ops.copy, ops.stop_fusion, ops.retype), lambda node, opset: node.operands[0]),
    **dict.fromkeys((ops.cast, ops.cast_like), lambda node, opset: cast(node.operands[0], node.dtype)),
    **dict.fromkeys((ops.transpose, ops.layout_transform), _transform),
    **dict.fromkeys((ops.shape_of, ops.ndarray_size), lambda n, opset: cast(_shape_of(n, opset), n.dtype)),
    **dict.fromkeys((ops.zeros, ops.zeros_like), _constant_fill(0)),
    **dict.fromkeys((ops.ones, ops.ones_like), _constant_fill(1)),
    **dict.fromkeys((ops.full, ops.full_like), lambda node, opset: _filled(node, opset, node.operands[-1])),
    **dict.fromkeys(
        (ops.broadcast_to, ops.broadcast_to_like, ops.sized_broadcast),
        lambda n, opset: _filled(n, opset, n.operands[0]),
    ),
    ops.divide: _divide,
    ops.rsqrt: lambda node, opset: call("Div", _scalar(1, node.dtype), call("Sqrt", node.operands[0])),
    ops.mod: lambda node, opset: call("Mod", node.operands[0], _divisor(node.operands[1]), fmod=1),
    ops.floor_mod: _floor_mod,
    ops.left_shift: lambda node, opset: call("BitShift", *node.operands, direction="LEFT"),
    ops.right_shift: lambda node, opset: call("BitShift", *node.operands, direction="RIGHT"),
    ops.not_equal: _negation("Equal"),
    ops.isinf: partial(_plain, "IsInf"),
    ops.where: _where,
    ops.clip: _clip,
    ops.bias_add: partial(_per_channel, "Add"),
    ops.prelu: partial(_per_channel, "PRelu"),
    ops.argmax: partial(_index, "ArgMax"),
    ops.argmin: partial(_index, "ArgMin"),
    ops.squeeze: lambda node, opset: _along("Squeeze", node.operands[0], node.attrs["axis"]),
    ops.expand_dims: _expand_dims,
    ops.concatenate: partial(_plain, "Concat"),
    ops.stack: _stack,
    ops.split: _split,
    ops.strided_slice: _slice,
    ops.reverse: _reverse,
    ops.take: _take,
    ops.tile: _tile,
    ops.top_k: _top_k,
    ops.einsum: _einsum,
    ops.gemm: _gemm,
    ops.attention: _attention,
    ops.trilu: _trilu,
    ops.eye_like: partial(_plain, "EyeLike"),
    ops.gather_elements: partial(_plain, "GatherElements"),
    ops.scatter_nd: partial(_plain, "ScatterND"),
    ops.pad: _pad,
}
