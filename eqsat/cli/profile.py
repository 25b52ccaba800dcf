"""`eqsat profile`."""

from __future__ import annotations

import math
import statistics
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.table import Table

from eqsat import api
from eqsat.check import runnable_inputs
from eqsat.cli import display
from eqsat.cli.flags import FLAGS, with_optimizer_flags
from eqsat.cli.inputs import read_arrays, read_program
from eqsat.measure.latency import Latencies, latencies
from eqsat.report.wording import guessed_sizes, setting_of
from eqsat.targets import target_of
from eqsat.targets.models import ModelTarget
from lowering.errors import EqsatError, printable
from lowering.formats import onnx
from lowering.ir.program import Program
from lowering.units import in_full, in_time

_KEYWORDS = ("target", "typical_shape", "input_ranges", "custom_op_library")


@with_optimizer_flags(without=tuple(flag.keyword for flag in FLAGS if flag.keyword not in _KEYWORDS))
def profile(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX model.")],
    other: Annotated[Path | None, typer.Argument(metavar="[OTHER]", help="One to put beside it.")] = None,
    inputs: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="Run on these inputs.")] = None,
    threads: Annotated[int, typer.Option(metavar="N", min=1, help="The threads to run on.")] = 1,
    seconds: Annotated[
        float, typer.Option("--seconds", metavar="SECONDS", min=0, help="How long to time for.")
    ] = 3,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="The rows of each table.")] = 8,
    *,
    options: dict[str, Any],
) -> None:
    """Measure a model's latency and where it goes, or that of two models side by side."""
    paths = {printable(str(model)): model}
    if other is not None:
        paths[printable(str(other)) + " (again)" * (other == model)] = other
    with display.progress() as progress:
        models = {name: _read(path, options) for name, path in paths.items()}
        first, checked = next(iter(models.values())), api.checked(options)
        target = target_of(first, checked.target)
        target.expect_timeable()
        assert isinstance(target, ModelTarget)
        given = {} if inputs is None else read_arrays(inputs)
        feed = runnable_inputs(first, None, checked.input_ranges, given)
        found = latencies(models, feed, target, threads, seconds, progress)
    out = display.console()
    out.print(
        _headline(
            found, f"in {target.runtime} {setting_of(threads, {k: np.shape(v) for k, v in feed.items()})}"
        )
    )
    for table in (_latencies(found), _operators(found, top), *(_nodes(found, name, top) for name in models)):
        out.print()
        out.print(table)
    if guessed := onnx.unsized_inputs(first, given):
        out.print(guessed_sizes(guessed))


def _read(path: Path, options: dict[str, Any]) -> Program:
    program = read_program(path, options)
    if not onnx.is_onnx(program):
        raise EqsatError(f"{path} is no ONNX model; `eqsat compare --measure` times other programs")
    return program


def _headline(found: Latencies, setting: str) -> str:
    first, *others = found.times.timings
    if not others:
        return f"{first} takes {in_time(found.times.timings[first].median)} {setting}."
    ratio = found.times.speedup(others[0], first)
    is_clear = found.times.is_faster(others[0], first) or found.times.is_faster(first, others[0])
    interval = f"{ratio.low:.2f} to {ratio.high:.2f}{'' if is_clear else ', which is within noise'}"
    return (
        f"{others[0]} runs {ratio.value:.2f}x as fast as {first} {setting}.\nThe 95% interval is {interval}."
    )


def _latencies(found: Latencies) -> Table:
    rows = []
    for name, timing in found.times.timings.items():
        low, _, high = statistics.quantiles(timing.samples, method="inclusive")
        counts = map(in_full, (len(timing.samples), len(found.nodes[name])))
        rows.append([name, in_time(timing.median), f"{in_time(low)} to {in_time(high)}", *counts])
    return display.table(["model", "median", "middle half", "samples", "kernels"], rows)


def _share(ns: float, found: Latencies, model: str) -> str:
    return f"{ns / (math.fsum(node.ns for node in found.nodes[model]) or 1):.0%}"


def _operators(found: Latencies, top: int) -> Table:
    columns = {model: found.by_operator(model) for model in found.nodes}
    names = {name for times, _ in columns.values() for name in times}
    ordered = sorted(
        names, key=lambda name: (-max(times.get(name, 0) for times, _ in columns.values()), name)
    )
    groups = {printable(name): [name] for name in ordered[:top]}
    if rest := ordered[top:]:
        groups[printable(rest[0]) if len(rest) == 1 else f"{len(rest)} others"] = rest
    rows = []
    for title, group in groups.items():
        rows.append([title])
        for model, (times, counts) in columns.items():
            ns, count = sum(times.get(name, 0) for name in group), sum(counts[name] for name in group)
            rows[-1] += [in_time(ns), _share(ns, found, model), in_full(count)] if count else [""] * 3
    return display.table(
        ["operator", *(title for model in columns for title in (model, "share", "kernels"))], rows
    )


def _nodes(found: Latencies, model: str, top: int) -> Table:
    rows = [
        [printable(node.name), printable(node.operator), in_time(node.ns), _share(node.ns, found, model)]
        for node in found.nodes[model][:top]
    ]
    return display.table([f"costliest nodes of {model}", "operator", "time", "share"], rows)
