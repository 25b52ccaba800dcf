"""Time, from a kernel's launch, traffic and arithmetic."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from eqsat.cost.profile import Profile
from eqsat.cost.protocol import CostModel, Kernel
from lowering.egraph.snapshot import Value
from lowering.ir.operator import Kind

# Nanoseconds for one step of each unit of work on one AVX2 core.
_STEP_NS = {
    "simple": 0.04,
    "divide": 0.2,
    "exp": 2.5,
    "tanh": 5.8,
    "shuffle": 1.0,
    "accumulate": 0.1,
    "multiply_add": 0.04,
}


@dataclass(frozen=True)
class Machine:
    """The defaults are fixed, so that results are the same everywhere."""

    launch_ns: float = 200.0
    memory_bytes_per_ns: float = 13.0
    cache_bytes_per_ns: float = 60.0
    cache_bytes: int = 1 << 20
    # The share of the shorter of memory time and compute time that the longer does not hide.
    exposed: float = 0.15
    step_ns: Mapping[str, float] = field(default_factory=_STEP_NS.copy)

    @classmethod
    def of(cls, profile: Profile) -> Machine:
        return cls(**(profile.section("roofline") or {}))


def kernel_steps(kernel: Kernel) -> dict[str, float]:
    """The steps of each unit of work. An inlined producer runs once for each element of its consumer."""
    steps: dict[str, float] = defaultdict(float)
    runs: dict[Value, float] = {kernel.output: kernel.output.elements}
    for node in reversed(kernel.nodes):
        count = runs[node.value]
        for unit, each in node.work.items():
            steps[unit] += each * count
        # A reduction reads each element of its operand; a join reads each operand for its share of the result.
        proportional = node.kind is Kind.REDUCE or node.op.arity is None
        for operand in node.operands:
            share = count * operand.elements / max(node.value.elements, 1) if proportional else count
            if share >= runs.get(operand, 0):
                runs[operand] = share
    return steps


class Roofline(CostModel):
    """Nanoseconds: the launch, plus about the larger of memory time and compute time."""

    name = "roofline"

    def __init__(self, machine: Machine | None = None) -> None:
        self.machine = machine or Machine()

    def cost(self, kernel: Kernel) -> float:
        if kernel.only_reshapes:
            return 0.0
        machine, traffic = self.machine, kernel.traffic
        cached = min(traffic, machine.cache_bytes)
        memory = cached / machine.cache_bytes_per_ns + (traffic - cached) / machine.memory_bytes_per_ns
        compute = sum([count * machine.step_ns[unit] for unit, count in kernel_steps(kernel).items()])
        return machine.launch_ns + max(memory, compute) + machine.exposed * min(memory, compute)
