"""The cost model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from eqsat.cost.protocol import Extractor, Kernel, Runtime
from eqsat.targets.onnxruntime.outlook import Outlook
from eqsat.targets.onnxruntime.placement import Placement
from eqsat.targets.onnxruntime.prediction import Prediction
from eqsat.targets.onnxruntime.rates import Rates
from lowering.deadline import Deadline
from lowering.egraph.snapshot import Node, Snapshot, Value
from lowering.ir.operator import Kind

DOUBT = 0.03  # about the error in the ratio of two kernels' prices


class OnnxRuntimeModel(Runtime):
    """Nanoseconds: the kernels that ONNX Runtime makes of a model, and the reorders between them."""

    name = "onnxruntime"
    knows_threads = True

    def __init__(
        self,
        profile_section: Mapping[str, Any] | None = None,
        threads: int | None = 1,
        *,
        doubt: float = DOUBT,
    ) -> None:
        self._section, self.threads = profile_section, threads
        self.rates = Rates.of(profile_section, threads or 1)
        self.doubt = doubt
        self._prediction = Prediction(self.rates)

    def with_doubt(self, doubt: float) -> OnnxRuntimeModel:
        return OnnxRuntimeModel(self._section, self.threads, doubt=doubt)

    def cost(self, kernel: Kernel) -> float:
        """Of a kernel in a fixed program, where the nodes before it decide its layout."""
        return self._prediction.time(kernel.nodes)

    def groups(self, snapshot: Snapshot) -> Iterator[Sequence[Node]]:
        for step in self._prediction.steps(snapshot):
            # A plan has no kernel around a tuple's field, so such a step is listed in pieces.
            yield from (list(parts) for _, parts in groupby(step.parts, lambda part: part.kind is Kind.FREE))

    def fused_kernels(self, snapshot: Snapshot) -> Counter[str]:
        """How many of each kernel, by ONNX Runtime's name, it will make of several nodes of a fixed program."""
        steps = self._prediction.steps(snapshot)
        return Counter(step.kernel for step in steps if step.kernel and len(step.parts) > 1)

    def search(self, snapshot: Snapshot, extractor: Extractor, deadline: Deadline) -> Mapping[Value, Node]:
        """The layouts are chosen by the same extraction."""
        outlook = Outlook(self.rates, self.threads, knows_block="block" in (self._section or {}))
        placement = Placement(snapshot, outlook, self.doubt, deadline)
        return placement.selection(extractor(placement.snapshot, placement, placement.kernels))
