"""The builder's operators. Each takes its operands, then its attributes by position or by name."""

from collections.abc import Sequence
from typing import Literal

from numpy.typing import DTypeLike

from lowering.ir.expr import Expr, Integers, Operand

# fmt: off
# The rest is generated from the code by tests/test_docs.py.
def tuple(fields: Sequence[Operand] | Expr, /) -> Expr:
    """A tuple of the operands."""
def stop_fusion(x: Operand, /) -> Expr:
    """`x`, stored: no kernel reaches across it."""
def add(x: Operand, y: Operand, /) -> Expr:
    """`x + y`. Integers wrap."""
def subtract(x: Operand, y: Operand, /) -> Expr:
    """`x - y`. Integers wrap."""
def multiply(x: Operand, y: Operand, /) -> Expr:
    """`x * y`. Integers wrap."""
def divide(x: Operand, y: Operand, /) -> Expr:
    """`x / y`. Integers round towards zero."""
def floor_divide(x: Operand, y: Operand, /) -> Expr:
    """`x / y`, rounded down."""
def mod(x: Operand, y: Operand, /) -> Expr:
    """The remainder with the sign of `x`."""
def floor_mod(x: Operand, y: Operand, /) -> Expr:
    """The remainder with the sign of `y`."""
def power(x: Operand, y: Operand, /) -> Expr:
    """`x` to the power `y`."""
def maximum(x: Operand, y: Operand, /) -> Expr:
    """The greater of each pair of elements. A NaN passes."""
def minimum(x: Operand, y: Operand, /) -> Expr:
    """The lesser of each pair of elements. A NaN passes."""
def left_shift(x: Operand, bits: Operand, /) -> Expr:
    """`x << bits`."""
def right_shift(x: Operand, bits: Operand, /) -> Expr:
    """`x >> bits`, keeping the sign."""
def bitwise_and(x: Operand, y: Operand, /) -> Expr:
    """The AND of each pair of bits."""
def bitwise_or(x: Operand, y: Operand, /) -> Expr:
    """The OR of each pair of bits."""
def bitwise_xor(x: Operand, y: Operand, /) -> Expr:
    """The XOR of each pair of bits."""
def bitwise_not(x: Operand, /) -> Expr:
    """Each bit inverted."""
def logical_and(x: Operand, y: Operand, /) -> Expr:
    """The AND of each pair of bools."""
def logical_or(x: Operand, y: Operand, /) -> Expr:
    """The OR of each pair of bools."""
def logical_xor(x: Operand, y: Operand, /) -> Expr:
    """The XOR of each pair of bools."""
def logical_not(x: Operand, /) -> Expr:
    """Each bool inverted."""
def equal(x: Operand, y: Operand, /) -> Expr:
    """Whether `x == y`, for each pair of elements."""
def not_equal(x: Operand, y: Operand, /) -> Expr:
    """Whether `x != y`, for each pair of elements."""
def less(x: Operand, y: Operand, /) -> Expr:
    """Whether `x < y`, for each pair of elements."""
def less_equal(x: Operand, y: Operand, /) -> Expr:
    """Whether `x <= y`, for each pair of elements."""
def greater(x: Operand, y: Operand, /) -> Expr:
    """Whether `x > y`, for each pair of elements."""
def greater_equal(x: Operand, y: Operand, /) -> Expr:
    """Whether `x >= y`, for each pair of elements."""
def isnan(x: Operand, /) -> Expr:
    """Whether each element is a NaN."""
def isinf(x: Operand, /) -> Expr:
    """Whether each element is infinite."""
def isfinite(x: Operand, /) -> Expr:
    """Whether each element is neither infinite nor a NaN."""
def negative(x: Operand, /) -> Expr:
    """The negation of each element."""
def abs(x: Operand, /) -> Expr:
    """The magnitude of each element."""
def sign(x: Operand, /) -> Expr:
    """The sign of each element."""
def copy(x: Operand, /) -> Expr:
    """`x` itself."""
def floor(x: Operand, /) -> Expr:
    """Each element rounded down."""
def ceil(x: Operand, /) -> Expr:
    """Each element rounded up."""
def trunc(x: Operand, /) -> Expr:
    """Each element rounded towards zero."""
