"""Improving a plan one stored value at a time."""

from __future__ import annotations

import math
from collections import Counter, defaultdict

from eqsat.extract.candidates import Pool
from eqsat.extract.plan import Candidate, Plan, improves, in_order, total
from lowering.egraph.snapshot import Value

MAX_PASSES = 6
MAX_CASCADE = 64  # a move that brings in or frees more kernels than this is left to the solver


def improve(pool: Pool, choice: Plan) -> None:
    """`choice` has a kernel for every value, needed or not, and no cycle; both stay true."""
    search = _Search(pool, choice)
    for _ in range(MAX_PASSES):
        roots = [kernel.root for kernel in reversed(in_order(choice, pool.root))]
        if not [
            value
            for value in roots
            if search.readers[value] and not pool.deadline.passed and search.switch(value)
        ]:
            break


def reroute(pool: Pool, choice: Plan) -> None:
    """Improves the plan by changes that replace whole chains, each of which starts where the plan forks."""
    plan = {kernel.root: kernel for kernel in in_order(choice, pool.root)}
    readers = Counter(value for kernel in plan.values() for value in kernel.inputs)
    choice |= pool.routes({value for value, count in readers.items() if count > 1}) | plan
    improve(pool, choice)


class _Search:
    def __init__(self, pool: Pool, choice: Plan) -> None:
        self.pool, self.choice = pool, choice
        self.readers: defaultdict[Value, int] = defaultdict(int, {pool.root: 1})
        for kernel in in_order(choice, pool.root):
            for value in kernel.inputs:
                self.readers[value] += 1

    def switch(self, value: Value) -> bool:
        """Takes any other kernel for the value that lowers the cost of the whole plan."""
        switched = False
        for kernel in self.pool.kernels[value].values():
            current = self.choice[value]
            if kernel is current or self._closes_cycle(kernel):
                continue
            changes: dict[Value, int] = {}
            added = self._count(kernel, 1, changes)
            removed = added and self._count(current, -1, changes)
            if added and removed and improves(total(added), total(removed)):
                for other, change in changes.items():
                    self.readers[other] += change
                self.choice[value], switched = kernel, True
        return switched

    def _count(self, kernel: Candidate, step: int, changes: dict[Value, int]) -> list[Candidate] | None:
        """The kernel, and those that gain their first reader or lose their last one with it."""
        kernels = [kernel]
        for each in kernels:
            for value in each.inputs:
                changes[value] = changes.get(value, 0) + step
                if self.readers[value] + changes[value] == (step > 0) and value.source is None:
                    if value not in self.choice or len(kernels) > MAX_CASCADE:
                        return None
                    kernels.append(self.choice[value])
        return kernels if kernel.cost < math.inf else None

    def _closes_cycle(self, kernel: Candidate) -> bool:
        component_of = self.pool.component_of
        here = component_of[kernel.root]
        pending = [value for value in kernel.inputs if component_of[value] == here]
        seen = set(pending)
        for value in pending:
            if value is kernel.root:
                return True
            if value in self.choice:
                fresh = [x for x in self.choice[value].inputs if component_of[x] == here and x not in seen]
                seen.update(fresh)
                pending += fresh
        return False
