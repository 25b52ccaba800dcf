"""The CPU provider of ONNX Runtime, with all of its optimizations on. The runtime is imported on first use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from eqsat.cost.profile import Profile
from eqsat.cost.protocol import CostModel, Kernel
from eqsat.targets.models import Loaded, Loader, ModelTarget, NodeTime
from eqsat.targets.onnxruntime.fusions import SKIP_NORM
from eqsat.targets.onnxruntime.model import OnnxRuntimeModel
from eqsat.targets.target import Calibration
from lowering.errors import EqsatError
from lowering.formats.onnx import is_onnx
from lowering.ir.program import Program

if TYPE_CHECKING:
    from lowering.formats.onnx.optimized import Optimized


class OnnxRuntime(ModelTarget):
    name = backend = model_name = "onnxruntime"
    runtime = "ONNX Runtime"
    takes_contrib_ops = calibrates = True
    slow_fusions = (SKIP_NORM,)
    rule_topics = (
        "channel_blocks",
        "conv_forms",
        "fused_attention",
        "image_forms",
        "move_chains",
        "runtime_forms",
        "short_softmax",
        "winograd",
    )
    idle_rules = ("decompose_norm", "decompose_batch_norm")  # its whole norms are faster than their parts

    def is_default_for(self, program: Program) -> bool:
        return is_onnx(program)

    def cost_model(self, profile: Profile, threads: int | None) -> CostModel:
        return OnnxRuntimeModel(profile.section(self.name), threads)

    def loader(self) -> Loader:
        from lowering.formats.onnx.runtime import Session

        return Session

    def optimized(self, program: Program) -> Optimized:
        from lowering.formats.onnx.optimized import optimized
        from lowering.formats.onnx.writer import write_model

        return optimized(write_model(program), program.origin.options.custom_op_library)

    def reporting_model(self, model: CostModel, source: Program, kernels: Iterable[Kernel]) -> CostModel:
        """The runtime makes a skip norm only where its own inference finds the summands' shapes equal."""
        from lowering.formats.onnx.optimized import source_kernels

        if isinstance(model, OnnxRuntimeModel) and any(model.name_of(each) == SKIP_NORM for each in kernels):
            with suppress(EqsatError):
                made = source_kernels(source.origin.model, source.origin.options.custom_op_library)
                if not made[SKIP_NORM]:
                    return model.without(SKIP_NORM)
        return model

    def node_times(
        self, load_with: Callable[[Loader], Loaded], feed: Mapping[str, Any], runs: int
    ) -> list[list[NodeTime]]:
        from eqsat.targets.onnxruntime.trace import node_times

        return node_times(load_with, feed, runs)

    def version(self) -> str:
        import onnxruntime  # several distributions provide it

        return str(onnxruntime.__version__)

    def calibration(self) -> Calibration:
        from eqsat.targets.onnxruntime.calibration import calibration

        return calibration()
