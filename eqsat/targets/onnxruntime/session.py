"""Running programs in ONNX Runtime, on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from eqsat.targets.inputs import bind_inputs
from lowering.errors import EqsatError
from lowering.formats.onnx import is_onnx
from lowering.formats.onnx.files import Written, save_model
from lowering.formats.onnx.runtime import Session
from lowering.formats.onnx.writer import write_model
from lowering.ir.dtypes import Array
from lowering.ir.program import Program
from lowering.scratch import scratch_folder

_LARGEST_INLINE = 1 << 26  # bytes of weights; ONNX Runtime maps external data where it would copy inline data


def compile_program(
    program: Program, function: str | None = None, *, threads: int | None = None
) -> Callable[[Mapping[str, Any]], list[Array]]:
    """A callable from named inputs to the outputs. An input that has an initializer may be left out."""
    if threads is not None and threads < 1:
        raise EqsatError(f"threads must be at least 1, not {threads}")
    entry = program.function(function)
    library = program.origin.options.custom_op_library if is_onnx(program) else None
    optional = set(program.origin.defaults) if is_onnx(program) else set()
    session = open_session(write_model(program, function), threads=threads, library=library)

    def run(inputs: Mapping[str, Any]) -> list[Array]:
        omitted = optional.difference(inputs) if isinstance(inputs, Mapping) else optional
        params = tuple(param for name, param in entry.inputs.items() if name not in omitted)
        values, _ = bind_inputs(replace(entry, params=params), inputs)
        return session.run({param.attrs["name"]: value for param, value in values.items()})

    return run


def open_session(
    written: Written, *, optimized: bool = True, threads: int | None = None, library: str | Path | None = None
) -> Session:
    with scratch_folder() as folder:
        path = folder / "model.onnx"
        save_model(written, path, external=sum(s.size for s in written.initializers) > _LARGEST_INLINE)
        return Session(path, optimized=optimized, threads=threads, library=library)
