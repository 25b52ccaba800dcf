"""An equality-saturation optimizer for tensor programs."""

from eqsat import forks as forks
from eqsat import ops
from eqsat.api import compare, compare_all, compile, load, optimize, parse, prove, run, saturate, save
from eqsat.check.rules import verify_rule
from eqsat.cost.protocol import CostModel, Kernel
from eqsat.relax import relax_pass
from eqsat.report.record import Report
from eqsat.report.result import Result
from eqsat.rules.language import require, rule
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
    "compare_all",
    "compile",
    "const",
    "load",
    "ops",
    "optimize",
    "parse",
    "prove",
    "relax_pass",
    "require",
    "rule",
    "run",
    "saturate",
    "save",
    "var",
    "verify_rule",
]
