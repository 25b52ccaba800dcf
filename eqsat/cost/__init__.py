"""Cost models, one a file, behind one protocol."""

from __future__ import annotations

from collections.abc import Callable

from eqsat.cost.fusion import Fusion
from eqsat.cost.machine import Machine
from eqsat.cost.onnx_nodes import OnnxNodes
from eqsat.cost.onnxruntime import OnnxRuntime
from eqsat.cost.op_count import OpCount
from eqsat.cost.profile import Profile, read_profile
from eqsat.cost.protocol import CostModel
from eqsat.cost.roofline import Roofline
from eqsat.cost.traffic import Traffic
from eqsat.cost.tree import Tree
from eqsat.cost.user import user_model
from eqsat.cost.width import Width
from lowering.errors import EqsatError, suggestion
from lowering.formats.onnx import is_onnx
from lowering.ir.program import Program


def _op_count(program: Program, profile: Profile, threads: int) -> CostModel:
    return OnnxNodes(program.origin.target) if is_onnx(program) else OpCount()


def _roofline(program: Program, profile: Profile, threads: int) -> CostModel:
    return Roofline(Machine.of(profile))


def _onnxruntime(program: Program, profile: Profile, threads: int) -> CostModel:
    if not is_onnx(program):
        raise EqsatError("the cost model onnxruntime applies only to ONNX models")
    return OnnxRuntime(profile.section("onnxruntime"), threads)


MODELS: dict[str, Callable[[Program, Profile, int], CostModel]] = {
    "op-count": _op_count,
    "tree": lambda *_: Tree(),
    "width": lambda *_: Width(),
    "fusion": lambda *_: Fusion(),
    "traffic": lambda *_: Traffic(),
    "roofline": _roofline,
    "onnxruntime": _onnxruntime,
}


def model_names(program: Program) -> list[str]:
    """The built-in models that apply to the program's format, with the default last."""
    return [name for name in MODELS if name != "onnxruntime" or is_onnx(program)]


def cost_model(model: object, program: Program, profile: object = None, threads: int = 1) -> CostModel:
    """A model by its name, a user's own, or the default, as it applies to the program's format."""
    measured = read_profile(profile)
    if model is None:
        model = model_names(program)[-1]
    if not isinstance(model, str) or ":" in model:
        return user_model(model)
    if model not in MODELS:
        hint = f"; name the class too, as in {model}:MyModel" if model.endswith(".py") else ""
        raise EqsatError(f"unknown cost model {model!r}{hint or suggestion(model, MODELS)}")
    return MODELS[model](program, measured, threads)
