"""What a comparison needs of a runtime, and the NumPy reference as one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from eqsat.check.inputs import Feed, assembled
from eqsat.check.tolerance import Results, numbered
from eqsat.targets.reference.evaluator import run
from lowering import ops
from lowering.errors import EqsatError
from lowering.ir import dtypes
from lowering.ir.attrs import Attrs
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.operator import Kind, Operator
from lowering.ir.program import Function, Program
from lowering.ir.types import TensorType

# Takes inputs and the seconds that it has. An EqsatError says that the program does not run on those inputs.
Runner: TypeAlias = Callable[[Feed, float], Results]
# (x, amount, seed) -> x with each element off by up to that share of itself, drawn anew in each run.
Wobble: TypeAlias = Callable[[Expr, float, int], Expr]


class CannotLoad(EqsatError):
    """The program runs on no inputs at all."""


class OutOfTime(EqsatError):
    def __init__(self) -> None:
        super().__init__("a run took too long")


@dataclass(frozen=True)
class Mode:
    """One way in which a runtime runs both programs."""

    name: str
    original: Runner
    candidate: Runner


@dataclass(frozen=True)
class Runners:
    program: Program  # the original, from which the variants that measure its rounding are made
    function: Function  # of the original, and of the candidate: those that are compared
    candidate: Function
    modes: tuple[Mode, ...]  # in the first, the original gives the expected results
    variant: Callable[[Program], Runner]
    wobble: Wobble
    as_read: Runner | None = None  # of `program` itself, if the original runs from its source instead
    replays: bool = False  # every run draws the same random numbers, so another wobble needs other seeds


def reference_runners(original: Program, candidate: Program, function: str) -> Runners:
    def runner(program: Program) -> Runner:
        def results(feed: Feed, seconds: float) -> Results:
            try:
                return numbered(run(program, assembled(original.function(function), feed), function))
            except EqsatError as error:
                if any(node.op is ops.opaque for node in program.function(function).nodes):
                    raise CannotLoad(str(error)) from None
                raise

        return results

    mode = Mode("the NumPy reference", runner(original), runner(candidate))
    return Runners(
        original, original.function(function), candidate.function(function), (mode,), runner, _wobble
    )


def _wobbled(attrs: Mapping[str, Any], x: Array) -> Array:
    share = attrs["source"].random(x.shape, np.float32) * 2 - 1
    wide = dtypes.widened(x)
    return np.asarray(wide * (1 + attrs["amount"] * share.astype(wide.dtype)))


_WOBBLE = Operator("wobble", 1, Kind.OPAQUE, lambda attrs, x: x, _wobbled)


def _wobble(x: Expr, amount: float, seed: int) -> Expr:
    if not isinstance(x.type, TensorType):
        return x
    return Expr(_WOBBLE, (x,), Attrs({"amount": amount, "source": np.random.default_rng(seed)}), x.type)
