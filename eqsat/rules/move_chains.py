"""Any chain of moves is one gather, which a runtime does in one pass with a copy for each run of elements."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from eqsat.rules.axes import shaped
from eqsat.rules.examples import example
from eqsat.rules.guards import constant
from eqsat.rules.language import Declined, present, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.errors import EqsatError
from lowering.ir import dims
from lowering.ir.attrs import Attrs
from lowering.ir.constant import Constant
from lowering.ir.dims import Dim
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr, var
from lowering.ir.operator import Operator, Trait
from lowering.ops.movement import END

MOVES = (ops.transpose, ops.concatenate, ops.strided_slice, ops.take, ops.reverse)
_MOST_MOVES = 40
_MOST_ELEMENTS = 1 << 24  # of a sample


class _Move(NamedTuple):
    """A node on one sample of the batch. Equal chains, as repeated layers have them, are worked out once."""

    op: Operator | None  # None for the chain's start
    attrs: Attrs | None
    shape: tuple[int, ...]
    operands: tuple[_Move, ...] = ()
    indices: Constant | None = None


def _batch_of(x: Term) -> Dim:
    """The symbolic factor of the first axis."""
    require(
        dims.is_static(x.shape[1:]) and x.rank and 0 not in x.shape, "a size but the first is symbolic, or 0"
    )
    if isinstance(first := x.shape[0], int):
        return 1
    return dims.product(map(dims.symbol, dims.symbols(first)))


def _sample(x: Term, batch: Dim) -> tuple[int, ...] | None:
    first = dims.exact_quotient(x.shape[0], batch) if x.rank else None
    if not isinstance(first, int) or not dims.is_static(x.shape[1:]):
        return None
    shape = (first, *map(dims.fixed, x.shape[1:]))
    return shape if 0 < np.prod(shape, dtype=float) <= _MOST_ELEMENTS else None


def _keeps_samples_apart(node: Term) -> bool:
    if node.op is ops.strided_slice:
        return 0 not in node.attrs["axes"]
    lanes = node.op.lanes and node.op.lanes(node)
    return Trait.RESHAPES in node.op.traits or bool(lanes and lanes.operands[0][:1] == (0,))


def _traced(node: Term, batch: Dim, starts: list[Term], seen: dict[Term, _Move], depth: int = 0) -> _Move:
    if node not in seen:
        shape = present(
            _sample(node, batch), "the tensor is too large, or its size is no multiple of a batch"
        )
        data = [x.eclass.members[0] for x in node.operands[node.op.data_operands]]
        moves = Trait.RESHAPES in node.op.traits or node.op in MOVES
        known = node.op is not ops.take or node.operands[1].is_constant
        apart = moves and (batch == 1 or _keeps_samples_apart(node))
        if apart and known and not node.is_constant and all(_sample(x, batch) for x in data):
            require(max(len(seen), depth) < _MOST_MOVES, "the chain is too long")
            operands = tuple(_traced(x, batch, starts, seen, depth + 1) for x in data)
            indices = node.operands[1].eclass.constant if node.op is ops.take else None
            seen[node] = _Move(
                node.op, node.attrs, shape, operands, None if indices is None else indices.attrs["value"]
            )
        else:
            starts.append(node)
            seen[node] = _Move(None, None, shape)
    return seen[node]


def _positions(move: _Move, known: dict[int, Array]) -> Array:
    if id(move) not in known:
        arrays = [_positions(x, known) for x in move.operands]
        arrays += [] if move.indices is None else [move.indices.array()]
        if move.op is None or move.op.evaluate is None:
            flat = np.arange(np.prod(move.shape), dtype=np.int32)
        else:
            flat = arrays[0] if Trait.RESHAPES in move.op.traits else move.op.evaluate(move.attrs, *arrays)
        known[id(move)] = np.reshape(flat, move.shape)
    return known[id(move)]


@lru_cache(maxsize=64)
def _gather(move: _Move, count: int) -> tuple[int, int, Array]:
    """How many blocks are gathered alike, how many elements stay together, and the indices of one block's runs."""
    positions = _positions(move, {}).ravel()
    breaks = np.flatnonzero(np.diff(positions, prepend=positions[0]) != 1)
    run = int(np.gcd.reduce([count, len(positions), np.gcd.reduce(breaks), np.gcd.reduce(positions[breaks])]))
    indices, count = positions[::run] // run, count // run
    for blocks in np.cumprod([1, *move.shape])[::-1].tolist():
        if count % blocks == len(indices) % blocks == 0:
            own = indices.reshape(blocks, -1) - np.arange(0, count, count // blocks)[:, None]
            if np.all(own == own[0]) and own.min() >= 0 and own.max() < count // blocks:
                break
    return blocks, run, own[0]


def _shifted_windows(x: Expr) -> Expr:
    parts = (ops.strided_slice(x, [begin], [end], axes=[1]) for begin, end in ((1, END), (0, 1)))
    return ops.transpose(ops.reshape(ops.concatenate(list(parts), 1), (-1, 2, 2, 3, 5)), (0, 1, 3, 2, 4))


@rule(
    "(transpose | concatenate | strided_slice | take | reverse)()",
    exact=True,
    examples=[example(_shifted_windows, (2, 4, 3, 5)), example(_shifted_windows, var("x", ("n", 4, 3, 5)))],
)
def moves_as_gather(root: Term) -> Expr:
    """Slices, joins, reshapes and transposes of one tensor are one gather of its elements."""
    batch, starts, seen = _batch_of(root), list[Term](), dict[Term, _Move]()
    move = _traced(root, batch, starts, seen)
    require(move.op is not None and len(starts) == 1, "the elements come from several tensors, or by no move")
    count = math.prod(seen[starts[0]].shape)
    try:
        blocks, run, indices = _gather(move, count)
    except EqsatError:
        raise Declined("an index lies outside the axis") from None
    rows = shaped(starts[0], (batch * blocks, count // (blocks * run), run), root)
    return shaped(ops.take(rows, constant(indices, "int32"), 1, mode="fast"), root.shape, root)
