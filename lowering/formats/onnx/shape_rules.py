"""The shapes of nodes that pass through, where ONNX's inference is wrong or loses symbolic sizes.

A rule gives a size, or None, for each axis. One that raises TypeCheckError leaves the type as it was.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeAlias

from onnx import NodeProto

from lowering.errors import TypeCheckError, expect
from lowering.formats.onnx.graphs import STANDARD
from lowering.formats.onnx.runtime import CONTRIB
from lowering.formats.onnx.sizes import Size
from lowering.formats.onnx.view import View
from lowering.ir import dims
from lowering.ir.dims import Dim, Shape
from lowering.ir.expr import CONST
from lowering.ir.types import TensorType, Type
from lowering.ops.common import axes_in
from lowering.ops.movement import END, FAR
from lowering.ops.reshapes import INFER

Rule: TypeAlias = Callable[[View, Type], Sequence[Size]]


def reshape_target(node: View) -> list[Size]:
    """A Reshape's sizes, with None for one that is not known. It notes those that cannot be 0."""
    given, ranked = node.vector(1), isinstance(node.x.type, TensorType)
    target = [size if node.sizes.never_negative(size) else None for size in given]
    if not node.get("allowzero", 0):
        for size in filter(None, target[node.x.rank :]) if ranked else ():  # there is no axis to copy
            node.sizes.note_nonzero(size)
        target = [_unless_copied(node, target, axis) for axis in range(len(target))]
        for size in filter(None, target) if INFER in given else ():
            node.sizes.note_nonzero(size)
    if ranked and target.count(None) == 1:
        axis = target.index(None)
        target[axis] = _remaining(node, [size for size in target if size is not None], given[axis] == INFER)
    return target


def _unless_copied(node: View, target: list[Size], axis: int) -> Size:
    """A size of 0, computed or not, stands for that of the operand's axis."""
    size, zeros = target[axis], node.sizes.zeros
    if size is None or not zeros(size):
        return size
    if not isinstance(node.x.type, TensorType):
        return None
    if axis >= node.x.rank or zeros(size) <= zeros(node.x.shape[axis]):
        return size
    # If the operand is empty whenever the size is 0, and no other axis can be, a copy that is not 0 fails.
    alone = all(other is not None and not zeros(other) for i, other in enumerate(target) if i != axis)
    fails = alone and zeros(size) <= set().union(*map(zeros, node.x.shape))
    return size if fails else dims.unless_zero(size, node.x.shape[axis])


def _remaining(node: View, others: list[Dim], is_inferred: bool) -> Size:
    """Beside an empty axis any size fits. A -1 then fails, or with `allowzero` the empty axes are left out."""
    source, zeros = list(node.x.shape), node.sizes.zeros
    may_be_empty = any(map(zeros, others))
    for size in list(others):
        if size in source:
            source.remove(size)
            others.remove(size)
    if may_be_empty and (not is_inferred or any(map(zeros, (*source, *others)))):
        return None
    return dims.exact_quotient(dims.product(source), dims.product(others))


def _reshaped(node: View, inferred: Type) -> Sequence[Size]:
    target = reshape_target(node)
    node.sizes.doubted.update(*map(node.sizes.zeros, filter(None, node.vector(1))))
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
        extent = node.x.shape[axis]
        first, last = clamped(begin, extent), clamped(end, extent)
        if stride < 0 and end in (FAR, END) and isinstance(extent, int) and isinstance(begin, int):
            # Going backward, ONNX Runtime takes the largest integers for "to the first element".
            shape[axis] = len(range(extent)[max(begin, -extent) :: stride])
        elif first is None or last is None or stride != 1:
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
    """ONNX and ONNX Runtime disagree on short axes, on a last window that starts in the padding, and on dilation."""
    shape, count = list[Size](_shape(inferred)), node.x.rank - 2
    window, ones = node.get("kernel_shape", []), [1] * count
    strides, dilations, pads = (
        node.get("strides", ones),
        node.get("dilations", ones),
        node.get("pads", [0] * 2 * count),
    )
    mode, rounds_up = node.get("auto_pad"), node.get("ceil_mode")
    for i, (size, stride, dilation) in enumerate(zip(window, strides, dilations, strict=False)):
        extent = node.x.shape[2 + i]
        short = isinstance(extent, int) and extent + sum(pads[i::count]) <= (size - 1) * dilation
        overhangs = rounds_up and stride + sum(pads[count + i :: count]) > size
        if short or overhangs or (mode != "NOTSET" and (rounds_up or dilations != ones)):
            shape[2 + i] = None
    return shape