def round(x: Operand, /) -> Expr:
    """Each element rounded to the nearest whole number."""
def sqrt(x: Operand, /) -> Expr:
    """The square root of each element."""
def rsqrt(x: Operand, /) -> Expr:
    """The reciprocal square root of each element."""
def exp(x: Operand, /) -> Expr:
    """The exponential of each element."""
def log(x: Operand, /) -> Expr:
    """The natural logarithm of each element."""
def log2(x: Operand, /) -> Expr:
    """The binary logarithm of each element."""
def log10(x: Operand, /) -> Expr:
    """The decimal logarithm of each element."""
def sigmoid(x: Operand, /) -> Expr:
    """The logistic function of each element."""
def tanh(x: Operand, /) -> Expr:
    """The hyperbolic tangent of each element."""
def erf(x: Operand, /) -> Expr:
    """The error function of each element."""
def sin(x: Operand, /) -> Expr:
    """The sine of each element."""
def cos(x: Operand, /) -> Expr:
    """The cosine of each element."""
def tan(x: Operand, /) -> Expr:
    """The tangent of each element."""
def atan(x: Operand, /) -> Expr:
    """The arc tangent of each element."""
def clip(x: Operand, /, a_min: float, a_max: float) -> Expr:
    """Each element limited to the interval from `a_min` to `a_max`."""
def relu(x: Operand, /) -> Expr:
    """The greater of each element and 0."""
def leaky_relu(x: Operand, /, alpha: float = 0.25) -> Expr:
    """`x` where it is positive, and `alpha * x` elsewhere."""
def cast(x: Operand, /, dtype: DTypeLike) -> Expr:
    """Each element converted to `dtype`."""
def where(condition: Operand, x: Operand, y: Operand, /) -> Expr:
    """`x` where the condition holds, and `y` elsewhere."""
def bias_add(x: Operand, bias: Operand, /, axis: int = 1) -> Expr:
    """`x` plus a vector that lies along `axis`."""
def prelu(x: Operand, slope: Operand, /, axis: int = 1) -> Expr:
    """A leaky relu with one slope for each position of `axis`."""
def reshape(x: Operand, /, newshape: Integers, allowzero: bool = False) -> Expr:
    """The same elements in another shape. In `newshape`, 0 copies a size and -1 infers one."""
def reverse_reshape(x: Operand, /, newshape: Integers, allowzero: bool = False) -> Expr:
    """A reshape whose codes are read from the last axis to the first."""
def reshape_like(x: Operand, like: Operand, /, lhs_begin: int = 0, lhs_end: int | None = None, rhs_begin: int = 0, rhs_end: int | None = None) -> Expr:
    """The same elements in the shape of `like`."""
def squeeze(x: Operand, /, axis: Integers | None = None) -> Expr:
    """`x` without the given axes of size 1, or without all of them."""
def expand_dims(x: Operand, /, axis: int, num_newaxis: int = 1) -> Expr:
    """`x` with new axes of size 1 at `axis`."""
def batch_flatten(x: Operand, /) -> Expr:
    """`x` with all axes after the first merged into one."""
def transpose(x: Operand, /, axes: Integers | None = None) -> Expr:
    """`x` with its axes in the given order, or reversed."""
def layout_transform(x: Operand, /, src_layout: str, dst_layout: str) -> Expr:
    """`x` moved from one layout, such as NCHW, to another, such as NCHW16c."""
def concatenate(tensors: Sequence[Operand] | Expr, /, axis: int = 0) -> Expr:
    """The tensors joined along an existing axis."""
def stack(tensors: Sequence[Operand] | Expr, /, axis: int = 0) -> Expr:
    """The tensors joined along a new axis."""
def split(x: Operand, /, indices_or_sections: Integers, axis: int = 0) -> Expr:
    """A tuple of equal parts of `x`, or of the parts between the given indices."""
def strided_slice(x: Operand, /, begin: Integers, end: Integers, strides: Integers | None = None, axes: Integers | None = None, slice_mode: Literal['end', 'size'] = 'end') -> Expr:
    """`x[begin:end:stride]` on each of the given axes."""
def slice_like(x: Operand, like: Operand, /, axes: Integers | None = None) -> Expr:
    """The start of `x`, as long on the given axes as `like` is."""
