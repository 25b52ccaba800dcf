"""Work on integers that have few values, done ahead of time for each of them and looked up."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from eqsat.rules.examples import Weights, example
from eqsat.rules.guards import constant, is_unit
from eqsat.rules.language import present, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.evaluate import evaluate
from lowering.ir import dims, dtypes
from lowering.ir.dims import Shape
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr, var
from lowering.ir.operator import Trait
from lowering.ops.reshapes import reshaped

MAX_ROWS = 1024
_MAX_ELEMENTS = 1 << 19
_DEPTH = 4  # operators between the integers and the first one that is worth a table


@dataclass(frozen=True)
class _Table:
    """A value whose last axis is the row of `rows` that an integer picks."""

    key: Term
    rows: Array  # two axes; the first row is for the least key
    least: int
    by_row: bool  # False: the key has the value's shape, and each row one element
    shape: Shape  # the key's, with a last axis of 1 if it picks rows

    def fits(self, other: _Table) -> bool:
        mine, theirs = ((table.least, len(table.rows), table.shape) for table in (self, other))
        return self.key.same(other.key) and mine == theirs


def _of_key(x: Term) -> _Table | None:
    if not dtypes.is_integer(x.dtype) or x.is_constant or not x.rank or x.dtype == "uint64":
        return None
    low, high = int(x.range.low), int(x.range.high)
    if not (0 < high - low < MAX_ROWS and abs(low) < 2**30):
        return None
    low = 0 if low >= 0 and high < MAX_ROWS and low <= high - low else low  # saves a subtraction
    return _Table(x, np.arange(low, high + 1).astype(x.dtype)[:, None], low, x.shape[-1] == 1, x.shape)


def _of_take(x: Term) -> _Table | None:
    """A look-up that is there already."""
    for node in x.producers(ops.take):
        rows, key = node.operands
        is_table = rows.is_constant and rows.rank == 2 and node.attrs["axis"] == 0
        if is_table and node.attrs["mode"] == "fast" and dims.fixed(rows.shape[0]) <= MAX_ROWS:
            return _Table(key, rows.array(), 0, True, (*key.shape, 1))
    return None


def _applied(node: Term, tables: list[_Table | None]) -> _Table | None:
    """The node's table from those of its operands; the operands without one must be constants."""
    found = [table for table in tables if table is not None]
    if not found or any(
        table is None and not x.is_constant for x, table in zip(node.operands, tables, strict=True)
    ):
        return None
    first = found[0]
    if any(not table.fits(first) for table in found):
        return None
    width = node.shape[-1] if first.by_row else 1
    if node.shape[:-1] != first.shape[:-1] or not isinstance(width, int):
        return None
    if not 0 < len(first.rows) * width <= _MAX_ELEMENTS:
        return None
    operands = []
    for x, table in zip(node.operands, tables, strict=True):
        if table is not None:
            operands.append(table.rows)
        elif Trait.POINTWISE in node.op.traits:
            if not is_unit(x.shape[:-1] if first.by_row else x.shape):
                return None
            operands.append(x.array().reshape(-1))
        elif first.by_row and x is node.operands[1] and x.rank == 2 and not node.attrs.get("transpose_a"):
            operands.append(x.array())
        else:
            return None
    if Trait.POINTWISE not in node.op.traits and (tables[0] is None or tables[1] is not None):
        return None
    result = node.rebuilt(*(constant(array, array.dtype.name) for array in operands))
    return replace(first, rows=evaluate([result], {})[result])


def _table_of(x: Term, known: dict[object, _Table | None], depth: int) -> _Table | None:
    if x.is_constant or x.eclass in known:
        return known.get(x.eclass)
    known[x.eclass] = None
    # A value that is looked up already may be any distance from the integers.
    depth = _DEPTH if any(node.operands[0].is_constant for node in x.producers(ops.take)) else depth
    table = None
    for node in x.producers(Trait.POINTWISE, ops.matmul, ops.dense)[:1] if depth else ():
        table = _applied(node, [_table_of(y, known, depth - 1) for y in node.operands])
    known[x.eclass] = table or _of_key(x) or _of_take(x)
    return known[x.eclass]


def _looked_up(root: Term) -> Expr:
    require(root.rank and dtypes.is_float(root.dtype), "not a float tensor")
    known: dict[object, _Table | None] = {}
    tables = [_table_of(x, known, _DEPTH) for x in root.operands]
    table = present(_applied(root, tables), "it is no function of one integer with few values")
    require(np.all(np.isfinite(dtypes.widened(table.rows))), "an entry is not finite")
    key: Expr = table.key
    weights = sum(dims.fixed(dims.product(x.shape)) for x in root.operands if x.is_constant)
    limit = present(root.graph.context.fold_limit, "folding is off")
    grown = (table.rows.size - max(weights, *(t.rows.size for t in tables if t))) * table.rows.itemsize
    require(grown <= limit(0), "the table would be large")
    if table.by_row:
        key = reshaped(key, table.shape[:-1])
    if key.dtype not in ("int32", "int64"):
        key = ops.cast(key, "int64" if key.dtype == "uint32" else "int32")
    rows = constant(table.rows if table.by_row else table.rows[:, 0], root.dtype)
    return ops.take(rows, key - table.least if table.least else key, 0, mode="fast")


def _embedded(w: Expr) -> Expr:
    one_hot = ops.equal(var("symbols", (2, 7, 1), "uint8"), constant(np.arange(5), "uint8"))
    return ops.matmul(ops.cast(one_hot, "float32"), w)


@rule(
    "(matmul | dense)(cast(), const())",
    "(exp | log | sigmoid | tanh | erf | gelu | power | sin | cos)()",
    exact=False,
    examples=[
        example(_embedded, Weights(5, 3)),
        example(lambda x: ops.tanh(ops.cast(x, "float32") / 64), var("bytes", (3, 50), "int8")),
    ],
)
def tabulate(root: Term) -> Expr:
    """Costly work on an integer with few values, such as a one-hot product, is a look-up in a table."""
    return _looked_up(root)


@rule(
    "(pointwise | matmul | dense)(..., take(table := const()))",
    exact=False,
    examples=[
        example(lambda w, b: ops.relu(_embedded(w) + b), Weights(5, 3), Weights(3)),
        example(
            lambda w, v, x: ops.matmul(ops.take(w, ops.clip(x, 0, 4), 0, mode="fast"), v),
            Weights(5, 3),
            Weights(3, 2),
            var("symbols", (2, 7), "int32"),
        ),
    ],
)
def extend_table(root: Term, table: Term) -> Expr:
    """Elementwise work on the result of a look-up can be done on the table instead."""
    require(dims.fixed(table.shape[0]) <= MAX_ROWS, "the table is long")
    return _looked_up(root)
