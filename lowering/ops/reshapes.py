"""Operators that keep the elements and change the shape or the order of the axes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from lowering.errors import TypeCheckError, expect
from lowering.ir import dims, layouts
from lowering.ir.attrs import Attribute, Attrs, flag, integer, integers, text
from lowering.ir.dims import Dim, Shape
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.layouts import Transform
from lowering.ir.operator import Kind, Operator, Trait
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType
from lowering.ops import lanes
from lowering.ops.common import Draft, axes_in, axis_in, same_values

COPY, INFER, COPY_REST, MERGE, SPLIT = 0, -1, -2, -3, -4  # Relay's codes in `newshape`


def _reshaping(
    name: str,
    shape_rule: Callable[..., Shape],
    attributes: Mapping[str, Attribute],
    kind: Kind = Kind.INJECTIVE,
    arity: int = 1,
) -> Operator:
    def infer(attrs: Draft, x: TensorType, *others: TensorType) -> TensorType:
        shape = shape_rule(attrs, x.shape, *(other.shape for other in others))
        fits = dims.may_equal(dims.product(shape), dims.product(x.shape))
        expect(fits, f"the result's shape {shape} has another number of elements")
        return TensorType(shape, x.dtype)

    def evaluate(attrs: Attrs, x: Array, *others: Array) -> Any:
        return x.reshape(shape_rule(dict(attrs), x.shape, *(other.shape for other in others)))

    traits = frozenset({Trait.MOVES, Trait.RESHAPES})
    return Operator(
        name, arity, kind, infer, evaluate, attributes, traits, {}, same_values, data_operands=slice(1)
    )


def _decode(codes: tuple[int, ...], shape: Shape, allow_zero: bool = False) -> Shape:
    result: list[Dim] = []
    copied: set[int] = set()
    inferred, source, pending = None, 0, list(codes)

    def take() -> Dim:
        nonlocal source
        expect(source < len(shape), f"newshape {list(codes)} reads more axes than the operand has")
        copied.add(source)
        source += 1
        return shape[source - 1]

    given: list[Dim] = []
    while pending:
        code = pending.pop(0)
        if code > 0 or (code == COPY and allow_zero):
            result.append(code)
            given.append(code)
            source += 1
        elif code == COPY:
            result.append(take())
        elif code == INFER:
            expect(inferred is None, "newshape can have only one -1")
            inferred, source = len(result), source + 1
            result.append(1)
        elif code == COPY_REST:
            result.extend(take() for _ in shape[source:])
        elif code == MERGE:
            result.append(take() * take())
        else:
            expect(code == SPLIT and len(pending) >= 2, f"newshape {list(codes)} is not valid")
            whole, outer, inner = take(), pending.pop(0), pending.pop(0)
            expect(
                max(outer, inner) > 0 and 0 not in (outer, inner) and min(outer, inner) >= INFER,
                "-4 needs two sizes",
            )
            result += [
                whole // inner if outer == INFER else outer,
                whole // outer if inner == INFER else inner,
            ]
    if inferred is not None:
        # Copied axes cancel before dividing, which keeps the answer defined when one of them is empty.
        expect(0 not in given, "newshape cannot have both -1 and an empty axis")
        rest = dims.product(dim for axis, dim in enumerate(shape) if axis not in copied)
        result[inferred] = rest // dims.product(given)
    return tuple(result)


def _squeezed(attrs: Draft, shape: Shape) -> Shape:
    if attrs["axis"] is None:
        expect(dims.is_static(shape), "needs `axis` when a dimension is symbolic")
        attrs["axis"] = [axis for axis, dim in enumerate(shape) if dim == 1]
    attrs["axis"] = tuple(sorted(axes_in(attrs["axis"], len(shape))))
    expect(all(dims.may_equal(shape[axis], 1) for axis in attrs["axis"]), "only an axis of extent 1 can go")
    return tuple(dim for axis, dim in enumerate(shape) if axis not in attrs["axis"])


def _expanded(attrs: Draft, shape: Shape) -> Shape:
    axis = attrs["axis"] = axis_in(attrs["axis"], len(shape) + 1)
    expect(0 <= attrs["num_newaxis"] <= 64, "num_newaxis must be from 0 to 64")
    return (*shape[:axis], *[1] * attrs["num_newaxis"], *shape[axis:])


def _flattened(attrs: Draft, shape: Shape) -> Shape:
    expect(shape, "does not take a scalar")
    return shape[0], dims.product(shape[1:])


def _like(attrs: Draft, shape: Shape, other: Shape) -> Shape:
    start, stop, _ = slice(attrs["lhs_begin"], attrs["lhs_end"]).indices(len(shape))
    return (*shape[:start], *other[attrs["rhs_begin"] : attrs["rhs_end"]], *shape[stop:])


reshape = _reshaping(
    "reshape",
    lambda attrs, shape: _decode(attrs["newshape"], shape, attrs["allowzero"]),
    {"newshape": integers(), "allowzero": flag(False)},
)
reverse_reshape = _reshaping(
    "contrib_reverse_reshape",
    lambda attrs, shape: _decode(attrs["newshape"][::-1], shape[::-1], attrs["allowzero"])[::-1],
    {"newshape": integers(), "allowzero": flag(False)},
)
reshape_like = _reshaping(
    "reshape_like",
    _like,
    {"lhs_begin": integer(0), "lhs_end": integer(None), "rhs_begin": integer(0), "rhs_end": integer(None)},
    arity=2,
)
squeeze = _reshaping("squeeze", _squeezed, {"axis": integers(None)})
expand_dims = _reshaping(
    "expand_dims", _expanded, {"axis": integer(), "num_newaxis": integer(1)}, Kind.BROADCAST
)
batch_flatten = _reshaping("nn.batch_flatten", _flattened, {})


def reshaped(x: Expr, shape: Shape) -> Expr:
    """`x` in a shape with as many elements. A shape with symbols may have no spelling, which is an error."""
    if x.shape == shape:
        return x
    if 0 in shape:
        expect(dims.is_static(shape), f"cannot spell the shape {shape}")
        return reshape(x, shape, allowzero=True)
    codes = [
        dim if isinstance(dim, int) else COPY if x.shape[axis : axis + 1] == (dim,) else INFER
        for axis, dim in enumerate(shape)
    ]
    if codes.count(INFER) <= 1 and (result := reshape(x, codes)).shape == shape:
        return result
    if [dim for dim in x.shape if dim != 1] != [dim for dim in shape if dim != 1]:
        raise TypeCheckError(f"cannot spell the shape {shape}")
    for axis, dim in enumerate((*shape, None)):
        while dim != 1 and x.shape[axis : axis + 1] == (1,):
            x = squeeze(x, axis)
        if dim == 1 and x.shape[axis : axis + 1] != (1,):
            x = expand_dims(x, axis)
    return x


def _transpose_type(attrs: Draft, x: TensorType) -> TensorType:
    axes = attrs["axes"] = axes_in(
        reversed(range(x.rank)) if attrs["axes"] is None else attrs["axes"], x.rank
    )
    expect(len(axes) == x.rank, f"axes {list(axes)} must name all {x.rank} axes")
    return TensorType(tuple(x.shape[axis] for axis in axes), x.dtype)


def _transform(attrs: Mapping[str, Any]) -> Transform:
    return Transform.parse(attrs["src_layout"], attrs["dst_layout"])


def _layout_transform_type(attrs: Draft, x: TensorType) -> TensorType:
    change = _transform(attrs)
    return TensorType(
        layouts.stored_shape(layouts.logical_shape(x.shape, change.source), change.target), x.dtype
    )


def _layout_transform(attrs: Attrs, x: Array) -> Array:
    change = _transform(attrs)
    return layouts.to_stored(layouts.to_logical(x, change.source), change.target)


def _layout_transform_range(node: Expr, x: Range) -> Range:
    return x if transform_of(node) else x.hull(Range(0, 0, whole=True))


_TRANSFORM = frozenset({Trait.MOVES, Trait.TRANSFORM})
transpose = Operator(
    "transpose", 1, Kind.INJECTIVE, _transpose_type, lambda attrs, x: x.transpose(attrs["axes"]),
    {"axes": integers(None)}, _TRANSFORM | {Trait.CONTRACTS},
    lambda attrs, result, x: {"shuffle": attrs["axes"][-1:] != (x.rank - 1,)}, same_values,
    lanes=lanes.transposed, linear=slice(1),
)  # fmt: skip
layout_transform = Operator(
    "layout_transform", 1, Kind.INJECTIVE, _layout_transform_type, _layout_transform,
    {"src_layout": text(), "dst_layout": text()}, _TRANSFORM, {"shuffle": 1}, _layout_transform_range,
)  # fmt: skip


def transform_of(node: Expr) -> Transform | None:
    """What a transpose or a layout_transform does; None if it also pads a block."""
    if node.op is transpose:
        return Transform.permuting(node.attrs["axes"])
    change = _transform(node.attrs)
    fits = layouts.divides(change.target, layouts.logical_shape(node.operands[0].shape, change.source))
    return change if fits else None


def transformed(x: Expr, change: Transform) -> Expr:
    """`x` under a transform, in the one spelling that equal transforms share."""
    if not (layouts.is_plain(change.source + change.target) and x.rank == len(change.source)):
        logical = layouts.logical_shape(x.shape, change.source)
        expect(layouts.divides(change.target, logical), "a block does not divide its axis")
    if (axes := change.permutation) is None:
        return layout_transform(x, *change.spelled())
    return x if axes == tuple(range(x.rank)) else transpose(x, axes)
