"""An equality-saturation optimizer for tensor programs."""

import importlib.util
from typing import TYPE_CHECKING

from eqsat import forks as forks

if TYPE_CHECKING:
    from eqsat import ops
    from eqsat.api import (
        compare,
        compare_all,
        compile,
        load,
        optimize,
        parse,
        prove,
        run,
        saturate,
        save,
        verify,
    )
    from eqsat.check.rules import verify_rule
    from eqsat.check.rules.operators import verify_operator
    from eqsat.cost.protocol import CostModel, Kernel
    from eqsat.operators import operator
    from eqsat.relax import relax_pass
    from eqsat.report.record import Report
    from eqsat.report.result import Result
    from eqsat.rules.language import equation, fact, require, rule
    from lowering.egraph.terms import Term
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
    "Term",
    "compare",
    "compare_all",
    "compile",
    "const",
    "equation",
    "fact",
    "load",
    "operator",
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
    "verify",
    "verify_operator",
    "verify_rule",
]

# Where those names are, the quickest to import first.
_HOMES = (
    "lowering.errors", "lowering.ir.expr", "lowering.ir.program", "eqsat.cost.protocol", "eqsat.rules.language",
    "eqsat.report.record", "eqsat.operators", "eqsat.api", "eqsat.check.rules", "eqsat.check.rules.operators",
    "eqsat.relax",
)  # fmt: skip

if not TYPE_CHECKING:  # a checker would take any name for known

    def __getattr__(name: str) -> object:
        """A name is imported when it is first used, so that the command line starts at once."""
        if name.isidentifier() and not name.startswith("_") and importlib.util.find_spec(f"eqsat.{name}"):
            return importlib.import_module(f"eqsat.{name}")
        for home in map(importlib.import_module, _HOMES if name in __all__ else ()):
            if name in vars(home):
                return globals().setdefault(name, vars(home)[name])
        raise AttributeError(f"module 'eqsat' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
