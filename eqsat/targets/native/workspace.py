"""One kernel while it is being built: its loop nests, and the memory that they need."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from eqsat.targets.native.indices import Position, ravel
from eqsat.targets.native.numerics import encoded
from eqsat.targets.native.schedule import Nest, RegisterTile, Store, sweep, sweep_in_tiles
from eqsat.targets.native.tensors import Sizes, Tensor, stored_in
from eqsat.targets.native.values import Buffer
from lowering.ir.dtypes import Array


@dataclass
class Workspace:
    """An operator may keep working data here, such as a packed weight or the statistics of a norm."""

    setup: list[Nest] = field(default_factory=list)  # run once, since they read only constants
    nests: list[Nest] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    faults: list[tuple[Buffer, str]] = field(default_factory=list)  # a flag, and what it means when set
    tile: RegisterTile | None = None

    def allocate(self, size: int, dtype: str) -> Buffer:
        self.buffers.append(Buffer(size, dtype))
        return self.buffers[-1]

    def write(self, x: Tensor, buffer: Buffer, *, hoist: bool = False) -> None:
        def body(position: Position) -> Store:
            return Store(buffer, ravel(position, x.shape), encoded(x(position), buffer.dtype))

        tile = self.tile
        nests = sweep_in_tiles(tile, body) if tile and tile.shape == x.shape else sweep(x.shape, body)
        read = (value.detail for nest in nests for value in nest.values if value.op == "load")
        buffer.fixed = hoist and all(source.fixed for source in read)
        (self.setup if buffer.fixed else self.nests).extend(nests)

    def stage(self, x: Tensor) -> Tensor:
        """The same tensor, computed ahead of its readers."""
        buffer = self.allocate(x.size, x.dtype)
        self.write(x, buffer, hoist=True)
        return stored_in(buffer, x.shape)

    def table(self, array: Array) -> Tensor:
        self.buffers.append(Buffer(array.size, array.dtype.name, fixed=True, source=lambda: array))
        return stored_in(self.buffers[-1], array.shape)

    def drawn(self, shape: Sizes, dtype: str, draw: Callable[[], Array]) -> Tensor:
        """A table that is made anew for each call."""
        self.buffers.append(Buffer(math.prod(shape), dtype, source=draw))
        return stored_in(self.buffers[-1], shape)

    def refuse(self, flag: Tensor, message: str) -> None:
        """Makes a call fail if the flag, a single bool, is set."""
        buffer = self.allocate(1, "bool")
        self.write(flag, buffer)
        self.faults.append((buffer, message))