def take(x: Operand, indices: Operand, /, axis: int | None = None, batch_dims: int = 0, mode: Literal['clip', 'wrap', 'fast'] = 'clip') -> Expr:
    """The slices of `x` at the given positions of `axis`."""
def broadcast_to(x: Operand, /, shape: Integers) -> Expr:
    """`x` broadcast to `shape`."""
def broadcast_to_like(x: Operand, like: Operand, /) -> Expr:
    """`x` broadcast to the shape of `like`."""
def repeat(x: Operand, /, repeats: int, axis: int = 0) -> Expr:
    """Each position of `axis`, several times in a row."""
def tile(x: Operand, /, reps: Integers) -> Expr:
    """The whole of `x`, several times along each axis."""
def reverse(x: Operand, /, axis: int = 0) -> Expr:
    """`x` with one axis running backwards."""
def pad(x: Operand, fill: Operand, /, pad_width: Sequence[Sequence[int]], pad_mode: Literal['constant', 'edge', 'reflect'] = 'constant') -> Expr:
    """`x` with a margin before and after each axis. A negative width crops."""
def zeros(shape: Integers, dtype: DTypeLike = 'float32') -> Expr:
    """A tensor of zeros."""
def ones(shape: Integers, dtype: DTypeLike = 'float32') -> Expr:
    """A tensor of ones."""
def zeros_like(like: Operand, /) -> Expr:
    """Zeros in the shape and dtype of `like`."""
def ones_like(like: Operand, /) -> Expr:
    """Ones in the shape and dtype of `like`."""
def full(fill: Operand, /, shape: Integers, dtype: DTypeLike = '') -> Expr:
    """A tensor of one number."""
def full_like(like: Operand, fill: Operand, /) -> Expr:
    """One number in the shape and dtype of `like`."""
def cast_like(x: Operand, like: Operand, /) -> Expr:
    """Each element converted to the dtype of `like`."""
def shape_of(x: Operand, /, dtype: DTypeLike = 'int32') -> Expr:
    """The shape of `x`, as a vector."""
def ndarray_size(x: Operand, /, dtype: DTypeLike = 'int32') -> Expr:
    """The number of elements of `x`."""
def sum(x: Operand, /, axis: Integers | None = None, keepdims: bool = False, exclude: bool = False) -> Expr:
    """The sum along the given axes, or along all."""
def mean(x: Operand, /, axis: Integers | None = None, keepdims: bool = False, exclude: bool = False) -> Expr:
    """The mean along the given axes, or along all."""
def prod(x: Operand, /, axis: Integers | None = None, keepdims: bool = False, exclude: bool = False) -> Expr:
    """The product along the given axes, or along all."""
def variance(x: Operand, mean: Operand, /, axis: Integers | None = None, keepdims: bool = False, exclude: bool = False, unbiased: bool = False) -> Expr:
    """The mean squared distance from `mean` along the given axes, or along all."""
def max(x: Operand, /, axis: Integers | None = None, keepdims: bool = False, exclude: bool = False) -> Expr:
    """The greatest element along the given axes, or along all."""
def min(x: Operand, /, axis: Integers | None = None, keepdims: bool = False, exclude: bool = False) -> Expr:
    """The least element along the given axes, or along all."""
def all(x: Operand, /, axis: Integers | None = None, keepdims: bool = False, exclude: bool = False) -> Expr:
    """Whether every element is true along the given axes, or along all."""
def any(x: Operand, /, axis: Integers | None = None, keepdims: bool = False, exclude: bool = False) -> Expr:
    """Whether some element is true along the given axes, or along all."""
def argmax(x: Operand, /, axis: Integers | None = None, keepdims: bool = False, exclude: bool = False, select_last_index: bool = False) -> Expr:
    """The position of the greatest element along the given axes, or along all."""
def argmin(x: Operand, /, axis: Integers | None = None, keepdims: bool = False, exclude: bool = False, select_last_index: bool = False) -> Expr:
    """The position of the least element along the given axes, or along all."""
def softmax(x: Operand, /, axis: int = -1) -> Expr:
    """The exponentials, scaled to sum to 1 along `axis`."""
def log_softmax(x: Operand, /, axis: int = -1) -> Expr:
    """The logarithm of the softmax."""
