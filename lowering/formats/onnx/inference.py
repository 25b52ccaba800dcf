"""The types of nodes that pass through: ONNX's inference, refined where sizes are symbolic."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from onnx import TensorShapeProto, TypeProto, checker, defs, helper, shape_inference

from lowering.errors import TypeCheckError, expect
from lowering.formats.onnx.sizes import MOST_ELEMENTS, Size, as_elements, is_unwieldy
from lowering.formats.onnx.tensors import as_tensor
from lowering.formats.onnx.value_types import fixed_size, read_type, type_proto
from lowering.formats.onnx.view import View
from lowering.ir import dims
from lowering.ir.dims import Dim, Shape
from lowering.ir.dtypes import Array
from lowering.ir.expr import CONST, Expr
from lowering.ir.types import TensorType, Type, UnknownType, elements
from lowering.ops.common import axes_in
from lowering.ops.movement import FAR


def infer(
    node: View, schema: defs.OpSchema, protos: Mapping[Expr, TypeProto]
) -> list[tuple[Type, TypeProto]]:
    """The type of each output. `protos` has ONNX's types for the values that a program cannot describe."""
    known: dict[str, Dim] = {}

    def name(dim: dims.Symbolic) -> str:
        known[text := f"={dim}"] = dim
        return text

    def size(dim: TensorShapeProto.Dimension) -> Dim:
        fixed = fixed_size(dim)
        return fixed if fixed is not None else known.get(dim.dim_param) or node.sizes.fresh()

    operands = {n: x for n, x in zip(node.proto.input, node.inputs, strict=True) if x is not None}
    types = {n: protos.get(x) or type_proto(x.type, name) for n, x in operands.items()}
    small = {n: x for n, x in operands.items() if x.op is CONST and elements(x.type) <= MOST_ELEMENTS}
    data = {n: as_tensor(x.attrs["value"].array()) for n, x in small.items()}
    inferred: dict[str, TypeProto] = {}
    if all(type.WhichOneof("value") for type in types.values()):
        imports = [helper.make_opsetid(schema.domain, node.opset)]
        try:
            inferred = shape_inference.infer_node_outputs(
                schema, node.proto, types, data, opset_imports=imports
            )
        except (
            shape_inference.InferenceError,
            checker.ValidationError,
            ValueError,
            RuntimeError,
            IndexError,
        ):
            inferred = {}  # the node may be in a branch that these shapes never take
    outputs = [inferred.get(output, TypeProto()) for output in node.proto.output if output]
    return [(_refined(node, read_type(proto, size)), proto) for proto in outputs]


def _refined(node: View, type: Type) -> Type:
    rule = _RULES.get(node.proto.op_type)
    if rule is None or not isinstance(type, TensorType | UnknownType) or type.dtype is None:
        return type
    try:
        shape = rule(node, type)
    except TypeCheckError:
        return type
    unknown = [dim is None or is_unwieldy(dim) or (isinstance(dim, int) and dim < 0) for dim in shape]
    sized: Any = [node.sizes.fresh() if bad else dim for bad, dim in zip(unknown, shape, strict=True)]
    return TensorType(tuple(sized), type.dtype)


def reshape_target(node: View) -> list[Size]:
    """A Reshape's sizes, with None for one that is inferred or may be."""
    source = node.x.shape if isinstance(node.x.type, TensorType) else ()
    copies = not node.get("allowzero", 0)
    target: list[Size] = []
    for axis, size in enumerate(node.vector(1)):
        if size == 0 and copies:
            target.append(source[axis] if axis < len(source) else None)
        else:
            target.append(size if node.sizes.never_negative(size) else None)
    return target


def _reshaped(node: View, inferred: Type) -> Sequence[Size]:
    target = reshape_target(node)
    if target.count(None) == 1 and isinstance(node.x.type, TensorType):
        rest = dims.product(size for size in target if size is not None)
        target[target.index(None)] = dims.exact_quotient(dims.product(node.x.shape), rest)
    return target


def expanded_shape(node: View) -> Shape:
    return dims.broadcast(node.x.shape, tuple(node.sizes.fresh() if s is None else s for s in node.vector(1)))


def _range(node: View, inferred: Type) -> Sequence[Size]:
    start, limit, step = (next(iter(node.vector(position)), None) for position in range(3))
    if start is None or limit is None or step != 1:
        raise TypeCheckError("the length is not known")
    return [limit - start if node.sizes.never_negative(limit - start) else dims.maximum(limit - start, 0)]


