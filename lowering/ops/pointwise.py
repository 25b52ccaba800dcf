"""Elementwise and broadcast operators."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lowering.errors import expect
from lowering.ir import dims, dtypes
from lowering.ir.attrs import Attribute, Attrs, dtype_attribute, integer, number
from lowering.ir.dtypes import DTYPES, FLOATS, INTEGERS, Array, Number, widened
from lowering.ir.expr import Expr
from lowering.ir.operator import AxisMap, Kind, Operator, Trait
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType
from lowering.ops import lanes, orders
from lowering.ops import pointwise_ranges as bounds
from lowering.ops.common import (
    Draft,
    along,
    axis_attribute_map,
    axis_in,
    common_dtype,
    expect_vectors,
    labels,
    same_values,
)
from lowering.ops.spelled_norms import normalizing

INF = math.inf
NUMBERS = (*INTEGERS, *FLOATS)
BITS = ("bool", *INTEGERS)
POINTWISE = frozenset({Trait.POINTWISE})


def broadcast_map(node: Expr) -> AxisMap:
    return AxisMap(tuple(labels(node)[node.rank - x.rank :] for x in node.operands), labels(node))


def pointwise(
    name: str,
    arity: int,
    function: Callable[..., Any],
    accepts: tuple[str, ...] = NUMBERS,
    *traits: Trait,
    rule: Callable[..., Range] | None = None,
    unit: str = "simple",
    result: str | None = None,
    attributes: Mapping[str, Attribute] | None = None,
    order: orders.OrderRule | None = None,
    linear: int = 0,
) -> Operator:
    """The record of `function(*arrays, **attrs)` on operands of one dtype, linear in so many of them."""

    def infer(attrs: Draft, *types: TensorType) -> TensorType:
        dtype = common_dtype(*types)
        expect(dtype in accepts, f"does not take {dtype}")
        return TensorType(dims.broadcast(*(type.shape for type in types)), result or dtype)

    return Operator(
        name,
        arity,
        Kind.ELEMENTWISE if arity == 1 else Kind.BROADCAST,
        infer,
        lambda attrs, *arrays: function(*map(widened, arrays), **attrs),
        attributes or {},
        POINTWISE.union(traits),
        {unit: 1},
        rule,
        broadcast_map,
        lanes=lanes.elementwise,
        linear=slice(linear),
        order=order,
    )


def _divide(a: Array, b: Array) -> Any:
    """Integers divide towards zero, and give 0 for a divisor of 0."""
    if a.dtype.kind == "f":
        return a / b
    return a & b if a.dtype.kind == "b" else (a - np.fmod(a, b)) // b


def round_half_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _rounding(name: str, function: Callable[[Array], Any], on_bound: Callable[[Number], int]) -> Operator:
    return pointwise(
        name, 1, lambda x: function(x) if x.dtype.kind == "f" else x, rule=bounds.rounding(on_bound)
    )


def _round_bound(x: Number) -> int:
    return x if isinstance(x, int) else int(round_half_away(np.asarray(x)))


def _erf(x: Array) -> Any:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), dtype=np.float64)


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _extreme(name: str, function: Any, zeros: Any, rule: Callable[..., Range]) -> Operator:
    """As in IEEE 754, -0.0 is below 0.0, so that the operator commutes bit for bit."""

    def evaluate(a: Array, b: Array) -> Any:
        if a.dtype.kind != "f":
            return function(a, b)
        zero = np.where(zeros(np.signbit(a), np.signbit(b)), -0.0, 0.0).astype(a.dtype)
        return np.where((a == 0) & (b == 0), zero, function(a, b))

    return pointwise(name, 2, evaluate, DTYPES, Trait.COMMUTES, Trait.SELECTS, rule=rule)


def _shift(function: Any) -> Callable[[Array, Array], Any]:
    # Relay's type rule admits floats here, so programs that are never run contain them.
    return lambda x, by: function(x, by) if x.dtype.kind in "iu" else function(x.astype(int), by.astype(int))


def _library(
    name: str,
    function: Any,
    unit: str,
    rule: Callable[..., Range] | None = None,
    order: orders.OrderRule | None = None,
) -> Operator:
    return pointwise(name, 1, function, FLOATS, Trait.ROUNDS, rule=rule, unit=unit, order=order)


add = pointwise("add", 2, np.add, NUMBERS, Trait.COMMUTES, Trait.ROUNDS, rule=bounds.add, order=orders.add)
subtract = pointwise(
    "subtract", 2, np.subtract, NUMBERS, Trait.ROUNDS, rule=bounds.subtract, order=orders.add
)
multiply = pointwise(
    "multiply",
    2,
    np.multiply,
    DTYPES,
    Trait.COMMUTES,
    Trait.ROUNDS,
    Trait.CONTRACTS,
    rule=normalizing(bounds.multiply),
    order=orders.multiply,
    linear=2,
)
divide = pointwise(
    "divide",
    2,
    _divide,
    DTYPES,
    Trait.ROUNDS,
    rule=normalizing(bounds.divide),
    unit="divide",
    order=orders.divide,
    linear=1,
)
floor_divide = pointwise(
    "floor_divide", 2, lambda a, b: np.floor(a / b) if a.dtype.kind == "f" else a // b, unit="divide"
)
mod = pointwise("mod", 2, np.fmod, unit="divide")
floor_mod = pointwise("floor_mod", 2, np.mod, unit="divide")
power = pointwise(
    "power",
    2,
    lambda a, b: np.power(a.astype(float), b.astype(float)),
    FLOATS,
    Trait.ROUNDS,
    rule=bounds.power,
    order=orders.power,
    unit="tanh",
)
maximum = _extreme("maximum", np.maximum, np.logical_and, bounds.maximum)
minimum = _extreme("minimum", np.minimum, np.logical_or, bounds.minimum)
left_shift = pointwise("left_shift", 2, _shift(np.left_shift), rule=bounds.left_shift)
right_shift = pointwise("right_shift", 2, _shift(np.right_shift), rule=bounds.right_shift)

bitwise_and = pointwise("bitwise_and", 2, np.bitwise_and, BITS, Trait.COMMUTES, rule=bounds.bitwise_and)
bitwise_or = pointwise("bitwise_or", 2, np.bitwise_or, BITS, Trait.COMMUTES)
bitwise_xor = pointwise("bitwise_xor", 2, np.bitwise_xor, BITS, Trait.COMMUTES)
bitwise_not = pointwise("bitwise_not", 1, np.invert, BITS)
logical_and = pointwise("logical_and", 2, np.logical_and, ("bool",), Trait.COMMUTES)
logical_or = pointwise("logical_or", 2, np.logical_or, ("bool",), Trait.COMMUTES)
logical_xor = pointwise("logical_xor", 2, np.logical_xor, ("bool",), Trait.COMMUTES)
logical_not = pointwise("logical_not", 1, np.logical_not, ("bool",))

equal = pointwise("equal", 2, np.equal, DTYPES, Trait.COMMUTES, result="bool")
not_equal = pointwise("not_equal", 2, np.not_equal, DTYPES, Trait.COMMUTES, result="bool")
less = pointwise("less", 2, np.less, DTYPES, result="bool", rule=bounds.comparison(operator.lt))
less_equal = pointwise(
    "less_equal", 2, np.less_equal, DTYPES, result="bool", rule=bounds.comparison(operator.le)
)
greater = pointwise("greater", 2, np.greater, DTYPES, result="bool", rule=bounds.comparison(operator.gt))
greater_equal = pointwise(
    "greater_equal", 2, np.greater_equal, DTYPES, result="bool", rule=bounds.comparison(operator.ge)
)
isnan = pointwise("isnan", 1, np.isnan, result="bool", rule=lambda node, x: Range(0, int(x.nan), whole=True))
isinf = pointwise(
    "isinf", 1, np.isinf, result="bool", rule=lambda node, x: Range(0, int(x.magnitude == INF), whole=True)
)
isfinite = pointwise("isfinite", 1, np.isfinite, result="bool")

negative = pointwise("negative", 1, np.negative, rule=bounds.negative, order=orders.negative, linear=1)
abs_ = pointwise("abs", 1, np.abs, rule=bounds.absolute)
sign = pointwise("sign", 1, np.sign, rule=bounds.sign)
copy = pointwise("copy", 1, np.copy, DTYPES, Trait.MOVES, Trait.RESHAPES, rule=same_values)
floor = _rounding("floor", np.floor, math.floor)
ceil = _rounding("ceil", np.ceil, math.ceil)
trunc = _rounding("trunc", np.trunc, math.trunc)
round_ = _rounding("round", round_half_away, _round_bound)

sqrt = _library("sqrt", np.sqrt, "divide", bounds.increasing(math.sqrt, least=0, domain_start=0), orders.sqrt)
rsqrt = _library("rsqrt", lambda x: 1 / np.sqrt(x), "divide", bounds.rsqrt)
exp = _library("exp", np.exp, "exp", bounds.increasing(math.exp, least=0), orders.exp)
log = _library("log", np.log, "exp", bounds.increasing(math.log, domain_start=0, scale=1), orders.log)
log2 = _library("log2", np.log2, "exp")
log10 = _library("log10", np.log10, "exp")
sigmoid = _library(
    "sigmoid",
    _sigmoid,
    "exp",
    bounds.increasing(lambda x: 0.0 if x < -700 else 1 / (1 + math.exp(-x)), least=0, scale=1),
    orders.sigmoid,
)
tanh = _library("tanh", np.tanh, "tanh", bounds.increasing(math.tanh, scale=1), orders.tanh)
erf = _library("erf", _erf, "tanh", bounds.increasing(math.erf, scale=1), orders.rises)
sin = _library("sin", np.sin, "tanh", bounds.up_to_one(signed=True))
cos = _library("cos", np.cos, "tanh", bounds.up_to_one(signed=True))
tan = _library("tan", np.tan, "tanh")
atan = _library("atan", np.arctan, "tanh")


def clip_bounds(attrs: Mapping[str, Any], dtype: str) -> tuple[Number, Number]:
    """A clip's bounds as its dtype holds them. A relu is a clip that has no attributes."""
    return dtypes.nearest(attrs.get("a_min", 0), dtype), dtypes.nearest(attrs.get("a_max", INF), dtype)


