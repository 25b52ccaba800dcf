"""Sets of kernels of which every plan has one, even where it needs no value in particular."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence

from eqsat.extract.plan import Candidate
from lowering.egraph.snapshot import Value

_LEVELS = 400


def crossings(kernels: Sequence[Candidate], root: Value) -> list[list[int]]:
    """For each of some depths, the kernels that lead from values no deeper than that to one that is deeper.

    A value's depth is the cost of the longest path in its best plan by that measure. Where a rule has copied a whole
    chain, as with channels in another order, no copy is unavoidable, but one of them must cross each depth.
    """
    depth, start = depths(kernels)
    if not 0 < (deepest := depth.get(root, 0.0)) < math.inf:
        return []
    found: list[list[int]] = [[] for _ in range(_LEVELS)]
    for i, begin in start.items():
        first, end = (math.ceil(at / deepest * (_LEVELS - 0.5)) for at in (begin, depth[kernels[i].root]))
        for level in found[first:end]:
            level.append(i)
    return [list(level) for level in dict.fromkeys(map(tuple, found))]


def depths(kernels: Sequence[Candidate]) -> tuple[dict[Value, float], dict[int, float]]:
    """Of each value, and of the deepest input of each kernel that can run."""
    readers: defaultdict[Value, list[int]] = defaultdict(list)
    lacking = [0] * len(kernels)
    for i, kernel in enumerate(kernels):
        for x in kernel.inputs:
            if x.source is None:
                readers[x].append(i)
                lacking[i] += 1
    depth: dict[Value, float] = {}
    start = {i: 0.0 for i, count in enumerate(lacking) if not count}
    ready = sorted((max(kernels[i].cost, 0), i) for i in start)
    while ready:
        at, i = heapq.heappop(ready)
        if (value := kernels[i].root) not in depth:
            depth[value] = at
            for reader in readers[value]:
                lacking[reader] -= 1
                if not lacking[reader]:
                    start[reader] = at
                    heapq.heappush(ready, (at + max(kernels[reader].cost, 0), reader))
    return depth, start
