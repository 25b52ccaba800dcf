"""`eqsat rules`."""

from __future__ import annotations

from eqsat.cli import display
from eqsat.rules import builtin_rules


def rules() -> None:
    """List the rewrite rules."""
    rows = [[r.name, r.topic, "exact" if r.exact else "rounding", r.reason] for r in builtin_rules().values()]
    display.console().print(display.table(["rule", "topic", "kind", "reason"], rows, numeric=False))
