"""The prices by which a search chooses, when it is not known on what the result will run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from eqsat.targets.onnxruntime.prices import reorder_work, step_work
from eqsat.targets.onnxruntime.prices.reductions import norm
from eqsat.targets.onnxruntime.prices.work import Term, Terms
from eqsat.targets.onnxruntime.rates import BLOCKS, Rates
from eqsat.targets.onnxruntime.steps import Blocking, Step, blocking_of, conv_blocking
from lowering.egraph.snapshot import Value

# One thread and several, each with a weight that makes up for its shorter times. What loses on neither of these
# rarely loses between them.
_USUAL_THREADS = {1: 1.0, 4: 2.0}
_EMPHASIS = 8  # the most by which the weight of a case grows once a result has lost in it


class Case(NamedTuple):
    """A machine, and a number of threads, on which the result may run."""

    rates: Rates
    weight: float


class Outlook:
    """A price is a weighted mean over the cases that the user has left open.

    Layouts are chosen for the narrowest block. A kernel that a wider one would not take is charged, for that
    block, its plain form and the reorders around it.
    """

    def __init__(self, cases: Sequence[Case]) -> None:
        self.cases = cases
        self.block = cases[0].rates.block
        total = sum(case.weight for case in cases)
        self._by_block: dict[int, list[Case]] = {}
        for rates, weight in cases:
            self._by_block.setdefault(rates.block, []).append(Case(rates, weight / total))

    @staticmethod
    def of(section: Mapping[str, Any] | None, threads: int | None) -> Outlook:
        blocks = BLOCKS[:1] if section and "block" in section else BLOCKS
        weights = {threads: 1.0} if threads else _USUAL_THREADS
        return Outlook([Case(Rates.of(section, n, block), weights[n]) for block in blocks for n in weights])

    def stressing(self, losses: Sequence[float]) -> Outlook:
        """With more weight on each case, by the share of its time that a result has lost there."""
        factors = (min(2 + 100 * loss, _EMPHASIS) if loss else 1 for loss in losses)
        return Outlook(
            [Case(c.rates, c.weight * factor) for c, factor in zip(self.cases, factors, strict=True)]
        )

    def step_time(self, step: Step, *, blocked: bool) -> float:
        if blocked:
            return sum([self._time(self._blocked_work(step, block), block) for block in self._by_block])
        return self._plain_time(step_work(step, self.block, False))

    def reorder_time(self, value: Value) -> float:
        return sum([self._time(reorder_work(value, block), block) for block in self._by_block])

    def skip_time(self, total: Value) -> float:
        """What a layer norm takes longer if it computes this sum too."""
        fused, alone = (self._plain_time(norm(rate, total)) for rate in ("skip_norm", "layer_norm"))
        return max(fused - alone, 0.0)

    def _plain_time(self, work: Iterable[Term]) -> float:
        terms = list(work)
        return sum([self._time(terms, block) for block in self._by_block])

    def _time(self, work: Iterable[Term], block: int) -> float:
        terms = list(work)
        return sum([weight * rates.time(terms) for rates, weight in self._by_block[block]])

    def _blocked_work(self, step: Step, block: int) -> Terms:
        blocking = step.blocking
        if block != self.block and step.kernel in (None, "Conv"):
            blocking = conv_blocking(step.anchor, block) if step.anchor else blocking_of(step.parts[0], block)
        yield from step_work(step, block, blocking is not Blocking.NEVER)
        if blocking is not step.blocking:
            for value in (*step.inputs, step.output) if blocking is Blocking.NEVER else step.inputs[:1]:
                yield from reorder_work(value, block)
