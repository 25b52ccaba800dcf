"""Time, from a kernel's launch, traffic and arithmetic."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from eqsat.cost.machine import Machine
from eqsat.cost.protocol import CostModel, Kernel
from lowering import ops
from lowering.egraph.snapshot import Node, Snapshot, Value
from lowering.ir import dtypes
from lowering.ir.dims import fixed
from lowering.ir.operator import Kind
from lowering.ir.types import TensorType

# A vector holds more narrow elements than wide ones. 16-bit floats are widened and rounded at every step.
_SIMPLE_STEPS = {dtype: dtypes.width(dtype) / 4 for dtype in dtypes.DTYPES} | {"float16": 2, "bfloat16": 2}
_ERROR = 0.35  # at the median, for tensors in the cache
_SHORT_AXIS = 16  # the processor prefetches about this many streams at once


class _Rates(NamedTuple):
    compute: float  # nanoseconds for each element of a node's value
    passes: float  # access out of order is worth this many more passes over the value
    shares: tuple[tuple[Value, float], ...]  # the elements of each operand that one element takes
    most_runs: float


class _Moves(dict[Value, float]):
    """The time that reading or writing each value takes."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def __missing__(self, value: Value) -> float:
        return self.setdefault(value, value.bytes * self.machine.ns_per_byte(value.bytes))


class Roofline(CostModel):
    """Nanoseconds: the launch, plus about the larger of memory time and compute time."""

    name = "roofline"

    def __init__(self, machine: Machine | None = None) -> None:
        self.machine = machine or Machine()
        # Extraction prices each node and each value in many kernels.
        self._rates: dict[Node, _Rates] = {}
        self._moves = _Moves(self.machine)

    def cost(self, kernel: Kernel) -> float:
        if kernel.only_reshapes:
            return 0.0
        memory, compute = self.times(kernel)
        longer, shorter = (memory, compute) if memory > compute else (compute, memory)
        return self.machine.launch_ns + longer + self.machine.exposed * shorter

    def for_search(self, snapshot: Snapshot) -> CostModel:
        norms = {node for node in snapshot.node_of.values() if node.op is ops.layer_norm}
        return _Favouring(self, norms) if norms else self

    def times(self, kernel: Kernel) -> tuple[float, float]:
        """Memory time and compute time. An inlined producer runs once for each element of its consumer."""
        known, moves, output = self._rates, self._moves, kernel.output
        runs: dict[Value, float] = {output: output.elements}
        reading = sum([moves[value] for value in kernel.inputs])
        compute = shuffling = 0.0
        for node in reversed(kernel.nodes):
            each, passes, shares, most = known.get(node) or known.setdefault(node, self._rates_of(node))
            if (count := runs[node.value]) > most:
                count = most
            compute += each * count
            if passes:
                # A kernel's permutations compose into one pattern of access, to the values that it reads.
                shuffling = max(shuffling, passes * min(moves[node.value], reading))
            for operand, share in shares:
                if count * share >= runs.get(operand, 0):
                    runs[operand] = count * share
        return reading + shuffling + moves[output], compute

    def _rates_of(self, node: Node) -> _Rates:
        machine, elements, work = self.machine, max(node.value.elements, 1), dict(node.work)
        types = [x.type for x in (node.value, *node.operands[:1]) if isinstance(x.type, TensorType)]
        passes = work.pop("shuffle", 0)
        if _gathers_elements(node):
            work["gather"] = 1
        if passes:
            passes *= machine.short_shuffle_passes if any(map(_ends_short, types)) else machine.shuffle_passes
        if "simple" in work:
            work["simple"] *= max((_SIMPLE_STEPS[type.dtype] for type in types), default=1)
        compute = sum([count * machine.step_ns[unit] for unit, count in work.items()])
        # A reduction reads all of its operand; a join reads each operand for its share of the result.
        reduces = node.kind is Kind.REDUCE
        proportional = reduces or node.op.arity is None
        shares = tuple((x, x.elements / elements if proportional else 1.0) for x in node.operands)
        compute = machine.operator_ns.get(node.name, compute)
        return _Rates(compute, passes, shares, elements if reduces else math.inf)


class _Favouring(CostModel):
    """The input's whole norms give way to their parts only for a gain beyond the model's error."""

    def __init__(self, model: Roofline, norms: Collection[Node]) -> None:
        self._model, self._norms = model, norms

    def cost(self, kernel: Kernel) -> float:
        return self._model.cost(kernel) / (1 + _ERROR * (kernel.nodes[-1] in self._norms))

    def fuse(self, node: Node, operands: Sequence[Hashable | None]) -> Hashable | None:
        return self._model.fuse(node, operands)


def _gathers_elements(node: Node) -> bool:
    """Whether each element of the result has an index of its own, so that vectors are filled lane by lane."""
    return node.op is ops.take and node.value.elements == node.operands[1].elements


def _ends_short(type: TensorType) -> bool:
    """Whether the innermost axis is so short that a stride along it is as good as a few streams."""
    return next((fixed(dim) for dim in reversed(type.shape) if dim != 1), 1) <= _SHORT_AXIS
