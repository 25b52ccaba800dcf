"""Resize, Upsample, DepthToSpace and SpaceToDepth, read and written."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lowering import ops
from lowering.errors import TypeCheckError, expect
from lowering.formats.onnx.calls import Call, Operand, call
from lowering.formats.onnx.reshapes import measured_shape
from lowering.formats.onnx.spellings import Spelling
from lowering.formats.onnx.view import View
from lowering.ir import dims
from lowering.ir.dims import Shape
from lowering.ir.expr import CONST, Expr
from lowering.ir.operator import Operator
from lowering.ops.common import axes_in
from lowering.ops.resizing import is_short_fraction

_NAMES = {
    "coordinate_transformation_mode": "coordinate_transformation_mode",
    "rounding_method": "nearest_mode",
    "cubic_alpha": "cubic_coeff_a",
    "cubic_exclude": "exclude_outside",
}
_BEFORE_11 = {"coordinate_transformation_mode": "asymmetric", "rounding_method": "floor"}


def _on_all_axes(node: View, given: list[Any], others: Shape) -> list[Any]:
    axes = axes_in(node.integers("axes") or range(node.x.rank), node.x.rank)
    expect(len(given) == len(axes), "there must be one number an axis")
    listed = dict(zip(axes, given, strict=True))
    return [listed.get(axis, other) for axis, other in enumerate(others)]


def _by_scales(node: View, scales: Expr, attrs: dict[str, Any]) -> Expr:
    expect(scales.op is CONST and scales.rank == 1, "the scales are not constant")
    scale = _on_all_axes(node, scales.attrs["value"].array().tolist(), (1,) * node.x.rank)
    expect(scale[:2] == [1, 1], "it resizes the batch or the channels")
    shrinks_as_later = node.opset == 10 and attrs["method"] == "linear"
    expect(node.opset >= 11 or shrinks_as_later or min(scale) >= 1, "it rounds otherwise when it shrinks")
    result = ops.interpolate(node.x, scale=scale[2:], **attrs)
    for old, new, factor in zip(node.x.shape, result.shape, scale, strict=True):
        certain = is_short_fraction(factor) or int(np.float32(factor) * np.float32(dims.fixed(old))) == new
        expect(certain, "runtimes round the size differently")
    return result


def _by_sizes(node: View, attrs: dict[str, Any]) -> Expr:
    x = node.x
    shape = tuple(_on_all_axes(node, node.vector(3), x.shape))
    expect(shape[:2] == x.shape[:2] and None not in shape, "the batch and the channels are not known to stay")
    if dims.is_static(space := shape[2:]):
        return ops.interpolate(x, space, **attrs)
    scale = [dims.exact_quotient(new, old) for new, old in zip(space, x.shape[2:], strict=True)]
    if all(isinstance(factor, int) for factor in scale):
        return ops.interpolate(x, scale=scale, **attrs)
    for value in node.sizes.measured_for(node[3]):
        if value.shape[-len(space) :] == space:
            return ops.interpolate_like(x, value, **attrs)
    raise TypeCheckError("the sizes are no tensor's")


def _changes_nothing(node: View) -> bool:
    """At a scale of 1, every mode but these two samples each pixel at its own place."""
    if node.get("coordinate_transformation_mode") in ("tf_crop_and_resize", "tf_half_pixel_for_nn"):
        return False
    scales = node.optional(1 if node.opset < 11 else 2)
    if scales is not None and scales.shape != (0,):
        return scales.op is CONST and bool(np.all(scales.attrs["value"].array() == 1))
    if node.opset < 9:
        return set(node.get("scales")) == {1}
    return tuple(_on_all_axes(node, node.vector(3), node.x.shape)) == node.x.shape


def _read_resize(node: View) -> Expr:
    if _changes_nothing(node):
        node.unread.clear()
        return node.x
    node.unread.discard("extrapolation_value")  # it concerns crops only, which the record refuses
    stretches = node.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    expect(stretches and not node.get("antialias", 0), "it filters, or keeps the aspect ratio")
    attrs = {"method": node.get("mode").replace("nearest", "nearest_neighbor")}
    if node.opset < 11:
        return _by_scales(node, node[1], attrs | _BEFORE_11)
    attrs |= {ours: node.get(theirs) for ours, theirs in _NAMES.items()}
    expect(attrs["method"] != "cubic" or node.x.rank == 4, "the runtime has no such kernel")
    expect(attrs["method"] == "cubic" or not attrs["cubic_exclude"], "the runtime refuses it")
    scales, sizes = (x if x is None or x.shape != (0,) else None for x in map(node.optional, (2, 3)))
    expect((scales is None) != (sizes is None), "it takes either scales or sizes")
    return _by_sizes(node, attrs) if scales is None else _by_scales(node, scales, attrs)


def _spell_resize(node: Expr, opset: int) -> Operand:
    x, attrs = node.operands[0], node.attrs
    mode, scale = attrs["method"].removesuffix("_neighbor"), attrs.get("scale")
    scales = np.asarray((1, 1, *scale) if scale else (), np.float32)
    if opset < 11:
        is_old = attrs["coordinate_transformation_mode"] == "asymmetric" and mode != "cubic" and scale
        expect(is_old and (mode == "linear" or attrs["rounding_method"] == "floor"), "it has no such mode")
        expect(scales.min() >= 1 or (opset == 10 and mode == "linear"), "it rounds otherwise when it shrinks")
        return call("Resize" if opset == 10 else "Upsample", x, scales, mode=mode)
    expect(mode != "cubic" or x.rank == 4, "it is cubic only in two axes")
    given = {
        theirs: attrs[ours]
        for ours, theirs in _NAMES.items()
        if attrs[ours] != node.op.attributes[ours].default
    }
    absent = np.zeros(0, np.float32) if opset < 13 else None
    if scale:
        return Call("Resize", (x, absent, scales), given | {"mode": mode}, x.dtype)
    sizes = np.asarray(node.shape, np.int64) if dims.is_static(node.shape) else measured_shape(node)
    return Call("Resize", (x, absent, absent, sizes), given | {"mode": mode}, x.dtype)


def _spell_shuffle(op_type: str, node: Expr, opset: int) -> Operand:
    expect(node.attrs["layout"] == "NCHW", "the channels must come first")
    mode = "CRD" if node.attrs.get("mode") == "CRD" else None
    return call(op_type, node.operands[0], blocksize=node.attrs["block_size"], mode=mode)


RESIZE_IMPORTERS: dict[str, Callable[[View], Expr]] = {
    "Resize": _read_resize,
    "Upsample": _read_resize,
    "DepthToSpace": lambda node: ops.depth_to_space(
        node.x, node.get("blocksize"), mode=node.get("mode", "DCR")
    ),
    "SpaceToDepth": lambda node: ops.space_to_depth(node.x, node.get("blocksize")),
}
RESIZES: dict[Operator, Spelling] = {
    **dict.fromkeys((ops.interpolate, ops.interpolate_like), _spell_resize),
    ops.depth_to_space: partial(_spell_shuffle, "DepthToSpace"),
    ops.space_to_depth: partial(_spell_shuffle, "SpaceToDepth"),
}
