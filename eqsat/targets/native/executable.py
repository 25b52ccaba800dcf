"""Running a plan on NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from ctypes import c_void_p
from typing import NamedTuple

import numpy as np

from eqsat.targets.native.memory import Arena, ArrayPool, aligned
from eqsat.targets.native.plan import Block, Launch, Plan
from eqsat.targets.native.tensors import sizes
from eqsat.targets.native.values import Buffer
from lowering.errors import EqsatError
from lowering.ir import dtypes
from lowering.ir.dtypes import Array


class _Call(NamedTuple):
    function: Callable[..., None]
    arguments: list[c_void_p]
    draws: list[tuple[Array, Callable[[], Array]]]
    faults: list[tuple[Array, str]]


class _Frame(NamedTuple):
    """The scratch memory of one call in progress, with every kernel's arguments ready."""

    pointers: dict[Block, c_void_p]
    calls: list[_Call]
    copies: dict[Block, Array]  # of inputs that native code cannot read where they lie
    memory: list[Array]


def _pointer(array: Array) -> c_void_p:
    return c_void_p(array.ctypes.data)


def _raw(array: Array) -> Array:
    return np.require(array, requirements=["C", "A"]).reshape(-1).view(np.uint8)


class Executable:
    """Calls from several threads are safe: each takes a frame of its own, and shares only constants."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        used = [block for launch in plan.launches for block in launch.reads]
        used += [view.block for view in plan.results]
        self._constants = {block: _raw(block.constant.array()) for block in set(used) if block.constant}
        self._prepared = [self._prepare(launch) for launch in plan.launches]
        self._pools = [ArrayPool(sizes(v.type.shape), dtypes.numpy_dtype(v.type.dtype)) for v in plan.results]
        # A kernel writes straight into a result, unless that is an input, a constant or another result.
        written = {block for launch in plan.launches for block in launch.writes}
        self._direct = {view.block: i for i, view in enumerate(plan.results) if view.block in written}
        self._idle: list[_Frame] = []

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self._new_frame()
        try:
            return self._run(frame, inputs)
        finally:
            self._idle.append(frame)

    def _run(self, frame: _Frame, inputs: Sequence[Array]) -> list[Array]:
        results = [pool.take() for pool in self._pools]
        arrays = {block: results[i] for block, i in self._direct.items()}
        for block, array in zip(self._plan.inputs, inputs, strict=True):
            arrays[block] = array
            if not (array.flags.c_contiguous and array.flags.aligned):
                if block not in frame.copies:
                    frame.copies[block] = aligned(block.bytes).view(array.dtype).reshape(array.shape)
                arrays[block] = frame.copies[block]
                np.copyto(arrays[block], array)
        for block, array in arrays.items():
            frame.pointers[block].value = array.ctypes.data
        for function, arguments, draws, faults in frame.calls:
            for memory, draw in draws:
                memory[:] = _raw(draw())
            function(*arguments)
            for flag, message in faults:
                if flag[0]:
                    raise EqsatError(message)
        for result, view in zip(results, self._plan.results, strict=True):
            source = arrays.get(view.block, self._constants.get(view.block))
            if source is not None and source is not result:
                _raw(result)[:] = _raw(source)
        return results

    def _prepare(self, launch: Launch) -> dict[Buffer, Array]:
        """The working buffers that hold the same in every call: tables, and packed constants."""
        kernel = launch.kernel
        fixed = {b: _raw(b.source()) if b.source else aligned(b.bytes) for b in kernel.working if b.fixed}
        if kernel.setup:
            arrays = [
                *map(self._constants.get, launch.reads + launch.writes),
                *map(fixed.get, kernel.working),
            ]
            kernel.setup(*(c_void_p() if array is None else _pointer(array) for array in arrays))
        return fixed

    def _new_frame(self) -> _Frame:
        launches, arena = self._plan.launches, Arena()
        pointers = {block: c_void_p() for block in (*self._plan.inputs, *self._direct)}
        pointers |= {block: _pointer(array) for block, array in self._constants.items()}
        frame = _Frame(pointers, [], {}, [])
        last_use = {block: i for i, launch in enumerate(launches) for block in launch.writes + launch.reads}
        live: dict[Block, Array] = {}
        for i, ((kernel, reads, writes), fixed) in enumerate(zip(launches, self._prepared, strict=True)):
            fresh = {block: arena.take(block.bytes) for block in writes if block not in pointers}
            scratch = {buffer: arena.take(buffer.bytes) for buffer in kernel.working if not buffer.fixed}
            frame.memory.extend([*fresh.values(), *scratch.values()])
            pointers |= {block: _pointer(memory) for block, memory in fresh.items()}
            live |= fresh
            # An empty result has no kernel, and so no memory.
            arguments = [pointers.get(block, c_void_p()) for block in reads + writes]
            arguments += [_pointer((fixed if b.fixed else scratch)[b]) for b in kernel.working]
            draws = [(memory[: b.bytes], b.source) for b, memory in scratch.items() if b.source]
            faults = [(scratch[buffer], message) for buffer, message in kernel.faults]
            frame.calls.append(_Call(kernel.run, arguments, draws, faults))
            ended = [live.pop(block) for block in reads + writes if block in live and last_use[block] == i]
            for memory in (*ended, *scratch.values()):
                arena.release(memory)
        return frame
