"""Products that ONNX has and Relay's core lacks: an Einstein sum, a matrix product with scales, and attention."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from string import ascii_letters
from typing import Any

import numpy as np

from lowering.errors import expect
from lowering.ir import dims, dtypes, ranges
from lowering.ir.attrs import Attrs, flag, integer, number, text
from lowering.ir.dims import Dim, Shape
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.facts import Lanes
from lowering.ir.operator import Kind, Operator, Trait, Work
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType
from lowering.ops.common import Draft, common_dtype, expect_float

_NO_MASK = Range(0, 0)
_SUM_ERRORS = 1024


def subscripts(equation: str) -> tuple[list[str], str]:
    """Those of the operands, and of the result."""
    terms, _, result = equation.partition("->")
    return terms.split(","), result


def _explicit(equation: str, ranks: Sequence[int]) -> str:
    """With letters in place of ellipses, and with the result's subscripts."""
    equation = equation.replace(" ", "").replace("...", ".")
    (terms, result), spare = (
        subscripts(equation),
        [letter for letter in ascii_letters if letter not in equation],
    )
    expect(set("".join(terms) + result) <= {*ascii_letters, "."}, "the subscripts must be letters")
    expect(len(terms) == len(ranks), "there must be one term an operand")
    counts = [rank - len(term.replace(".", "")) for term, rank in zip(terms, ranks, strict=True)]
    expect(all(n == n * t.count(".") >= 0 for n, t in zip(counts, terms, strict=True)), "a term does not fit")
    expect(max(counts) <= len(spare), "there are too many axes")
    batch = "".join(spare[: max(counts)])
    if "->" not in equation:
        result = "." + "".join(sorted(x for x, n in Counter("".join(terms)).items() if n == 1 and x != "."))
    expect("." in result or not batch, "an ellipsis cannot be summed")
    terms = [term.replace(".", batch[len(batch) - n :]) for term, n in zip(terms, counts, strict=True)]
    result = result.replace(".", batch)
    expect(len(set(result)) == len(result) and set(result) <= set("".join(terms)), "the result does not fit")
    return f"{','.join(terms)}->{result}"


def _extents(terms: Sequence[str], shapes: Sequence[Shape]) -> dict[str, Dim]:
    """Axes of different operands broadcast. Those of a diagonal must be equal."""
    extents: dict[str, Dim] = {}
    for term, shape in zip(terms, shapes, strict=True):
        own = dict(zip(term, shape, strict=True))
        expect(tuple(map(own.get, term)) == shape, "a diagonal's axes are not known to be equal")
        extents |= {
            letter: dims.broadcast((dim,), (extents.get(letter, 1),))[0] for letter, dim in own.items()
        }
    return extents


def _einsum_type(attrs: Draft, *types: TensorType) -> TensorType:
    dtype = common_dtype(*types)
    attrs["equation"] = _explicit(attrs["equation"], [x.rank for x in types])
    terms, result = subscripts(attrs["equation"])
    extents = _extents(terms, [x.shape for x in types])
    return TensorType(tuple(extents[letter] for letter in result), dtype)


def _einsum(attrs: Attrs, *arrays: Array) -> Any:
    """Broadcasts are spelled out, or NumPy would factor them out of a sum in some layouts only."""
    terms = subscripts(attrs["equation"])[0]
    extents = _extents(terms, [x.shape for x in arrays])
    full = (
        np.broadcast_to(x, [dims.fixed(extents[at]) for at in term])
        for x, term in zip(arrays, terms, strict=True)
    )
    wide = (np.array(x, np.float64 if dtypes.is_float(x.dtype.name) else None) for x in full)
    return np.einsum(attrs["equation"], *wide, optimize=len(arrays) > 2)


def _einsum_work(attrs: Attrs, type: TensorType, *types: TensorType) -> Work:
    """The sizes may be guesses, which need not agree."""
    terms, result = subscripts(attrs["equation"])
    axes = (axis for term, x in zip(terms, types, strict=True) for axis in zip(term, x.shape, strict=True))
    summed = {letter: dims.fixed(n) for letter, n in axes if letter not in result and n != 1}
    return {"multiply_add": math.prod(summed.values())}


def _einsum_lanes(node: Expr) -> Lanes:
    terms, result = subscripts(node.attrs["equation"])
    return Lanes(tuple(tuple(result.index(x) if x in result else -ord(x) for x in term) for term in terms))


