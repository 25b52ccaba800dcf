"""The CPU provider of ONNX Runtime, with all of its optimizations on. The runtime is imported on first use."""

from __future__ import annotations

from collections.abc import Callable, Collection

from eqsat.cost.profile import Profile
from eqsat.cost.protocol import CostModel
from eqsat.targets.onnxruntime.model import OnnxRuntimeModel
from eqsat.targets.target import Calibration, Compiled, Target
from lowering.formats.onnx import is_onnx
from lowering.ir.expr import Expr
from lowering.ir.program import Function, Program


class OnnxRuntime(Target):
    backend = model_name = "onnxruntime"
    rule_topics = ("conv_forms", "runtime_forms")
    idle_rules = ("decompose_norm",)  # its whole norms are faster than their parts

    def is_default_for(self, program: Program) -> bool:
        return is_onnx(program)

    def admission(
        self, program: Program, function: Function, kept: Collection[str]
    ) -> Callable[[Expr], bool]:
        admits: Callable[[Expr], bool] = program.origin.target.admits
        return admits

    def prices(self, program: Program) -> bool:
        return is_onnx(program)

    def cost_model(self, profile: Profile, threads: int | None) -> CostModel:
        return OnnxRuntimeModel(profile.section(self.backend), threads)

    def compile(self, program: Program, function: str | None = None, threads: int | None = None) -> Compiled:
        from eqsat.targets.onnxruntime.session import compile_program

        return compile_program(program, function, threads=threads)

    def calibration(self) -> Calibration:
        from eqsat.targets.onnxruntime.probes import calibration

        return calibration()
