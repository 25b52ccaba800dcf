"""ONNX programs loaded in their target's runtime, ready to be timed."""

from __future__ import annotations

from eqsat.targets.models import Loaded, Loader, load_written
from lowering.formats.onnx.writer import write_model
from lowering.ir.program import Program


def loaded(program: Program, load: Loader, threads: int | None) -> Loaded:
    """A model that is as it was read runs from its source, since reading already cleans it up a little."""
    origin = program.origin
    library = origin.options.custom_op_library
    if program.functions is origin.functions and not origin.options.outputs:
        folder = origin.path and origin.path.parent
        return load(origin.model.SerializeToString(), threads=threads, library=library, folder=folder)
    return load_written(load, write_model(program), threads, library)
