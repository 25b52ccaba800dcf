"""Cost models, one a file, behind one protocol."""

from __future__ import annotations

from collections.abc import Callable

from eqsat.cost.protocol import CostModel
from eqsat.cost.roofline import Roofline
from eqsat.cost.traffic import Traffic
from lowering.errors import EqsatError, suggestion
from lowering.ir.program import Program

MODELS: dict[str, Callable[[], CostModel]] = {model.name: model for model in (Traffic, Roofline)}


def cost_model(model: str | CostModel | None, program: Program, profile: object = None) -> CostModel:
    """A model by its name, or the default, as it applies to the program's format."""
    if isinstance(model, CostModel):
        return model
    if model is None:
        model = "roofline"
    if not isinstance(model, str) or model not in MODELS:
        raise EqsatError(f"unknown cost model {model!r}{suggestion(model, MODELS)}")
    return MODELS[model]()
