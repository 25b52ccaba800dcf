"""Values that are known without running the program."""

from __future__ import annotations

import numpy as np

from eqsat.rules.axes import spread
from eqsat.rules.examples import example
from eqsat.rules.guards import broadcast_as, constant, full_rank, has_elements
from eqsat.rules.language import present, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.expr import Expr
from lowering.ir.types import TensorType


@rule("operator(..., const())", exact=True)
def fold_constants(root: Term) -> Expr:
    """An operator on constants is a constant."""
    return present(
        root.graph.folded_value(root, root.operands), "an operand is not constant, or the result too large"
    )


def _only_value(x: Term) -> Expr:
    values = x.range
    require(not values.minus_zero, "the value may be -0.0")
    number = present(values.only, "the value is not one number")
    return constant(
        np.array(abs(number) if number == 0 else number, x.dtype if x.dtype == "uint64" else None), x.dtype
    )


@rule("operator()", exact=True)
def fold_known_value(root: Term) -> Expr:
    """A value whose range is one number is a fill of that number."""
    require(root.eclass.range.low == root.eclass.range.high, "the value is not one number")
    require(isinstance(root.type, TensorType) and dims.is_static(root.shape), "the shape is not fixed")
    require(root.op.is_pure(root.attrs), "the operator has effects")
    return ops.full(_only_value(root), root.shape) if root.rank else _only_value(root)


@rule("shape_of(x)", exact=True)
def fold_static_shape(root: Term, x: Term) -> Expr:
    """A shape without symbols is a constant."""
    require(dims.is_static(x.shape), "the shape is not fixed")
    return constant(np.array(x.shape, np.int64), root.dtype)


@rule("full_like(x, fill)", exact=True)
def concretize_full_like(root: Term, fill: Term) -> Expr:
    """A `full_like` is a plain fill, which need not read the value whose type it takes."""
    require(dims.is_static(root.shape), "the shape is not fixed")
    return ops.full(fill, root.shape, root.dtype)


@rule("pointwise(..., fill := (const | full | zeros | ones | zeros_like | ones_like)())", exact=True)
def use_scalar_for_fill(root: Term, fill: Term) -> Expr:
    """An operand that is one number everywhere can be a scalar."""
    require(fill.rank and has_elements(fill) and len(root.operands) > 1, "the operand is no fill")
    scalar = _only_value(fill)
    return broadcast_as(root.rebuilt(*(scalar if x.same(fill) else x for x in root.operands)), root)


@rule("pointwise(..., wide := (broadcast_to | broadcast_to_like | sized_broadcast)(x))", exact=True)
def broadcast_implicitly(root: Term, wide: Term, x: Term) -> Expr:
    """An operator that broadcasts its operands needs no explicit broadcast before it."""
    result = root.rebuilt(*(x if operand.same(wide) else operand for operand in root.operands))
    require(result.shape == root.shape, "the other operands do not give the shape")
    return result


@rule("(tile | repeat)(x)", exact=True, examples=[example(lambda x: ops.tile(x, (3, 1, 2)), (1, 4, 1))])
def repeat_as_broadcast(root: Term, x: Term) -> Expr:
    """Repeating along axes of extent 1 is broadcasting."""
    pairs = zip(full_rank(x.shape, root.rank), root.shape, strict=True)
    require(all(dim in (1, full) for dim, full in pairs), "a longer axis is repeated")
    return spread(x, root.shape, root)
