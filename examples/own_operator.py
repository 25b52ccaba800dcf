"""An operator, a rule and a cost model of one's own: an accelerator with an instruction for SwiGLU.

python own_operator.py
eqsat bench own_operator.py --rules own_operator.py --cost-model own_operator.py:Accelerator
"""

import numpy as np

import eqsat
from eqsat import Expr, ops


@eqsat.operator(work={"exp": 1, "simple": 3}, lower=lambda g, u: g * ops.sigmoid(g) * u)
def swiglu(gate: np.ndarray, up: np.ndarray) -> np.ndarray:
    """`up`, scaled by the SiLU of `gate`."""
    return np.asarray(gate / (1 + np.exp(-gate)) * up)


@eqsat.equation("multiply(multiply(gate, sigmoid(gate)), up)", exact=False)
def recognize_swiglu(gate: Expr, up: Expr) -> Expr:
    """The three operators of a SwiGLU are one instruction."""
    return swiglu(gate, up)


class Accelerator(eqsat.CostModel):
    """Cycles: 500 to launch a kernel, one for 64 bytes, and one for each instruction on 32 elements."""

    def cost(self, kernel: eqsat.Kernel) -> float:
        return 500 + kernel.traffic / 64 + sum(node.value.elements for node in kernel.nodes) / 32


gate, up = eqsat.var("gate", (128, 1024)), eqsat.var("up", (128, 1024))
program = gate * ops.sigmoid(gate) * up

if __name__ == "__main__":
    for verdict in (eqsat.verify_operator(swiglu), eqsat.verify_rule(recognize_swiglu)):
        print(verdict.name, verdict.failure or "is verified")
    print(eqsat.optimize(program, rules=[recognize_swiglu], cost_model=Accelerator, check=True).program)
    print(eqsat.compare(program, rules=[recognize_swiglu], cost_model=Accelerator))
