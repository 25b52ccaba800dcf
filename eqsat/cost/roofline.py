"""Time, from a kernel's launch, traffic and arithmetic."""

from __future__ import annotations

from typing import NamedTuple

from eqsat.cost.machine import Machine
from eqsat.cost.protocol import CostModel, Kernel
from lowering.egraph.snapshot import Node, Value
from lowering.ir import dtypes
from lowering.ir.operator import Kind
from lowering.ir.types import TensorType

# A vector holds more narrow elements than wide ones. 16-bit floats are widened and rounded at every step.
_SIMPLE_STEPS = {dtype: dtypes.width(dtype) / 4 for dtype in dtypes.DTYPES} | {"float16": 2, "bfloat16": 2}


class _Rates(NamedTuple):
    """Nanoseconds for each element of a node's value, and the elements of each operand that it takes."""

    compute: float
    shuffle: float
    shares: tuple[tuple[Value, float], ...]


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

    def times(self, kernel: Kernel) -> tuple[float, float]:
        """Memory time and compute time. An inlined producer runs once for each element of its consumer."""
        known, moves, output = self._rates, self._moves, kernel.output
        runs: dict[Value, float] = {output: output.elements}
        compute = shuffle = 0.0
        for node in reversed(kernel.nodes):
            each, each_shuffle, shares = known.get(node) or known.setdefault(node, self._rates_of(node))
            count = runs[node.value]
            compute += each * count
            if each_shuffle:  # a kernel's permutations compose into one pattern of access
                shuffle = max(shuffle, each_shuffle * count)
            for operand, share in shares:
                if count * share >= runs.get(operand, 0):
                    runs[operand] = count * share
        return sum([moves[value] for value in kernel.inputs], moves[output] + shuffle), compute

    def _rates_of(self, node: Node) -> _Rates:
        machine, value, work = self.machine, node.value, dict(node.work)
        elements = max(value.elements, 1)
        # Access out of order waits for memory, so it costs less for narrow elements and in the cache.
        shuffle = work.pop("shuffle", 0) * machine.step_ns["shuffle"]
        shuffle *= self._moves[value] * machine.memory_bytes_per_ns / (4 * elements)
        if "simple" in work:
            work["simple"] *= _simple_steps(node)
        compute = sum([count * machine.step_ns[unit] for unit, count in work.items()])
        # A reduction reads all of its operand; a join reads each operand for its share of the result.
        proportional = node.kind is Kind.REDUCE or node.op.arity is None
        shares = tuple((x, x.elements / elements if proportional else 1.0) for x in node.operands)
        return _Rates(machine.operator_ns.get(node.name, compute), shuffle, shares)


def _simple_steps(node: Node) -> float:
    """By the widest type that the node computes in."""
    types = [value.type for value in (node.value, *node.operands[:1])]
    return max((_SIMPLE_STEPS[type.dtype] for type in types if isinstance(type, TensorType)), default=1)