def conv1d(x: Operand, weight: Operand, /, strides: Integers = (1,), padding: Integers = (0, 0), dilation: Integers = (1,), groups: int = 1, channels: int | None = None, kernel_size: Integers | None = None, data_layout: str = 'NCW', kernel_layout: str = 'OIW', out_layout: str = '', out_dtype: DTypeLike = '') -> Expr:
    """A 1-dimensional convolution."""
def conv2d(x: Operand, weight: Operand, /, strides: Integers = (1, 1), padding: Integers = (0, 0, 0, 0), dilation: Integers = (1, 1), groups: int = 1, channels: int | None = None, kernel_size: Integers | None = None, data_layout: str = 'NCHW', kernel_layout: str = 'OIHW', out_layout: str = '', out_dtype: DTypeLike = '') -> Expr:
    """A 2-dimensional convolution."""
def conv3d(x: Operand, weight: Operand, /, strides: Integers = (1, 1, 1), padding: Integers = (0, 0, 0, 0, 0, 0), dilation: Integers = (1, 1, 1), groups: int = 1, channels: int | None = None, kernel_size: Integers | None = None, data_layout: str = 'NCDHW', kernel_layout: str = 'OIDHW', out_layout: str = '', out_dtype: DTypeLike = '') -> Expr:
    """A 3-dimensional convolution."""
def conv1d_transpose(x: Operand, weight: Operand, /, strides: Integers = (1,), padding: Integers = (0, 0), dilation: Integers = (1,), groups: int = 1, channels: int | None = None, kernel_size: Integers | None = None, data_layout: str = 'NCW', kernel_layout: str = 'IOW', out_layout: str = '', output_padding: Integers = (0,), out_dtype: DTypeLike = '') -> Expr:
    """A 1-dimensional transposed convolution."""
def conv2d_transpose(x: Operand, weight: Operand, /, strides: Integers = (1, 1), padding: Integers = (0, 0, 0, 0), dilation: Integers = (1, 1), groups: int = 1, channels: int | None = None, kernel_size: Integers | None = None, data_layout: str = 'NCHW', kernel_layout: str = 'IOHW', out_layout: str = '', output_padding: Integers = (0, 0), out_dtype: DTypeLike = '') -> Expr:
    """A 2-dimensional transposed convolution."""
def conv3d_transpose(x: Operand, weight: Operand, /, strides: Integers = (1, 1, 1), padding: Integers = (0, 0, 0, 0, 0, 0), dilation: Integers = (1, 1, 1), groups: int = 1, channels: int | None = None, kernel_size: Integers | None = None, data_layout: str = 'NCDHW', kernel_layout: str = 'IODHW', out_layout: str = '', output_padding: Integers = (0, 0, 0), out_dtype: DTypeLike = '') -> Expr:
    """A 3-dimensional transposed convolution."""
def depthwise_conv2d_nchwc(x: Operand, weight: Operand, /, strides: Integers = (1, 1), padding: Integers = (0, 0, 0, 0), dilation: Integers = (1, 1), groups: int = 1, channels: int | None = None, kernel_size: Integers | None = None, data_layout: str = 'NCHW', kernel_layout: str = 'OIHW', out_layout: str = '', out_dtype: DTypeLike = '') -> Expr:
    """A depthwise convolution in a blocked layout."""
def dense(x: Operand, weight: Operand, /, units: int | None = None, out_dtype: DTypeLike = '') -> Expr:
    """`x @ weight.T`."""
def matmul(x: Operand, y: Operand, /, units: int | None = None, transpose_a: bool = False, transpose_b: bool = False, out_dtype: DTypeLike = '') -> Expr:
    """The matrix product of the last two axes. The axes before them broadcast."""
def batch_matmul(x: Operand, y: Operand, /, transpose_a: bool = False, transpose_b: bool = False, out_dtype: DTypeLike = '') -> Expr:
    """The matrix products of two stacks of matrices."""
def max_pool1d(x: Operand, /, pool_size: Integers, strides: Integers = (1,), dilation: Integers = (1,), padding: Integers = (0, 0), ceil_mode: bool = False, layout: str = 'NCW', out_layout: str = '') -> Expr:
    """The greatest element of each 1-dimensional window."""
