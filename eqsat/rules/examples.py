"""Short ways to give the verifier instances of a rule whose guards few random ones pass."""

from __future__ import annotations

import random
from collections.abc import Callable

import numpy as np

from eqsat.rules.language import Example
from lowering.ir.expr import Expr, const, var
from lowering.ir.ranges import Range, between


class Weights:
    """In place of an input's shape: a random constant."""

    def __init__(self, *shape: int) -> None:
        self.shape = shape


class Bounded(Weights):
    """In place of an input's shape: an input that is promised to lie within a few units."""


def promise_of(name: str) -> Range | None:
    """For the input of an example that has this name."""
    return between(-4, 4, "float32") if name.startswith(Bounded.__name__) else None


def example(build: Callable[..., Expr], *operands: tuple[int, ...] | Weights | Expr) -> Example:
    """`build` on operands that are float32 inputs of these shapes, weights, or given as they are."""

    def draw(rng: random.Random) -> Expr:
        numbers = np.random.default_rng(rng.getrandbits(32))

        def made(operand: tuple[int, ...] | Weights | Expr) -> Expr:
            if isinstance(operand, Bounded):
                return var(f"{Bounded.__name__}{rng.getrandbits(32)}", operand.shape)
            if isinstance(operand, Weights):
                return const(numbers.normal(size=operand.shape), "float32")
            return operand if isinstance(operand, Expr) else var(f"x{rng.getrandbits(32)}", operand)

        return build(*map(made, operands))

    return draw
