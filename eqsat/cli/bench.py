"""`eqsat bench`."""

from __future__ import annotations

import shlex
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from eqsat import api
from eqsat.bench.peers import PEERS, installed_peers
from eqsat.bench.plans import Bench
from eqsat.bench.record import Recorder
from eqsat.bench.suites import SIZES, SUITES
from eqsat.bench.workloads import workloads
from eqsat.cli.flags import names_in, with_optimizer_flags
from eqsat.cost.machine import Machine
from eqsat.cost.profile import read_profile
from eqsat.measure.timing import measure
from eqsat.targets import expect_cost_model
from lowering.errors import EqsatError, suggestion


@with_optimizer_flags(without=("why", "measure", "mode", "functions", "outputs"))
def bench(
    suites: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SUITE|PATH]...",
            help=f"ONNX, Relay or Python files, folders of them, or built-in suites. Default: {', '.join(SUITES)}.",
        ),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="For Markdown, CSV, JSON and charts.")
    ] = Path("bench-results"),
    cost_models: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,...", help="The models to time beside the default. Default: the built-in ones."
        ),
    ] = None,
    cost_model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Add this one, such as file.py:Class; repeatable."),
    ] = None,
    peers: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME,...", help=f"ONNX: {', '.join(PEERS)} or none. Default: those installed."),
    ] = None,
    size: Annotated[
        str | None,
        typer.Option("--size", metavar="SIZE", help=f"Of the built-in suites: {' or '.join(SIZES)}."),
    ] = None,
    match: Annotated[str, typer.Option(metavar="TEXT", help="Only programs with this in their name.")] = "",
    threads: Annotated[int, typer.Option(metavar="N", min=1, help="Time on this many threads.")] = 1,
    seconds: Annotated[float, typer.Option(min=0, help="For timing each of a program's five builds.")] = 1.0,
    rounds: Annotated[int, typer.Option(metavar="N", min=1, help="The fewest for each build.")] = 5,
    *,
    options: dict[str, Any],
) -> None:
    """Check and time each cost model's plans against the input and other optimizers."""
    models, more = cost_models and names_in(cost_models), cost_model or []
    api.checked(options)
    if size not in (None, *SIZES):
        raise EqsatError(f"unknown size {size!r}{suggestion(size, SIZES)}")
    for name in (*(models or ()), *more):
        expect_cost_model(name)
    found = workloads(suites or SUITES, SUITES, partial(api.load_for, keywords=options))
    chosen = [each for each in found if match in each.name and each.size in (size or each.size, "file")]
    if not chosen:
        raise EqsatError(f"no program has {match!r} in its name")
    profile = read_profile(options.get("profile"))
    machine = Machine.of(profile) if "roofline" in profile.sections else None
    timer = partial(measure, seconds=seconds, min_rounds=rounds)
    setting = Bench(machine, timer, threads, models, more, _peers(peers), options)
    recorder = Recorder(
        shlex.join(["eqsat", *sys.argv[1:]]), setting, output, partial(print, file=sys.stderr)
    )
    recorder.measure(chosen)
    print(recorder.write(), end="")
    raise typer.Exit(recorder.status)


def _peers(given: list[str] | None) -> list[str]:
    names = installed_peers() if given is None else [name for name in names_in(given) if name != "none"]
    for name in names:
        if name not in PEERS:
            raise EqsatError(f"unknown peer {name!r}{suggestion(name, PEERS)}")
        if name not in installed_peers():
            raise EqsatError(f"{name} is not installed; install it with: pip install {name}")
    return names
