"""`eqsat prove`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from eqsat import api
from eqsat.cli.flags import FLAGS, with_optimizer_flags
from eqsat.cli.inputs import read_program
from lowering.errors import printable

_KEYWORDS = (
    "exact", "assume_finite", "input_ranges", "drop_barriers", "skip_rules", "rules", "mode", "functions", "max_nodes",
    "max_iterations", "time_limit",
)  # fmt: skip


@with_optimizer_flags(without=tuple(flag.keyword for flag in FLAGS if flag.keyword not in _KEYWORDS))
def prove(
    first: Annotated[Path, typer.Argument(metavar="A", help="A .relay or .onnx file.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="The program that should equal it.")],
    *,
    options: dict[str, Any],
) -> None:
    """Print the rewrites that lead from one program to the other. Exit status 1 means "not proved"."""
    proof = api.prove(read_program(first, options), read_program(second, options), **options)
    print("\n".join(map(printable, str(proof).split("\n"))))
    raise typer.Exit(0 if proof else 1)
