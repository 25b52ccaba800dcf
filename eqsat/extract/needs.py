"""Which values must be stored before another can be, whichever kernels are chosen."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from eqsat.extract.plan import Candidate
from lowering.deadline import Deadline
from lowering.egraph.snapshot import Value

MAX_VALUES = 20_000  # the sets take their square in bits


class Needs:
    """AND-OR dominators, as bitsets: the greatest solution of "a value needs what all of its kernels need"."""

    def __init__(self, values: Sequence[Value], kernels: Sequence[Candidate], deadline: Deadline) -> None:
        """It is quickest if operands come first among the `values`."""
        self._values = values
        self._bit = {value: 1 << i for i, value in enumerate(values)}
        self._before = {
            value: 0 for value in values if value.source is not None
        }  # absent: cannot be computed yet
        rooted, readers = defaultdict(list), defaultdict[Value, dict[Value, None]](dict)
        for kernel in kernels:
            rooted[kernel.root].append(kernel)
            for x in kernel.inputs:
                readers[x][kernel.root] = None
        pending, waiting = deque(values), set(values)
        while pending and not deadline.passed:
            waiting.remove(value := pending.popleft())
            common = -1
            for kernel in rooted[value]:
                common &= self._of(kernel)
            if common != self._before.get(value, -1) and value.source is None:
                self._before[value] = common
                pending.extend(reader for reader in readers[value] if reader not in waiting)
                waiting.update(readers[value])
        self.complete = not pending

    def _of(self, kernel: Candidate) -> int:
        needed = 0
        for x in kernel.inputs:
            if x.source is None:
                needed |= self._before.get(x, -1) | self._bit[x]
        return needed

    def can_run(self, kernel: Candidate) -> bool:
        """Not if it reads something that needs its own result, or that nothing computes."""
        return not self._of(kernel) & self._bit[kernel.root]

    def nearest(self, value: Value) -> Iterator[Value]:
        """Enough of what the value needs that the rest follows."""
        left = max(self._before.get(value, 0), 0)
        while left:
            yield (other := self._values[left.bit_length() - 1])
            left &= ~(self._before[other] | self._bit[other])
