"""What a cost model is: which operators may share a kernel, and what a kernel costs."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from lowering.deadline import Deadline
from lowering.egraph.snapshot import Node, Snapshot, Value, Viewpoint, snapshot_of_function
from lowering.ir.operator import Kind, Trait
from lowering.ir.program import Function

MAX_OPERATORS = 256
_OPEN, _CLOSED = "open", "closed"


@dataclass(slots=True)
class Kernel:
    """Operators that run as one. Only the inputs are read from memory, and only the last result written."""

    nodes: Sequence[Node]  # operands first
    inputs: Sequence[Value]

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> Kernel:
        inside = {node.value for node in nodes}
        return cls(nodes, list(dict.fromkeys(x for node in nodes for x in node.operands if x not in inside)))

    def __str__(self) -> str:
        reads = ", ".join(str(value.type) for value in self.inputs)
        return f"{'+'.join(node.name for node in self.nodes)}({reads}) -> {self.output.type}"

    @property
    def output(self) -> Value:
        return self.nodes[-1].value

    @property
    def only_reshapes(self) -> bool:
        """Such a kernel is a view of its operand."""
        if Trait.RESHAPES not in self.nodes[-1].op.traits:  # as with most, which this tells quickly
            return False
        return all(Trait.RESHAPES in node.op.traits and len(node.operands) == 1 for node in self.nodes)

    @property
    def traffic(self) -> int:
        """The bytes that cross the kernel's boundary."""
        return 0 if self.only_reshapes else sum([value.bytes for value in self.inputs], self.output.bytes)


def kernels_of(function: Function, view: Viewpoint) -> list[Kernel]:
    """A function's plan as cost models see it. An operator that is in no kernel stands alone."""
    node_of = snapshot_of_function(function, view).node_of
    operators = set(function.operators)
    return [Kernel.of([node_of[node] for node in step]) for step in function.steps if step[-1] in operators]


class CostModel:
    """Subclasses give `cost`. Unless they also give `fuse`, kernels follow TVM's fusion kinds."""

    name = "custom"  # a subclass that gives none goes by its own
    # False: each operator is priced alone, and the choice is grouped afterwards, without recomputation.
    knows_fusion = True
    knows_threads = False  # whether it was told on how many the program will run

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    def cost(self, kernel: Kernel) -> float:
        """At least 0. `math.inf` means that the kernel cannot run as it is, though a larger one may."""
        raise NotImplementedError

    def select(self, snapshot: Snapshot) -> Mapping[Value, Node] | None:
        """For a model whose price is no sum over kernels: its best node for each value, without a cycle."""
        return None

    def for_search(self, snapshot: Snapshot) -> CostModel:
        """The prices by which to choose, which may add a margin for the model's own error."""
        return self

    def total(self, kernels: Sequence[Kernel]) -> float:
        """The price of a whole program. A model that gives `select` says here what that minimises."""
        if not self.knows_fusion:
            kernels = [Kernel.of([node]) for kernel in kernels for node in kernel.nodes]
        return math.fsum(map(self.cost, kernels))

    def fuse(self, node: Node, operands: Sequence[Hashable | None]) -> Hashable | None:
        """The state of a kernel that ends in this node, or None if there is no such kernel.

        `operands` has the state of each operand that is computed in the kernel, and None for each that is
        read from memory. A node alone must have a state. Extraction keeps the best kernel of each state, so a
        state should hold just what decides how its kernel can grow.
        """
        inlined = [state for state in operands if state is not None]
        kind = node.kind
        if kind is Kind.OPAQUE or kind is Kind.ANCHOR:
            return None if inlined else _CLOSED if kind is Kind.OPAQUE else node
        anchors = {state for state in inlined if state is not _OPEN}
        if not anchors:
            return _CLOSED if kind is Kind.REDUCE else _OPEN
        anchor = anchors.pop()  # the state of an epilogue is its anchor
        if anchors or not isinstance(anchor, Node) or kind is Kind.REDUCE or kind is Kind.INJECTIVE:
            return None
        same_shape = getattr(anchor.expr.type, "shape", None) == getattr(node.expr.type, "shape", ())
        return anchor if same_shape else None


# Runs the extractor with a model and some kernels to try, and gives the chosen nodes, operands first.
Extractor: TypeAlias = Callable[[Snapshot, CostModel, Sequence[Sequence[Node]]], Iterable[Node]]


class Runtime(CostModel):
    """The cost model of a runtime that makes its own kernels and layouts of whatever program it is given."""

    def fuse(self, node: Node, operands: Sequence[Hashable | None]) -> Hashable | None:
        return None if any(state is not None for state in operands) else _CLOSED

    def groups(self, snapshot: Snapshot) -> Iterable[Sequence[Node]]:
        """The kernels of a fixed program, each after those whose results it reads."""
        raise NotImplementedError

    def search(self, snapshot: Snapshot, extractor: Extractor, deadline: Deadline) -> Mapping[Value, Node]:
        """The best node for each value of an e-graph."""
        raise NotImplementedError

    def warier(self, before: Sequence[Kernel], after: Sequence[Kernel]) -> Runtime | None:
        """A model with which to search again, if the result would be slower anywhere that it may run."""
        return None
