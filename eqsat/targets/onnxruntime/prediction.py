"""The kernels that ONNX Runtime runs for a fixed program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from eqsat.targets.onnxruntime.fusions import steps_ending_in
from eqsat.targets.onnxruntime.operators import name_of
from eqsat.targets.onnxruntime.prices import reorder_work, step_work
from eqsat.targets.onnxruntime.prices.work import Term, times
from eqsat.targets.onnxruntime.rates import Rates
from eqsat.targets.onnxruntime.steps import FROM_CHANNELS_LAST, TO_CHANNELS_LAST, Blocking, Step, is_transpose
from lowering.egraph.snapshot import Node, Snapshot, Value
from lowering.ir.operator import Kind


class Prediction:
    """Everything about a value follows from what comes before it, and is worked out when first asked for."""

    def __init__(self, rates: Rates, absent: str | None = None) -> None:
        self.rates, self._absent = rates, absent  # a fused kernel that is not made
        self.blocked: set[Value] = set()
        self._steps: dict[Value, Step] = {}  # the longest that can end in each value
        self._work: dict[Value, list[Term]] = {}  # of that step, with its share of the reorders
        self._added: dict[Value, float] = {}  # the time that its node adds to that step

    def steps(self, snapshot: Snapshot) -> list[Step]:
        """Each after those whose results it reads."""
        self._settle(snapshot.root)
        needed, steps = {snapshot.root}, []
        for value in reversed(snapshot.values):
            if value in needed and value in self._steps:
                steps.append(self._steps[value])
                needed.update(x for part in steps[-1].parts for x in part.operands)
                needed.difference_update(part.value for part in steps[-1].parts)
        return steps[::-1]

    def kernels(self, snapshot: Snapshot) -> Counter[str]:
        """How many there are of each: a fusion or a reorder by the runtime's name, a lone node by its own."""
        steps = [step for step in self.steps(snapshot) if not step.output.is_fixed]
        reordered = {x for step in steps for x in self.reorders(step)} | (self.blocked & {snapshot.root})
        found = Counter(
            step.kernel or name_of(step.parts[0]) for step in steps if step.parts[0].kind is not Kind.FREE
        )
        return found + Counter("ReorderOutput" if x in self.blocked else "ReorderInput" for x in reordered)

    def step_to(self, value: Value) -> Step:
        self._settle(value)
        return self._steps[value]

    def time(self, nodes: Sequence[Node]) -> float:
        self._settle(nodes[-1].value)
        return max(sum(self._added.get(node.value, 0.0) for node in nodes), 0.0)

    def work(self, snapshot: Snapshot) -> list[Term]:
        """Of the whole program."""
        return [term for step in self.steps(snapshot) for term in self._work[step.output]]

    def work_in(self, nodes: Sequence[Node]) -> list[Term]:
        """Of all the nodes of a program, operands first."""
        terms: list[Term] = []
        covered: set[Value] = set()
        for value in (node.value for node in reversed(nodes)):
            if value not in covered:
                self._settle(value)
                terms += self._work[value]
                covered.update(part.value for part in self._steps[value].parts)
        return terms

    def reorders(self, step: Step) -> list[Value]:
        """The inputs that are not in the layout in which the step reads them."""
        if step.output not in self.blocked:
            return [x for x in step.inputs if x in self.blocked]
        x = step.data
        return [x] if x and (x in self.blocked) == (step.blocking is Blocking.FROM_PLAIN) else []

    def _settle(self, root: Value) -> None:
        pending, entered = [root], set()
        while pending:
            value = pending[-1]
            if value in self._steps or value.source is not None:
                pending.pop()
            elif value in entered:
                self._decide(pending.pop())
            else:
                entered.add(value)
                pending += [x for x in value.nodes[0].operands if x not in entered]

    def _decide(self, value: Value) -> None:
        possible = filter(self._is_possible, steps_ending_in(value.nodes[0], self.rates.block))
        step = self._steps[value] = max(possible, key=lambda step: len(step.parts))
        follows = step.blocking is Blocking.FOLLOWS and self.blocked.issuperset(step.inputs)
        if follows or step.data is not None:
            self.blocked.add(value)
        inner = sum(self._added.get(part.value, 0.0) for part in step.parts[:-1])
        self._work[value] = self._work_of(step)
        self._added[value] = self.rates.time(self._work[value]) - inner

    def _work_of(self, step: Step) -> list[Term]:
        """One reorder serves all who need it, so each reader of a value is charged its share."""
        block, reorders = self.rates.block, self.reorders(step)
        work: list[Term] = []
        for x in reorders:
            work += times(_readers(step)[x] / max(x.uses, 1), reorder_work(x, block))
        if reorders and is_transpose(step.parts[-1], TO_CHANNELS_LAST):
            return work
        for x in reorders:
            if (
                x.uses == 1
                and x not in self.blocked
                and x.nodes
                and is_transpose(x.nodes[0], FROM_CHANNELS_LAST)
            ):
                work += times(-1, iter(self._work[x]))
        if step.output.is_result and not step.output.uses and step.output in self.blocked:
            work += reorder_work(step.output, block)
        return [*work, *step_work(step, block, step.output in self.blocked)]

    def _is_possible(self, step: Step) -> bool:
        if len(step.parts) == 1:
            return True
        if step.kernel and step.kernel == self._absent:
            return False
        readers = _readers(step)
        private = all(part.value.uses == readers[part.value] for part in step.parts[:-1])
        follows = step.kernel == "Conv" and step.blocking is Blocking.FOLLOWS
        if not private or not self.blocked.issuperset(
            step.inputs if follows else filter(None, [step.summand])
        ):
            return False
        parts = set(step.parts)  # what has been fused is not taken apart again
        return all(parts.issuperset(self._steps[part.value].parts) for part in step.parts[:-1])


def _readers(step: Step) -> Counter[Value]:
    return Counter(x for part in step.parts for x in set(part.operands))