def _clip(attrs: Attrs, x: Array) -> Any:
    """NaN, and a value that equals a bound, pass as they are."""
    low, high = (np.asarray(bound).astype(x.dtype) for bound in clip_bounds(attrs, x.dtype.name))
    raised = np.where(x < low, low, x)
    return np.where(raised > high, high, raised)


def _clip_type(attrs: Draft, x: TensorType) -> TensorType:
    expect(x.dtype in NUMBERS, f"does not take {x.dtype}")
    expect(all(bound == bound for bound in attrs.values()), "a bound cannot be NaN")
    return x


def _clipping(name: str, attributes: Mapping[str, Attribute]) -> Operator:
    return Operator(
        name, 1, Kind.ELEMENTWISE, _clip_type, _clip, attributes, POINTWISE, {"simple": 1 + bool(attributes)},
        lambda node, x: bounds.clamped(x, *clip_bounds(node.attrs, node.dtype)), broadcast_map,
        lanes=lanes.elementwise, order=orders.never_falls,
    )  # fmt: skip


clip = _clipping("clip", {"a_min": number(), "a_max": number()})
relu = _clipping("nn.relu", {})
leaky_relu = pointwise(
    "nn.leaky_relu",
    1,
    lambda x, alpha: np.where(x > 0, x, x * alpha),
    FLOATS,
    Trait.ROUNDS,
    rule=bounds.leaky_relu,
    attributes={"alpha": number(0.25)},
    order=orders.sloped,
)

