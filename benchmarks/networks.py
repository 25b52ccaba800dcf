"""Networks with seeded weights, written as a quantizer or a mixed-precision pass leaves them."""

from __future__ import annotations

import math

import numpy as np

from eqsat import Expr, const, ops, var
from lowering.ir.dims import fixed
from lowering.ir.program import function_of


def _channels(x: Expr) -> int:
    return fixed(x.shape[1])


class Quantized:
    """Layers that store int8 and compute in int32."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)

    def conv(self, x: Expr, channels: int, size: int, *, stride: int = 1, groups: int = 1) -> Expr:
        """The shift keeps the spread of the result near that of the operand."""
        shape = (channels, _channels(x) // groups, size, size)
        weights = const(self.rng.integers(-16, 17, shape, np.int8))
        y = ops.conv2d(x, weights, (stride, stride), (size // 2, size // 2), groups=groups, out_dtype="int32")
        shift = round(math.log2(9 * math.sqrt(math.prod(shape[1:]))))
        bias = const(self.rng.integers(-4 << shift, 4 << shift, (channels, 1, 1), np.int32))
        return (y + bias + (1 << shift - 1)) >> shift

    def stored(self, x: Expr) -> Expr:
        return ops.cast(ops.clip(x, -127, 127), "int8")

    def image(self, batch: int, side: int) -> Expr:
        return self.stored(ops.round(var("image", (batch, 3, side, side)) * 32))

    def sum(self, a: Expr, b: Expr) -> Expr:
        return ops.cast(a, "int32") + ops.cast(b, "int32")

    def residual_block(self, x: Expr, channels: int, stride: int = 1) -> Expr:
        y = self.stored(ops.relu(self.conv(x, channels, 3, stride=stride)))
        y = self.stored(self.conv(y, channels, 3))
        skip = x if x.shape == y.shape else self.stored(self.conv(x, channels, 1, stride=stride))
        return self.stored(ops.relu(self.sum(skip, y)))

    def inverted_block(self, x: Expr, channels: int, stride: int = 1) -> Expr:
        wide = 4 * _channels(x)
        y = self.stored(ops.clip(self.conv(x, wide, 1), 0, 96))
        y = self.stored(ops.clip(self.conv(y, wide, 3, stride=stride, groups=wide), 0, 96))
        y = self.stored(self.conv(y, channels, 1))
        return self.stored(self.sum(x, y)) if x.shape == y.shape else y

    def classifier(self, x: Expr) -> Expr:
        features = ops.batch_flatten(ops.global_avg_pool2d(ops.cast(x, "float32") * (1 / 32)))
        return ops.dense(features, const(self.rng.normal(0, 0.2, (16, _channels(x))), "float32"))


def quantized_resnet(batch: int, side: int) -> Expr:
    net = Quantized()
    x = net.stored(ops.relu(net.conv(net.image(batch, side), 16, 3)))
    for channels, stride in ((16, 1), (32, 2), (64, 2)):
        x = net.residual_block(x, channels, stride)
    return net.classifier(x)


def quantized_mobilenet(batch: int, side: int) -> Expr:
    net = Quantized()
    x = net.stored(ops.clip(net.conv(net.image(batch, side), 16, 3, stride=2), 0, 96))
    for channels, stride in ((16, 1), (32, 2), (32, 1)):
        x = net.inverted_block(x, channels, stride)
    return net.classifier(x)


def residual_network(operators: int) -> Expr:
    """A quantized residual network with about this many operators."""
    net, x = Quantized(), var("x", (1, 8, 56, 56), "int8")
    each = len(function_of(net.residual_block(x, 8)).operators)
    for _ in range(max(round(operators / each), 1)):
        x = net.residual_block(x, 8)
    return x


def transformer_block(batch: int, tokens: int, width: int = 128, heads: int = 4) -> Expr:
    """Tensors are float16; norms, softmax and the activation are computed in float32."""
    rng = np.random.default_rng(0)

    def single(x: Expr) -> Expr:
        return ops.cast(x, "float32")

    def half(x: Expr) -> Expr:
        return ops.cast(x, "float16")

    def norm(x: Expr) -> Expr:
        gamma, beta = (const(rng.normal(mean, 0.1, width), "float32") for mean in (1, 0))
        return half(ops.layer_norm(single(x), gamma, beta))

    def linear(x: Expr, units: int) -> Expr:
        depth = _channels(x)
        weights = const(rng.normal(0, depth**-0.5, (units, depth)), "float16")
        return ops.dense(x, weights) + const(rng.normal(0, 0.1, units), "float16")

    def by_head(x: Expr) -> Expr:
        split = ops.transpose(ops.reshape(x, (batch, tokens, heads, -1)), (0, 2, 1, 3))
        return ops.reshape(split, (batch * heads, tokens, -1))

    x = var("x", (batch * tokens, width), "float16")
    normed = norm(x)
    query, key, value = (by_head(linear(normed, width)) for _ in range(3))
    scores = single(ops.batch_matmul(query, key, transpose_b=True)) * (width // heads) ** -0.5
    mixed = ops.batch_matmul(half(ops.softmax(scores)), ops.transpose(value, (0, 2, 1)), transpose_b=True)
    joined = ops.transpose(ops.reshape(mixed, (batch, heads, tokens, -1)), (0, 2, 1, 3))
    x = x + linear(ops.reshape(joined, (-1, width)), width)
    return x + linear(half(ops.gelu(single(linear(norm(x), 4 * width)))), width)
