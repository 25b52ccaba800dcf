"""`eqsat rules`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated

import typer

from eqsat.check.rules import verify_rule
from eqsat.check.rules.facts import operators_with_facts, verify_facts
from eqsat.check.rules.operators import verify_operator
from eqsat.check.rules.range_rules import operators_with_ranges, verify_range_rule
from eqsat.check.rules.verdict import EXHAUSTED, PROVED, SAMPLED, Verdict
from eqsat.cli import display
from eqsat.cli.inputs import RuleFiles, read_rules
from eqsat.rules import builtin_rules, current_name
from lowering.errors import EqsatError, suggestion
from lowering.ops.custom import DEFINED


def rules(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[RULE]...", help="Default: every rule.")
    ] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Check each rule, and print how.")] = False,
    seed: Annotated[int, typer.Option(metavar="N", help="For the instances that --verify generates.")] = 0,
    files: RuleFiles = None,
) -> None:
    """List the rewrite rules, or check them. With --rules, only the file's rules and operators."""
    known = {rule.name: rule for rule in read_rules(files)} if files else builtin_rules()
    names = list(map(current_name, names or ()))
    for name in names:
        if name not in known:
            raise EqsatError(f"unknown rule {name!r}{suggestion(name, known)}")
    if not (known or DEFINED):
        raise EqsatError("the files define no rule and no operator")
    selected = [known[name] for name in names or known]
    if not verify:
        rows = [[r.name, r.topic, "exact" if r.exact else "rounding", r.reason] for r in selected]
        display.console().print(display.table(["rule", "topic", "kind", "reason"], rows, numeric=False))
        return
    passed = _report("rules", (verify_rule(rule, seed=seed) for rule in selected))
    if files and not names:
        passed &= _report("operators", (verify_operator(op, seed=seed) for op in DEFINED.values()))
    elif not names:
        passed &= _report("range rules", (verify_range_rule(op, seed) for op in operators_with_ranges()))
        passed &= _report("operators' facts", (verify_facts(op, seed) for op in operators_with_facts()))
    if not passed:
        raise typer.Exit(1)


def _report(what: str, verdicts: Iterable[Verdict]) -> bool:
    seen = []
    for verdict in verdicts:
        seen.append(verdict)
        counts = {**verdict.instances, "undecided by Z3": verdict.undecided, "not proved": verdict.left_out}
        how = ", ".join(f"{count:,} {method}" for method, count in counts.items() if count)
        print(f"{'ok  ' if verdict.passed else 'FAIL'} {verdict.name}: {verdict.failure or how}", flush=True)
    failed = sum(not verdict.passed for verdict in seen)
    totals = (
        f"{sum(v.instances.get(method, 0) for v in seen):,} {method} (in {count} {what})"
        for method in (PROVED, EXHAUSTED, SAMPLED)
        if (count := sum(method in v.instances for v in seen))
    )
    print(f"{len(seen)} {what}, {failed} failed; instances: {', '.join(totals) or 'none'}")
    if left_out := [verdict.name for verdict in seen if verdict.left_out]:
        print(f"Z3 is not installed (the extra `verify`), so proofs were left out for: {', '.join(left_out)}")
    return not failed
