"""ONNX models. The ONNX libraries are imported on first use."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from lowering.errors import EqsatError
from lowering.formats.onnx.options import OnnxOptions
from lowering.formats.onnx.origin import Origin
from lowering.ir.program import Program

if TYPE_CHECKING:
    from onnx import ModelProto

    from lowering.formats.onnx.files import Written

__all__ = [
    "OnnxOptions",
    "file_sizes",
    "is_onnx",
    "node_counts",
    "read_onnx",
    "reread",
    "save_onnx",
    "source_file",
    "to_model",
    "unsized_inputs",
    "with_calls_again",
    "with_promises",
]

PROMISE_PREFIX = "eqsat."
_DEFAULTS = OnnxOptions()


def is_onnx(program: Program) -> bool:
    return isinstance(program.origin, Origin)


def read_onnx(source: Path | str | ModelProto, options: OnnxOptions = _DEFAULTS) -> Program:
    """Weights are read from the source when needed, so it must not change while the program is in use."""
    from lowering.formats.onnx.files import load_model
    from lowering.formats.onnx.model import read_model

    if isinstance(source, Path | str):
        return read_model(load_model(Path(source)), Path(source).absolute(), options)
    return read_model(source, None, options)


def reread(program: Program, options: OnnxOptions) -> Program:
    """The program as it is under other options."""
    from lowering.formats.onnx.model import read_model, typical_sizes

    origin = program.origin
    if not isinstance(origin, Origin):
        raise EqsatError("options for ONNX models were given, but the program was not read from one")
    if options == origin.options:
        return program
    library = origin.options.custom_op_library if origin.model.functions else options.custom_op_library
    unread = replace(origin.options, typical_shape=options.typical_shape, custom_op_library=library)
    if options == unread and options.outputs is None:
        sizes = typical_sizes(program.functions[0].inputs, options.typical_shape)
        return replace(program, origin=replace(origin, options=options, typical_sizes=sizes))
    if program.functions is origin.functions:
        return _promising(read_model(origin.model, origin.path, options), origin.metadata)
    return read_model(to_model(program), None, options)


def to_model(program: Program) -> ModelProto:
    """The model with all of its weights in memory."""
    from lowering.formats.onnx.writer import write_model

    return write_model(program).whole()


def save_onnx(program: Program, path: Path | str) -> None:
    """Weights go to `<path>.data` if the source had external data, or if one file cannot hold them."""
    from lowering.formats.onnx.files import save_model

    external = is_onnx(program) and program.origin.external
    save_model(_written(program), Path(path), external=external, source=source_file(program))


def source_file(program: Program) -> Path | None:
    return program.origin.path if isinstance(program.origin, Origin) else None


def unsized_inputs(program: Program, given: Collection[str] = ()) -> list[str]:
    """Those with a size that is not fixed, and that neither a typical shape nor a `given` input has."""
    shapes = {name: getattr(x.type, "shape", ()) for name, x in program.functions[0].inputs.items()}
    known = {dim for name in (*program.origin.options.typical_shape, *given) for dim in shapes.get(name, ())}
    return [
        name
        for name, shape in shapes.items()
        if any(not isinstance(d, int) and d not in known for d in shape)
    ]


def node_counts(program: Program) -> tuple[int, int]:
    """Of the model that the program was read from, and of the one that it is written as."""
    from lowering.formats.onnx.graphs import count_nodes

    return count_nodes(program.origin.model), count_nodes(_written(program).model)


def file_sizes(program: Program) -> tuple[int, int]:
    """Likewise, in bytes and with any external data."""
    return program.origin.file_bytes, _written(program).size


def with_calls_again(source: Program, result: Program) -> Program | None:
    """The source with its functions, if they were inlined and the result has no fewer nodes for it."""
    origin = source.origin
    if not (is_onnx(source) and origin.inlined_nodes > 0 and source.functions is origin.functions):
        return None
    before, after = node_counts(result)
    in_vain = after >= before + origin.inlined_nodes
    return reread(source, replace(origin.options, keep_functions=True)) if in_vain else None


def _written(program: Program) -> Written:
    """A result is counted and then saved, and is spelled out once for both."""
    from lowering.formats.onnx.writer import write_model

    last: list[tuple[object, Written]] = program.origin.last_written if is_onnx(program) else []
    if not last or last[0][0] is not program.functions:
        last[:] = [(program.functions, write_model(program))]
    return last[0][1]


def with_promises(program: Program, promises: Mapping[str, str]) -> Program:
    """The program with `eqsat.<name>` in its model's metadata for each promise."""
    named = {PROMISE_PREFIX + name.removeprefix(PROMISE_PREFIX): text for name, text in promises.items()}
    return _promising(program, named) if is_onnx(program) else program


def _promising(program: Program, metadata: Mapping[str, str]) -> Program:
    return replace(program, origin=replace(program.origin, metadata={**program.origin.metadata, **metadata}))
