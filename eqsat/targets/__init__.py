"""Where programs run. A new target is a folder here, and an entry in `TARGETS`."""

from __future__ import annotations

from eqsat.cost import MODELS
from eqsat.cost.profile import read_profile
from eqsat.cost.protocol import CostModel
from eqsat.cost.user import user_model
from eqsat.rules import builtin_rules
from eqsat.rules.language import Rule
from eqsat.targets.native import Native
from eqsat.targets.onnxruntime import OnnxRuntime
from eqsat.targets.reference import Reference
from eqsat.targets.target import Target
from lowering.errors import EqsatError, suggestion
from lowering.ir.program import Program

__all__ = ["TARGETS", "Target", "backend", "cost_model", "model_names", "rules_for", "target_of"]

TARGETS: tuple[Target, ...] = (Reference(), Native(), OnnxRuntime())
BY_MODEL = {target.model_name: target for target in TARGETS if target.model_name}


def target_of(program: Program) -> Target:
    return next(target for target in TARGETS if target.is_default_for(program))


def backend(name: str) -> Target:
    known = {target.backend: target for target in TARGETS}
    if not isinstance(name, str) or name not in known:
        raise EqsatError(f"unknown back end {name!r}{suggestion(name, known)}")
    return known[name]


def model_names(program: Program) -> list[str]:
    """The built-in cost models that apply to the program."""
    return [*MODELS, *(name for name, target in BY_MODEL.items() if target.prices(program))]


def cost_model(model: object, program: Program, profile: object = None, threads: int | None = 1) -> CostModel:
    """A model by its name, a user's own, or that of the program's target."""
    measured = read_profile(profile)
    model = target_of(program).model_name if model is None else model
    if not isinstance(model, str) or ":" in model:
        return user_model(model)
    if model in MODELS:
        return MODELS[model](program)
    if model not in BY_MODEL:
        hint = f"; name the class too, as in {model}:MyModel" if model.endswith(".py") else ""
        raise EqsatError(f"unknown cost model {model!r}{hint or suggestion(model, [*MODELS, *BY_MODEL])}")
    if not BY_MODEL[model].prices(program):
        raise EqsatError(f"the cost model {model} applies only to ONNX models")
    return BY_MODEL[model].cost_model(measured, threads)


def rules_for(model: CostModel) -> list[Rule]:
    """The built-in rules that can pay. Only a target's own model, or a user's, can see what its extra rules gain."""
    if not type(model).__module__.startswith("eqsat."):
        return list(builtin_rules().values())
    own = BY_MODEL.get(model.name, Target())
    foreign = {topic for target in TARGETS for topic in target.rule_topics}.difference(own.rule_topics)
    return [r for r in builtin_rules().values() if r.topic not in foreign and r.name not in own.idle_rules]
