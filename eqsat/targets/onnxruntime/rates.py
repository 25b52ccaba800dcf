"""What ONNX Runtime's kernels take on one core. `eqsat calibrate` measures the rates."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from eqsat.targets.onnxruntime.prices.work import Term
from lowering.errors import EqsatError, suggestion

# Nanoseconds, for float32, as `eqsat calibrate` fitted them on one AVX2 core. They are fixed, so that results
# are the same everywhere. A rate that a profile leaves out keeps its proportion to the first of its family.
_FAMILIES: tuple[Mapping[str, float], ...] = (
    {
        "launch": 371.0,  # node
        "view": 379.0,  # node that only reshapes
        "operand": 121.0,  # part of a Concat or a Split
        "matrix": 175.0,  # matrix of a batched product
        "einsum_matrix": 42.6,  # the same, further, in an Einsum
    },
    {
        "stream": 0.222,  # element that is read and written
        "far": 0.0265,  # the same, further, once the tensor has left the core's own caches
        "spill": 0.328,  # the same, further, once it has left the shared cache
        "weight": 0.0337,  # element of a layer's weights
        "bias": 0.0945,  # element that gets a bias outside the blocked layout
        "activation": 0.132,  # element of a fused activation that is not ReLU
        "compare": 0.0427,  # element of a clip, a division or the like
        "select": 0.333,  # element that Where picks by a mask of its own shape
    },
    {
        "span": 28.2,  # call of a broadcast's inner loop
        "span_of_one": 15.8,  # the same, where one operand is a single number in it
        "run": 3.55,  # run of adjacent elements that Concat, Split or Tile copies
        "slice_run": 6.44,  # the same for Slice
        "pad_run": 8.41,  # for Pad
        "gather_run": 10.1,  # for Gather
        "expand_run": 10.6,  # for Expand
        "strided_run": 14.6,  # for a Transpose that moves one axis outwards
        "scatter": 6.69,  # for a Transpose that moves several
        "reduce_run": 3.04,  # run that is reduced
        "norm_row": 31.5,  # row of a norm
        "softmax_row": 22.9,  # row of a softmax
    },
    {
        "reorder": 0.0124,  # element that enters or leaves the blocked layout
        "upsample": 0.541,  # element of a blocked linear Resize
        "blocked_pool": 0.0194,  # element of a blocked pool's window
    },
    {
        "curve": 0.244,  # element of a sigmoid, tanh, exp or square root
        "erf": 0.723,
        "gelu": 1.17,
        "fast_gelu": 0.637,
        "softmax": 0.342,
        "layer_norm": 0.552,
        "rms_norm": 0.0925,
    },
    {
        "library": 2.45,  # element of a function that is not vectorised, such as log
        "power": 6.93,
        "softplus": 14.8,
        "skip_norm": 6.36,  # element of SkipLayerNormalization
        "top": 1.18,  # element that TopK reads
        "top_kept": 10.1,  # step of its heap
        "resize_nearest": 0.771,  # element of a Resize that is not blocked
        "resize_linear": 1.9,
        "resize_cubic": 118.0,
        "interleave": 2.7,  # element of DepthToSpace
        "pick": 0.432,  # element that is copied alone
        "max_pool": 0.0894,  # element of a pool's window, where it is not blocked
        "average_pool": 0.181,  # slower than this from opset 19 on, and faster before
    },
    {
        "shuffle": 0.107,  # element of a Transpose that moves one axis
        "shuffle_narrow": 0.235,  # the same, where that axis or the rest is shorter than 4
    },
    {
        "strided": 3.49,  # element of a reduction that has no fast kernel, at a stride that defeats the cache
        "extreme": 0.192,  # element of a maximum over an outer axis that has a kernel
        "reduce_result": 2.89,  # element of the result of either
        "reduce_scalar": 0.616,  # element of any other reduction that is not vectorised
    },
    {
        "product": 0.0257,  # multiply-add of a matrix product
        "product_half": 1.4,  # step of a tile that has at most 8 columns
        "tile": 0.824,  # tile that is stored
        "tile_call": 19.7,  # call for a row of tiles
        "pack": 0.245,  # element of the right operand that is packed
        "pack_flipped": 0.0902,  # the same, transposed
        "pack_far": 0.134,  # the same, further, from beyond the core's own caches
        "flip": 0.833,  # element of a transposed left operand
        "vector": 0.0874,  # multiply-add of a matrix and a vector
        "vector_far": 0.0165,  # the same, further, from beyond the core's own caches
        "vector_run": 0.238,  # row of that matrix
        "wide_product": 0.0545,  # multiply-add in float64, or in integers of 32 bits and more
        "integer_product": 0.0125,  # multiply-add of bytes
        "integer_result": 0.0239,  # element of its result
    },
    {
        "unfold": 0.0607,  # element of the windows that a plain convolution copies
        "unfold_strided": 0.595,
        "unfold_3d": 0.292,
        "unfold_run": 4.64,  # row of them
        "fold": 0.572,  # element of the windows that a transposed convolution adds up
        "fold_3d": 1.51,
    },
    {
        "blocked": 0.0216,  # multiply-add of a blocked convolution
        "blocked_pointwise": 0.0197,  # of a 1x1 one
        "blocked_first": 0.0252,  # of one that reads fewer channels than a block
        "blocked_idle": 0.00937,  # that is left undone for want of filters
        "blocked_store": 0.027,  # partial sum that is stored
    },
    {
        "blocked_load": 0.0395,  # element that it loads, once for up to four blocks of filters
        "blocked_edge": 1.27,  # the same in a column that is computed alone
        "blocked_row": 6.59,  # call for a row
    },
    {
        "depthwise": 0.0356,  # multiply-add of a blocked depthwise convolution
        "depthwise_edge": 0.986,  # block of them in a column that is computed alone
        "depthwise_store": 0.0147,  # element of its result
    },
)
DEFAULTS: Mapping[str, float] = {name: rate for family in _FAMILIES for name, rate in family.items()}
BLOCKS = (8, 16)  # channels in a block of the NCHWc layout, with AVX2 and with AVX-512
_HANDOFF = 3  # launches that it takes to wake the other threads and to wait for them


@dataclass(frozen=True)
class Rates:
    block: int = BLOCKS[0]  # 1 where ONNX Runtime has no blocked layout
    threads: int = 1
    each: Mapping[str, float] = field(default_factory=lambda: DEFAULTS)

    def time(self, work: Iterable[Term]) -> float:
        each, threads = self.each, self.threads
        if threads == 1:
            return sum([each[rate] * amount for rate, amount, _ in work], 0.0)
        total, divided = 0.0, False
        for rate, amount, pieces in work:
            divided |= pieces > 1
            total += each[rate] * amount * (math.ceil(pieces / threads) / pieces if pieces > 1 else 1)
        return total + _HANDOFF * each["launch"] * divided

    @staticmethod
    def of(section: Mapping[str, Any] | None, threads: int = 1) -> Rates:
        given, names = section or {}, ["block", *DEFAULTS]
        for name, value in given.items():
            if name not in names:
                raise EqsatError(f"profile: onnxruntime has no entry {name!r}{suggestion(name, names)}")
            if type(value) not in (int, float) or not 0 < value < math.inf:
                raise EqsatError(f"profile: onnxruntime's {name} must be a number above 0, not {value!r}")
            if name == "block" and not isinstance(value, int):
                raise EqsatError(f"profile: onnxruntime's block must be a whole number, not {value!r}")
        each: dict[str, float] = {}
        for family in _FAMILIES:
            first = next(iter(family))
            scale = given.get(first, family[first]) / family[first]
            each |= {name: given.get(name, rate * scale) for name, rate in family.items()}
        return Rates(given.get("block", BLOCKS[0]), threads, each)
