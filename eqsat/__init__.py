"""An equality-saturation optimizer for tensor programs."""

from eqsat import forks as forks
from eqsat import ops
from eqsat.api import compile, load, optimize, parse, run, save
from eqsat.comparison import compare
from eqsat.cost.protocol import CostModel, Kernel
from eqsat.optimizer import Result
from eqsat.relax import relax_pass
from eqsat.report import Report
from eqsat.rules.language import require, rule
from eqsat.verify import verify_rule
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
    "compare",
    "compile",
    "const",
    "load",
    "ops",
    "optimize",
    "parse",
    "relax_pass",
    "require",
    "rule",
    "run",
    "save",
    "var",
    "verify_rule",
]
