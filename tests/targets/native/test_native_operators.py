"""Every other operator, alone, against the reference."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import test_native_pointwise as pointwise
from native_checks import check, edge_values

from eqsat.targets.native.operators import ROWS
from lowering import ops
from lowering.ir.expr import Expr, const, postorder, var
from lowering.ir.operator import Trait


def x(*shape: int, dtype: str = "float32") -> Expr:
    return var("x", shape, dtype)


def y(*shape: int, dtype: str = "float32") -> Expr:
    return var("y", shape, dtype)


def weight(*shape: int, dtype: str = "float32", low: float = -2) -> Expr:
    values = np.random.default_rng(sum(shape)).uniform(low, 2, shape)
    return const(values if "float" in dtype else (values * 50).astype(int), dtype)


def vectors(size: int, count: int, dtype: str = "float32") -> list[Expr]:
    return [weight(size, dtype=dtype, low=0.1 * (i + 1)) for i in range(count)]


def quantization(scale: Any, zero: Any) -> tuple[Expr, Expr]:
    return const(scale, "float32"), const(zero, "int32")


NHWC = {"data_layout": "NHWC", "kernel_layout": "HWIO"}
BLOCKED = {"data_layout": "NCHW4c", "kernel_layout": "OIHW4i8o", "out_layout": "NCHW8c"}
THREE = quantization(0.5, 3) + quantization(0.031, -7) + quantization(0.7, 1)

CASES: dict[str, Callable[[], Any]] = {
    "broadcast": lambda: x(5, 1, 19) + y(4, 1),
    "short last axis": lambda: x(2, 37, 3) * y(3),
    "gelu": lambda: [ops.gelu(x(50) * 3, approximate) for approximate in ("none", "tanh")],
    "scalars": lambda: x() - y(),
    "per channel": lambda: [op(x(2, 5, 7), y(5)) for op in (ops.bias_add, ops.prelu)],
    "fills": lambda: [ops.zeros((3, 2)), ops.ones((19,), "bool"), ops.full(y(), (2, 9), "int8")],
    "fills like": lambda: [ops.zeros_like(x(3)), ops.ones_like(x(3)), ops.full_like(x(3), y(dtype="int8"))],
    "types": lambda: [
        ops.shape_of(x(3, 0)),
        ops.ndarray_size(x(3, 0)),
        ops.cast_like(y(5, dtype="int8"), x(3, 0)),
    ],
    "reshapes": lambda: [
        ops.squeeze(ops.expand_dims(ops.batch_flatten(x(2, 3, 4)), 1)),
        ops.reshape_like(ops.reverse_reshape(ops.reshape(x(2, 3, 4), (4, 6)), (-1, 3)), y(12, 2)),
    ],
    "transpose": lambda: ops.transpose(x(3, 70, 151, dtype="uint8"), (0, 2, 1)),
    "transpose wide": lambda: ops.transpose(x(141, 277)),
    "to channels last": lambda: ops.transpose(x(2, 3, 9, 11), (0, 2, 3, 1)),
    "to channels first": lambda: ops.transpose(x(2, 9, 11, 3, dtype="bool"), (0, 3, 1, 2)),
    "blocks": lambda: ops.layout_transform(x(2, 10, 3, 5, dtype="bfloat16"), "NCHW", "NCHW4c"),
    "other blocks": lambda: ops.layout_transform(x(1, 4, 3, 5, 4), "NCHW4c", "NHCW8c"),
    "concatenate": lambda: ops.concatenate([x(3, 21), var("z", (3, 0)), y(3, 2), x(3, 21)], 1),
    "concatenate many": lambda: ops.concatenate([x(2, 1), y(2, 2)] * 35, 1),
    "stack": lambda: ops.stack([x(3, 21), y(3, 21)], -1),
    "split": lambda: [ops.split(x(4, 30), 3, 1), ops.split(x(4, 30), (1, 1, 3))],
    "slice": lambda: ops.strided_slice(x(9, 50, 4), (7, 3), (1, 49), (-2, 2)),
    "slice like": lambda: ops.slice_like(x(9, 20), y(3, 17)),
    "take": lambda: [ops.take(x(5, 9, 3), y(2, 11, dtype="int8"), 1, mode=m) for m in ("clip", "wrap")],
    "take flat": lambda: ops.take(x(5, 9), const([3, -45, 44]), mode="fast"),
    "take batched": lambda: ops.take(x(2, 3, 90), y(2, 19, dtype="uint64"), 2, 1),
    "broadcast to": lambda: [ops.broadcast_to(x(3, 1), (2, 3, 17)), ops.broadcast_to_like(x(3, 1), y(3, 2))],
    "repeat": lambda: [ops.repeat(x(3, 11), 3, 1), ops.tile(x(3, 11), (2, 1, 3)), ops.reverse(x(3, 11), 1)],
    "pad": lambda: ops.pad(x(4, 20, dtype="int8"), y(), ((1, 2), (-3, 5))),
    "pad modes": lambda: [ops.pad(x(4, 20), 0, ((3, 0), (-1, 5)), mode) for mode in ("edge", "reflect")],
    "pad nothing": lambda: ops.pad(x(0, 3), 7, ((1, 1), (0, 0))),
    "sum rows": lambda: ops.sum_(x(7, 203), 1),
    "sum columns": lambda: ops.sum_(x(2, 34, 100), 1, keepdims=True),
    "sum apart": lambda: ops.sum_(x(6, 5, 7, 70, dtype="int8"), (0, 2)),
    "sum all": lambda: ops.sum_(x(521, 600)),
    "sum none": lambda: [ops.sum_(x(3, 0), 1), ops.mean(x(3, 0), 1), ops.sum_(x(3, 0), 0)],
    "mean": lambda: [ops.mean(x(5, 4, 9, dtype="float16"), (0, 2)), ops.mean(y(5, 40, dtype="int32"), 1)],
    "prod": lambda: ops.prod(x(20, 5), 1),
    "variance": lambda: ops.variance(x(4, 50), y(4), 1, unbiased=True),
    "extremes": lambda: [ops.max_(x(4, 50, dtype="uint8"), 1), ops.min_(y(40, 70, dtype="bfloat16"), 0)],
    "all and any": lambda: [op(x(30, 2, dtype="bool"), 1) for op in (ops.all_, ops.any_)],
    "argmax": lambda: [ops.argmax(x(4, 3, 300, dtype="int8"), 2, select_last_index=s) for s in (False, True)],
    "argmin": lambda: ops.argmin(x(6, 70, 5), (0, 2), keepdims=True),
    "softmax": lambda: [ops.softmax(x(3, 20, 70), axis) for axis in (1, 2)],
    "log softmax": lambda: ops.log_softmax(x(33, 5, dtype="float16")),
    "conv": lambda: ops.conv2d(x(2, 3, 9, 15), weight(20, 3, 3, 3), padding=1),
    "conv strided": lambda: ops.conv2d(x(1, 11, 12, 5), y(2, 3, 5, 16), (2, 1), (0, 1, 2, 0), (1, 2), **NHWC),
    "conv blocked": lambda: ops.conv2d(x(1, 2, 6, 7, 4), weight(2, 2, 3, 3, 4, 8), padding=1, **BLOCKED),
    "conv grouped": lambda: ops.conv2d(x(1, 6, 5, 5), weight(12, 2, 1, 1), groups=3),
    "conv depthwise": lambda: ops.conv2d(x(1, 4, 9, 21), weight(4, 2, 3, 3), groups=4),
    "conv depthwise last": lambda: ops.depthwise_conv2d_nchwc(
        x(1, 6, 6, 20), y(3, 3, 20, 1), padding=1, groups=20, data_layout="NHWC", kernel_layout="HWOI"
    ),
    "conv int8": lambda: ops.conv1d(
        x(1, 8, 20, dtype="uint8"), weight(8, 8, 3, dtype="int8"), out_dtype="int32"
    ),
    "conv 3d": lambda: ops.conv3d(
        x(1, 2, 4, 5, 6, dtype="bfloat16"), weight(5, 2, 2, 2, 2, dtype="bfloat16")
    ),
    "conv of no channels": lambda: ops.conv1d(x(1, 0, 5), y(4, 0, 2)),
    "transposed 1d": lambda: ops.conv1d_transpose(x(2, 4, 7), y(4, 3, 3), 3, (3, 1), 2, groups=2),
    "transposed 2d": lambda: ops.conv2d_transpose(x(1, 3, 4, 5), weight(3, 8, 3, 3), 2, 1, output_padding=1),
    "transposed 3d": lambda: ops.conv3d_transpose(x(1, 2, 2, 3, 2), weight(2, 1, 2, 2, 2)),
    "dense": lambda: [ops.dense(x(2, 7, 30), weight(35, 30)), ops.dense(y(30), weight(35, 30))],
    "dense large": lambda: ops.dense(x(13, 300), y(256, 300)),
    "matmul": lambda: ops.matmul(
        x(2, 1, 9, 5, dtype="float64"), y(3, 9, 11, dtype="float64"), transpose_a=True
    ),
    "vector by matrices": lambda: ops.matmul(x(9), y(3, 9, 1)),
    "einsum": lambda: [
        ops.einsum([var("a", (2, 3, 4)), var("b", (1, 4, 5)), var("c", (5,))], "bij,bjk,k->ib"),
        ops.einsum([var("d", (3, 3, 2))], "iij->ji"),
    ],
    "batch matmul": lambda: ops.batch_matmul(
        x(3, 5, 8, dtype="int8"), y(1, 17, 8, dtype="int8"), False, True
    ),
    "max pool": lambda: ops.max_pool2d(x(1, 2, 10, 41, dtype="int8"), 3, 2, padding=1, ceil_mode=True),
    "avg pool": lambda: ops.avg_pool2d(x(1, 7, 8, 18), 3, 2, padding=1, layout="NHWC", ceil_mode=True),
    "pool 1d": lambda: [
        ops.avg_pool1d(x(1, 2, 20, dtype="int32"), 3, 2, 2, 2, ceil_mode=True, count_include_pad=True),
        ops.max_pool1d(y(1, 2, 20, 4), 2, layout="NCW4c", out_layout="NWC"),
    ],
    "pool 3d": lambda: [op(x(1, 2, 4, 4, 6), 2, 2) for op in (ops.max_pool3d, ops.avg_pool3d)],
    "adaptive 1d": lambda: [op(x(2, 3, 50), 19) for op in (ops.adaptive_avg_pool1d, ops.adaptive_max_pool1d)],
    "adaptive 2d": lambda: [
        op(x(1, 2, 7, 8), (3, 4)) for op in (ops.adaptive_avg_pool2d, ops.adaptive_max_pool2d)
    ],
    "adaptive 3d": lambda: [
        op(x(1, 2, 3, 4, 5), 2) for op in (ops.adaptive_avg_pool3d, ops.adaptive_max_pool3d)
    ],
    "global": lambda: [ops.global_avg_pool2d(x(2, 5, 7, 7)), ops.global_max_pool2d(y(1, 3, 3, 20), "NHWC")],
    "resize linear": lambda: ops.resize2d(x(1, 2, 5, 7), (9, 18)),
    "resize cubic": lambda: ops.resize1d(x(1, 2, 9, dtype="uint8"), 20, method="cubic", out_dtype="float32"),
    "resize nearest": lambda: ops.resize3d(
        x(1, 3, 4, 5, 2), (2, 8, 7), layout="NDHWC", method="nearest_neighbor"
    ),
    "resize crop": lambda: ops.resize1d(
        x(1, 2, 9), 7, (-0.3, 1.2), coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=5
    ),
    "interpolate": lambda: ops.interpolate(x(1, 2, 5, 7), (9, 18), method="linear"),
    "interpolate like": lambda: ops.interpolate_like(x(1, 2, 5), y(3, 8)),
    "pixel shuffles": lambda: [
        ops.depth_to_space(x(1, 8, 4, 6), 2, mode="CRD"),
        ops.space_to_depth(x(1, 8, 4, 6), 2),
    ],
    "upsampling": lambda: ops.upsampling(x(1, 2, 3, 11, dtype="int8"), 2, 2),
    "layer norm": lambda: [ops.layer_norm(x(3, 20, 20), *vectors(20, 2), axis) for axis in (1, 2)],
    "rms norm": lambda: ops.rms_norm(x(3, 40, dtype="bfloat16"), *vectors(40, 1, "bfloat16")),
    "instance norm": lambda: ops.instance_norm(x(2, 3, 5, 7), *vectors(3, 2), center=False),
    "group norm": lambda: ops.group_norm(x(2, 5, 7, 6), *vectors(6, 2), 2, 3),
    "batch norm": lambda: [ops.batch_norm(x(4, 3, 19), *vectors(3, 4), training=t) for t in (False, True)],
    "dropout": lambda: [ops.dropout(x(4, 9)), ops.dropout(x(4, 9), 0.3, training=True, seed=5)],
    "fixed point": lambda: [ops.fixed_point_multiply(x(50, dtype="int32"), 1518500250, s) for s in (-3, 2)],
    "quantize": lambda: [
        ops.quantize(x(3, 40), *quantization([0.01, 0.02, 0.5], 3), dtype, 0) for dtype in ("uint8", "int32")
    ],
    "dequantize": lambda: ops.dequantize(x(40, 3, dtype="int8"), *quantization([0.01, 0.02, 0.5], [1, 2, 3])),
    "requantize": lambda: [
        ops.requantize(
            x(3, 300, dtype="int32"), *quantization([0.25, 1e-12, 3.3], 3), *THREE[:2], "int8", r, axis=0
        )
        for r in ("UPWARD", "TONEAREST")
    ],
    "qnn binary": lambda: [
        op(x(9, 20, dtype="uint8"), y(20, dtype="uint8"), *THREE)
        for op in (ops.qnn_add, ops.qnn_subtract, ops.qnn_mul)
    ],
    "qnn conv": lambda: ops.qnn_conv2d(
        x(1, 5, 5, 3, dtype="uint8"),
        weight(3, 3, 3, 4, dtype="int8"),
        const(128),
        const([1, 2, 3, 4]),
        1.0,
        1.0,
        padding=1,
        **NHWC,
    ),
    "qnn dense": lambda: ops.qnn_dense(
        x(3, 9, dtype="int8"), y(5, 9, dtype="int8"), const(3), const(-2), 1.0, 1.0
    ),
    "qnn concatenate": lambda: ops.qnn_concatenate(
        [x(2, 9, dtype="int8"), y(2, 20, dtype="int8"), *THREE[0:4:2], *THREE[1:4:2], *THREE[4:]], 1
    ),
    "barrier": lambda: ops.stop_fusion(ops.split(x(4), 2)[1]),
}


def nodes_of(name: str) -> list[Expr]:
    results = CASES[name]()
    return postorder(results if isinstance(results, list) else [results])


@pytest.mark.parametrize("name", CASES)
def test_operator(name: str) -> None:
    rounds = any(
        Trait.ACCUMULATES in node.op.traits or node.op in (ops.batch_norm, ops.gelu)
        for node in nodes_of(name)
    )
    check(CASES[name](), ulps=16 * rounds, scaled=True)


def test_every_row_is_tested() -> None:
    tested = {node.op.name for name in CASES for node in nodes_of(name)}
    tested.update(
        f"{pointwise.EXACT} {pointwise.TESTS} {pointwise.APPROXIMATE} cast clip where tuple".split()
    )
    assert not ROWS.keys() - tested


def test_selecting_passes_nan_and_orders_zeros() -> None:
    edges = edge_values("float32")
    pairs = np.stack(np.meshgrid(edges, edges), -1).reshape(1, -1, 2)
    data = x(*pairs.shape)
    selecting = (ops.max_, ops.min_, ops.argmax, ops.argmin, ops.max_pool1d)
    check([op(data, 2) for op in selecting], {"x": pairs})


def test_quantize_saturates() -> None:
    edges = edge_values("float32")
    results = [ops.quantize(x(len(edges)), *quantization(1.0, 1), dtype) for dtype in ("int8", "int32")]
    check(results, {"x": edges})
