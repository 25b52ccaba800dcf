"""Resizing and upsampling of images."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from lowering.errors import expect
from lowering.ir import dims, dtypes, layouts, ranges
from lowering.ir.attrs import (
    Attribute,
    Attrs,
    choice,
    dtype_attribute,
    flag,
    integer,
    integers,
    number,
    number_list,
    text,
)
from lowering.ir.dims import Dim, Shape
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.operator import Kind, Operator, Trait, Work
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType
from lowering.ops import lanes
from lowering.ops.common import (
    Draft,
    along,
    averaged,
    data_letters,
    layout_attribute_map,
    layout_of,
    logical,
    spatial,
)
from lowering.ops.pointwise import round_half_away

Taps: TypeAlias = list[tuple[Array, Array | None]]
_F = np.float32  # TVM computes coordinates in float32, which decides the ties of nearest-neighbour rounding
_ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "floor": lambda at: np.floor(at + _F(1e-5)),
    "ceil": lambda at: np.ceil(at - _F(1e-5)),
    "round": round_half_away,
    "round_prefer_floor": lambda at: np.ceil(at - _F(0.5)),
    "round_prefer_ceil": lambda at: np.floor(at + _F(0.5)),
}


def source_coordinates(attrs: Mapping[str, Any], axis: int, before: int, after: int) -> Any:
    """Where in the operand each position of the result lies."""
    at, scale, mode = (
        np.arange(after, dtype=_F),
        _F(before) / _F(after),
        attrs["coordinate_transformation_mode"],
    )
    if mode == "tf_crop_and_resize":
        start, end = (_F(edge) for edge in attrs["roi"][axis :: len(attrs["size"])])
        if after == 1:
            return at + (start + end) * _F(before - 1) / 2
        return start * _F(before - 1) + at * (end - start) * _F(before - 1) / _F(after - 1)
    if after == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return at
    if mode == "align_corners":
        return _F(before - 1) / _F(after - 1) * at
    if mode == "asymmetric":
        return scale * at
    return (at + _F(0.5)) * scale - _F(0 if mode == "tf_half_pixel_for_nn" else 0.5)


def resize_taps(attrs: Mapping[str, Any], axis: int, before: int, after: int) -> Taps:
    """Along one spatial axis, the indices that each result position reads, with their weights."""
    at = source_coordinates(attrs, axis, before, after)
    if attrs["method"] == "nearest_neighbor":
        usual = "round" if attrs["coordinate_transformation_mode"] == "align_corners" else "floor"
        at = _ROUNDINGS[attrs["rounding_method"] or usual](at)
    return _taps_at(attrs, at, before)


def _taps_at(attrs: Mapping[str, Any], at: Any, before: int) -> Taps:
    if attrs["method"] == "nearest_neighbor":
        return [(np.clip(at.astype(int), 0, before - 1), None)]
    base = np.floor(at).astype(int)
    t = (at - base).astype(np.float64)
    if attrs["method"] == "linear":
        weights = {0: 1 - t, 1: t}
    else:
        a = attrs["cubic_alpha"]
        near = {k: ((a + 2) * d - (a + 3)) * d * d + 1 for k, d in ((0, t), (1, 1 - t))}
        weights = near | {k: a * (((d - 5) * d + 8) * d - 4) for k, d in ((-1, 1 + t), (2, 2 - t))}
        if attrs["cubic_exclude"]:
            weights = {k: np.where((base + k >= 0) & (base + k < before), w, 0) for k, w in weights.items()}
            weights = {k: w / sum(weights.values()) for k, w in weights.items()}
    return [(np.clip(base + k, 0, before - 1), weight) for k, weight in weights.items()]


def _along(x: Array, axis: int, taps: Taps) -> Array:
    parts = [
        np.take(x, index, axis)
        if weight is None
        else np.take(x, index, axis).astype(float) * along(weight, axis, x.ndim)
        for index, weight in taps
    ]
    return sum(parts[1:], parts[0])


def _resample(attrs: Mapping[str, Any], x: Array) -> Array:
    outside = np.zeros((), bool)
    for i, after in enumerate(attrs["size"]):
        before, trailing = x.shape[2 + i], (1,) * (x.ndim - 3 - i)
        x = _along(x, 2 + i, resize_taps(attrs, i, before, after))
        if attrs["coordinate_transformation_mode"] == "tf_crop_and_resize":
            at = source_coordinates(attrs, i, before, after)
            outside = outside | ((at < 0) | (at > before - 1)).reshape(-1, *trailing)
    return np.where(outside, attrs["extrapolation_value"], x) if outside.any() else x


def copies_elements(attrs: Mapping[str, Any]) -> bool:
    """Whether a resize only repeats and drops elements."""
    cropping = attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return attrs["method"] == "nearest_neighbor" and not cropping and not attrs.get("out_dtype")


def _work(attrs: Attrs, count: int) -> Work:
    return {"shuffle": {"nearest_neighbor": 1, "linear": 2, "bilinear": 2}.get(attrs["method"], 4) ** count}


def _bounds(node: Expr, x: Range, *like: Range) -> Range:
    if copies_elements(node.attrs):
        return x
    cropping = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    mixes = "linear" in node.attrs["method"] and not cropping and not node.attrs.get("out_dtype")
    return (
        averaged(node, x, 2**node.rank) if mixes and dtypes.is_float(node.dtype) else ranges.full(node.dtype)
    )


def _resizing(
    name: str,
    count: int,
    attributes: Mapping[str, Attribute],
    space_rule: Callable[[Draft, Shape], Shape],
    as_resize: Callable[[Attrs, Shape], Mapping[str, Any]],
) -> Operator:
    letters = data_letters(count)

    def infer(attrs: Draft, x: TensorType) -> TensorType:
        layout = layout_of(attrs, "layout", letters)
        shape = layouts.logical_shape(x.shape, layout)
        expect(0 not in shape[2:], "cannot resize an empty image")
        if attrs.get("out_dtype") == x.dtype:
            attrs["out_dtype"] = ""
        resized = (*shape[:2], *space_rule(attrs, shape[2:]))
        return TensorType(layouts.stored_shape(resized, layout), attrs.get("out_dtype") or x.dtype)

    def evaluate(attrs: Attrs, x: Array) -> Array:
        x = logical(dtypes.widened(x), attrs, "layout", letters)
        return layouts.to_stored(
            _resample(as_resize(attrs, x.shape[2:]), x), layout_of(attrs, "layout", letters)
        )

    return Operator(
        name, 1, Kind.INJECTIVE, infer, evaluate, attributes, frozenset({Trait.RESAMPLES}),
        lambda attrs, result, x: _work(attrs, count), _bounds,
        layout_attribute_map, layout_attributes={"layout": letters}, lanes=lanes.image,
    )  # fmt: skip


def _resize(count: int) -> Operator:
    def space_rule(attrs: Draft, space: Shape) -> Shape:
        attrs["size"] = spatial(attrs["size"], count, "size")
        attrs["roi"] = attrs["roi"] or (0.0,) * 2 * count
        expect(len(attrs["roi"]) == 2 * count, f"roi needs {2 * count} values")
        return tuple(attrs["size"])

    attributes = {
        "size": integers(),
        "roi": number_list(None),
        "layout": text(data_letters(count)),
        "method": choice("linear", "nearest_neighbor", "cubic"),
        "coordinate_transformation_mode": choice(
            "half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn",
            "tf_crop_and_resize",
        ),
        "rounding_method": choice("round", "", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "cubic_alpha": number(-0.5),
        "cubic_exclude": integer(0),
        "extrapolation_value": number(0.0),
        "out_dtype": dtype_attribute(""),
    }  # fmt: skip
    return _resizing(f"image.resize{count}d", count, attributes, space_rule, lambda attrs, space: attrs)


resize1d, resize2d, resize3d = map(_resize, (1, 2, 3))


def _upsampled(attrs: Mapping[str, Any], space: Shape) -> Shape:
    def scaled(extent: Dim, scale: float) -> Dim:
        expect(0 < scale < 2**31, "a scale must be above 0")
        numerator, denominator = float(scale).as_integer_ratio()
        result = (extent * 2 * numerator + denominator) // (2 * denominator)
        expect(result != 0, "the result would be empty")
        return result

    return scaled(space[0], attrs["scale_h"]), scaled(space[1], attrs["scale_w"])


def upsampling_as_resize(attrs: Mapping[str, Any], space: Shape) -> Mapping[str, Any]:
    """The attributes of the resize2d that an upsampling is."""
    return {name: attribute.default for name, attribute in resize2d.attributes.items()} | {
        "size": [dims.fixed(extent) for extent in _upsampled(attrs, space)],
        "layout": attrs["layout"],
        "method": attrs["method"].removeprefix("bi"),
        "coordinate_transformation_mode": "align_corners" if attrs["align_corners"] else "asymmetric",
        "rounding_method": "",
    }


upsampling = _resizing(
    "nn.upsampling",
    2,
    {
        "scale_h": number(1.0),
        "scale_w": number(1.0),
        "layout": text("NCHW"),
        "method": choice("nearest_neighbor", "bilinear", "bicubic"),
        "align_corners": flag(False),
    },
    _upsampled,
    upsampling_as_resize,
)


_TIE = _F(1e-6)  # ONNX Runtime takes a coordinate this near to a half for one
_ONNX_ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "round_prefer_floor": lambda at: np.floor(at) + (at - np.floor(at) - _F(0.5) > _TIE),
    "round_prefer_ceil": lambda at: np.floor(at) + (at - np.floor(at) - _F(0.5) >= -_TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
_INTERPOLATION = {
    "method": choice("nearest_neighbor", "linear", "cubic"),
    "coordinate_transformation_mode": choice(
        "half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"
    ),
    "rounding_method": choice(*_ONNX_ROUNDINGS),
    "cubic_alpha": number(-0.75),
    "cubic_exclude": integer(0),
}


def interpolation_taps(attrs: Attrs, before: Shape, after: Shape) -> list[Taps]:
    mode, taps = attrs["coordinate_transformation_mode"], []
    for i, (old, new) in enumerate(zip(map(dims.fixed, before), map(dims.fixed, after), strict=True)):
        at = np.arange(new, dtype=_F)
        scale = _F(attrs["scale"][i]) if attrs.get("scale") else _F(new) / _F(old or 1)
        if scale == 1 or before == after or (new == 1 and mode in ("align_corners", "pytorch_half_pixel")):
            pass
        elif mode == "align_corners":
            at = at * _F(old - 1) / _F(new - 1)
        elif mode == "asymmetric":
            at = at / scale
        else:
            at = (at + _F(0.5)) / scale - _F(0 if mode == "tf_half_pixel_for_nn" else 0.5)
        if attrs["method"] == "nearest_neighbor":
            at = _ONNX_ROUNDINGS[attrs["rounding_method"]](at)
        taps.append(_taps_at(attrs, at, old))
    return taps


def is_short_fraction(scale: float) -> bool:
    """Whether its product with a size is exact in any float type that a runtime may use."""
    return float(scale * 16).is_integer()


def _scaled(extent: Dim, scale: float) -> Dim:
    expect(0 < scale < 2**31, "a scale must be above 0")
    numerator, denominator = float(_F(scale)).as_integer_ratio()
    return extent * numerator // denominator


def _interpolated_space(attrs: Draft, space: Shape, *like: Shape) -> Shape:
    """A size that a short fraction gives is kept as that scale, which still holds for a part of the image."""
    if like:
        expect(len(like[0]) >= len(space), "the second operand has too few axes")
        return like[0][-len(space) :]
    expect((attrs["size"] is None) != (attrs["scale"] is None), "takes either a size or a scale")
    if attrs["size"] is not None:
        size = attrs["size"] = spatial(attrs["size"], len(space), "size")
        expect(0 not in space, "cannot resize an empty image")
        ratios = [new / old for new, old in zip(size, space, strict=True) if isinstance(old, int)]
        if len(ratios) < len(space) or not all(map(is_short_fraction, ratios)):
            return size
        attrs.update(size=None, scale=tuple(ratios))
    expect(len(attrs["scale"]) == len(space), f"scale needs {len(space)} values")
    return tuple(map(_scaled, space, attrs["scale"]))


def _interpolating(name: str, arity: int, **attributes: Attribute) -> Operator:
    """ONNX's Resize of the axes after the channels. Its ties fall otherwise than TVM's."""

    def infer(attrs: Draft, x: TensorType, *like: TensorType) -> TensorType:
        expect(3 <= x.rank <= 5, "takes one to three spatial axes")
        expect(copies_elements(attrs) or dtypes.is_float(x.dtype), "interpolates only floats")
        for key, method in (
            ("rounding_method", "nearest"),
            ("cubic_alpha", "cubic"),
            ("cubic_exclude", "cubic"),
        ):
            if not attrs["method"].startswith(method):
                attrs[key] = _INTERPOLATION[key].default
        space = _interpolated_space(attrs, x.shape[2:], *(other.shape for other in like))
        return TensorType((*x.shape[:2], *space), x.dtype)

    def evaluate(attrs: Attrs, x: Array, *like: Array) -> Array:
        before, x = x.shape[2:], dtypes.widened(x)
        after = _interpolated_space(dict(attrs), before, *(other.shape for other in like))
        expect(
            all(old or not new for old, new in zip(before, after, strict=True)),
            "cannot resize an empty image",
        )
        for axis, taps in enumerate(interpolation_taps(attrs, before, after), 2):
            x = _along(x, axis, taps)
        return x

    return Operator(
        name, arity, Kind.INJECTIVE, infer, evaluate, attributes | _INTERPOLATION, frozenset({Trait.RESAMPLES}),
        lambda attrs, result, *operands: _work(attrs, result.rank - 2), _bounds, data_operands=slice(1),
        lanes=lanes.apart_from(lambda node: range(2, node.rank)), linear=slice(1),
    )  # fmt: skip


interpolate = _interpolating("image.interpolate", 1, size=integers(None), scale=number_list(None))
interpolate_like = _interpolating("image.interpolate_like", 2)  # to the second operand's last extents


def taps_of(node: Expr) -> list[Taps]:
    """For each spatial axis of any resize of a fixed size, what its positions read."""
    if "layout" not in node.attrs:
        return interpolation_taps(node.attrs, node.operands[0].shape[2:], node.shape[2:])
    layout = layout_of(node.attrs, "layout", node.op.layout_attributes["layout"])
    before = layouts.logical_shape(node.operands[0].shape, layout)[2:]
    attrs = upsampling_as_resize(node.attrs, before) if node.op is upsampling else node.attrs
    return [resize_taps(attrs, i, dims.fixed(old), attrs["size"][i]) for i, old in enumerate(before)]
