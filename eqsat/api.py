"""The functions of the public interface."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from eqsat.backends import numpy as reference
from eqsat.optimizer import Result, optimize_program
from eqsat.options import checked_options
from lowering import files
from lowering.errors import EqsatError
from lowering.formats.relay import read_relay, write_relay
from lowering.ir.dtypes import Array
from lowering.ir.program import Program, as_program


def parse(text: str) -> Program:
    """A program from Relay text."""
    if not isinstance(text, str):
        raise EqsatError(f"parse takes Relay text as a string, not {type(text).__name__}")
    return read_relay(text)


def load(path: str | os.PathLike[str]) -> Program:
    """A program from a file of Relay text."""
    return read_relay(files.read_text(Path(path)), str(path))


def save(program: Any, path: str | os.PathLike[str], *, fused: bool = False) -> None:
    """Replaces the file atomically. With `fused`, each kernel is written as a Primitive function."""
    files.write_text(Path(path), write_relay(as_program(program), fused=fused))


def optimize(program: Any, **options: Any) -> Result:
    """The cheapest equal program that the search finds, and a report. docs/api.md lists the options."""
    result = optimize_program(as_program(program), checked_options(options))
    for message in result.report.warnings:
        warnings.warn(message, stacklevel=2)
    return result


def run(program: Any, inputs: Mapping[str, Any] | None = None, *, function: str | None = None) -> list[Array]:
    """The results by the NumPy reference, tuples flattened."""
    return reference.run(as_program(program), {} if inputs is None else inputs, function)
