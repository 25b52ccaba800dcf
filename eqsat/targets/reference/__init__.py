"""The NumPy reference, which says what a program means. Nothing is optimized for it."""

from __future__ import annotations

from functools import partial

from eqsat.targets.reference.evaluator import run
from eqsat.targets.target import Compiled, Target
from lowering.ir.program import Program


class Reference(Target):
    backend = "numpy"

    def compile(self, program: Program, function: str | None = None, threads: int | None = None) -> Compiled:
        return partial(run, program, function=function)
