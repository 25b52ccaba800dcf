"""A user's own cost model, from a class or from the place where one is defined."""

from __future__ import annotations

import importlib
import inspect
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from eqsat.cost.protocol import CostModel
from lowering.errors import EqsatError, suggestion


def user_model(model: object) -> CostModel:
    """From an instance, a subclass, `file.py:Class` or `module:Class`."""
    found = _named(model) if isinstance(model, str) else model
    if isinstance(found, type) and issubclass(found, CostModel):
        try:
            inspect.signature(found).bind()
        except TypeError:
            raise EqsatError(f"the cost model {found.__name__} takes arguments; pass an instance") from None
        found = found()
    if not isinstance(found, CostModel):
        raise EqsatError(
            f"a cost model is a name, or a subclass or an instance of eqsat.CostModel, not {model!r}"
        )
    if type(found).cost is CostModel.cost:
        raise EqsatError(f"the cost model {type(found).__name__} has no method cost(self, kernel)")
    return found


def _named(reference: str) -> object:
    place, _, name = reference.rpartition(":")
    definitions = _definitions(place)
    if name not in definitions:
        models = [k for k, v in definitions.items() if isinstance(v, type) and CostModel in v.__mro__[1:]]
        raise EqsatError(f"{place} does not define {name!r}{suggestion(name, models)}")
    return definitions[name]


def _definitions(place: str) -> Mapping[str, Any]:
    is_file = place.endswith(".py")
    if is_file and not Path(place).is_file():
        raise EqsatError(f"cannot load a cost model from {place}: there is no such file")
    try:
        return runpy.run_path(place) if is_file else vars(importlib.import_module(place))
    except Exception as error:  # the user's code may raise anything
        raise EqsatError(f"cannot load a cost model from {place}: {type(error).__name__}: {error}") from error
