"""Cutting a covering problem that is too hard as a whole into parts that can be solved one after the other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from eqsat.extract.components import components
from eqsat.extract.crossings import depths
from eqsat.extract.plan import Candidate, Plan
from lowering.egraph.snapshot import Value

WINDOW = 200  # candidates
_LARGEST = 2000  # in a group that is solved whole
_AFFORDABLE = 10_000  # in a problem all of which is also solved in windows
_SURE = 0.9  # the share to which the LP stores a value that it agrees on


def parts_of(
    kernels: Sequence[Candidate], hopes: Mapping[Candidate, float], plan: Plan
) -> Iterator[Sequence[Candidate]]:
    """Groups make the changes that reach far, and windows those that need kernels of which the LP thinks little.

    `hopes` has the LP's share of each kernel that groups may use.
    """
    batch: list[Candidate] = []
    swept = {kernel.root for kernel in kernels} if len(kernels) <= _AFFORDABLE else set()
    for group in _groups(hopes, plan):
        if len(group) > _LARGEST:
            swept.update(kernel.root for kernel in group)
        elif len(batch := batch + group) >= 2 * WINDOW:
            yield batch
            batch = []
    if batch:
        yield batch
    yield from _windows(kernels, swept)


def _groups(hopes: Mapping[Candidate, float], plan: Plan) -> Iterator[list[Candidate]]:
    """They meet only at values that both the LP and the plan store, such as those between a network's blocks."""
    rooted: defaultdict[Value, list[Candidate]] = defaultdict(list)
    for kernel in dict.fromkeys([*hopes, *plan.values()]):
        rooted[kernel.root].append(kernel)
    agreed = {x for x in plan if sum(hopes.get(kernel, 0) for kernel in rooted[x]) > _SURE}
    links: defaultdict[Value, list[Value]] = defaultdict(list)
    for value, own in rooted.items():
        for x in (x for kernel in own for x in kernel.inputs if x in rooted and x not in agreed):
            links[value].append(x)
            links[x].append(value)
    for group in components([x for x, own in rooted.items() if own[1:]], links.__getitem__):
        yield [kernel for value in group for kernel in rooted[value]]


def _windows(kernels: Sequence[Candidate], values: set[Value]) -> Iterator[Sequence[Candidate]]:
    """Overlapping stretches of all the kernels of these values, from the result backwards."""
    depth, _ = depths(kernels)
    own = (kernel for kernel in kernels if kernel.root in values and kernel.root in depth)
    order = sorted(own, key=lambda kernel: depth[kernel.root])
    return (order[max(end - WINDOW, 0) : end] for end in range(len(order), WINDOW // 2, -WINDOW // 2))
