"""Random calls of each operator. One with no sampler here gets operands that broadcast, and default attributes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from eqsat.check.rules.values import Values
from eqsat.rules.guards import constant
from lowering import ops
from lowering.errors import expect
from lowering.ir import dims, layouts
from lowering.ir.dims import Dim, Shape
from lowering.ir.expr import Expr
from lowering.ir.layouts import Piece, Transform
from lowering.ir.operator import Kind, Operator, Trait
from lowering.ir.types import TupleType
from lowering.ops.custom import CustomOperator
from lowering.ops.reshapes import reshaped


@dataclass(frozen=True)
class Draw:
    """A call in the making: its first operand, and a way to get the operand at a later position."""

    op: Operator
    x: Expr
    values: Values
    operand: Callable[[int, Shape, str], Expr]

    def axis(self, extra: int = 0) -> int:
        expect(self.x.rank + extra, "has no axis")
        return self.values.integer(-self.x.rank - extra, self.x.rank + extra - 1)

    def axes(self) -> list[int]:
        return self.values.random.sample(
            range(self.x.rank), self.values.integer(min(self.x.rank, 1), self.x.rank)
        )

    def some(self, options: Sequence[Any], count: int) -> list[Any]:
        return [self.values.pick(options) for _ in range(count)]

    def flags(self, *names: str) -> dict[str, bool]:
        return {name: self.values.chance(0.5) for name in names if name in self.op.attributes}

    def narrower(self) -> Shape:
        """A shape that broadcasts to the first operand's."""
        shape, values = self.x.shape, self.values
        if not shape or values.chance(0.5):
            return values.pick(((), shape))
        kept = [values.integer(0, len(shape) - 1)] if values.chance(0.6) else self.axes()
        return tuple(dim if i in kept else 1 for i, dim in enumerate(shape))[values.pick((0, min(kept))) :]

    def layout(self, letters: str) -> tuple[str, Shape]:
        """A layout that the first operand can be read in, and its logical shape there."""
        text = self.values.pick((letters, letters, f"N{letters[2:]}C"))
        if self.x.rank == len(letters) + 1:
            text += f"{_fixed(self.x.shape[-1])}c"
        return text, layouts.logical_shape(self.x.shape, layouts.parse(text, letters))


Sampler: TypeAlias = Callable[[Draw], Expr]


def _fixed(dim: Dim) -> int:
    expect(isinstance(dim, int) and dim, "needs a fixed size")
    return dims.fixed(dim)


def _divisor(d: Draw, dim: Dim) -> int:
    return d.values.pick([k for k in range(1, 5) if _fixed(dim) % k == 0])


def _broadcasting(d: Draw) -> Expr:
    assert d.op.arity is not None
    shapes = [d.narrower() if d.values.chance(0.9) else (2, *d.x.shape) for _ in range(1, d.op.arity)]
    return d.op(d.x, *(d.operand(i, shape, d.x.dtype) for i, shape in enumerate(shapes, 1)))


def _custom(d: Draw) -> Expr:
    """By its signature, with attributes around their defaults."""
    assert isinstance(d.op, CustomOperator)
    attrs = {name: _around(attribute.default, d.values) for name, attribute in d.op.attributes.items()}
    first, *others = d.op.cores
    expect(d.x.rank >= len(first), "has too few axes")
    batch = d.x.shape[: d.x.rank - len(first)]
    sizes: dict[str, Dim] = {axis: d.values.integer(1, 4) for core in others for axis in core}
    sizes |= {axis: int(axis) for axis in sizes if axis.isdecimal()} | {
        k: v for k, v in attrs.items() if k in sizes
    }
    sizes |= zip(first, d.x.shape[len(batch) :], strict=True)
    batches = (
        d.values.pick((batch, batch[1:], ())) if core else d.narrower()[: len(batch)] for core in others
    )
    shapes = [(*lead, *(sizes[axis] for axis in core)) for lead, core in zip(batches, others, strict=True)]
    operands = (
        d.operand(i, shape, d.x.dtype if d.values.chance(0.8) else d.values.dtype())
        for i, shape in enumerate(shapes, 1)
    )
    return d.op(d.x, *operands, **attrs)


def _around(default: Any, values: Values) -> Any:
    match default:
        case bool():
            return values.chance(0.5)
        case int():
            return default + values.pick((0, 0, 1))
        case float():
            return values.pick((default, default, default / 2, default * 2 or 0.5, -default or -0.5))
    return default


