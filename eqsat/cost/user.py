"""A user's own cost model, from a class or from the place where one is defined."""

from __future__ import annotations

import copy
import inspect
import numbers
from collections.abc import Hashable, Sequence

from eqsat.cost.protocol import CostModel, Kernel
from eqsat.user_code import blaming, definitions, failure
from lowering.egraph.snapshot import Node
from lowering.errors import EqsatError, suggestion


def user_model(model: object) -> CostModel:
    """From an instance, a subclass, `file.py:Class` or `module:Class`."""
    found = _named(model) if isinstance(model, str) else model
    if isinstance(found, type) and issubclass(found, CostModel):
        try:
            inspect.signature(found).bind()
        except TypeError:
            raise EqsatError(f"the cost model {found.__name__} takes arguments; pass an instance") from None
        with blaming(f"cannot create the cost model {found.__name__}"):
            found = found()
    if not isinstance(found, CostModel):
        raise EqsatError(
            f"a cost model is a name, or a subclass or an instance of eqsat.CostModel, not {model!r}"
        )
    if type(found).cost is CostModel.cost:
        raise EqsatError(f"the cost model {type(found).__name__} has no method cost(self, kernel)")
    return found if type(found).__module__.startswith("eqsat.") else _watched(found)


def _watched(model: CostModel) -> CostModel:
    """A copy whose mistakes are errors that name the kernel."""

    def cost(kernel: Kernel) -> float:
        try:
            price = model.cost(kernel)
        except Exception as error:
            raise EqsatError(f"the cost model {model.name} failed on {kernel}: {failure(error)}") from error
        if not (isinstance(price, numbers.Real) and float(price) >= 0):
            raise EqsatError(
                f"the cost model {model.name} gave {price!r:.60} for {kernel}; a cost is a number from 0 up"
            )
        return float(price)

    def fuse(node: Node, operands: Sequence[Hashable | None]) -> Hashable | None:
        try:
            hash(state := model.fuse(node, operands))
        except Exception as error:
            raise EqsatError(
                f"the cost model {model.name} failed to fuse {node.name}: {failure(error)}"
            ) from error
        return state

    watched = copy.copy(model)
    vars(watched).update(cost=cost, fuse=fuse)
    return watched


def _named(reference: str) -> object:
    place, _, name = reference.rpartition(":")
    found = definitions(place, "a cost model")
    if name not in found:
        models = [k for k, v in found.items() if isinstance(v, type) and CostModel in v.__mro__[1:]]
        raise EqsatError(f"{place} does not define {name!r}{suggestion(name, models)}")
    return found[name]
