"""What every program in an e-graph must compute: AND-OR dominators over its components, as bitsets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lowering.egraph.snapshot import Node, Value


def unavoidable(components: Sequence[Sequence[Value]], component_of: Mapping[Value, int]) -> list[set[Node]]:
    """For each component that the last one cannot do without, the nodes by which it can be entered."""
    reads = [
        {component_of[x] for value in members for node in value.nodes for x in node.operands} - {here}
        for here, members in enumerate(components)
    ]
    last_reader = {read: here for here, each in enumerate(reads) for read in each}
    entries: list[set[Node]] = []
    needs: dict[int, int] = {}  # for each component still to be read, those that computing it takes
    for here, members in enumerate(components):
        nodes = (node for value in members for node in value.nodes)
        entries.append({node for node in nodes if all(component_of[x] != here for x in node.operands)})
        common = 0 if any(value.source is not None for value in members) else -1
        for node in entries[here] if common else ():
            taken = 1 << here
            for operand in node.operands:
                taken |= needs[component_of[operand]]
            common &= taken
        needs[here] = max(common, 0)
        for read in reads[here]:
            if last_reader[read] == here:
                del needs[read]
    bits = f"{needs[len(components) - 1]:b}"[::-1]
    return [entries[i] for i, bit in enumerate(bits) if bit == "1"]
