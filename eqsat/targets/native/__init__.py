"""Native kernels through TVM: the target of Relay text, Relax and the Python builder. TVM is imported on first use."""

from __future__ import annotations

from collections.abc import Callable, Collection

from eqsat.cost.machine import Machine
from eqsat.cost.profile import Profile
from eqsat.cost.protocol import CostModel
from eqsat.cost.roofline import Roofline
from eqsat.targets.target import Calibration, Compiled, Target
from lowering import ops
from lowering.errors import EqsatError
from lowering.formats.onnx import is_onnx
from lowering.ir.expr import Expr
from lowering.ir.program import Function, Program

_NOT_IN_RELAY = (ops.gelu, ops.hard_sigmoid, ops.hard_swish)


def _has_batch_of_weights(node: Expr) -> bool:
    return node.op is ops.matmul and node.operands[1].rank > 2


class Native(Target):
    name = "native"
    backend = "tvm"
    model_name = "roofline"
    calibrates = True

    def is_default_for(self, program: Program) -> bool:
        return not is_onnx(program)

    def expect_suited(self, program: Program) -> None:
        if is_onnx(program):
            raise EqsatError("the target native does not apply to ONNX models, which are written as ONNX")

    def admission(
        self, program: Program, function: Function, kept: Collection[str]
    ) -> Callable[[Expr], bool]:
        """Relay lacks the rms norm, and a matmul by several matrices, which are written only if the input has one."""
        wanted = ops.rms_norm.name in kept or any(node.op is ops.rms_norm for node in function.nodes)
        banned = _NOT_IN_RELAY if wanted else (*_NOT_IN_RELAY, ops.rms_norm)
        batched = any(map(_has_batch_of_weights, function.nodes))
        return lambda node: (
            not (node.op in banned or node.op.internal or _has_batch_of_weights(node) > batched)
        )

    def cost_model(self, profile: Profile, threads: int | None) -> CostModel:
        return Roofline(Machine.of(profile))

    def expect_installed(self) -> None:
        from lowering.formats.relax.library import import_tvm

        import_tvm()

    def compile(self, program: Program, function: str | None = None, threads: int | None = None) -> Compiled:
        from eqsat.targets.native.compiler import compile_program

        return compile_program(program, function, threads=threads)

    def calibration(self) -> Calibration:
        from eqsat.targets.native.probes import calibration

        return calibration()
