"""Einstein sums that are a plainer operator, or that take in the transposes around them."""

from __future__ import annotations

from eqsat.rules.examples import example
from eqsat.rules.language import Example, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir.expr import Expr
from lowering.ops.contractions import subscripts


def _spelled(equation: str, *shapes: tuple[int, ...]) -> Example:
    return example(lambda *operands: ops.einsum(operands, equation), *shapes)


@rule("einsum(x)", exact=False, examples=[_spelled("abc->cab", (2, 3, 4)), _spelled("abc->ca", (2, 3, 4))])
def einsum_of_one_operand(root: Term, x: Term) -> Expr:
    """An Einstein sum of one operand is a sum and a transpose."""
    (term, *others), result = subscripts(root.attrs["equation"])
    require(not others and len(set(term)) == len(term), "it has other operands, or takes a diagonal")
    summed, kept = (
        [at for at, letter in enumerate(term) if letter not in result],
        sorted(result, key=term.index),
    )
    total = ops.sum_(x, summed) if summed else x
    return total if kept == list(result) else ops.transpose(total, [kept.index(letter) for letter in result])


@rule(
    "einsum(a, b)",
    exact=False,
    examples=[
        _spelled("bij,bjk->bik", (2, 3, 4), (2, 4, 5)),
        _spelled("jk,bij->bik", (4, 5), (2, 3, 4)),
        _spelled("bij,kj->bik", (2, 3, 4), (5, 4)),
        _spelled("ij,j->ij", (3, 4), (4,)),
    ],
)
def einsum_as_product(root: Term, a: Term, b: Term) -> Expr:
    """An Einstein sum whose axes are arranged as in a matrix product or a broadcast is that product."""
    terms, result = subscripts(root.attrs["equation"])
    require(len(terms) == 2, "it has more than two operands")
    if all(map(result.endswith, terms)):
        return a * b
    if result[-1:] in terms[0]:
        a, b, terms = b, a, terms[::-1]
    (left, right), summed = terms, set("".join(terms)) - set(result)
    require(len(summed) == 1 and min(map(len, (*terms, result))) > 1, "it is no product of matrices")
    (inner,), batch, row, column = summed, result[:-2], result[-2], result[-1]
    fits = {*left[-2:]} == {row, inner} and {*right[-2:]} == {inner, column}
    require(fits and batch.endswith(left[:-2]) and batch.endswith(right[:-2]), "it is no product of matrices")
    require(a.shape[left.index(inner)] == b.shape[right.index(inner)], "the summed axis may broadcast")
    return ops.matmul(a, b, transpose_a=left[-1] == row, transpose_b=right[-1] == inner)


@rule(
    "einsum(..., moved := transpose(x))",
    exact=False,
    examples=[
        example(
            lambda x, y: ops.einsum([x, ops.transpose(y, (1, 2, 0))], "bid,bjd->bij"), (2, 3, 4), (4, 2, 5)
        )
    ],
)
def transpose_into_einsum(root: Term, moved: Term, x: Term) -> Expr:
    """An Einstein sum can read its operand's axes in any order, so it needs no transpose before it."""
    (terms, result), axes = subscripts(root.attrs["equation"]), moved.attrs["axes"]
    operands = list(root.operands)
    for at in [at for at, y in enumerate(operands) if y.same(moved)]:
        operands[at], terms[at] = x, "".join(terms[at][axes.index(axis)] for axis in range(x.rank))
    return ops.einsum(operands, f"{','.join(terms)}->{result}")


@rule(
    "transpose(total := einsum())",
    exact=False,
    examples=[
        example(lambda x, y: ops.transpose(ops.einsum([x, y], "bid,jd->bij"), (2, 0, 1)), (2, 3, 4), (5, 4))
    ],
)
def transpose_of_einsum(root: Term, total: Term) -> Expr:
    """An Einstein sum can give its result's axes in any order, so it needs no transpose after it."""
    terms, result = subscripts(total.attrs["equation"])
    return ops.einsum(
        total.operands, f"{','.join(terms)}->{''.join(result[axis] for axis in root.attrs['axes'])}"
    )