def _contracted(node: View, inferred: Type) -> Sequence[Size]:
    """ONNX Runtime broadcasts every axis of an Einsum, and ONNX's inference none."""
    terms, arrow, result = node.get("equation").replace(" ", "").replace("...", ".").partition("->")
    expect(terms.count(",") + 1 == len(node.operands), "there must be one term an operand")
    shapes: defaultdict[str, list[Shape]] = defaultdict(list)
    for term, x in zip(terms.split(","), node.operands, strict=True):
        spare, rest = x.rank - len(term.replace(".", "")), x.shape
        expect(spare * term.count(".") == spare >= 0, "the term does not fit its operand")
        for letter in term:
            count = spare if letter == "." else 1
            shapes[letter].append(rest[:count])
            rest = rest[count:]
    once = sorted(letter for letter in shapes if letter != "." and len(shapes[letter]) == 1)
    letters = result if arrow else [".", *once]
    expect("." in letters or not any(shapes["."]), "the runtime does not sum over an ellipsis")
    return [dim for letter in letters for dim in dims.broadcast(*shapes[letter])]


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
    """ONNX Runtime has its own automatic padding, and ONNX loses the rank if `output_shape` is small."""
    shape, count = _shape(inferred), node.x.rank - 2
    if given := node.get("output_shape"):
        return [*shape[:2], *given[-count:]]
    return shape if node.get("auto_pad") == "NOTSET" else [*shape[:2], *[None] * count]


def _spectrum(node: View, inferred: Type) -> Sequence[Size]:
    """ONNX infers no rank for a signal of symbolic length."""
    return inferred.shape if isinstance(inferred, TensorType) else [*node.x.shape[:1], None, None, 2]


_RULES: dict[str, Rule] = {
    "ConstantOfShape": lambda node, inferred: node.vector(0),
    "ConvTranspose": _spread,
    "Einsum": _contracted,
    "Expand": lambda node, inferred: expanded_shape(node),
    "Flatten": _flattened,
    "NonZero": lambda node, inferred: [max(node.x.rank, 1), None],
    "Pad": _padded,
    "PRelu": lambda node, inferred: dims.broadcast(node.x.shape, node[1].shape),
    "Range": _range,
    "Reshape": _reshaped,
    "Slice": _sliced,
    "STFT": _spectrum,
    "Tile": _tiled,
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pooled),
    **dict.fromkeys(("Resize", "Upsample"), _resized),
}


def _as_first(node: View, inferred: Type) -> Sequence[Size]:
    return node.x.shape


def _attended(node: View, inferred: Type) -> Sequence[Size]:
    expect(node.x.rank == 3 or node.proto.domain in STANDARD, "the queries are packed")
    return [*node.x.shape[:-1], node[2].shape[-1] if node.x.rank == 4 else None]


_KEEPS_SHAPE = (
    "BiasGelu",
    "FastGelu",
    "Gelu",
    "QuickGelu",
    "QLinearLeakyRelu",
    "QLinearSigmoid",
    "RotaryEmbedding",
)
# By domain and name, a rule for some of the outputs. All but the first are ONNX Runtime's own operators.
BY_POSITION: dict[tuple[str, str], dict[int, Rule]] = {
    ("", "Attention"): {0: _attended, **dict.fromkeys((1, 2, 3), lambda node, inferred: [None] * 4)},
    **{(CONTRIB, name): {0: _as_first} for name in _KEEPS_SHAPE},
    **{(CONTRIB, name): {0: _attended} for name in ("Attention", "MultiHeadAttention")},
    ("", "SimplifiedLayerNormalization"): {0: _as_first},
    (CONTRIB, "SkipLayerNormalization"): {0: _as_first, 3: _as_first},
    (CONTRIB, "SkipSimplifiedLayerNormalization"): {0: _as_first, 3: _as_first},
    (CONTRIB, "MatMulNBits"): {0: lambda node, inferred: [*node.x.shape[:-1], node.get("N")]},
}


def rule_for(node: NodeProto, output: int) -> Rule | None:
    domain = "" if node.domain in STANDARD else node.domain
    by_position = BY_POSITION.get((domain, node.op_type), {})
    return by_position.get(output) or (None if domain else _RULES.get(node.op_type))
