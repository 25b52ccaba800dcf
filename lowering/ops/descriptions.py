"""For each operator of the builder, the names of its operands and what it computes."""

from __future__ import annotations

_QUANTIZED_PAIR = "x y x_scale x_zero y_scale y_zero scale zero"
_QUANTIZED_PRODUCT = "x weight x_zero weight_zero x_scale weight_scale"
_POOLED = {"max": "greatest element", "avg": "mean"}

# Builder names, then the operands' names and one sentence. `{n}` stands for 1, 2 and 3.
_DESCRIPTIONS = {
    "tuple": ("fields", "A tuple of the operands."),
    "stop_fusion": ("x", "`x`, stored: no kernel reaches across it."),
    "add": ("x y", "`x + y`. Integers wrap."),
    "subtract": ("x y", "`x - y`. Integers wrap."),
    "multiply": ("x y", "`x * y`. Integers wrap."),
    "divide": ("x y", "`x / y`. Integers round towards zero."),
    "floor_divide": ("x y", "`x / y`, rounded down."),
    "mod": ("x y", "The remainder with the sign of `x`."),
    "floor_mod": ("x y", "The remainder with the sign of `y`."),
    "power": ("x y", "`x` to the power `y`."),
    "maximum": ("x y", "The greater of each pair of elements. A NaN passes."),
    "minimum": ("x y", "The lesser of each pair of elements. A NaN passes."),
    "left_shift": ("x bits", "`x << bits`."),
    "right_shift": ("x bits", "`x >> bits`, keeping the sign."),
    **{f"bitwise_{op}": ("x y", f"The {op.upper()} of each pair of bits.") for op in ("and", "or", "xor")},
    **{f"logical_{op}": ("x y", f"The {op.upper()} of each pair of bools.") for op in ("and", "or", "xor")},
    "bitwise_not": ("x", "Each bit inverted."),
    "logical_not": ("x", "Each bool inverted."),
    **{
        name: ("x y", f"Whether `x {sign} y`, for each pair of elements.")
        for name, sign in (
            ("equal", "=="), ("not_equal", "!="), ("less", "<"), ("less_equal", "<="), ("greater", ">"),
            ("greater_equal", ">="),
        )
    },
    "isnan": ("x", "Whether each element is a NaN."),
    "isinf": ("x", "Whether each element is infinite."),
    "isfinite": ("x", "Whether each element is neither infinite nor a NaN."),
    "copy": ("x", "`x` itself."),
    **{
        name: ("x", f"The {what} of each element.")
        for name, what in (
            ("negative", "negation"), ("abs", "magnitude"), ("sign", "sign"), ("sqrt", "square root"),
            ("rsqrt", "reciprocal square root"), ("exp", "exponential"), ("log", "natural logarithm"),
            ("log2", "binary logarithm"), ("log10", "decimal logarithm"), ("sigmoid", "logistic function"),
            ("tanh", "hyperbolic tangent"), ("erf", "error function"), ("sin", "sine"), ("cos", "cosine"),
            ("tan", "tangent"), ("atan", "arc tangent"),
        )
    },
    "floor": ("x", "Each element rounded down."),
    "ceil": ("x", "Each element rounded up."),
    "trunc": ("x", "Each element rounded towards zero."),
    "round": ("x", "Each element rounded to the nearest whole number."),
    "clip": ("x", "Each element limited to the interval from `a_min` to `a_max`."),
    "relu": ("x", "The greater of each element and 0."),
    "leaky_relu": ("x", "`x` where it is positive, and `alpha * x` elsewhere."),
    "prelu": ("x slope", "A leaky relu with one slope for each position of `axis`."),
    "hard_sigmoid": ("x", "`alpha * x + beta`, clipped to the interval from 0 to 1."),
    "hard_swish": ("x", "`x` times `x / 6 + 0.5` clipped to the interval from 0 to 1."),
    "gelu": ("x", "The Gaussian error linear unit, by `erf` or by its `tanh` approximation."),
    "cast": ("x", "Each element converted to `dtype`."),
    "cast_like": ("x like", "Each element converted to the dtype of `like`."),
    "where": ("condition x y", "`x` where the condition holds, and `y` elsewhere."),
    "bias_add": ("x bias", "`x` plus a vector that lies along `axis`."),
    "reshape": ("x", "The same elements in another shape. In `newshape`, 0 copies a size and -1 infers one."),
    "reverse_reshape": ("x", "A reshape whose codes are read from the last axis to the first."),
    "reshape_like": ("x like", "The same elements in the shape of `like`."),
    "squeeze": ("x", "`x` without the given axes of size 1, or without all of them."),
    "expand_dims": ("x", "`x` with new axes of size 1 at `axis`."),
    "batch_flatten": ("x", "`x` with all axes after the first merged into one."),
    "transpose": ("x", "`x` with its axes in the given order, or reversed."),
    "layout_transform": ("x", "`x` moved from one layout, such as NCHW, to another, such as NCHW16c."),
    "concatenate": ("tensors", "The tensors joined along an existing axis."),
    "stack": ("tensors", "The tensors joined along a new axis."),
    "split": ("x", "A tuple of equal parts of `x`, or of the parts between the given indices."),
    "strided_slice": ("x", "`x[begin:end:stride]` on each of the given axes."),
    "slice_like": ("x like", "The start of `x`, as long on the given axes as `like` is."),
    "take": ("x indices", "The slices of `x` at the given positions of `axis`."),
    "broadcast_to": ("x", "`x` broadcast to `shape`."),
    "broadcast_to_like": ("x like", "`x` broadcast to the shape of `like`."),
    "repeat": ("x", "Each position of `axis`, several times in a row."),
    "tile": ("x", "The whole of `x`, several times along each axis."),
    "reverse": ("x", "`x` with one axis running backwards."),
    "pad": ("x fill", "`x` with a margin before and after each axis. A negative width crops."),
    "zeros": ("", "A tensor of zeros."),
    "ones": ("", "A tensor of ones."),
    "zeros_like": ("like", "Zeros in the shape and dtype of `like`."),
    "ones_like": ("like", "Ones in the shape and dtype of `like`."),
    "full": ("fill", "A tensor of one number."),
    "full_like": ("like fill", "One number in the shape and dtype of `like`."),
    "shape_of": ("x", "The shape of `x`, as a vector."),
    "ndarray_size": ("x", "The number of elements of `x`."),
    **{
        name: ("x", f"{what} along the given axes, or along all.")
        for name, what in (
            ("sum", "The sum"), ("mean", "The mean"), ("prod", "The product"), ("max", "The greatest element"),
            ("min", "The least element"), ("all", "Whether every element is true"),
            ("any", "Whether some element is true"), ("argmax", "The position of the greatest element"),
            ("argmin", "The position of the least element"),
        )
    },
    "variance": ("x mean", "The mean squared distance from `mean` along the given axes, or along all."),
    "softmax": ("x", "The exponentials, scaled to sum to 1 along `axis`."),
    "log_softmax": ("x", "The logarithm of the softmax."),
    "conv{n}d": ("x weight", "A {n}-dimensional convolution."),
    "conv{n}d_transpose": ("x weight", "A {n}-dimensional transposed convolution."),
    "depthwise_conv2d_nchwc": ("x weight", "A depthwise convolution in a blocked layout."),
    "dense": ("x weight", "`x @ weight.T`."),
    "matmul": ("x y", "The matrix product of the last two axes. The axes before them broadcast."),
    "batch_matmul": ("x y", "The matrix products of two stacks of matrices."),
    **{f"{k}_pool{{n}}d": ("x", f"The {what} of each {{n}}-dimensional window.") for k, what in _POOLED.items()},
    **{
        f"adaptive_{k}_pool{{n}}d": ("x", f"The {what} of each window, with as many windows as `output_size` says.")
        for k, what in _POOLED.items()
    },
    **{f"global_{k}_pool2d": ("x", f"The {what} of each channel.") for k, what in _POOLED.items()},
    "resize{n}d": ("x", "A {n}-dimensional image resampled to `size`."),
    "upsampling": ("x", "An image enlarged by a factor for each axis."),
    "interpolate": ("x", "`x` resampled to a size or by a scale for each axis, as by ONNX's Resize."),
    "interpolate_like": ("x like", "`x` resampled to the size of `like`."),
    "depth_to_space": ("x", "Channels spread out into blocks of pixels."),
    "space_to_depth": ("x", "Blocks of pixels gathered into channels."),
    "layer_norm": ("x gamma beta", "`x` standardized along `axis`, then scaled and shifted."),
    "instance_norm": ("x gamma beta", "Each channel of each sample standardized, then scaled and shifted."),
    "group_norm": ("x gamma beta", "Each group of channels standardized, then scaled and shifted."),
    "rms_norm": ("x gamma", "`x` divided by its root mean square along `axis`, then scaled."),
    "batch_norm": ("x gamma beta mean variance", "A tuple of the normalized `x`, the mean and the variance."),
    "dropout": ("x", "A tuple of `x`, in training with elements dropped at random, and the mask."),
    "fixed_point_multiply": ("x", "`x * multiplier * 2 ** (shift - 31)`, rounded, in integers."),
    "quantize": ("x scale zero", "`x / scale + zero`, rounded and clipped to an integer dtype."),
    "dequantize": ("x scale zero", "`(x - zero) * scale`, as floats."),
    "requantize": ("x x_scale x_zero scale zero", "Quantized values moved to another scale and zero point."),
    "qnn_add": (_QUANTIZED_PAIR, "The sum of two quantized tensors."),
    "qnn_subtract": (_QUANTIZED_PAIR, "The difference of two quantized tensors."),
    "qnn_mul": (_QUANTIZED_PAIR, "The product of two quantized tensors."),
    "qnn_conv2d": (_QUANTIZED_PRODUCT, "A convolution of quantized tensors, in integers."),
    "qnn_dense": (_QUANTIZED_PRODUCT, "`x @ weight.T` for quantized tensors, in integers."),
    "qnn_concatenate": (
        "operands", "Quantized tensors joined: the tensors, their scales, their zero points, then the result's two."
    ),
}  # fmt: skip

DESCRIPTIONS = {
    name.format(n=n): (tuple(operands.split()), sentence.format(n=n))
    for name, (operands, sentence) in _DESCRIPTIONS.items()
    for n in (1, 2, 3)
}
