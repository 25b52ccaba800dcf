"""Any runtime: the result only does less work, and spells activations and norms as runtimes expect them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from eqsat.cost.profile import Profile
from eqsat.cost.protocol import CostModel
from eqsat.targets.models import Loader, ModelTarget
from eqsat.targets.portable.model import PortableModel
from lowering.errors import EqsatError
from lowering.ir.program import Program

if TYPE_CHECKING:
    from lowering.formats.onnx.optimized import Optimized


class Portable(ModelTarget):
    name = model_name = "portable"
    idle_rules = ("decompose_norm",)

    def __init__(self, known: Sequence[ModelTarget]) -> None:
        """The first of the `known` runtimes stands in where a model must be run."""
        self._known = known
        self.runtime, self.slow_fusions = known[0].runtime, known[0].slow_fusions

    def cost_model(self, profile: Profile, threads: int | None) -> CostModel:
        return PortableModel()

    def expect_timeable(self) -> None:
        names = " or ".join(str(target.name) for target in self._known)
        raise EqsatError(f"the target portable has no runtime to measure in; choose the target {names}")

    def loader(self) -> Loader:
        return self._known[0].loader()

    def optimized(self, program: Program) -> Optimized | None:
        return self._known[0].optimized(program)
