"""`eqsat verify`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from eqsat import api
from eqsat.check import SECONDS, Verdict, compare_programs
from eqsat.cli import display
from eqsat.cli.flags import FLAGS, with_optimizer_flags
from eqsat.cli.inputs import read_arrays, read_program
from lowering.errors import EqsatError
from lowering.formats import onnx


def _positive(seconds: float) -> float:
    if not seconds > 0:
        raise EqsatError(f"--check-time must be above 0, not {seconds:g}")
    return seconds


_GENERAL = ("exact", "assume_finite", "input_ranges")
_KEYWORDS = (*_GENERAL, "target", "typical_shape", "outputs", "independent_dims", "custom_op_library")
CheckTime = Annotated[
    float, typer.Option(metavar="SECONDS", help="The time budget of the check.", callback=_positive)
]


@with_optimizer_flags(without=tuple(flag.keyword for flag in FLAGS if flag.keyword not in _KEYWORDS))
def verify(
    first: Annotated[Path, typer.Argument(metavar="A", help="The original: a .relay or .onnx file.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="The program that should equal it.")],
    inputs: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="Check on these inputs.")] = None,
    check_time: CheckTime = SECONDS,
    *,
    options: dict[str, Any],
) -> None:
    """Run two programs on the same inputs, and compare their results. With --exact, every bit must agree."""
    arrays = None if inputs is None else read_arrays(inputs)
    programs = [read_program(first), read_program(second)]
    any_onnx = any(map(onnx.is_onnx, programs))
    general = {name: value for name, value in options.items() if name in _GENERAL}
    (a, checked), (b, _) = (
        api.prepared(p, options if onnx.is_onnx(p) == any_onnx else general) for p in programs
    )
    verdict = compare_programs(
        a,
        b,
        inputs=arrays,
        input_ranges=checked.input_ranges,
        exact=checked.exact,
        assume_finite=checked.assume_finite,
        seconds=check_time,
        target=options.get("target"),
    )
    report_verdict(
        verdict, f"{first} and {second} agree", f"{second} differs from {first}", display.console()
    )


def report_verdict(verdict: Verdict, passed: str, failed: str, out: Console) -> None:
    """Ends the command if there is a difference."""
    errors = display.console(stderr=True)
    for warning in verdict.warnings:
        errors.print(f"warning: {warning}")
    account = [f"  {line}" for line in verdict.account()]
    if verdict.differences:
        errors.print("\n".join([failed, *verdict.differences, *account]))
        raise typer.Exit(1)
    out.print("\n".join([passed, *account]))
