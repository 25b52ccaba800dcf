"""`eqsat run`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from eqsat import api
from eqsat.check import generated_inputs, runnable_inputs
from eqsat.cli.inputs import ProgramFile, RuleFiles, read_arrays, read_program, read_rules
from eqsat.targets import BACKENDS, target_of
from eqsat.targets.models import ModelTarget
from lowering import files
from lowering.formats import onnx

_SIZE = 2  # of every symbol, so that the results are short enough to read


def run(
    file: ProgramFile,
    inputs: Annotated[
        Path | None,
        typer.Option(
            "--inputs",
            "-i",
            metavar="FILE.npz",
            help="Arrays named after the inputs. Default: seeded random values.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.npz", help="Save the results as output0, output1, ..."),
    ] = None,
    backend: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help=f"{', '.join(BACKENDS)}. Default: numpy, or for ONNX the default target."
        ),
    ] = None,
    function: Annotated[str | None, typer.Option(metavar="NAME", help="Default: main.")] = None,
    rules: RuleFiles = None,
) -> None:
    """Run a program and print its results."""
    read_rules(rules or ())
    program = read_program(file)
    if backend is None:
        backend = str(target_of(program).backend) if onnx.is_onnx(program) else "numpy"
    arrays: Mapping[str, Any]
    if inputs is not None:
        arrays = read_arrays(inputs)
    elif onnx.is_onnx(program) and isinstance(BACKENDS.get(backend), ModelTarget) and function is None:
        arrays = runnable_inputs(program)
    else:
        arrays = generated_inputs(program, function, size=_SIZE)
    results: dict[str, Any] = {
        f"output{i}": x for i, x in enumerate(api.compile(program, backend, function=function)(arrays))
    }
    if output is not None:
        with files.replacing(output) as stream:
            np.savez(stream, **results)
    for name, result in results.items():
        array = np.asarray(result)
        print(f"{name}: {array.dtype.name}{list(array.shape)}")
        if output is None:
            print(np.array2string(array, threshold=64))
