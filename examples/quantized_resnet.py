"""Builds a small int8 residual network, optimizes it, and prints what changed.

    python examples/quantized_resnet.py [FILE.relay]

With a path, it also saves the network as it was built, as Relay text for `eqsat optimize`.
"""

from __future__ import annotations

import math
import sys

import numpy as np

import eqsat
from eqsat import Expr, ops
from eqsat.cli.display import console, print_summary


def rescaled(total: Expr, shift: int) -> Expr:
    """An int32 accumulator, rounded and brought into the range of int8. It is still an int32."""
    return ops.clip((total + (1 << (shift - 1))) >> shift, -127, 127)


def conv(x: Expr, channels: int, size: int, stride: int, rng: np.random.Generator) -> Expr:
    """As a quantizer emits it: each convolution clips and casts its own input, whatever came before."""
    depth = x.shape[1]
    assert isinstance(depth, int)  # a dimension may also be a symbol
    weight = rng.integers(-127, 128, (channels, depth, size, size), np.int8)
    bias = rng.integers(-500, 500, channels, np.int32)
    data = ops.cast(ops.clip(x, -127, 127), "int8")
    total = ops.conv2d(data, weight, strides=[stride] * 2, padding=[size // 2] * 4, out_dtype="int32")
    return rescaled(ops.bias_add(total, bias), round(math.log2(64 * math.sqrt(weight[0].size))))


def block(x: Expr, channels: int, stride: int, rng: np.random.Generator) -> Expr:
    branch = conv(ops.relu(conv(x, channels, 3, stride, rng)), channels, 3, 1, rng)
    shortcut = x if stride == 1 else conv(x, channels, 1, stride, rng)
    return ops.relu(ops.clip(branch + shortcut, -127, 127))


def network() -> Expr:
    """From a uint8 image, channels last, to ten float32 scores."""
    rng = np.random.default_rng(0)
    image = eqsat.var("image", (1, 64, 64, 3), "uint8")
    pixels = ops.clip(ops.transpose(ops.cast(image, "float32"), [0, 3, 1, 2]), 0, 255)
    x = ops.relu(conv(ops.cast(ops.round(pixels / 2), "int32"), 16, 3, 1, rng))
    for channels, stride in [(16, 1), (16, 1), (32, 2), (32, 1), (64, 2), (64, 1)]:
        x = block(x, channels, stride, rng)
    features = ops.batch_flatten(ops.global_avg_pool2d(ops.cast(x, "float32")))
    return ops.dense(features, rng.normal(0, 0.1, (10, 64)).astype(np.float32))


def main() -> None:
    scores = network()
    result = eqsat.optimize(scores)
    print_summary(result.report, console())

    inputs = {"image": np.random.default_rng(1).integers(0, 256, (1, 64, 64, 3), np.uint8)}
    np.testing.assert_allclose(eqsat.run(result.program, inputs), eqsat.run(scores, inputs), rtol=1e-5)
    print("both networks give the same scores")

    if len(sys.argv) > 1:
        eqsat.save(scores, sys.argv[1])
        print(f"wrote {sys.argv[1]}")


if __name__ == "__main__":
    main()
