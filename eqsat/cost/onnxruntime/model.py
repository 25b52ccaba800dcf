"""The cost model."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from eqsat.cost.onnxruntime.placement import Placement
from eqsat.cost.onnxruntime.prediction import Prediction
from eqsat.cost.onnxruntime.rates import Rates
from eqsat.cost.protocol import CostModel, Kernel
from lowering.egraph.snapshot import Node, Snapshot, Value
from lowering.ir.operator import Kind

DOUBT = 0.03  # about the error in the ratio of two kernels' prices

# Runs the extractor with a model and some kernels to try, and gives the chosen nodes, operands first.
Extractor = Callable[[Snapshot, CostModel, Sequence[Sequence[Node]]], Iterable[Node]]


class OnnxRuntime(CostModel):
    """Nanoseconds: the kernels that ONNX Runtime makes of a model, and the reorders between them."""

    name = "onnxruntime"

    def __init__(
        self, profile_section: Mapping[str, Any] | None = None, threads: int = 1, *, doubt: float = DOUBT
    ) -> None:
        self.rates = Rates.of(profile_section, threads)
        self.doubt = doubt
        self._prediction = Prediction(self.rates)

    def with_doubt(self, doubt: float) -> OnnxRuntime:
        return OnnxRuntime(self.rates.section(), self.rates.threads, doubt=doubt)

    def cost(self, kernel: Kernel) -> float:
        """Of a kernel in a fixed program, where the nodes before it decide its layout."""
        return self._prediction.time(kernel.nodes)

    def fuse(self, node: Node, operands: Sequence[Hashable | None]) -> Hashable | None:
        """The runtime groups nodes by itself: see `groups`."""
        return None if any(state is not None for state in operands) else self.name

    def groups(self, snapshot: Snapshot) -> Iterator[Sequence[Node]]:
        """The kernels of a fixed program, each after those whose results it reads."""
        for step in self._prediction.steps(snapshot):
            # A plan has no kernel around a tuple's field, so such a step is listed in pieces.
            yield from (list(parts) for _, parts in groupby(step.parts, lambda part: part.kind is Kind.FREE))

    def search(self, snapshot: Snapshot, extractor: Extractor) -> Mapping[Value, Node]:
        """The best node for each value of an e-graph, with the layouts chosen by the same extraction."""
        placement = Placement(snapshot, self.rates, self.doubt)
        return placement.selection(extractor(placement.snapshot, placement, placement.kernels))
