"""Conversions with one scale and zero point, which commute with operators that do not compute."""

from __future__ import annotations

from eqsat.rules.guards import (
    adds_no_element,
    data_of,
    only_moves,
    picks_an_element,
    with_data,
)
from eqsat.rules.language import require, rule
from lowering.egraph.terms import Term
from lowering.ir import dtypes
from lowering.ir.expr import Expr
from lowering.ops.quantized import is_per_tensor


def _require_commutes(conversion: Term, move: Term) -> None:
    require(is_per_tensor(conversion), "the scale differs by channel")
    only_moves.require(move)
    adds_no_element.require(move)


def _converted_from(x: Term, like: Term) -> Term:
    alike = [
        node.operands[0]
        for node in x.producers(like.op)
        if node.operands[0].dtype == like.operands[0].dtype
        and all(map(Term.same, node.operands[1:], like.operands[1:]))
    ]
    require(alike, "an operand has another scale or zero point")
    return alike[0]


@rule("(moves | resamples)(conversion := dequantize())", exact=True)
def move_before_dequantize(root: Term, conversion: Term) -> Expr:
    """Data can be moved while it is still quantized."""
    _require_commutes(conversion, root)
    return with_data(conversion, [with_data(root, [_converted_from(x, conversion) for x in data_of(root)])])


@rule("quantize(move := (moves | resamples)())", exact=True)
def quantize_before_move(root: Term, move: Term) -> Expr:
    """Data can be quantized before it is moved."""
    _require_commutes(root, move)
    return with_data(move, [with_data(root, [x]) for x in data_of(move)])


def _require_strictly_rising(conversion: Term) -> None:
    x, scale, zero = conversion.operands
    require(is_per_tensor(conversion), "the scale differs by channel")
    require(
        scale.range.finite and scale.range.low >= dtypes.smallest_normal("float32"),
        "the scale may not be positive",
    )
    distinct = x.range.magnitude + zero.range.magnitude <= 2**22 and conversion.dtype == "float32"
    require(distinct and conversion.range.finite, "distinct integers could dequantize to one float")


@rule("arg_reduce(conversion := dequantize(x))", exact=True)
def index_without_dequantize(root: Term, conversion: Term, x: Term) -> Expr:
    """Dequantizing with one positive scale does not change which element is the greatest."""
    _require_strictly_rising(conversion)
    return root.rebuilt(x)


@rule(
    "(max | min | max_pool1d | max_pool2d | max_pool3d | global_max_pool2d)(conversion := dequantize(x))",
    exact=True,
)
def select_before_dequantize(root: Term, conversion: Term, x: Term) -> Expr:
    """With one positive scale, the greatest element can be chosen while it is still quantized."""
    _require_strictly_rising(conversion)
    picks_an_element.require(root)
    return with_data(conversion, [root.rebuilt(x)])
