"""The cost model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import groupby
from typing import Any

from eqsat.cost.protocol import Extractor, Kernel, Runtime
from eqsat.targets.onnxruntime.outlook import Outlook
from eqsat.targets.onnxruntime.placement import Placement
from eqsat.targets.onnxruntime.prediction import Prediction
from lowering.deadline import Deadline
from lowering.egraph.snapshot import Node, Snapshot, Value
from lowering.ir.operator import Kind

_DOUBT = 0.03  # about the error in the ratio of two kernels' prices
_DISTRUST = 1.0  # a margin at which only a kernel that halves the time is taken
_RETRIES = 2  # with other weights, before that margin is asked for
_TOLERATED_LOSS = 0.005


class OnnxRuntimeModel(Runtime):
    """Nanoseconds: the kernels that ONNX Runtime makes of a model, and the reorders between them."""

    name = "onnxruntime"
    knows_threads = True

    def __init__(self, profile_section: Mapping[str, Any] | None = None, threads: int | None = 1) -> None:
        self._outlook, self._doubt = Outlook.of(profile_section, threads), _DOUBT
        self._prediction = Prediction(self._outlook.cases[0].rates)
        self._retries = 0

    def cost(self, kernel: Kernel) -> float:
        """Of a kernel in a fixed program, where the nodes before it decide its layout."""
        return self._prediction.time(kernel.nodes)

    def name_of(self, kernel: Kernel) -> str | None:
        """The runtime's name for a fused kernel."""
        return self._prediction.step_to(kernel.nodes[-1].value).kernel

    def without(self, kernel: str) -> OnnxRuntimeModel:
        """For the prices of a program of which the runtime is known not to make this kernel."""
        other = copy(self)
        other._prediction = Prediction(self._prediction.rates, absent=kernel)
        return other

    def groups(self, snapshot: Snapshot) -> Iterator[Sequence[Node]]:
        for step in self._prediction.steps(snapshot):
            # A plan has no kernel around a tuple's field, so such a step is listed in pieces.
            yield from (list(parts) for _, parts in groupby(step.parts, lambda part: part.kind is Kind.FREE))

    def search(self, snapshot: Snapshot, extractor: Extractor, deadline: Deadline) -> Mapping[Value, Node]:
        """The layouts are chosen by the same extraction."""
        placement = Placement(snapshot, self._outlook, self._doubt, deadline)
        return placement.selection(extractor(placement.snapshot, placement, placement.kernels))

    def warier(self, before: Sequence[Kernel], after: Sequence[Kernel]) -> OnnxRuntimeModel | None:
        """First the cases in which the result loses count for more. If it still does, new kernels are distrusted."""
        if self._doubt >= _DISTRUST or not any(losses := self._losses(before, after)):
            return None
        other = copy(self)
        other._outlook, other._retries = self._outlook.stressing(losses), self._retries + 1
        other._doubt = _DISTRUST if self._retries >= _RETRIES else self._doubt
        return other

    def _losses(self, before: Sequence[Kernel], after: Sequence[Kernel]) -> list[float]:
        """The share of its time that each case loses. None is tolerated in the first, which is the one reported."""
        losses: list[float] = []
        for block, group in groupby(self._outlook.cases, lambda case: case.rates.block):
            cases = list(group)
            prediction = self._prediction if block == self._outlook.block else Prediction(cases[0].rates)
            old, new = (prediction.work_in([n for k in each for n in k.nodes]) for each in (before, after))
            for rates, _ in cases:
                loss = (rates.time(new) + 1) / (rates.time(old) + 1) - 1
                losses.append(loss if loss > (_TOLERATED_LOSS if losses else 1e-9) else 0)
        return losses
