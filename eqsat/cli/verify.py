"""`eqsat verify`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from eqsat import api
from eqsat.check import SECONDS, Verdict
from eqsat.cli import display
from eqsat.cli.flags import FLAGS, with_optimizer_flags
from eqsat.cli.inputs import RuleFiles, read_arrays, read_program, read_rules
from eqsat.keywords import VerifyKeywords, described
from lowering.errors import EqsatError


def _positive(seconds: float) -> float:
    if not seconds > 0:
        raise EqsatError(f"--check-time must be above 0, not {seconds:g}")
    return seconds


_KEYWORDS = described(VerifyKeywords)
CheckTime = Annotated[
    float, typer.Option(metavar="SECONDS", help="The time budget of the check.", callback=_positive)
]


@with_optimizer_flags(without=tuple(flag.keyword for flag in FLAGS if flag.keyword not in _KEYWORDS))
def verify(
    first: Annotated[Path, typer.Argument(metavar="A", help="The original: a .relay or .onnx file.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="The program that should equal it.")],
    inputs: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="Check on these inputs.")] = None,
    check_time: CheckTime = SECONDS,
    rules: RuleFiles = None,
    *,
    options: dict[str, Any],
) -> None:
    """Run two programs on the same inputs, and compare their results. With --exact, every bit must agree."""
    read_rules(rules or ())
    arrays = None if inputs is None else read_arrays(inputs)
    verdict = api.verify(
        read_program(first), read_program(second), inputs=arrays, check_time=check_time, **options
    )
    report_verdict(
        verdict, f"{first} and {second} agree", f"{second} differs from {first}", display.console()
    )


def report_verdict(verdict: Verdict, passed: str, failed: str, out: Console) -> None:
    """Ends the command if there is a difference."""
    errors = display.console(stderr=True)
    for warning in verdict.warnings:
        errors.print(f"warning: {warning}")
    (out if verdict.agree else errors).print(verdict.text(passed, failed))
    if not verdict.agree:
        raise typer.Exit(1)
