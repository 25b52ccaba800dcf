"""What a target is: where a program will run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from eqsat.cost.profile import Profile
from eqsat.cost.protocol import CostModel
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.program import Function, Program

Compiled: TypeAlias = Callable[[Mapping[str, Any]], list[Array]]
Rates: TypeAlias = Mapping[str, float]


@dataclass(frozen=True)
class Calibration:
    """What it takes to fit a cost model's rates to a machine."""

    probes: Mapping[str, Sequence[Program]]  # by the rate that they depend on most; if linear, by kind
    defaults: Rates
    predictor: Callable[[Program], Callable[[Rates], float]]  # a program's nanoseconds under any rates
    section: Callable[[Rates], dict[str, Any]]  # the rates as a profile holds them
    limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    is_linear: bool = False  # predictions are linear in the rates, so all are fitted to all probes at once


class Target:
    """A target says which nodes may be written, which extra rules pay, what a kernel costs, and how to run a program.

    Each has a folder here, and a place in `TARGETS`.
    """

    name: str | None = None  # in the option `target`, if programs can be optimized for it
    backend: str | None = None  # its name in `eqsat.compile`, if it is a runtime
    model_name: str | None = None  # of its cost model, and of that model's section in a profile
    calibrates = False  # whether a profile has such a section
    rule_topics: Collection[str] = ()  # of the rules that pay only by how its kernels behave
    idle_rules: Collection[str] = ()  # those that never pay under its cost model

    def is_default_for(self, program: Program) -> bool:
        return False

    def expect_suited(self, program: Program) -> None:
        """Raises EqsatError if the program cannot be optimized for it."""

    def admission(
        self, program: Program, function: Function, kept: Collection[str]
    ) -> Callable[[Expr], bool]:
        """Which nodes rules may add to a function. `kept` names the operators that the user wants whole."""
        raise NotImplementedError

    def prices(self, program: Program) -> bool:
        """Whether its cost model applies to the program."""
        return self.model_name is not None

    def cost_model(self, profile: Profile, threads: int | None) -> CostModel:
        """With no number of `threads`, it must choose what loses neither on one thread nor on several."""
        raise NotImplementedError

    def expect_installed(self) -> None:
        """Raises EqsatError if programs cannot be run."""

    def expect_timeable(self) -> None:
        """Raises EqsatError unless the clock can say how fast a program is where it will run."""
        self.expect_installed()

    def compile(self, program: Program, function: str | None = None, threads: int | None = None) -> Compiled:
        raise NotImplementedError

    def calibration(self) -> Calibration:
        raise NotImplementedError
