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
from eqsat.targets.openvino import OpenVino
from eqsat.targets.portable import Portable
from eqsat.targets.reference import Reference
from eqsat.targets.target import Target
from lowering.errors import EqsatError, suggestion
from lowering.ir.program import Program

__all__ = [
    "TARGETS",
    "Target",
    "backend",
    "cost_model",
    "expect_cost_model",
    "model_names",
    "rules_for",
    "target_of",
]

_RUNTIMES = (OnnxRuntime(), OpenVino())
TARGETS: tuple[Target, ...] = (Reference(), Native(), *_RUNTIMES, Portable(_RUNTIMES))
BY_NAME = {target.name: target for target in TARGETS if target.name}
BACKENDS = {target.backend: target for target in TARGETS if target.backend}
_PRICING = {target.model_name: target for target in TARGETS if target.model_name}
BY_MODEL = {name: target for name, target in _PRICING.items() if target.calibrates}


def target_of(program: Program, name: str | None = None) -> Target:
    """By default, that of the program's format."""
    if name is None:
        return next(target for target in TARGETS if target.is_default_for(program))
    BY_NAME[name].expect_suited(program)
    return BY_NAME[name]


def backend(name: str) -> Target:
    if not isinstance(name, str) or name not in BACKENDS:
        raise EqsatError(f"unknown back end {name!r}{suggestion(name, BACKENDS)}")
    return BACKENDS[name]


def model_names(program: Program, target: str | None = None) -> list[str]:
    """The built-in cost models to compare. Of those that no profile fits, only the target's own is among them."""
    own = target_of(program, target)
    fitting = (
        name for name, each in _PRICING.items() if each.prices(program) and (each.calibrates or each is own)
    )
    return [*MODELS, *fitting]


def expect_cost_model(model: str) -> None:
    """Refuses a name that no program could be optimized with."""
    if ":" in model:
        user_model(model)
    elif model not in (*MODELS, *_PRICING):
        hint = f"; name the class too, as in {model}:MyModel" if model.endswith(".py") else ""
        raise EqsatError(f"unknown cost model {model!r}{hint or suggestion(model, [*MODELS, *_PRICING])}")


def cost_model(
    model: object,
    program: Program,
    profile: object = None,
    threads: int | None = 1,
    target: str | None = None,
) -> CostModel:
    """A model by its name, a user's own, or that of the target."""
    measured = read_profile(profile)
    model = target_of(program, target).model_name if model is None else model
    if not isinstance(model, str) or ":" in model:
        return user_model(model)
    if model in MODELS:
        return MODELS[model](program)
    expect_cost_model(model)
    if not _PRICING[model].prices(program):
        raise EqsatError(f"the cost model {model} applies only to ONNX models")
    return _PRICING[model].cost_model(measured, threads)


def rules_for(model: CostModel) -> list[Rule]:
    """The built-in rules that can pay. Only a target's own model, or a user's, can see what its extra rules gain."""
    if not type(model).__module__.startswith("eqsat."):
        return list(builtin_rules().values())
    own = _PRICING.get(model.name, Target())
    foreign = {topic for target in TARGETS for topic in target.rule_topics}.difference(own.rule_topics)
    return [r for r in builtin_rules().values() if r.topic not in foreign and r.name not in own.idle_rules]
