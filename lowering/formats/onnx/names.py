"""The records that are one ONNX operator with the same meaning, for the reader and the writer alike."""

from __future__ import annotations

from lowering import ops
from lowering.ir.operator import Operator

# The attributes, where there are any, have the same names on both sides.
PLAIN: dict[str, Operator] = {
    "Abs": ops.abs_, "Add": ops.add, "And": ops.logical_and, "Atan": ops.atan,
    "BitwiseAnd": ops.bitwise_and, "BitwiseNot": ops.bitwise_not, "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor, "Ceil": ops.ceil, "Cos": ops.cos, "Div": ops.divide, "Equal": ops.equal,
    "Erf": ops.erf, "Exp": ops.exp, "Floor": ops.floor, "Gelu": ops.gelu, "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal, "HardSigmoid": ops.hard_sigmoid, "HardSwish": ops.hard_swish,
    "IsNaN": ops.isnan, "LeakyRelu": ops.leaky_relu, "Less": ops.less, "LessOrEqual": ops.less_equal,
    "Log": ops.log, "Max": ops.maximum, "Min": ops.minimum, "Mul": ops.multiply, "Neg": ops.negative,
    "Not": ops.logical_not, "Or": ops.logical_or, "Pow": ops.power, "Relu": ops.relu,
    "Sigmoid": ops.sigmoid, "Sign": ops.sign, "Sin": ops.sin, "Sqrt": ops.sqrt, "Sub": ops.subtract,
    "Tan": ops.tan, "Tanh": ops.tanh, "Where": ops.where, "Xor": ops.logical_xor,
}  # fmt: skip
REDUCTIONS: dict[str, Operator] = {
    "ReduceSum": ops.sum_, "ReduceMean": ops.mean, "ReduceProd": ops.prod, "ReduceMax": ops.max_,
    "ReduceMin": ops.min_,
}  # fmt: skip
SOFTMAXES: dict[str, Operator] = {"Softmax": ops.softmax, "LogSoftmax": ops.log_softmax}

# One record each for one, two and three spatial axes.
CONVOLUTIONS: dict[str, tuple[Operator, ...]] = {
    "Conv": (ops.conv1d, ops.conv2d, ops.conv3d),
    "ConvTranspose": (ops.conv1d_transpose, ops.conv2d_transpose, ops.conv3d_transpose),
}
POOLS: dict[str, tuple[Operator, ...]] = {
    "MaxPool": (ops.max_pool1d, ops.max_pool2d, ops.max_pool3d),
    "AveragePool": (ops.avg_pool1d, ops.avg_pool2d, ops.avg_pool3d),
}
GLOBAL_POOLS: dict[str, tuple[Operator, ...]] = {
    "GlobalMaxPool": (ops.adaptive_max_pool1d, ops.global_max_pool2d, ops.adaptive_max_pool3d),
    "GlobalAveragePool": (ops.adaptive_avg_pool1d, ops.global_avg_pool2d, ops.adaptive_avg_pool3d),
}
