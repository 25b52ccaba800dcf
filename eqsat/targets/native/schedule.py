"""Loop nests that visit every position of a shape.

The body is traced under a few ways of laying vectors over the shape, and the one that takes the fewest
instructions wins. No operator needs a schedule of its own, except for the register tile of a product.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

from eqsat.targets.native.indices import Edge, Index, Position, counter, fixed, loops_of, ramp, unravel
from eqsat.targets.native.tensors import Sizes, replaced
from eqsat.targets.native.values import Buffer, Value, joined, reachable, spread
from lowering.ir import dtypes

LANES = 16
REGISTER_BYTES = 32
_TILE = 128  # elements along each side of a transpose's tile
_MOST_BOXES = 64
_MOST_UNROLLED = 200  # values in a body that is worth copying for each row of a square
_FREE = ("literal", "counter", "state", "note", "reinterpret")


class Store(NamedTuple):
    buffer: Buffer
    place: Index
    value: Value

    @property
    def is_contiguous(self) -> bool:
        first, lanes = self.place.offsets[0], self.place.lanes
        return self.place.base.lanes == 1 and self.place.offsets == tuple(range(first, first + lanes))


Body: TypeAlias = Callable[[Position], Store]
Box: TypeAlias = tuple[range, ...]


@dataclass(frozen=True)
class Nest:
    """Loops, outermost first, around some stores."""

    loops: tuple[Value, ...]
    stores: tuple[Store, ...]

    @cached_property
    def roots(self) -> list[Value]:
        return [value for store in self.stores for value in (store.place.value, store.value)]

    @cached_property
    def values(self) -> list[Value]:
        return reachable(self.roots)

    @cached_property
    def cost(self) -> int:
        scattered = sum(1 if store.is_contiguous else 2 * store.place.lanes for store in self.stores)
        return cost(self.values, self.loops) + scattered * math.prod(loop.detail for loop in self.loops)


@dataclass(frozen=True)
class RegisterTile:
    """How a product wants its result visited: several rows of one vector each at a time."""

    shape: Sizes
    vector_axis: int
    lanes: int
    row_axis: int | None
    rows: int
    depth: int  # how many of the other axes have their loops outside that of the vectors


def _instructions(value: Value) -> int:
    if value.op in _FREE:
        return 0
    if value.op == "library":
        return 20
    if value.op == "load" and value.args[0].lanes > 1:
        return 3 * value.lanes
    if value.op in ("divide", "remainder") and not value.is_float:
        return 4 * value.lanes
    registers = -(-value.lanes * dtypes.width(value.dtype) // REGISTER_BYTES)
    return registers + len(value.args) - 1 if value.op == "shuffle" else registers


def cost(values: Iterable[Value], loops: Sequence[Value]) -> int:
    """About how many instructions the values take, each in the innermost loop that it depends on."""
    outer_turns = itertools.accumulate((loop.detail for loop in loops), lambda a, b: a * b)
    turns = dict(zip(loops, outer_turns, strict=True))
    return sum(
        _instructions(value)
        * max((turns.get(loop, 1) for loop in value.loops), default=1)
        * math.prod(loop.detail for loop in value.loops if loop not in turns)
        for value in values
    )


class Stretch(NamedTuple):
    """A part of an axis, taken `width` elements at a time by a loop over tiles and a loop inside each."""

    start: int
    tiles: int
    steps: int
    width: int

    def at(self, tile: Index, step: Index) -> Index:
        return (tile * self.steps + step) * self.width + self.start


def stretches(extent: int, width: int, tile: int | None = None) -> list[Stretch]:
    """Whole tiles, then whole steps, then what is left."""
    steps = max(tile // width, 1) if tile else 0
    tiles = extent // (steps * width) if steps else 0
    done = tiles * steps * width
    parts = (
        Stretch(0, tiles, steps, width),
        Stretch(done, 1, (extent - done) // width, width),
        Stretch(extent - extent % width, 1, 1, extent % width),
    )
    return [part for part in parts if part.tiles and part.steps and part.width]


def _probe(box: Box, body: Body) -> tuple[list[Index], Nest]:
    counters = [counter(len(span)) for span in box]
    return counters, Nest(loops_of(counters), (body(_shifted(tuple(counters), box)),))


def _boxes(shape: Sizes, body: Body) -> Iterator[Box]:
    """The shape, cut where padding ends or one operand gives way to the next, so that no test is left."""
    pending, count = [tuple(map(range, shape))], 1
    while pending:
        box = pending.pop(0)
        counters, probe = _probe(box, body)
        axes = {index.base: axis for axis, index in enumerate(counters)}
        edges = (value.detail for value in probe.values if isinstance(value.detail, Edge))
        cuts = sorted({(axes[edge.counter], edge.at) for edge in edges if edge.counter in axes})
        cuts = [(axis, at) for axis, at in cuts if 0 < at < len(box[axis])]
        if not cuts or count >= _MOST_BOXES:
            yield box
            continue
        outermost = [cut for cut in cuts if cut[0] == cuts[0][0]]
        axis, at = outermost[len(outermost) // 2]
        pending += [replaced(box, axis, box[axis][:at]), replaced(box, axis, box[axis][at:])]
        count += 1


def _shifted(position: Position, box: Box) -> Position:
    return tuple(index + span.start for index, span in zip(position, box, strict=True))


def _vectorised(box: Box, body: Body, first: int, lanes: int) -> list[Nest]:
    """Vectors run over the axes from `first` on, as if they were one."""
    inner, nests = [len(span) for span in box[first:]], []
    for vectors in stretches(math.prod(inner), lanes):
        *outer, step = counters = [counter(n) for n in (*map(len, box[:first]), vectors.steps)]
        trailing = unravel(vectors.at(fixed(0), step) + ramp(vectors.width), inner)
        nests.append(Nest(loops_of(counters), (body(_shifted((*outer, *trailing), box)),)))
    return nests


def _tile_of_transpose(
    box: Box, body: Body, first: int, across: int, rows: Stretch, vectors: Stretch
) -> Nest:
    """Vectors either gather their lanes, or run along `across` and are turned in registers."""
    inner = [len(span) for span in box[first:]]

    def nest(rows: Stretch, lanes: Iterable[tuple[Index, Index]]) -> Nest:
        outer = [counter(1 if axis == across else len(span)) for axis, span in enumerate(box[:first])]
        tiled = [counter(n) for n in (rows.tiles, vectors.tiles, rows.steps, vectors.steps)]
        row, column = rows.at(*tiled[::2]), vectors.at(*tiled[1::2])
        positions = (replaced(tuple(outer), across, row + i) + unravel(column + j, inner) for i, j in lanes)
        return Nest(loops_of(outer + tiled), tuple(body(_shifted(position, box)) for position in positions))

    gathered = nest(rows._replace(steps=rows.steps * rows.width, width=1), [(fixed(0), ramp(vectors.width))])
    side = rows.width
    if side != vectors.width or side not in (LANES, LANES // 2) or len(gathered.values) > _MOST_UNROLLED:
        return gathered
    square = nest(rows, [(ramp(side), fixed(j)) for j in range(side)])
    corner = square.stores[0].place
    if corner.base.lanes > 1 or any(store.place != corner + j for j, store in enumerate(square.stores)):
        return gathered
    starts = [Index(corner.terms, (offset,), corner.low, corner.high) for offset in corner.offsets]
    turned = _turned([spread(store.value, side) for store in square.stores])
    stores = (Store(square.stores[0].buffer, i + ramp(side), v) for i, v in zip(starts, turned, strict=True))
    return min(gathered, Nest(square.loops, tuple(stores)), key=lambda choice: choice.cost)


def _turned(rows: list[Value]) -> list[Value]:
    """A square of lanes, transposed by rounds of interleaving, which every vector unit does well."""
    half = len(rows) // 2
    zips = [[i + side for i in range(start, start + half) for side in (0, 2 * half)] for start in (0, half)]
    for _ in range(half.bit_length()):
        rows = [joined(rows[i::half], lanes) for i in range(half) for lanes in zips]
    return rows


def _transposed_axis(box: Box, body: Body, first: int) -> int | None:
    """An outer axis along which a large operand is contiguous, while the vectors stride through it."""
    if not first:
        return None
    origin = tuple(fixed(span.start) for span in box)

    def widest_load(axis: int) -> dict[Buffer, int]:
        stepped = replaced(origin, axis, origin[axis] + ramp(2))
        loads = [value for value in reachable([body(stepped).value]) if value.op == "load"]
        return {load.detail: load.lanes for load in sorted(loads, key=lambda load: load.lanes)}

    *others, last = [axis for axis, span in enumerate(box) if len(span) > 1] or [0]
    size = math.prod(map(len, box))
    strided = [b for b, lanes in widest_load(last).items() if lanes != 2 and b.size * 2 >= size]
    axes = [axis for axis in reversed(others) if axis < first and strided]
    return next((axis for axis in axes if 2 in map(widest_load(axis).get, strided)), None)


def _best(box: Box, body: Body, ordered: Sequence[int]) -> list[Nest]:
    _, probe = _probe(box, body)
    folds = any(value.op == "fold" for value in probe.values)
    long = [axis for axis, span in enumerate(box) if len(span) > 1 and axis > max(ordered, default=-1)]
    if not long:
        return _vectorised(box, body, len(box), 1)
    # With a short last axis, a whole number of its rows in each vector gives every vector the same pattern.
    short = len(box[long[-1]])
    widths = [LANES, *([math.lcm(short, 8)] if short in (3, 5, 6, 12) else [])]
    choices = [*itertools.product(long, widths), *([(len(box), 1)] if folds else [])]
    nests = {choice: _vectorised(box, body, *choice) for choice in choices}
    first, lanes = min(choices, key=lambda choice: sum(nest.cost for nest in nests[choice]))
    across = None if folds or ordered else _transposed_axis(box, body, first)
    if across is None:
        return nests[first, lanes]
    rows, columns = len(box[across]), math.prod(map(len, box[first:]))
    # A square of wide elements must be small to fit in the registers.
    side = LANES // 2 if dtypes.width(probe.stores[0].buffer.dtype) >= 4 else LANES
    lanes = side if lanes == LANES and rows >= side else lanes
    parts = itertools.product(stretches(rows, side, _TILE), stretches(columns, lanes, _TILE))
    return [_tile_of_transpose(box, body, first, across, *part) for part in parts]


def sweep(shape: Sizes, body: Body, ordered: Sequence[int] = ()) -> list[Nest]:
    """Nests that run the body once at each position. The `ordered` axes are taken one position at a time."""
    return [nest for box in _boxes(shape, body) for nest in _best(box, body, ordered)] if all(shape) else []


def sweep_in_tiles(tile: RegisterTile, body: Body) -> list[Nest]:
    shape, row_axis = tile.shape, tile.row_axis
    extent = 1 if row_axis is None else shape[row_axis]
    if not all(shape):
        return []
    height = -(-extent // -(-extent // tile.rows))  # 7 rows go as 4 and 3, not as 6 and 1
    order = [axis for axis in range(len(shape)) if axis != tile.vector_axis]
    order.insert(tile.depth, tile.vector_axis)
    nests = []
    for rows, vectors in itertools.product(
        stretches(extent, height), stretches(shape[tile.vector_axis], tile.lanes)
    ):
        parts = {row_axis: rows, tile.vector_axis: vectors}
        counters = {axis: counter(parts[axis].steps if axis in parts else shape[axis]) for axis in order}
        corner = [parts[a].at(fixed(0), counters[a]) if a in parts else counters[a] for a in sorted(order)]
        corner[tile.vector_axis] += ramp(vectors.width)
        positions = [
            tuple(index + row * (axis == row_axis) for axis, index in enumerate(corner))
            for row in range(rows.width)
        ]
        nests.append(Nest(loops_of(counters.values()), tuple(map(body, positions))))
    return nests