def _sliced(node: View, inferred: Type) -> Sequence[Size]:
    begins, ends = node.vector(1), node.vector(2)
    axes = axes_in(node.integers("axes") or range(len(begins)), node.x.rank)
    strides = node.integers("steps") or [1] * len(begins)
    expect(len(begins) == len(ends) == len(axes) == len(strides), "the lists differ in length")

    def clamped(index: Size, extent: Dim) -> Size:
        if isinstance(index, int) and (index < 0 or index >= FAR):
            return extent if index > 0 else dims.maximum(extent + index, 0)
        if index is None or not node.sizes.never_negative(index):
            return None
        return 0 if index == 0 else dims.minimum(index, extent)

    shape: list[Size] = list(node.x.shape)
    for axis, begin, end, stride in zip(axes, begins, ends, strides, strict=True):
        first, last = clamped(begin, node.x.shape[axis]), clamped(end, node.x.shape[axis])
        if first is None or last is None or stride != 1:
            shape[axis] = None
        else:
            shape[axis] = last if first == 0 else dims.maximum(last - first, 0)
    return shape


def _padded(node: View, inferred: Type) -> Sequence[Size]:
    pads, rank = node.vector(1), node.x.rank
    expect(node.optional(3) is None and len(pads) == 2 * rank, "it does not pad every axis")
    rows = zip(node.x.shape, pads[:rank], pads[rank:], strict=True)
    return [None if before is None or after is None else dim + before + after for dim, before, after in rows]


def _tiled(node: View, inferred: Type) -> Sequence[Size]:
    expect(len(node.vector(1)) == node.x.rank, "there must be one count an axis")
    return [None if n is None else dim * n for dim, n in zip(node.x.shape, node.vector(1), strict=True)]


def _flattened(node: View, inferred: Type) -> Sequence[Size]:
    axis = node.get("axis")
    return [dims.product(node.x.shape[:axis]), dims.product(node.x.shape[axis:])]


def _shape(type: Type) -> Shape:
    if not isinstance(type, TensorType):
        raise TypeCheckError("the rank is not known")
    return type.shape


def _pooled(node: View, inferred: Type) -> Sequence[Size]:
    """ONNX and ONNX Runtime disagree on a last window that starts in the padding, and on dilation."""
    shape = _shape(inferred)
    window, ones = node.get("kernel_shape", []), [1] * (len(shape) - 2)
    reaches = zip(
        window, node.get("strides", ones), node.get("pads", [0] * 2 * len(ones))[len(ones) :], strict=False
    )
    overhangs = node.get("ceil_mode") and any(stride + after > size for size, stride, after in reaches)
    automatic = node.get("auto_pad") != "NOTSET" and (
        node.get("ceil_mode") or node.get("dilations", ones) != ones
    )
    return [*shape[:2], *[None] * len(ones)] if overhangs or automatic else shape


def _resized(node: View, inferred: Type) -> Sequence[Size]:
    """ONNX Runtime multiplies by the scales in float32, so only short fractions give a certain size."""
    shape = _shape(inferred)
    if node.optional(3) is not None:
        exact = node.get("keep_aspect_ratio_policy", "stretch") == "stretch"
        known = node.sizes.vector(node[3]) if exact and node.get("axes") is None else None
        return known if known and len(known) == len(shape) else shape if exact else [None] * len(shape)
    scales = node.operands[-1]
    plain = node.get("axes") is None and node.get("coordinate_transformation_mode") != "tf_crop_and_resize"
    if not plain or scales.op is not CONST or scales.shape != (len(shape),):
        return [None] * len(shape)
    pairs = zip(node.x.shape, scales.attrs["value"].array().tolist(), strict=True)
    return [dim * int(scale * 16) // 16 if float(scale * 16).is_integer() else None for dim, scale in pairs]


def _spread(node: View, inferred: Type) -> Sequence[Size]:
    shape = _shape(inferred)
    return shape if node.get("auto_pad") == "NOTSET" else [*shape[:2], *[None] * (len(shape) - 2)]


def _spectrum(node: View, inferred: Type) -> Sequence[Size]:
    """ONNX infers no rank for a signal of symbolic length."""
    return inferred.shape if isinstance(inferred, TensorType) else [*node.x.shape[:1], None, None, 2]


_RULES: dict[str, Callable[[View, Type], Sequence[Size]]] = {
    "ConstantOfShape": lambda node, inferred: node.vector(0),
    "ConvTranspose": _spread,
    "Expand": lambda node, inferred: expanded_shape(node),
    "Flatten": _flattened,
    "Pad": _padded,
    "Range": _range,
    "Reshape": _reshaped,
    "Slice": _sliced,
    "STFT": _spectrum,
    "Tile": _tiled,
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pooled),
    **dict.fromkeys(("Resize", "Upsample"), _resized),
}


def measured(node: View) -> Array | None:
    """The elements of a Shape or a Size."""
    if node.proto.op_type not in ("Shape", "Size") or not isinstance(node.x.type, TensorType):
        return None
    node.sizes.extents.update(node.x.shape)
    if node.proto.op_type == "Size":
        return as_elements([dims.product(node.x.shape)], ())
    shape = node.x.shape[node.get("start") : node.get("end")]
    return as_elements(shape, [len(shape)])
