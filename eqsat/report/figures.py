"""The report's figures, computed from programs with kernels."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from eqsat.cost.protocol import CostModel, Kernel
from eqsat.cost.roofline import Roofline
from eqsat.extract.build import Built
from eqsat.report.record import Duplicate, Figures, KernelSummary
from lowering.egraph.snapshot import Node
from lowering.ir.expr import Expr


def cost_of(kernel: Kernel, model: CostModel) -> float:
    parts = [kernel] if model.knows_fusion else [Kernel.of([node]) for node in kernel.nodes]
    return math.fsum(map(model.cost, parts))


def display_name(node: Expr) -> str:
    """An operator that is only passed through goes by its own name."""
    return str(node.attrs.get("name", node.op.name))


def figures_of(kernels: Sequence[Kernel], model: CostModel) -> Figures:
    counts = Counter(display_name(node.expr) for kernel in kernels for node in kernel.nodes)
    roofline = model if isinstance(model, Roofline) else Roofline()
    return Figures(
        operators=counts.total(),
        kernels=sum(not kernel.only_reshapes for kernel in kernels),
        traffic=sum(kernel.traffic for kernel in kernels),
        modelled_ns=math.fsum(map(roofline.cost, kernels)),
        cost=model.total(kernels),
        operator_counts=dict(sorted(counts.items())),
    )


def summaries(function: str, kernels: Iterable[Kernel], model: CostModel) -> Iterator[KernelSummary]:
    for kernel in kernels:
        names = tuple(display_name(node.expr) for node in kernel.nodes)
        yield KernelSummary(
            function, names, str(kernel.nodes[-1].expr.type), kernel.traffic, cost_of(kernel, model)
        )


def duplicates(built: Built, kernels: Sequence[Kernel]) -> Iterator[Duplicate]:
    """The last value of each recomputed stretch, and the bytes that storing it instead would add."""
    home = {node.expr: (kernel, node) for kernel in kernels for node in kernel.nodes}
    copied = {node for copies in built.copies for node in copies}
    for copies in built.copies:
        places = [home[copy] for copy in copies if copy in home]
        if len(places) < 2 or all(_feeds_only(copied, kernel, node) for kernel, node in places):
            continue
        inlined = [(kernel, node) for kernel, node in places if node is not kernel.nodes[-1]]
        added = sum(Kernel.of(_needed(k, k.nodes[-1], node)).traffic - k.traffic for k, node in inlined)
        if len(inlined) == len(places):
            added += min(Kernel.of(_needed(kernel, node)).traffic for kernel, node in inlined)
        yield Duplicate(built.function.name, display_name(copies[0]), str(copies[0].type), len(places), added)


def _feeds_only(copied: set[Expr], kernel: Kernel, node: Node) -> bool:
    readers = [reader for reader in kernel.nodes if node.value in reader.operands]
    return bool(readers) and all(reader.expr in copied for reader in readers)


def _needed(kernel: Kernel, root: Node, stored: Node | None = None) -> list[Node]:
    """The nodes of the kernel that computing `root` takes, if `stored` is read from memory."""
    wanted, nodes = {root.value}, []
    for node in reversed(kernel.nodes):
        if node.value in wanted and node is not stored:
            wanted.update(node.operands)
            nodes.append(node)
    return nodes[::-1]