def _clip(d: Draw) -> Expr:
    bounds = [d.values.number(d.values.pick((d.x.dtype, "float64"))) for _ in range(2)]
    return ops.clip(d.x, *(sorted(bounds) if d.values.chance(0.95) else bounds))


def _where(d: Draw) -> Expr:
    dtype = d.values.dtype()
    return ops.where(d.x, d.operand(1, d.x.shape, dtype), d.operand(2, d.narrower(), dtype))


def _regrouped(d: Draw) -> Shape:
    """A shape with as many elements as the first operand."""
    shape = [dim for dim in d.x.shape if dim != 1 or d.values.chance(0.5)]
    at = d.values.integer(0, len(shape))
    action = d.values.pick(("merge", "split", "insert", "keep"))
    if action == "merge":
        shape[at : at + 2] = [dims.product(shape[at : at + 2])]
    elif action == "split" and at < len(shape):
        shape[at : at + 1] = [factor := _divisor(d, shape[at]), shape[at] // factor]
    elif action == "insert":
        shape.insert(at, 1)
    return tuple(shape)


def _reshape(d: Draw) -> Expr:
    result = reshaped(d.x, _regrouped(d))
    return result if result is not d.x and result.op is ops.reshape else ops.reshape(d.x, [-2])


def _layout_transform(d: Draw) -> Expr:
    rank, values = d.x.rank, d.values
    source = layouts.plain(rank)
    if rank > 1 and values.chance(0.5):
        source = (*layouts.plain(rank - 1), Piece(values.integer(0, rank - 2), _fixed(d.x.shape[-1])))
    logical = layouts.logical_shape(d.x.shape, source)
    target = list(layouts.plain(len(logical)))
    if values.chance(0.5):
        values.random.shuffle(target)
    for _ in range(values.pick((0, 0, 1, 1, 2)) if logical else 0):
        axis = values.integer(0, len(logical) - 1)
        target.append(Piece(axis, _divisor(d, logical[axis]) if values.chance(0.9) else 3))
    return ops.layout_transform(d.x, *Transform(source, tuple(target)).spelled())


def _joined(d: Draw) -> Expr:
    axis, shape = d.axis(d.op is ops.stack), list(d.x.shape)
    parts = [d.x]
    for i in range(1, d.values.pick((1, 2, 2, 3))):
        if d.op is not ops.stack and d.values.chance(0.5):
            shape[axis] = d.values.pick((1, 2, 4))
        parts.append(d.operand(i, tuple(shape), d.x.dtype))
    if d.op is not ops.qnn_concatenate:
        return d.op(parts, axis)
    scales, zeros = zip(*(_quantization(d) for _ in parts), strict=True)
    return d.op([*parts, *scales, *zeros, *_quantization(d)], axis)


def _slice(d: Draw) -> Expr:
    axes = d.axes()[: d.values.pick((1, 1, 2, 5))]
    begin, end = (
        d.some((0, 0, 0, 1, 2, -1, -3), len(axes)),
        d.some((1, 2, 4, -1, 9, 2**31 - 1, -9), len(axes)),
    )
    return ops.strided_slice(d.x, begin, end, d.some((1, 1, 1, 1, 2, -1), len(axes)), axes)


def _take(d: Draw) -> Expr:
    indices = d.operand(1, d.values.pick(((), (3,), (2, 2))), "int32")
    expect(all(dim != 0 and isinstance(dim, int) for dim in d.x.shape), "needs elements to take")
    return ops.take(d.x, indices, d.values.pick((None, d.axis())), mode=d.values.pick(("clip", "wrap")))


def _wider(d: Draw) -> Shape:
    return (
        *d.some((1, 2), d.values.integer(0, 1)),
        *(d.values.pick((1, 3)) if dim == 1 else dim for dim in d.x.shape),
    )


def _pad(d: Draw) -> Expr:
    padded = d.values.pick((range(2, d.x.rank), range(1, d.x.rank - 1), d.axes(), ()))
    widths = [d.some((0, 0, 1, 1, 2, 2, 2, -1), 2) if i in padded else (0, 0) for i in range(d.x.rank)]
    mode = d.values.pick((*["constant"] * 6, "edge", "reflect")) if dims.is_static(d.x.shape) else "constant"
    expect(dims.is_static(d.x.shape) or min(map(min, widths)) >= 0, "cannot crop a symbolic axis")
    return ops.pad(d.x, d.operand(1, (), d.values.pick((d.x.dtype, d.x.dtype, "int32"))), widths, mode)


def _reduction(d: Draw) -> Expr:
    axes = d.axes()[: d.values.pick((1, 1, 5))]
    if d.op.traits & {Trait.SELECTS, Trait.INDEXES}:
        _fixed(dims.product(d.x.shape[axis] for axis in axes))
    means = [ops.mean(d.x, axes, keepdims=True)] if d.op is ops.variance else []
    return d.op(d.x, *means, axes, **d.flags("keepdims", "select_last_index"))


def _window(d: Draw, space: Shape) -> dict[str, Any]:
    count = len(tuple(map(_fixed, space)))
    padding = d.some((0, 1), 2 * count) if d.values.chance(0.5) else 0
    return {"strides": d.some((1, 1, 2), count), "padding": padding, "dilation": d.some((1, 1, 1, 2), count)}


def _quantization(d: Draw, shape: Shape = ()) -> list[Expr]:
    sizes = list(map(_fixed, shape))
    scale = d.values.arrays.choice([0.0625, 0.1, 0.5, 1, 2, 3, -1], sizes)
    return [constant(scale, "float32"), constant(d.values.pick((0, 0, 1, 128, -3)), "int32")]


def _product_operands(d: Draw, weight: Shape) -> list[Expr]:
    operands = [d.x, d.operand(1, weight, d.x.dtype)]
    if d.op.arity == 2:
        return operands
    (scale, zero), (weight_scale, weight_zero) = _quantization(d), _quantization(d)
    return [*operands, zero, weight_zero, scale, weight_scale]


def _conv(d: Draw) -> Expr:
    letters, kernel = d.op.layout_attributes.values()
    text, (_, channels, *space) = d.layout(letters)
    groups = d.values.pick((1, 1, _divisor(d, channels)))
    each, window = d.values.pick((1, 2, 4)), d.some((1, 2, 3), len(space))
    logical = (channels, each, *window) if kernel[0] == "I" else (groups * each, channels // groups, *window)
    kernel_text = d.values.pick(
        (kernel, kernel, f"{letters[2:]}IO", f"{kernel}{_divisor(d, logical[kernel.index('O')])}o")
    )
    weight = layouts.stored_shape(logical, layouts.parse(kernel_text, kernel))
    attrs = {"groups": groups, "data_layout": text, "kernel_layout": kernel_text, **_window(d, tuple(space))}
    return d.op(
        *_product_operands(d, weight), **attrs, out_dtype="int32" if d.x.dtype.endswith("int8") else ""
    )


def _matrix_product(d: Draw) -> Expr:
    expect(d.x.rank, "needs an axis")
    flags = d.flags("transpose_b")
    weight = (d.values.pick((1, 2, 4)), _fixed(d.x.shape[-1]))[:: 1 if flags.get("transpose_b", True) else -1]
    return d.op(*_product_operands(d, (1, *weight) if d.op is ops.batch_matmul else weight), **flags)


def _einsum(d: Draw) -> Expr:
    expect(d.x.rank, "needs an axis")
    own, shared = "abcdefgh"[: d.x.rank], d.axes()
    other = "".join(own[axis] for axis in shared) + "z"
    result = d.values.random.sample(own + "z", d.values.integer(0, d.x.rank + 1))
    y = d.operand(1, (*(d.x.shape[axis] for axis in shared), 2), d.x.dtype)
    return ops.einsum([d.x, y], f"{own},{other}->{''.join(result)}")


def _gemm(d: Draw) -> Expr:
    expect(d.x.rank == 2, "takes a matrix")
    flags, (alpha, beta) = d.flags("transA", "transB"), d.some((1, 0.5, -2), 2)
    weight = (d.x.shape[not flags["transA"]], 3)[:: -1 if flags["transB"] else 1]
    operands = [d.x, d.operand(1, weight, d.x.dtype), d.operand(2, (3,), d.x.dtype)]
    return ops.gemm(operands[: d.values.integer(2, 3)], alpha, beta, **flags)


def _attention(d: Draw) -> Expr:
    expect(d.x.rank == 3, "takes a batch of sequences")
    batch, queries, width = d.x.shape
    shapes = [(batch, 3, width), (batch, 3, width), (1, 1, queries, 3)][: d.values.integer(2, 3)]
    others = [d.operand(i, shape, d.x.dtype) for i, shape in enumerate(shapes, 1)]
    return ops.attention([d.x, *others], _divisor(d, width), d.values.pick((1, 0.5)))


def _gather_elements(d: Draw) -> Expr:
    axis = d.axis()
    indices = d.values.arrays.integers(_fixed(d.x.shape[axis]), size=list(map(_fixed, d.x.shape)))
    return ops.gather_elements(d.x, constant(indices, "int64"), axis)


def _spatial(d: Draw) -> Expr:
    """A pool or a resize: whichever of these attributes it has."""
    text, (_, _, *space) = d.layout(d.op.layout_attributes["layout"])
    sizes, values = d.some((1, 2, 2, 3), len(space)), d.values
    attrs = {
        "layout": text,
        "pool_size": sizes,
        "output_size": sizes,
        "size": [2 * n for n in sizes],
        **_window(d, tuple(space)),
    }
    linear = "bilinear" if d.op is ops.upsampling else "linear"
    attrs |= {
        "scale_h": 2,
        "scale_w": values.pick((1, 2)),
        "method": values.pick(("nearest_neighbor", linear)),
    }
    attrs |= {"ceil_mode": values.chance(0.2), **d.flags("count_include_pad")}
    expect(
        attrs["method"] != linear or "method" not in d.op.attributes or "float" in d.x.dtype,
        "interpolates floats",
    )
    return d.op(d.x, **{name: value for name, value in attrs.items() if name in d.op.attributes})


def _interpolation(d: Draw) -> Expr:
    count = len(tuple(map(_fixed, d.x.shape[2:])))
    attrs = {name: d.values.pick(each.options) for name, each in d.op.attributes.items() if each.options}
    if d.op is ops.interpolate_like:
        return d.op(d.x, d.operand(1, tuple(d.some((1, 3, 4, 8), count)), d.x.dtype), **attrs)
    if d.values.chance(0.3):
        return d.op(d.x, d.some((1, 3, 4, 8), count), **attrs)
    return d.op(d.x, scale=d.some((0.5, 1, 1.5, 2, 2, 2, 3), count), **attrs)


def _along_axis(d: Draw) -> Expr:
    """An operator whose further operands are vectors along `axis`."""
    assert d.op.arity is not None
    axis = d.axis()
    vectors = [d.operand(i, (_fixed(d.x.shape[axis]),), d.x.dtype) for i in range(1, d.op.arity)]
    attrs: dict[str, Any] = d.flags("center", "scale")
    if d.op is ops.group_norm:
        attrs["num_groups"] = _divisor(d, d.x.shape[axis])
    if d.op is ops.batch_norm:
        attrs["training"] = d.values.chance(0.3)
    return d.op(d.x, *vectors, axis=axis, **attrs)


def _conversion(d: Draw) -> Expr:
    axis = d.axis()
    parameters = _quantization(d, (d.x.shape[axis],) if d.values.chance(0.25) else ())
    attrs = {} if d.op is ops.dequantize else {"out_dtype": d.values.pick(("int8", "uint8", "int32"))}
    return d.op(d.x, *parameters, *(_quantization(d) if d.op is ops.requantize else ()), axis=axis, **attrs)


def _quantized_binary(d: Draw) -> Expr:
    expect(d.x.dtype.endswith("int8"), "takes 8-bit integers")
    return d.op(d.x, d.operand(1, d.narrower(), d.x.dtype), *(p for _ in range(3) for p in _quantization(d)))


def _field(d: Draw) -> Expr:
    expect(isinstance(d.x.type, TupleType), "takes a tuple")
    return d.x[d.values.pick((0, d.values.integer(0, len(getattr(d.x.type, "fields", ())) - 1)))]


def _static(d: Draw) -> Shape:
    expect(dims.is_static(d.x.shape), "needs a fixed shape")
    return d.x.shape


def _family(trait: Trait, sampler: Sampler) -> dict[Operator, Sampler]:
    return {op: sampler for op in ops.OPERATORS.values() if trait in op.traits}


_SAMPLERS: dict[Operator, Sampler] = {
    **{op: _reduction for op in ops.OPERATORS.values() if op.kind is Kind.REDUCE},
    **_family(Trait.CONVOLVES, _conv),
    **_family(Trait.POOLS, _spatial),
    **_family(Trait.RESAMPLES, _spatial),
    **_family(Trait.NORMALIZES, _along_axis),
    **dict.fromkeys((ops.batch_norm, ops.bias_add, ops.prelu, ops.softmax, ops.log_softmax), _along_axis),
    **dict.fromkeys((ops.dense, ops.matmul, ops.batch_matmul, ops.qnn_dense), _matrix_product),
    **dict.fromkeys((ops.concatenate, ops.stack, ops.qnn_concatenate), _joined),
    **dict.fromkeys((ops.quantize, ops.dequantize, ops.requantize), _conversion),
    **dict.fromkeys((ops.qnn_add, ops.qnn_subtract, ops.qnn_mul), _quantized_binary),
    **dict.fromkeys((ops.zeros, ops.ones), lambda d: d.op(_static(d), d.x.dtype)),
    **dict.fromkeys((ops.interpolate, ops.interpolate_like), _interpolation),
    ops.depth_to_space: lambda d: d.op(d.x, d.values.pick((1, 2, 2)), mode=d.values.pick(("DCR", "CRD"))),
    ops.space_to_depth: lambda d: d.op(d.x, d.values.pick((1, 2, 2))),
    ops.qnn_conv2d: _conv,
    ops.einsum: _einsum,
    ops.gemm: _gemm,
    ops.attention: _attention,
    ops.trilu: lambda d: d.op(d.x, d.values.integer(-1, 1), **d.flags("upper")),
    ops.gather_elements: _gather_elements,
    ops.top_k: lambda d: d.op(d.x, d.values.integer(1, 2), d.axis(), **d.flags("largest")),
    ops.sized_reshape: lambda d: d.op([d.x], _regrouped(d)),
    ops.sized_broadcast: lambda d: d.op([d.x], _wider(d)),
    ops.cast: lambda d: ops.cast(d.x, d.values.dtype()),
    ops.cast_like: lambda d: ops.cast_like(d.x, d.operand(1, (2,), d.values.dtype())),
    ops.clip: _clip,
    ops.where: _where,
    ops.fixed_point_multiply: lambda d: d.op(
        d.x, d.values.integer(2**30, 2**31 - 1), d.values.integer(-9, 1)
    ),
    ops.reshape: _reshape,
    ops.reverse_reshape: lambda d: d.op(d.x, [-1, 0]),
    ops.reshape_like: lambda d: d.op(d.x, d.operand(1, _regrouped(d), "int8")),
    ops.squeeze: lambda d: d.op(d.x, [i for i in d.axes() if d.x.shape[i] == 1]),
    ops.expand_dims: lambda d: d.op(d.x, d.axis(1), d.values.integer(1, 2)),
    ops.transpose: lambda d: d.op(d.x, d.values.random.sample(range(d.x.rank), d.x.rank)),
    ops.layout_transform: _layout_transform,
    ops.split: lambda d: d.op(d.x, d.values.pick((_divisor(d, d.x.shape[axis := d.axis()]), [1])), axis),
    ops.strided_slice: _slice,
    ops.slice_like: lambda d: d.op(
        d.x, d.operand(1, tuple(d.values.integer(1, _fixed(n)) for n in d.x.shape), "int8"), d.axes()
    ),
    ops.take: _take,
    ops.broadcast_to: lambda d: d.op(d.x, _wider(d)),
    ops.broadcast_to_like: lambda d: d.op(d.x, d.operand(1, _wider(d), d.x.dtype)),
    ops.repeat: lambda d: d.op(d.x, d.values.integer(1, 2), d.axis()),
    ops.tile: lambda d: d.op(d.x, d.some((1, 1, 2), d.values.integer(0, d.x.rank + 1))),
    ops.reverse: lambda d: d.op(d.x, d.axis()),
    ops.pad: _pad,
    ops.full: lambda d: d.op(d.operand(1, (), d.x.dtype), _static(d)),
    ops.full_like: lambda d: d.op(d.x, d.operand(1, (), d.values.dtype())),
    ops.dropout: lambda d: d.op(d.x, 0.25, d.values.chance(0.2), 7),
    ops.tuple_: lambda d: d.op([d.x, d.operand(1, d.narrower(), d.values.dtype())]),
    ops.field: _field,
}


def can_sample(op: Operator) -> bool:
    """Whether the reference can evaluate the operator, and it needs nothing that only a reader can give."""
    return op.evaluate is not None and "source" not in op.attributes and (op in _SAMPLERS or bool(op.arity))


def sample(op: Operator, x: Expr, values: Values, operand: Callable[[int, Shape, str], Expr]) -> Expr:
    """A call whose first operand is `x`. A draw that does not fit raises TypeCheckError; draw again."""
    return _SAMPLERS.get(op, _custom if isinstance(op, CustomOperator) else _broadcasting)(
        Draw(op, x, values, operand)
    )
