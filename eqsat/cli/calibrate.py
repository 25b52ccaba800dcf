"""`eqsat calibrate`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from eqsat.cli import display
from eqsat.measure import calibration
from eqsat.targets import BY_MODEL
from lowering import files
from lowering.errors import EqsatError


def calibrate(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.json", help="Where the profile goes.")
    ] = Path("eqsat-profile.json"),
    cost_model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Measure only for roofline, or only for onnxruntime.")
    ] = None,
    threads: Annotated[
        int, typer.Option(metavar="N", min=1, help="Run the native kernels on this many threads.")
    ] = 1,
) -> None:
    """Measure this machine into a profile, for --profile. Keep it otherwise idle meanwhile."""
    files.expect_writable(output)
    sections = _measurable() if cost_model is None else [cost_model]
    with display.progress() as progress:
        profile = calibration.calibrate(sections, threads=threads, progress=progress)
    files.write_text(output, profile.to_json())
    out = display.console()
    for name in sections:
        out.print(display.table([name, "measured"], list(_rates(profile.sections[name]))))
        out.print()
    out.print(f"wrote {output}")


def _measurable() -> list[str]:
    names = []
    for name, target in BY_MODEL.items():
        try:
            target.expect_installed()
            names.append(name)
        except EqsatError as error:
            display.console(stderr=True).print(f"warning: {name} is left out: {error}")
    return names


def _rates(section: Mapping[str, Any], prefix: str = "") -> Iterator[list[str]]:
    for name, value in section.items():
        if isinstance(value, Mapping):
            yield from _rates(value, f"{prefix}{name}: ")
        else:
            yield [prefix + name, f"{value:.3g}" if isinstance(value, float) else str(value)]
