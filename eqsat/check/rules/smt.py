"""Proofs with Z3 that two elementwise expressions agree on every input, over bit-vectors and IEEE floats."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import z3

from eqsat.check.rules.equality import passes_element
from lowering import ops
from lowering.ir import dtypes
from lowering.ir.dtypes import Number, is_float
from lowering.ir.expr import CONST, VAR, Expr, postorder
from lowering.ir.operator import Operator
from lowering.ir.ranges import Range
from lowering.ops.pointwise import clip_bounds

EFFORT = 30_000_000  # Z3's own count of work, which unlike a timeout is the same on every machine
_FLOAT_BITS = {"float16": (5, 11), "bfloat16": (8, 8), "float32": (8, 24), "float64": (11, 53)}


class Undecided(Exception):
    """An operator has no encoding, or Z3 ran out of effort."""


def _sort(dtype: str) -> Any:
    return z3.FPSort(*_FLOAT_BITS[dtype]) if is_float(dtype) else z3.BitVecSort(8 * dtypes.width(dtype))


def _signed(dtype: str) -> bool:
    return dtype.startswith("int")


def literal(number: Number, dtype: str) -> Any:
    if not is_float(dtype):
        return z3.BitVecVal(int(number), _sort(dtype))
    if number != number:
        return z3.fpNaN(_sort(dtype))
    if math.isinf(number) or number == 0:
        return (z3.fpInfinity if number else z3.fpZero)(_sort(dtype), math.copysign(1, number) < 0)
    return z3.simplify(z3.fpRealToFP(z3.RNE(), z3.Q(*number.as_integer_ratio()), _sort(dtype)))


def _less(a: Any, b: Any, dtype: str) -> Any:
    return z3.fpLT(a, b) if is_float(dtype) else a < b if _signed(dtype) else z3.ULT(a, b)


def _nonzero(x: Any, dtype: str) -> Any:
    return z3.Not(z3.fpIsZero(x)) if is_float(dtype) else x != 0


def _truth(condition: Any) -> Any:
    return z3.If(condition, literal(1, "bool"), literal(0, "bool"))


def _cast(node: Expr, x: Any) -> Any:
    source, target = node.operands[0].dtype, node.dtype
    if target == "bool":
        return _truth(_nonzero(x, source))
    if is_float(target):
        convert = (
            z3.fpFPToFP if is_float(source) else z3.fpSignedToFP if _signed(source) else z3.fpUnsignedToFP
        )
        return convert(z3.RNE(), x, _sort(target))
    if is_float(source):
        return (z3.fpToSBV if _signed(target) else z3.fpToUBV)(z3.RTZ(), x, _sort(target))
    more = 8 * (dtypes.width(target) - dtypes.width(source))
    return (
        (z3.SignExt if _signed(source) else z3.ZeroExt)(more, x)
        if more > 0
        else z3.Extract(_sort(target).size() - 1, 0, x)
    )


def _is_specified(node: Expr, x: Any) -> Any:
    """For a cast of a float to an integer: whether the integer type holds the truncated value."""
    whole = z3.fpFPToFP(z3.RNE(), z3.fpRoundToIntegral(z3.RTZ(), x), _sort("float64"))
    least, greatest = dtypes.limits(node.dtype)
    return z3.And(
        z3.fpGEQ(whole, literal(least, "float64")), z3.fpLT(whole, literal(greatest + 1, "float64"))
    )


def _clip(node: Expr, x: Any) -> Any:
    low, high = (literal(bound, node.dtype) for bound in clip_bounds(node.attrs, node.dtype))
    raised = z3.If(_less(x, low, node.dtype), low, x)
    return z3.If(_less(high, raised, node.dtype), high, raised)


def _extreme(node: Expr, a: Any, b: Any) -> Any:
    below = _less(a, b, node.dtype)
    if is_float(node.dtype):
        below = z3.Or(below, z3.And(z3.fpIsNegative(a), z3.fpIsPositive(b)))
    result = z3.If(below, b, a) if node.op is ops.maximum else z3.If(below, a, b)
    return (
        z3.If(z3.Or(z3.fpIsNaN(a), z3.fpIsNaN(b)), literal(math.nan, node.dtype), result)
        if is_float(node.dtype)
        else result
    )


def _divide(node: Expr, a: Any, b: Any) -> Any:
    if is_float(node.dtype):
        return z3.fpDiv(z3.RNE(), a, b)
    return z3.If(b == 0, b, a / b if _signed(node.dtype) else z3.UDiv(a, b))


def _by_kind(on_floats: Callable[..., Any] | None, on_integers: Callable[..., Any]) -> Callable[..., Any]:
    def encode(node: Expr, *operands: Any) -> Any:
        if not is_float(node.dtype):
            return on_integers(node, *operands)
        if on_floats is None:
            raise Undecided
        return on_floats(*operands)

    return encode


def _rounding(mode: Callable[[], Any]) -> Callable[..., Any]:
    return _by_kind(lambda x: z3.fpRoundToIntegral(mode(), x), lambda node, x: x)


ENCODINGS: dict[Operator, Callable[..., Any]] = {
    ops.cast: _cast,
    ops.clip: _clip,
    ops.relu: _clip,
    ops.maximum: _extreme,
    ops.minimum: _extreme,
    ops.divide: _divide,
    ops.add: _by_kind(lambda a, b: z3.fpAdd(z3.RNE(), a, b), lambda node, a, b: a + b),
    ops.subtract: _by_kind(lambda a, b: z3.fpSub(z3.RNE(), a, b), lambda node, a, b: a - b),
    ops.multiply: _by_kind(lambda a, b: z3.fpMul(z3.RNE(), a, b), lambda node, a, b: a * b),
    ops.negative: _by_kind(z3.fpNeg, lambda node, x: -x),
    ops.abs_: _by_kind(z3.fpAbs, lambda node, x: z3.If(x < 0, -x, x) if _signed(node.dtype) else x),
    ops.left_shift: _by_kind(None, lambda node, x, by: x << by),
    ops.right_shift: _by_kind(None, lambda node, x, by: x >> by if _signed(node.dtype) else z3.LShR(x, by)),
    ops.bitwise_not: lambda node, x: x ^ 1 if node.dtype == "bool" else ~x,
    ops.logical_not: lambda node, x: x ^ 1,
    ops.where: lambda node, condition, a, b: z3.If(_nonzero(condition, node.operands[0].dtype), a, b),
    ops.copy: lambda node, x: x,
    ops.round_: _rounding(z3.RNA),
    ops.floor: _rounding(z3.RTN),
    ops.ceil: _rounding(z3.RTP),
    ops.trunc: _rounding(z3.RTZ),
}


def encode(root: Expr, inputs: Mapping[Expr, Any]) -> tuple[Any, Any]:
    """One element of the expression, and the condition under which every cast in it has a specified result."""
    terms, specified = dict(inputs), []
    for node in postorder([root], stop=inputs):
        operands = [terms[operand] for operand in node.operands]
        if node.op is CONST:
            first = dtypes.widened(node.attrs["value"].array()).ravel()[0]
            terms[node] = literal(first.item(), node.dtype)
        elif passes_element(node):
            terms[node] = operands[0]
        elif node.op in ENCODINGS:
            terms[node] = ENCODINGS[node.op](node, *operands)
        else:
            raise Undecided
        if node.op is ops.cast and is_float(node.operands[0].dtype) and dtypes.is_integer(node.dtype):
            specified.append(_is_specified(node, operands[0]))
    return terms[root], z3.And(*specified)


def proof_difference(left: Expr, right: Expr, range_of: Callable[[Expr], Range]) -> str | None:
    """None if both give the same bits for every input in range, and are specified for the same inputs."""
    params = [node for node in postorder([left, right]) if node.op is VAR]
    inputs = {x: z3.Const(f"x{i}", _sort(x.dtype)) for i, x in enumerate(params)}
    solver = z3.Solver()
    solver.set("rlimit", EFFORT)
    for x, symbol in inputs.items():
        bounds = range_of(x)
        low, high = literal(bounds.low, x.dtype), literal(bounds.high, x.dtype)
        solver.add(z3.Not(_less(symbol, low, x.dtype)), z3.Not(_less(high, symbol, x.dtype)))
        if is_float(x.dtype) and not bounds.nan:
            solver.add(z3.Not(z3.fpIsNaN(symbol)))
    (want, want_specified), (have, have_specified) = encode(left, inputs), encode(right, inputs)
    solver.add(z3.Or(want_specified != have_specified, z3.And(want_specified, z3.Not(want == have))))
    verdict = solver.check()
    if verdict == z3.unknown:
        raise Undecided
    if verdict == z3.unsat:
        return None
    found = (f"{x.attrs['name']} = {solver.model().eval(symbol, True)}" for x, symbol in inputs.items())
    return f"differs where {', '.join(found)}"