cast = Operator(
    "cast", 1, Kind.ELEMENTWISE, lambda attrs, x: TensorType(x.shape, attrs["dtype"]),
    lambda attrs, x: dtypes.convert(x, attrs["dtype"]), {"dtype": dtype_attribute()},
    POINTWISE, {"simple": 1}, bounds.cast, broadcast_map, lanes=lanes.elementwise,
)  # fmt: skip


def _where_type(attrs: Draft, condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
    return TensorType(dims.broadcast(condition.shape, a.shape, b.shape), common_dtype(a, b))


where = Operator(
    "where", 3, Kind.BROADCAST, _where_type, lambda attrs, condition, a, b: np.where(condition != 0, a, b),
    {}, POINTWISE, {"simple": 1}, bounds.where, broadcast_map, data_operands=slice(1, None),
    lanes=lanes.elementwise,
)  # fmt: skip


def _per_channel(
    name: str, function: Callable[[Array, Array], Any], rule: Callable[..., Range] | None
) -> Operator:
    def infer(attrs: Draft, x: TensorType, vector: TensorType) -> TensorType:
        expect(common_dtype(x, vector) in NUMBERS, f"does not take {x.dtype}")
        attrs["axis"] = axis_in(attrs["axis"], x.rank)
        expect_vectors(x, attrs["axis"], vector)
        return x

    def evaluate(attrs: Attrs, x: Array, vector: Array) -> Any:
        return function(widened(x), along(widened(vector), attrs["axis"], x.ndim))

    return Operator(
        name, 2, Kind.BROADCAST, infer, evaluate, {"axis": integer(1)}, frozenset({Trait.ROUNDS}),
        work={"simple": 1}, bounds=rule, axes=axis_attribute_map, lanes=lanes.per_channel,
    )  # fmt: skip


bias_add = _per_channel("nn.bias_add", np.add, bounds.add)
prelu = _per_channel("nn.prelu", lambda x, alpha: np.where(x > 0, x, x * alpha), None)
