"""What ONNX Runtime's kernels take on one core. `eqsat calibrate` measures the rates."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from eqsat.targets.onnxruntime.prices.work import AT_HAND, Term
from lowering.errors import EqsatError, suggestion

# Nanoseconds, for float32, as `eqsat calibrate` fitted them on an AVX2 core and on an AVX-512 one. They are fixed,
# so that results are the same everywhere. A rate that a profile leaves out keeps its proportion to its family's first.
_FAMILIES: tuple[Mapping[str, tuple[float, float]], ...] = (
    {
        "launch": (371.0, 222.0),  # node
        "view": (379.0, 277.0),  # node that only reshapes
        "operand": (121.0, 72.8),  # part of a Concat or a Split
        "matrix": (175.0, 152.0),  # matrix of a batched product
        "einsum_matrix": (42.6, 40.1),  # the same, further, in an Einsum
    },
    {
        "stream": (0.222, 0.104),  # element that is read and written
        "far": (0.0265, 0.0337),  # the same, further, once the tensor has left the core's own caches
        "spill": (0.328, 0.143),  # the same, further, once it has left the shared cache
        "weight": (0.0337, 0.00149),  # element of a layer's weights
        "bias": (0.0945, 0.0486),  # element that gets a bias outside the blocked layout
        "activation": (0.132, 0.112),  # element of a fused activation that is not ReLU
        "compare": (0.0427, 0.06),  # element of a clip, a division or the like
        "select": (0.333, 0.168),  # element that Where picks by a mask of its own shape
    },
    {
        "span": (28.2, 16.8),  # call of a broadcast's inner loop
        "span_of_one": (15.8, 11.2),  # the same, where one operand is a single number in it
        "run": (3.55, 2.87),  # run of adjacent elements that Concat, Split or Tile copies
        "slice_run": (6.44, 4.35),  # the same for Slice
        "pad_run": (8.41, 7.48),  # for Pad
        "gather_run": (10.1, 7.89),  # for Gather
        "expand_run": (10.6, 7.87),  # for Expand
        "strided_run": (14.6, 9.58),  # for a Transpose that moves one axis outwards
        "scatter": (6.69, 4.13),  # for a Transpose that moves several
        "reduce_run": (3.04, 2.14),  # run that is reduced
        "norm_row": (31.5, 20.4),  # row of a norm
        "softmax_row": (22.9, 14.7),  # row of a softmax
    },
    {
        "relayout": (0.0124, 0.00182),  # element that enters or leaves the blocked layout
        "upsample": (0.541, 0.312),  # element of a blocked linear Resize
        "blocked_pool": (0.0194, 0.00953),  # element of a blocked pool's window
    },
    {
        "curve": (0.244, 0.21),  # element of a sigmoid, tanh, exp or square root
        "erf": (0.723, 0.415),
        "gelu": (1.17, 0.55),
        "fast_gelu": (0.637, 0.396),
        "softmax": (0.342, 0.21),
        "layer_norm": (0.552, 0.4),
        "rms_norm": (0.0925, 0.101),
    },
    {
        "library": (2.45, 1.77),  # element of a function that is not vectorised, such as log
        "power": (6.93, 4.49),
        "softplus": (14.8, 11.9),
        "skip_norm": (6.36, 4.77),  # element of SkipLayerNormalization
        "top": (1.18, 0.644),  # element that TopK reads
        "top_kept": (10.1, 8.02),  # step of its heap
        "resize_nearest": (0.771, 0.555),  # element of a Resize that is not blocked
        "resize_linear": (1.9, 1.37),
        "resize_cubic": (118.0, 75.1),
        "interleave": (2.7, 1.82),  # element of DepthToSpace
        "pick": (0.432, 0.232),  # element that is copied alone
        "slice_step": (0.847, 0.847),  # element of a Slice that steps along the last axis
        "max_pool": (0.0894, 0.0649),  # element of a pool's window, where it is not blocked
        "average_pool": (1.21, 1.21),  # as from opset 19 on; it is ten times as fast before
    },
    {
        "turn": (0.107, 0.0756),  # element of a Transpose that moves one axis
        "turn_narrow": (0.235, 0.212),  # the same, where that axis or the rest is shorter than 4
    },
    {
        "strided": (
            3.49,
            3.42,
        ),  # element of a reduction that has no fast kernel, at a stride that defeats the cache
        "extreme": (0.192, 0.0344),  # element of a maximum over an outer axis that has a kernel
        "reduce_result": (2.89, 1.08),  # element of the result of either
        "reduce_scalar": (0.616, 0.545),  # element of any other reduction that is not vectorised
    },
    {
        "product": (0.0257, 0.0183),  # multiply-add of a matrix product
        "product_half": (1.4, 1.49),  # step of a tile that has at most 8 columns
        "tile": (0.824, 0.279),  # tile that is stored
        "tile_call": (19.7, 2.68),  # call for a row of tiles
        "pack": (0.245, 0.11),  # element of the right operand that is packed
        "pack_flipped": (0.0902, 0.0383),  # the same, transposed
        "pack_far": (0.134, 0.011),  # the same, further, from beyond the core's own caches
        "flip": (0.833, 0.221),  # element of a transposed left operand
        "vector": (0.0874, 0.065),  # multiply-add of a matrix and a vector
        "vector_far": (0.0165, 0.00402),  # the same, further, from beyond the core's own caches
        "vector_run": (0.238, 0.498),  # row of that matrix
        "wide_product": (0.0545, 0.0407),  # multiply-add in float64, or in integers of 32 bits and more
        "integer_product": (0.0125, 0.00488),  # multiply-add of bytes
        "integer_result": (0.0239, 0.00646),  # element of its result
        "integer_window": (0.0175, 0.0175),  # element of its left operand
        "integer_pack": (0.651, 0.651),  # element of its right operand, unless that is constant
        "integer_depthwise": (0.0417, 0.0417),  # multiply-add of a depthwise one
        "requantize": (0.232, 0.232),  # element of an elementwise operator or a pool on quantized values
        "narrow_product": (0.0161, 0.0161),  # multiply-add with weights that are stored in a few bits
    },
    {
        "window": (0.0607, 0.0403),  # element of the windows that a plain convolution copies
        "window_strided": (0.595, 0.345),
        "window_3d": (0.292, 0.196),
        "window_run": (4.64, 2.76),  # row of them
        "fold": (0.572, 0.332),  # element of the windows that a transposed convolution adds up
        "fold_3d": (1.51, 0.722),
    },
    {
        "blocked": (0.0216, 0.0172),  # multiply-add of a blocked convolution
        "blocked_pointwise": (0.0197, 0.0171),  # of a 1x1 one
        "blocked_first": (0.0252, 0.0171),  # of one that reads fewer channels than a block
        "blocked_idle": (0.00937, 8.9e-05),  # that is left undone for want of filters
        "blocked_store": (0.027, 0.00904),  # partial sum that is stored
    },
    {
        "blocked_read": (0.0395, 0.00261),  # element that it loads, once for up to four blocks of filters
        "blocked_edge": (1.27, 1.24),  # the same in a column that is computed alone
        "blocked_row": (6.59, 2.1),  # call for a row
    },
    {
        "depthwise": (0.0356, 0.0193),  # multiply-add of a blocked depthwise convolution
        "depthwise_edge": (0.986, 0.201),  # block of them in a column that is computed alone
        "depthwise_store": (0.0147, 0.00237),  # element of its result
    },
)
BLOCKS = (8, 16)  # channels in a block of the NCHWc layout, with AVX2 and with AVX-512
NAMES = tuple(name for family in _FAMILIES for name in family)
# A profile may give one coarse figure for a family instead. Each has the family's first rate, and its own usual value.
_COARSE = {
    "reorder": ("relayout", 0.2),
    "shuffle": ("turn", 0.85),
    "unfold": ("window", 0.25),
    "blocked_load": ("blocked_read", 0.24),
}
_HANDOFF = 3  # launches that it takes to wake the other threads and to wait for them
# A large tensor that one thread works on comes from the other cores' caches, and goes back to them. This is the
# further time for an element, in passes over it. Each run that starts apart from the last waits as much longer.
_CROSSING = 2
_APART = ("slice_run", "pad_run")


@dataclass(frozen=True)
class Rates:
    block: int  # 1 where ONNX Runtime has no blocked layout
    threads: int
    each: Mapping[str, float]

    def time(self, work: Iterable[Term]) -> float:
        each, threads = self.each, self.threads
        if threads == 1:
            return sum([each[rate] * amount for rate, amount, _ in work], 0.0)
        total, divided, at_hand, crosses = 0.0, True, False, False
        for rate, amount, pieces in work:
            if rate == "launch":  # a kernel's terms follow its launch
                divided, at_hand, crosses = False, (rate, amount, pieces) == AT_HAND, False
            if pieces > 1 and amount:
                share = math.ceil(pieces / threads) / pieces
                # The cores share the way to memory, so two fetch about 1.4 times as fast as one.
                total += each[rate] * amount * (math.sqrt(share) if rate == "spill" else share)
                total += 0 if divided else _HANDOFF * each["launch"]
                divided = True
            elif rate == "far" and not at_hand:
                total += (each[rate] + _CROSSING * each["stream"]) * amount
                crosses = True
            else:
                total += each[rate] * amount * (1 + _CROSSING * (crosses and rate in _APART))
        return total

    @staticmethod
    def of(section: Mapping[str, Any] | None, threads: int = 1, block: int = BLOCKS[0]) -> Rates:
        """From a profile's section, whose own block comes before the one given."""
        given, names = section or {}, ["block", *NAMES, *_COARSE]
        for name, value in given.items():
            if name not in names:
                raise EqsatError(f"profile: onnxruntime has no entry {name!r}{suggestion(name, names)}")
            if type(value) not in (int, float) or not 0 < value < math.inf:
                raise EqsatError(f"profile: onnxruntime's {name} must be a number above 0, not {value!r}")
            if name == "block" and not isinstance(value, int):
                raise EqsatError(f"profile: onnxruntime's block must be a whole number, not {value!r}")
        block = given.get("block", block)
        coarse = {first: given[name] / usual for name, (first, usual) in _COARSE.items() if name in given}
        each: dict[str, float] = {}
        for family in _FAMILIES:
            defaults = {name: pair[block >= BLOCKS[1]] for name, pair in family.items()}
            first = next(iter(family))
            scale = given[first] / defaults[first] if first in given else coarse.get(first, 1)
            each |= {name: given.get(name, rate * scale) for name, rate in defaults.items()}
        return Rates(block, threads, each)