def max_pool2d(x: Operand, /, pool_size: Integers, strides: Integers = (1, 1), dilation: Integers = (1, 1), padding: Integers = (0, 0, 0, 0), ceil_mode: bool = False, layout: str = 'NCHW', out_layout: str = '') -> Expr:
    """The greatest element of each 2-dimensional window."""
def max_pool3d(x: Operand, /, pool_size: Integers, strides: Integers = (1, 1, 1), dilation: Integers = (1, 1, 1), padding: Integers = (0, 0, 0, 0, 0, 0), ceil_mode: bool = False, layout: str = 'NCDHW', out_layout: str = '') -> Expr:
    """The greatest element of each 3-dimensional window."""
def avg_pool1d(x: Operand, /, pool_size: Integers, strides: Integers = (1,), dilation: Integers = (1,), padding: Integers = (0, 0), ceil_mode: bool = False, count_include_pad: bool = False, layout: str = 'NCW', out_layout: str = '') -> Expr:
    """The mean of each 1-dimensional window."""
def avg_pool2d(x: Operand, /, pool_size: Integers, strides: Integers = (1, 1), dilation: Integers = (1, 1), padding: Integers = (0, 0, 0, 0), ceil_mode: bool = False, count_include_pad: bool = False, layout: str = 'NCHW', out_layout: str = '') -> Expr:
    """The mean of each 2-dimensional window."""
def avg_pool3d(x: Operand, /, pool_size: Integers, strides: Integers = (1, 1, 1), dilation: Integers = (1, 1, 1), padding: Integers = (0, 0, 0, 0, 0, 0), ceil_mode: bool = False, count_include_pad: bool = False, layout: str = 'NCDHW', out_layout: str = '') -> Expr:
    """The mean of each 3-dimensional window."""
def adaptive_max_pool1d(x: Operand, /, output_size: Integers | None = None, layout: str = 'NCW', out_layout: str = '') -> Expr:
    """The greatest element of each window, with as many windows as `output_size` says."""
def adaptive_max_pool2d(x: Operand, /, output_size: Integers | None = None, layout: str = 'NCHW', out_layout: str = '') -> Expr:
    """The greatest element of each window, with as many windows as `output_size` says."""
def adaptive_max_pool3d(x: Operand, /, output_size: Integers | None = None, layout: str = 'NCDHW', out_layout: str = '') -> Expr:
    """The greatest element of each window, with as many windows as `output_size` says."""
def adaptive_avg_pool1d(x: Operand, /, output_size: Integers | None = None, layout: str = 'NCW', out_layout: str = '') -> Expr:
    """The mean of each window, with as many windows as `output_size` says."""
def adaptive_avg_pool2d(x: Operand, /, output_size: Integers | None = None, layout: str = 'NCHW', out_layout: str = '') -> Expr:
    """The mean of each window, with as many windows as `output_size` says."""
def adaptive_avg_pool3d(x: Operand, /, output_size: Integers | None = None, layout: str = 'NCDHW', out_layout: str = '') -> Expr:
    """The mean of each window, with as many windows as `output_size` says."""
def global_max_pool2d(x: Operand, /, layout: str = 'NCHW', out_layout: str = '') -> Expr:
    """The greatest element of each channel."""
def global_avg_pool2d(x: Operand, /, layout: str = 'NCHW', out_layout: str = '') -> Expr:
    """The mean of each channel."""
def resize1d(x: Operand, /, size: Integers, roi: Sequence[float] | None = None, layout: str = 'NCW', method: Literal['linear', 'nearest_neighbor', 'cubic'] = 'linear', coordinate_transformation_mode: Literal['half_pixel', 'align_corners', 'asymmetric', 'pytorch_half_pixel', 'tf_half_pixel_for_nn', 'tf_crop_and_resize'] = 'half_pixel', rounding_method: Literal['round', '', 'floor', 'ceil', 'round_prefer_floor', 'round_prefer_ceil'] = 'round', cubic_alpha: float = -0.5, cubic_exclude: int = 0, extrapolation_value: float = 0.0, out_dtype: DTypeLike = '') -> Expr:
    """A 1-dimensional image resampled to `size`."""
