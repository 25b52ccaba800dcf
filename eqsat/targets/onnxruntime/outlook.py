"""The prices by which a search chooses, when it is not known on what the result will run."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean

from eqsat.targets.onnxruntime.prices import reorder_work, step_work
from eqsat.targets.onnxruntime.prices.work import Term, Terms
from eqsat.targets.onnxruntime.rates import BLOCKS, Rates
from eqsat.targets.onnxruntime.steps import Blocking, Step, blocking_of, conv_blocking
from lowering.egraph.snapshot import Value

_USUAL_THREADS = (1, 2, 4)


class Outlook:
    """A price is the mean over the thread counts and the blocks that the user has left open.

    Layouts are chosen for the narrowest block. A kernel that a wider one would not take is charged, for that
    block, its plain form and the reorders around it.
    """

    def __init__(self, rates: Rates, threads: int | None, *, knows_block: bool) -> None:
        self._blocks = (rates.block,) if knows_block else BLOCKS
        self._rates = [replace(rates, threads=count) for count in ([threads] if threads else _USUAL_THREADS)]
        self.block = self._blocks[0]

    def step_time(self, step: Step, *, blocked: bool) -> float:
        if not blocked:
            return self._time(step_work(step, self.block, False))
        return fmean([self._time(self._blocked_work(step, block)) for block in self._blocks])

    def reorder_time(self, value: Value) -> float:
        return fmean([self._time(reorder_work(value, block)) for block in self._blocks])

    def skip_time(self, total: Value) -> float:
        """What a layer norm takes longer if it computes this sum too."""
        pieces = max(total.bytes >> 14, 1)
        work = [Term("skip_norm", total.elements, pieces), Term("layer_norm", -total.elements, pieces)]
        return max(self._time(work), 0.0)

    def _time(self, work: Iterable[Term]) -> float:
        terms = list(work)
        return fmean([rates.time(terms) for rates in self._rates])

    def _blocked_work(self, step: Step, block: int) -> Terms:
        blocking = step.blocking
        if block != self.block and step.kernel in (None, "Conv"):
            blocking = conv_blocking(step.anchor, block) if step.anchor else blocking_of(step.parts[0], block)
        yield from step_work(step, block, blocking is not Blocking.NEVER)
        if blocking is not step.blocking:
            for value in (*step.inputs, step.output) if blocking is Blocking.NEVER else step.inputs[:1]:
                yield from reorder_work(value, block)
