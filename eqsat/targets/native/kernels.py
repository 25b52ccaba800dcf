"""One kernel of a plan, as one native function."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from eqsat.targets.native import codegen
from eqsat.targets.native.operators import translation
from eqsat.targets.native.tensors import Tensor, filled, sizes, stored_in
from eqsat.targets.native.values import Buffer
from eqsat.targets.native.workspace import Workspace
from lowering.ir import dtypes
from lowering.ir.attrs import Attrs
from lowering.ir.expr import Expr
from lowering.ir.operator import Operator
from lowering.ir.types import TensorType, TupleType, Type

_FRAMES_AN_OPERATOR = 16
_compiling = threading.Lock()


class Input(NamedTuple):
    type: TensorType
    is_constant: bool
    bits: bytes | None  # of a constant with one element, which goes into the code


Reference: TypeAlias = int | tuple["Reference", ...]


class Step(NamedTuple):
    op: Operator
    attrs: Attrs
    type: Type
    operands: tuple[Reference, ...]  # the inputs are numbered first, then the steps


@dataclass(frozen=True)
class Signature:
    """All that a kernel's code depends on."""

    inputs: tuple[Input, ...]
    steps: tuple[Step, ...]
    threads: int


@dataclass(frozen=True)
class NativeKernel:
    """Both functions take the addresses of the inputs, of the results and of the working buffers."""

    run: Callable[..., None]
    setup: Callable[..., None] | None
    working: tuple[Buffer, ...]
    faults: tuple[tuple[Buffer, str], ...]


def native_kernel(signature: Signature) -> NativeKernel:
    with _compiling:
        return _compiled(signature)


@lru_cache(maxsize=4096)
def _compiled(signature: Signature) -> NativeKernel:
    with _room_to_recurse(len(signature.steps) * _FRAMES_AN_OPERATOR):
        space, arguments = traced(signature)
    nests = {"run": space.nests, **({"setup": space.setup} if space.setup else {})}
    functions = codegen.build(nests, arguments + space.buffers, signature.threads)
    return NativeKernel(functions["run"], functions.get("setup"), tuple(space.buffers), tuple(space.faults))


def traced(signature: Signature) -> tuple[Workspace, list[Buffer]]:
    """The kernel's loop nests, and the buffers of its inputs and results."""
    space = Workspace()
    arguments: list[Buffer] = []
    known: list[Any] = []
    for type, is_constant, bits in signature.inputs:
        shape = sizes(type.shape)
        arguments.append(Buffer(int(np.prod(shape)), type.dtype, fixed=is_constant))
        if bits is None:
            known.append(stored_in(arguments[-1], shape))
        else:
            known.append(
                filled(shape, type.dtype, np.frombuffer(bits, dtypes.numpy_dtype(type.dtype)).item())
            )

    def resolved(reference: Reference) -> Any:
        return known[reference] if isinstance(reference, int) else tuple(map(resolved, reference))

    for op, attrs, result, operands in signature.steps:
        element = translation(op)(space, Expr(op, (), attrs, result), *map(resolved, operands))
        known.append(_typed(element, result))
    for tensor in _flattened(known[-1]):
        arguments.append(Buffer(tensor.size, tensor.dtype))
        space.write(tensor, arguments[-1])
    return space, arguments


def _typed(element: Any, type: Type) -> Any:
    """Gives each operator's result its shape, and rounds it to its dtype."""
    if isinstance(type, TupleType):
        return tuple(map(_typed, element, type.fields))
    assert isinstance(type, TensorType)
    return Tensor(sizes(type.shape), type.dtype, element)


def _flattened(value: Any) -> list[Tensor]:
    return [leaf for field in value for leaf in _flattened(field)] if isinstance(value, tuple) else [value]


@contextmanager
def _room_to_recurse(frames: int) -> Iterator[None]:
    """An element asks its operands for theirs, so the stack is as deep as the kernel is long."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + frames)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