def resize2d(x: Operand, /, size: Integers, roi: Sequence[float] | None = None, layout: str = 'NCHW', method: Literal['linear', 'nearest_neighbor', 'cubic'] = 'linear', coordinate_transformation_mode: Literal['half_pixel', 'align_corners', 'asymmetric', 'pytorch_half_pixel', 'tf_half_pixel_for_nn', 'tf_crop_and_resize'] = 'half_pixel', rounding_method: Literal['round', '', 'floor', 'ceil', 'round_prefer_floor', 'round_prefer_ceil'] = 'round', cubic_alpha: float = -0.5, cubic_exclude: int = 0, extrapolation_value: float = 0.0, out_dtype: DTypeLike = '') -> Expr:
    """A 2-dimensional image resampled to `size`."""
def resize3d(x: Operand, /, size: Integers, roi: Sequence[float] | None = None, layout: str = 'NCDHW', method: Literal['linear', 'nearest_neighbor', 'cubic'] = 'linear', coordinate_transformation_mode: Literal['half_pixel', 'align_corners', 'asymmetric', 'pytorch_half_pixel', 'tf_half_pixel_for_nn', 'tf_crop_and_resize'] = 'half_pixel', rounding_method: Literal['round', '', 'floor', 'ceil', 'round_prefer_floor', 'round_prefer_ceil'] = 'round', cubic_alpha: float = -0.5, cubic_exclude: int = 0, extrapolation_value: float = 0.0, out_dtype: DTypeLike = '') -> Expr:
    """A 3-dimensional image resampled to `size`."""
def upsampling(x: Operand, /, scale_h: float = 1.0, scale_w: float = 1.0, layout: str = 'NCHW', method: Literal['nearest_neighbor', 'bilinear', 'bicubic'] = 'nearest_neighbor', align_corners: bool = False) -> Expr:
    """An image enlarged by a factor for each axis."""
def interpolate(x: Operand, /, size: Integers | None = None, scale: Sequence[float] | None = None, method: Literal['nearest_neighbor', 'linear', 'cubic'] = 'nearest_neighbor', coordinate_transformation_mode: Literal['half_pixel', 'align_corners', 'asymmetric', 'pytorch_half_pixel', 'tf_half_pixel_for_nn'] = 'half_pixel', rounding_method: Literal['round_prefer_floor', 'round_prefer_ceil', 'floor', 'ceil'] = 'round_prefer_floor', cubic_alpha: float = -0.75, cubic_exclude: int = 0) -> Expr:
    """`x` resampled to a size or by a scale for each axis, as by ONNX's Resize."""
def interpolate_like(x: Operand, like: Operand, /, method: Literal['nearest_neighbor', 'linear', 'cubic'] = 'nearest_neighbor', coordinate_transformation_mode: Literal['half_pixel', 'align_corners', 'asymmetric', 'pytorch_half_pixel', 'tf_half_pixel_for_nn'] = 'half_pixel', rounding_method: Literal['round_prefer_floor', 'round_prefer_ceil', 'floor', 'ceil'] = 'round_prefer_floor', cubic_alpha: float = -0.75, cubic_exclude: int = 0) -> Expr:
    """`x` resampled to the size of `like`."""
def depth_to_space(x: Operand, /, block_size: int, layout: str = 'NCHW', mode: Literal['DCR', 'CRD'] = 'DCR') -> Expr:
    """Channels spread out into blocks of pixels."""
def space_to_depth(x: Operand, /, block_size: int, layout: str = 'NCHW') -> Expr:
    """Blocks of pixels gathered into channels."""
def layer_norm(x: Operand, gamma: Operand, beta: Operand, /, axis: int = -1, epsilon: float = 1e-05, center: bool = True, scale: bool = True) -> Expr:
    """`x` standardized along `axis`, then scaled and shifted."""
def instance_norm(x: Operand, gamma: Operand, beta: Operand, /, axis: int = 1, epsilon: float = 1e-05, center: bool = True, scale: bool = True) -> Expr:
    """Each channel of each sample standardized, then scaled and shifted."""
def group_norm(x: Operand, gamma: Operand, beta: Operand, /, num_groups: int, axis: int = 1, epsilon: float = 1e-05, center: bool = True, scale: bool = True) -> Expr:
    """Each group of channels standardized, then scaled and shifted."""
