"""What the functions of one optimization share: the options, the target, the clock, and what there is to tell."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from eqsat.cost.protocol import CostModel
from eqsat.options import KINDS, Options
from eqsat.targets import Target, cost_model, target_of
from lowering.deadline import Deadline
from lowering.egraph.snapshot import Viewpoint
from lowering.ir.program import Program


@dataclass
class Run:
    program: Program
    options: Options
    progress: Callable[[str], None] = lambda message: None
    started: float = field(default_factory=time.monotonic)
    reserved: float = 0.0  # seconds of the time limit that reporting and writing the result will take
    seconds: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    kept_fusions: Counter[str] = field(default_factory=Counter)  # for whose sake regions stay as written

    @cached_property
    def target(self) -> Target:
        return target_of(self.program, self.options.target)

    def model(self, wanted: object = None) -> CostModel:
        """By default, the cost model that the options ask for."""
        options = self.options
        wanted = options.cost_model if wanted is None else wanted
        return cost_model(wanted, self.program, options.profile, options.threads, options.target)

    @cached_property
    def view(self) -> Viewpoint:
        kinds = {name: KINDS[kind] for name, kind in self.options.op_kinds.items()}
        return Viewpoint(getattr(self.program.origin, "typical_sizes", {}), kinds)

    @property
    def deadline(self) -> Deadline:
        return Deadline(self.started + self.options.time_limit - self.reserved)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self.seconds[name] = self.seconds.get(name, 0.0) + time.monotonic() - start
