"""`eqsat verify`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from eqsat import api
from eqsat.check import check_programs
from eqsat.cli import display
from eqsat.cli.flags import FLAGS, with_optimizer_flags
from eqsat.cli.inputs import read_arrays, read_program
from lowering.formats import onnx

_KEYWORDS = ("exact", "input_ranges", "typical_shape", "outputs", "custom_op_library")


@with_optimizer_flags(without=tuple(flag.keyword for flag in FLAGS if flag.keyword not in _KEYWORDS))
def verify(
    first: Annotated[Path, typer.Argument(metavar="A", help="The original: a .relay or .onnx file.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="The program that should equal it.")],
    inputs: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="Check on these inputs.")] = None,
    *,
    options: dict[str, Any],
) -> None:
    """Run two programs on the same inputs, and compare their results. With --exact, every bit must agree."""
    arrays = None if inputs is None else read_arrays(inputs)
    programs = [read_program(first), read_program(second)]
    any_onnx = any(map(onnx.is_onnx, programs))
    general = {name: value for name, value in options.items() if name in ("exact", "input_ranges")}
    (a, checked), (b, _) = (
        api.prepared(p, options if onnx.is_onnx(p) == any_onnx else general) for p in programs
    )
    tried: list[str] = []
    if any_onnx:
        from eqsat.onnx_check import verify_models  # imports ONNX Runtime

        verdict = verify_models(a, b, inputs=arrays, input_ranges=checked.input_ranges, exact=checked.exact)
        found, tried = verdict.differences, verdict.tried
    else:
        found = check_programs(a, b, inputs=arrays, input_ranges=checked.input_ranges, exact=checked.exact)
    if found:
        display.console(stderr=True).print("\n".join([f"{second} differs from {first}", *found]))
        raise typer.Exit(1)
    lines = [f"{first} and {second} agree", *(f"  on {shapes}" for shapes in dict.fromkeys(tried))]
    display.console(stderr=False).print("\n".join(lines))
