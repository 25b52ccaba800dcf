"""Candidate kernels, and plans made of them."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from eqsat.cost.protocol import MAX_OPERATORS, CostModel, Kernel
from eqsat.extract.components import components
from lowering.egraph.snapshot import Node, Value
from lowering.errors import EqsatError
from lowering.ir.operator import Kind

TOLERANCE = 1e-9  # relative; sums of the same costs in another order differ by less


@dataclass(eq=False, slots=True)
class Candidate:
    """A kernel that stores `root`. A node that only names a stored value is a candidate too, at no cost."""

    root: Value
    body: dict[Value, Node]  # operands first
    inputs: tuple[Value, ...]
    state: Hashable | None  # None: nothing can extend it
    cost: float
    tie: int  # decides between equal costs

    @property
    def kernel(self) -> Kernel:
        return Kernel(list(self.body.values()), self.inputs)

    @property
    def rough_tie(self) -> float:
        """The operators, and a little for being a kernel: a tie-breaker that can be shared out."""
        return self.tie // OPERATOR_TIE + 2**-10

    @property
    def is_kernel(self) -> bool:
        return self.body[self.root].kind is not Kind.FREE


Plan: TypeAlias = dict[Value, Candidate]  # the kernel for each value that is stored and is no source
OPERATOR_TIE = 1 << 160
_KERNEL_TIE = 1 << 32


def tie_of(node: Node) -> int:
    """Fewer operators; then narrower intermediates; then fewer kernels (see `total`); then what the input has."""
    return 0 if node.kind is Kind.FREE else OPERATOR_TIE + (node.value.bytes << 64) + (not node.is_input)


def price(model: CostModel, body: Mapping[Value, Node], inputs: Sequence[Value]) -> float:
    cost = model.cost(Kernel(list(body.values()), inputs))
    return cost + sum([value.surcharge for value in inputs])


def candidate_of(nodes: Sequence[Node], model: CostModel) -> Candidate | None:
    """The kernel of these nodes, operands first, if the model lets them share one."""
    body = {node.value: node for node in nodes}
    root, inputs = (
        nodes[-1].value,
        tuple(dict.fromkeys(x for n in nodes for x in n.operands if x not in body)),
    )
    if any(node.kind is Kind.FREE for node in nodes):
        return Candidate(root, body, inputs, None, 0.0, 0) if len(nodes) == 1 else None
    if len(body) != len(nodes) or len(nodes) > MAX_OPERATORS:
        return None
    states: dict[Value, Hashable] = {}
    for node in nodes:
        if any(x in body and x not in states for x in node.operands):
            return None
        if (state := model.fuse(node, [states.get(x) for x in node.operands])) is None:
            return None
        states[node.value] = state
    return Candidate(root, body, inputs, states[root], price(model, body, inputs), sum(map(tie_of, nodes)))


def single(node: Node, model: CostModel) -> Candidate:
    body, inputs = {node.value: node}, tuple(dict.fromkeys(node.operands))
    if node.kind is Kind.FREE:
        return Candidate(node.value, body, inputs, None, 0.0, 0)
    if (state := model.fuse(node, [None] * len(node.operands))) is None:
        raise EqsatError(f"the cost model {model.name} does not let {node.name} run alone")
    return Candidate(node.value, body, inputs, state, price(model, body, inputs), tie_of(node))


def in_order(choice: Mapping[Value, Candidate], root: Value) -> list[Candidate]:
    """The chosen kernels that the root needs, each after those whose results it reads."""
    order = components([root], lambda value: choice[value].inputs if value in choice else ())
    assert all(len(component) == 1 for component in order), "a plan has no cycle"
    return [choice[value] for (value,) in order if value in choice]


def first_ready(ranked: Sequence[Candidate], is_given: Callable[[Value], bool]) -> Plan:
    """Again and again the first kernel that reads only what is given or chosen, so that there is no cycle."""
    choice: Plan = {}
    readers: defaultdict[Value, list[int]] = defaultdict(list)
    lacking = [0] * len(ranked)
    for i, kernel in enumerate(ranked):
        for value in itertools.filterfalse(is_given, kernel.inputs):
            readers[value].append(i)
            lacking[i] += 1
    ready = [i for i, count in enumerate(lacking) if not count]
    while ready:
        if (kernel := ranked[heapq.heappop(ready)]).root not in choice:
            choice[kernel.root] = kernel
            for i in readers[kernel.root]:
                lacking[i] -= 1
                if not lacking[i]:
                    heapq.heappush(ready, i)
    return choice


def total(kernels: Iterable[Candidate]) -> tuple[float, int]:
    kernels = list(kernels)
    return math.fsum([kernel.cost for kernel in kernels]), sum(
        [kernel.tie + _KERNEL_TIE for kernel in kernels]
    )


def improves(new: tuple[float, int], old: tuple[float, int]) -> bool:
    """Whether a cost and its tie-breaker are better than another pair."""
    return new[1] < old[1] if math.isclose(new[0], old[0], rel_tol=TOLERANCE) else new[0] < old[0]