def rms_norm(x: Operand, gamma: Operand, /, axis: int = -1, epsilon: float = 1e-05, scale: bool = True) -> Expr:
    """`x` divided by its root mean square along `axis`, then scaled."""
def batch_norm(x: Operand, gamma: Operand, beta: Operand, mean: Operand, variance: Operand, /, axis: int = 1, epsilon: float = 1e-05, center: bool = True, scale: bool = True, training: bool = False, momentum: float = 0.1) -> Expr:
    """A tuple of the normalized `x`, the mean and the variance."""
def dropout(x: Operand, /, rate: float = 0.5, training: bool = False, seed: int | None = None) -> Expr:
    """A tuple of `x`, in training with elements dropped at random, and the mask."""
def fixed_point_multiply(x: Operand, /, multiplier: int, shift: int) -> Expr:
    """`x * multiplier * 2 ** (shift - 31)`, rounded, in integers."""
def quantize(x: Operand, scale: Operand, zero: Operand, /, out_dtype: DTypeLike = 'int8', axis: int = -1) -> Expr:
    """`x / scale + zero`, rounded and clipped to an integer dtype."""
def dequantize(x: Operand, scale: Operand, zero: Operand, /, out_dtype: DTypeLike = 'float32', axis: int = -1) -> Expr:
    """`(x - zero) * scale`, as floats."""
def requantize(x: Operand, x_scale: Operand, x_zero: Operand, scale: Operand, zero: Operand, /, out_dtype: DTypeLike = 'int8', rounding: Literal['None', 'UPWARD', 'TONEAREST'] = 'None', compute_dtype: Literal['None', 'int64'] = 'None', axis: int = -1) -> Expr:
    """Quantized values moved to another scale and zero point."""
def qnn_add(x: Operand, y: Operand, x_scale: Operand, x_zero: Operand, y_scale: Operand, y_zero: Operand, scale: Operand, zero: Operand, /, lhs_axis: int = -1, rhs_axis: int = -1) -> Expr:
    """The sum of two quantized tensors."""
def qnn_subtract(x: Operand, y: Operand, x_scale: Operand, x_zero: Operand, y_scale: Operand, y_zero: Operand, scale: Operand, zero: Operand, /, lhs_axis: int = -1, rhs_axis: int = -1) -> Expr:
    """The difference of two quantized tensors."""
def qnn_mul(x: Operand, y: Operand, x_scale: Operand, x_zero: Operand, y_scale: Operand, y_zero: Operand, scale: Operand, zero: Operand, /, lhs_axis: int = -1, rhs_axis: int = -1) -> Expr:
    """The product of two quantized tensors."""
def qnn_conv2d(x: Operand, weight: Operand, x_zero: Operand, weight_zero: Operand, x_scale: Operand, weight_scale: Operand, /, strides: Integers = (1, 1), padding: Integers = (0, 0, 0, 0), dilation: Integers = (1, 1), groups: int = 1, channels: int | None = None, kernel_size: Integers | None = None, data_layout: str = 'NCHW', kernel_layout: str = 'OIHW', out_layout: str = '', out_dtype: DTypeLike = '') -> Expr:
    """A convolution of quantized tensors, in integers."""
def qnn_dense(x: Operand, weight: Operand, x_zero: Operand, weight_zero: Operand, x_scale: Operand, weight_scale: Operand, /, units: int | None = None, out_dtype: DTypeLike = '') -> Expr:
    """`x @ weight.T` for quantized tensors, in integers."""
def qnn_concatenate(operands: Sequence[Operand] | Expr, /, axis: int = 0) -> Expr:
    """Quantized tensors joined: the tensors, their scales, their zero points, then the result's two."""
def hard_sigmoid(x: Operand, /, alpha: float = 0.2, beta: float = 0.5) -> Expr:
    """`alpha * x + beta`, clipped to the interval from 0 to 1."""
def hard_swish(x: Operand, /) -> Expr:
    """`x` times `x / 6 + 0.5` clipped to the interval from 0 to 1."""
def gelu(x: Operand, /, approximate: Literal['none', 'tanh'] = 'none') -> Expr:
    """The Gaussian error linear unit, by `erf` or by its `tanh` approximation."""
def einsum(equation: str, /, *operands: Operand) -> Expr:
    """An Einstein sum, as NumPy's."""
