"""The native back end: each kernel of a plan becomes one vectorised, threaded function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from eqsat.targets.inputs import bind_inputs, flattened
from eqsat.targets.native.executable import Executable
from eqsat.targets.native.operators import translation
from eqsat.targets.native.plan import make_plan
from lowering import ops
from lowering.errors import EqsatError
from lowering.formats.relax.library import available_cores, import_tvm
from lowering.ir import dims
from lowering.ir.dtypes import Array, dtype_name
from lowering.ir.program import Function, Program
from lowering.ir.types import TensorType, TupleType, Type, leaves
from lowering.ops.custom import lowered

__all__ = ["compile_program"]

_SHAPES_KEPT = 16  # each set of input shapes holds scratch memory of its own


def compile_program(
    program: Program, function: str | None = None, *, threads: int | None = None
) -> Callable[[Mapping[str, Any]], list[Array]]:
    """A callable from a dict of arrays to the list of results, tuples flattened.

    A function with symbolic dimensions is compiled when a call first gives them sizes. By default, kernels
    use as many threads as this process has cores.
    """
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise EqsatError(f"threads must be an integer from 1 up, not {threads!r}")
    program = Program(tuple(map(lowered, program.functions)))
    entry = program.function(function)
    import_tvm()
    _check_operators(program, entry, ())

    @lru_cache(maxsize=_SHAPES_KEPT)
    def specialised(types: tuple[Type, ...]) -> Executable:
        return Executable(make_plan(program, entry, types, threads or available_cores()))

    declared = tuple(param.type for param in entry.params)
    tensors = leaves(TupleType(declared))
    is_static = all(isinstance(type, TensorType) and dims.is_static(type.shape) for type in tensors)
    only = specialised(declared) if is_static else None

    def run(inputs: Mapping[str, Any]) -> list[Array]:
        values, _ = bind_inputs(entry, inputs)
        arguments = tuple(values[param] for param in entry.params)
        executable = only or specialised(tuple(map(_type_of, arguments)))
        return executable([np.asarray(array) for array in flattened(arguments)])

    return run


def _type_of(value: Any) -> Type:
    if isinstance(value, tuple):
        return TupleType(tuple(map(_type_of, value)))
    array = np.asarray(value)
    return TensorType(array.shape, dtype_name(array.dtype))


def _check_operators(program: Program, function: Function, callers: tuple[str, ...]) -> None:
    """Says at once what cannot be compiled, even if the sizes are not yet known."""
    if function.name in callers:
        raise EqsatError(f"@{function.name} calls itself, which the tvm back end cannot compile")
    for node in function.operators:
        if node.op is ops.call:
            _check_operators(program, program.function(node.attrs["function"]), (*callers, function.name))
        elif node.op.evaluate is None or "source" in node.attrs:
            name = node.attrs.get("name", node.op.name)
            raise EqsatError(f"@{function.name}: cannot compile {name}: eqsat only passes it through")
        else:
            translation(node.op)
