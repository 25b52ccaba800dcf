"""An equality-saturation optimizer for tensor programs."""

from eqsat import ops
from eqsat.api import compile, load, optimize, parse, run, save
from eqsat.cost.protocol import CostModel, Kernel
from eqsat.optimizer import Result
from eqsat.report import Report
from lowering.errors import EqsatError
from lowering.ir.expr import Expr, const, var
from lowering.ir.program import Program

__all__ = [
    "CostModel",
    "EqsatError",
    "Expr",
    "Kernel",
    "Program",
    "Report",
    "Result",
    "compile",
    "const",
    "load",
    "ops",
    "optimize",
    "parse",
    "run",
    "save",
    "var",
]
