"""What can be said of a program with kernels, whichever model chose it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Mapping

from eqsat.cost.protocol import CostModel, Kernel, Runtime, kernels_of
from eqsat.extract.grouping import as_planned, grouped
from lowering import ops
from lowering.egraph.snapshot import Viewpoint, snapshot_of_function
from lowering.ir.expr import Expr
from lowering.ir.operator import Kind, Trait
from lowering.ir.program import Function, Program


def _numbered(function: Function, known: dict[Hashable, int], inlined: Collection[Expr]) -> dict[Expr, int]:
    """Nodes get the same number if they compute the same thing, and store the same values on the way."""
    numbers: dict[Expr, int] = {}
    for node in function.nodes:
        operands = [numbers[operand] for operand in node.operands]
        if Trait.COMMUTES in node.op.traits:
            operands.sort()
        numbers[node] = known.setdefault((node.op, node.attrs, node in inlined, *operands), len(known))
    return numbers


def representatives(programs: Mapping[str, Program], *, by_kernels: bool = True) -> dict[str, str]:
    """For each name, the first name of a program that does the same work."""
    known: dict[Hashable, int] = {}

    def key(function: Function) -> Hashable:
        inlined = {node for kernel in function.kernels for node in kernel[:-1]} if by_kernels else set()
        numbers = _numbered(function, known, inlined)
        return numbers[function.result], frozenset(Counter(map(numbers.get, function.operators)).items())

    first: dict[Hashable, str] = {}
    return {name: first.setdefault(tuple(map(key, p.functions)), name) for name, p in programs.items()}


def casts_duplicated(function: Function) -> int:
    """The casts that repeat another."""
    casts = [number for node, number in _numbered(function, {}, ()).items() if node.op is ops.cast]
    return len(casts) - len(set(casts))


def price(function: Function, model: CostModel, view: Viewpoint, *, binding: bool = True) -> float:
    """The function's cost in its own kernels, or regrouped if the model does not allow those.

    Kernels are not `binding` where the runtime does its own fusion; the cheaper grouping then counts.
    """
    if isinstance(model, Runtime):
        groups = model.groups(snapshot_of_function(function, view))
        return model.total([Kernel.of(nodes) for nodes in groups if nodes[-1].kind is not Kind.FREE])
    if not model.knows_fusion:
        return model.total(kernels_of(function, view))
    snapshot = snapshot_of_function(function, view)
    plans = [plan] if (plan := as_planned(function, snapshot, model)) else []
    if not (plans and binding):
        plans.append(grouped(snapshot, model))
    return min(model.total([each.kernel for each in plan.values() if each.is_kernel]) for plan in plans)
