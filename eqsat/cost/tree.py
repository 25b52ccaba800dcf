"""The size of a program written out as a tree, as classic e-graph extraction has it."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from eqsat.cost.protocol import CostModel, Kernel
from lowering.egraph.snapshot import Node, Snapshot, Value
from lowering.ir.operator import Kind

_LARGEST_REPORTED = 10**300  # a thousand residual blocks have a tree larger than any float


class Tree(CostModel):
    """Operators, each counted again for every path from it to a result."""

    name = "tree"
    knows_fusion = False

    def cost(self, kernel: Kernel) -> float:
        return len(kernel.nodes)

    def select(self, snapshot: Snapshot) -> Mapping[Value, Node]:
        return _smallest_trees(snapshot.values)[1]

    def total(self, kernels: Sequence[Kernel]) -> float:
        values = _reachable(kernel.output for kernel in kernels)
        sizes, chosen = _smallest_trees(values)
        readers = Counter(operand for node in chosen.values() for operand in set(node.operands))
        # A use that no operator accounts for is a use as a result.
        size = sum(sizes[value] * (max(value.uses, 1) - readers[value]) for value in chosen)
        return float(min(size, _LARGEST_REPORTED))


def _reachable(starts: Iterable[Value]) -> list[Value]:
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for value in found:
        for operand in (operand for node in value.nodes for operand in node.operands):
            if operand not in seen:
                seen.add(operand)
                found.append(operand)
    return found


def _smallest_trees(values: Sequence[Value]) -> tuple[dict[Value, int], dict[Value, Node]]:
    """Values are settled smallest first, so no choice depends on a later one. Sizes are exact integers."""
    sizes = {value: 0 for value in values if value.source is not None}
    nodes = [node for value in values if value not in sizes for node in value.nodes]
    waiting = [set(node.operands).difference(sizes) for node in nodes]
    readers: defaultdict[Value, list[int]] = defaultdict(list)
    for i, operands in enumerate(waiting):
        for operand in operands:
            readers[operand].append(i)

    def ranked(i: int) -> tuple[int, bool, int]:
        node = nodes[i]
        return (node.kind is not Kind.FREE) + sum(sizes[x] for x in node.operands), not node.is_input, i

    ready = sorted(ranked(i) for i, operands in enumerate(waiting) if not operands)
    chosen: dict[Value, Node] = {}
    while ready:
        size, _, i = heapq.heappop(ready)
        if (value := nodes[i].value) in sizes:
            continue
        sizes[value], chosen[value] = size, nodes[i]
        for reader in readers[value]:
            waiting[reader].remove(value)
            if not waiting[reader]:
                heapq.heappush(ready, ranked(reader))
    return sizes, chosen