einsum = Operator(
    "einsum", None, Kind.OPAQUE, _einsum_type, _einsum, {"equation": text()},
    frozenset({Trait.ACCUMULATES, Trait.CONTRACTS}), _einsum_work, lanes=_einsum_lanes, linear=slice(None),
)  # fmt: skip


def _gemm_type(attrs: Draft, *types: TensorType) -> TensorType:
    expect(
        len(types) in (2, 3) and types[0].rank == types[1].rank == 2, "takes two matrices, and perhaps a bias"
    )
    expect_float(types[0])
    (rows, depth), (inner, columns) = (
        x.shape[:: -1 if attrs[name] else 1] for x, name in zip(types, ("transA", "transB"), strict=False)
    )
    expect(dims.may_equal(depth, inner), f"the inner dimensions differ: {depth} and {inner}")
    shapes = [(rows, columns), *(bias.shape for bias in types[2:])]
    expect(dims.broadcast(*shapes) == shapes[0], "the bias is not known to fit")
    return TensorType(shapes[0], common_dtype(*types))


def _gemm(attrs: Attrs, *arrays: Array) -> Any:
    a, b, *bias = map(dtypes.widened, arrays)
    product = (a.T if attrs["transA"] else a) @ (b.T if attrs["transB"] else b) * attrs["alpha"]
    return product + bias[0] * attrs["beta"] if bias else product


gemm = Operator(
    "gemm", None, Kind.OPAQUE, _gemm_type, _gemm,
    {"alpha": number(1.0), "beta": number(1.0), "transA": flag(False), "transB": flag(False)},
    frozenset({Trait.ACCUMULATES}),
    lambda attrs, result, a, *rest: {"multiply_add": dims.fixed(a.shape[not attrs["transA"]])}, internal=True,
)  # fmt: skip


def _attention_type(attrs: Draft, *types: TensorType) -> TensorType:
    expect(
        len(types) in (3, 4) and all(x.rank == 3 for x in types[:3]),
        "takes queries, keys and values of rank 3",
    )
    q, k, v, *masks = types
    expect_float(q)
    expect(q.shape[::2] == k.shape[::2] and k.shape == v.shape, "the shapes are not known to fit")
    heads, width = attrs["num_heads"], q.shape[2]
    expect(
        heads > 0 and isinstance(width, int) and width and width % heads == 0,
        "the heads must divide the width",
    )
    scores = (q.shape[0], heads, q.shape[1], k.shape[1])
    for mask in masks:
        fits = (
            mask.rank == 4 and mask.shape[2:] == scores[2:] and dims.broadcast(mask.shape, scores) == scores
        )
        expect(fits, "the mask is not known to fit")
    return TensorType(q.shape, common_dtype(*types))


def _attention(attrs: Attrs, *arrays: Array) -> Any:
    heads, wide = attrs["num_heads"], list(map(dtypes.widened, arrays))
    q, k, v = (x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2) for x in wide[:3])
    scores = q @ k.swapaxes(2, 3) * attrs["scale"] + sum(wide[3:])
    weights = np.exp(scores - scores.max(3, keepdims=True, initial=-np.inf))
    return (weights / weights.sum(3, keepdims=True) @ v).swapaxes(1, 2).reshape(arrays[0].shape)


def _attention_range(node: Expr, q: Range, k: Range, v: Range, mask: Range = _NO_MASK) -> Range:
    """A weighted mean of the values, unless a score can overflow. With no keys it is 0."""
    score = q.magnitude * k.magnitude * dims.fixed(node.shape[2]) * max(abs(node.attrs["scale"]), 1)
    scores = ranges.between(mask.low - score, mask.high + score, node.dtype)
    if not all(x.finite for x in (q, k, v, mask, scores)):
        return ranges.ANYTHING
    error = 1 + _SUM_ERRORS * dtypes.epsilon(node.dtype)
    return ranges.between(min(v.low, 0) * error, max(v.high, 0) * error, node.dtype)


# On [batch, positions, heads * depth], with a mask to add. `standard` says which kernel it is written as.
attention = Operator(
    "attention", None, Kind.OPAQUE, _attention_type, _attention,
    {"num_heads": integer(), "scale": number(1.0), "standard": flag(True)}, frozenset({Trait.ACCUMULATES}),
    lambda attrs, result, q, k, *rest: {"multiply_add": 2 * dims.fixed(k.shape[1])}, _attention_range, internal=True,
)  # fmt: skip
