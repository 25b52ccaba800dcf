"""The ways to compute a network two factors at a time, each with an estimate of its work."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, islice
from typing import NamedTuple

from eqsat.rules.axes import lanes_of, shaped, spread
from eqsat.rules.guards import constant
from eqsat.rules.language import Loops, Option, require
from eqsat.rules.networks import Factor, Labels, Network
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.dims import Shape
from lowering.ir.expr import Expr
from lowering.ir.operator import Kind, Trait

PRODUCTS = (ops.matmul, ops.dense, ops.batch_matmul)
# In multiply-adds, roughly: an element that is read, written or transposed, and the start of a kernel or a matrix.
_READ, _WRITE, _TRANSPOSE, _START = 4, 8, 24, 2000
_ALL_ORDERS = 4  # factors; of more, only neighbours are paired
_MOST_OPTIONS = 400


def _product_loops(batch: Shape, rows: Shape, depth: Shape, columns: Shape) -> Loops:
    # A lone dot product leaves a matrix kernel's lanes idle.
    read = _READ if dims.product(rows) != 1 or dims.product(columns) != 1 else 2 * _READ
    reads = ((read, *batch, *rows, *depth), (read, *batch, *depth, *columns))
    return ((*batch, *rows, *depth, *columns), (_WRITE, *batch, *rows, *columns), (_START, *batch), *reads)


def loops_of(node: Term) -> Loops:
    """The work of a node as it is written. An Einstein sum is taken to be worth spelling out."""
    if node.is_constant or Trait.RESHAPES in node.op.traits:
        return ()
    if node.op is ops.einsum:
        return ((_START << 40,),)
    if node.op in PRODUCTS:
        (a, b), own = node.operands, lanes_of(node).operands[0]
        split = node.rank - 1 - (a.rank > 1) if b.rank > 2 else 0
        return _product_loops(
            node.shape[:split], node.shape[split:-1], (a.shape[own.index(-1)],), node.shape[-1:]
        )
    passed = node.operands[0] if node.op.kind is Kind.REDUCE or Trait.POOLS in node.op.traits else node
    return ((_TRANSPOSE if node.op is ops.transpose else _WRITE, *passed.shape), (_START,))


class _Part(NamedTuple):
    """A tensor that is yet to be built. Its elements are in the order of its labels, in any shape."""

    labels: Labels
    is_constant: bool
    loops: Loops
    build: Callable[[], Expr]


def _among(labels: Labels, wanted: Collection[int]) -> Labels:
    return tuple(label for label in labels if label in wanted)


@dataclass(frozen=True)
class _Speller:
    network: Network
    root: Term

    def shape(self, labels: Labels) -> Shape:
        return tuple(self.network.extents[label] for label in labels)

    def size(self, labels: Labels) -> dims.Dim:
        return dims.product(self.shape(labels))

    def seen(self, part: _Part, shape: Shape) -> Expr:
        return shaped(part.build(), shape, self.root)

    def made(self, labels: Labels, parts: Sequence[_Part], loops: Loops, build: Callable[[], Expr]) -> _Part:
        known = all(part.is_constant for part in parts)
        return _Part(
            labels, known, () if known else (*(x for part in parts for x in part.loops), *loops), build
        )

    def given(self, factor: Factor) -> _Part:
        x, labels = factor
        part = _Part(labels, not isinstance(x, Term) or x.is_constant, (), lambda: x)
        if len(set(labels)) == len(labels):
            return part
        require(
            len(set(labels)) == len(labels) - 1 and labels[-1] == labels[-2],
            "a diagonal is not of the last axes",
        )
        count = dims.fixed(self.size(labels[-1:]))

        def diagonal() -> Expr:
            flat = self.seen(part, (*self.shape(labels[:-2]), count * count))
            return ops.strided_slice(flat, [0], [count * count], [count + 1], [flat.rank - 1])

        return self.made(labels[:-1], [part], ((_TRANSPOSE, *self.shape(labels[:-1])), (_START,)), diagonal)

    def arranged(self, part: _Part, order: Labels) -> _Part:
        if part.labels == order:
            return part
        axes, loops = list(map(part.labels.index, order)), ((_TRANSPOSE, *self.shape(order)), (_START,))
        return self.made(
            order, [part], loops, lambda: ops.transpose(self.seen(part, self.shape(part.labels)), axes)
        )

    def reduced(self, part: _Part, needed: Collection[int]) -> _Part:
        """Summed along what nothing else needs."""
        for op, averages in ((ops.mean, True), (ops.sum_, False)):
            gone = [x for x in part.labels if x not in needed and (x in self.network.averaged) == averages]
            part = self._reduction(part, op, gone) if gone else part
        return part

    def _reduction(self, part: _Part, op: Callable[..., Expr], gone: list[int]) -> _Part:
        shape, axes = self.shape(part.labels), list(map(part.labels.index, gone))
        labels = tuple(label for label in part.labels if label not in gone)
        return self.made(
            labels, [part], ((_WRITE, *shape), (_START,)), lambda: op(self.seen(part, shape), axes)
        )

    def broadcasting(self, part: _Part, order: Labels) -> Expr:
        """In a shape that broadcasts to these labels, among which its own are in order."""
        first = order.index(part.labels[0]) if part.labels else len(order)
        return self.seen(part, tuple(self.size((x,)) if x in part.labels else 1 for x in order[first:]))

    def elementwise(self, a: _Part, b: _Part, order: Labels) -> _Part:
        a, b = sorted(
            (self.arranged(x, _among(order, x.labels)) for x in (a, b)), key=lambda x: x.is_constant
        )
        loops = ((_WRITE, *self.shape(order)), (_START,))
        return self.made(
            order, [a, b], loops, lambda: self.broadcasting(a, order) * self.broadcasting(b, order)
        )

    def product(self, a: _Part, b: _Part, batch: Labels, depth: Labels) -> _Part:
        rows, columns = (
            tuple(x for x in part.labels if x not in batch and x not in depth) for part in (a, b)
        )
        sides = []
        for part, first, second in ((a, rows, depth), (b, depth, columns)):
            own = _among(batch, part.labels)
            flips = part.labels == own + second + first != own + first + second and not part.is_constant
            sides.append(
                (part, second, first, True)
                if flips
                else (self.arranged(part, own + first + second), first, second, False)
            )

        def build() -> Expr:
            x, y = (
                self.seen(part, (*self._batch_shape(batch, part), self.size(first), self.size(second)))
                for part, first, second, _ in sides
            )
            flags = {"transpose_a": sides[0][3], "transpose_b": sides[1][3]}
            if not batch and rows and not flags["transpose_a"]:
                x = self.seen(sides[0][0], (*self.shape(rows), self.size(depth)))
            if (
                y.rank == 2
                and not flags["transpose_a"]
                and (flags["transpose_b"] or b.is_constant)
                and self._has_dense()
            ):
                return ops.dense(x, y if flags["transpose_b"] else ops.transpose(y))
            if (
                self.root.graph.context.admits(result := ops.matmul(x, y, **flags))
                or x.shape[:-2] != y.shape[:-2]
            ):
                return result
            return ops.batch_matmul(
                *(shaped(z, (self.size(batch), *z.shape[-2:]), self.root) for z in (x, y)), **flags
            )

        loops = _product_loops(*map(self.shape, (batch, rows, depth, columns)))
        return self.made(batch + rows + columns, [side[0] for side in sides], loops, build)

    def _has_dense(self) -> bool:
        """Relay's compilers are best at that spelling, so a program that has it keeps it."""
        return any(x.producers(ops.dense) for x in (self.root, *self.root.operands))

    def _batch_shape(self, batch: Labels, part: _Part) -> Shape:
        has = [label in part.labels for label in batch]
        return (
            tuple(dim if own else 1 for dim, own in zip(self.shape(batch), has, strict=True))
            if any(has)
            else ()
        )

    def paired(self, a: _Part, b: _Part, needed: Collection[int]) -> list[_Part]:
        """The spellings of one product, those with the fewest steps first."""
        shared = set(a.labels) & set(b.labels)
        summed, (small, large) = shared.difference(needed), sorted((a, b), key=lambda part: len(part.labels))
        if not summed.isdisjoint(self.network.averaged):
            return []
        every, found = large.labels + tuple(x for x in small.labels if x not in shared), []
        if not summed:
            orders = [_among(self.network.result, every)] if set(every) <= set(self.network.result) else []
            return [self.elementwise(a, b, order) for order in dict.fromkeys([*orders, every])]
        if len(shared) == len(every):
            found.append(self.reduced(self.elementwise(a, b, every), needed))
        for left, right in ((a, b), (b, a)):
            # What lies before the summed axes of the right factor may be a batch that the left one is shared by.
            leading = right.labels[: min(map(right.labels.index, summed))]
            batches = [
                _among(x.labels, shared - summed)
                for x in (left, right)
                if not x.is_constant or left.is_constant
            ]
            for batch in dict.fromkeys(batches + [leading] * (shared - summed <= set(leading))):
                for depth in dict.fromkeys(_among(x.labels, summed) for x in (left, right)):
                    found.append(self.product(left, right, batch, depth))
        return sorted(found, key=lambda part: len(part.loops))

    def trees(self, parts: list[_Part], variants: int) -> Iterator[_Part]:
        if len(parts) == 1:
            yield parts[0]
        pairs = combinations(range(len(parts)), 2)
        for i, j in ((i, j) for i, j in pairs if len(parts) <= _ALL_ORDERS or j == i + 1):
            rest = [part for k, part in enumerate(parts) if k not in (i, j)]
            needed = {*self.network.result, *(label for part in rest for label in part.labels)}
            for both in self.paired(parts[i], parts[j], needed)[:variants]:
                yield from self.trees([*rest[:i], both, *rest[i:]], variants)

    def finished(self, part: _Part, *, whole: bool) -> Option:
        """Without `whole`, a result that only broadcasts to the root's shape will do."""
        order, root = self.network.result, self.root
        part = self.arranged(part, _among(order, part.labels))
        if part.labels == order:
            return Option(part.loops, lambda: self.seen(part, root.shape))
        if not whole and (shape := self._in_root_axes(part.labels)) is not None:
            return Option(part.loops, lambda: self.seen(part, shape))
        wide = self.made(
            order,
            [part],
            ((_WRITE, *root.shape),),
            lambda: spread(self.broadcasting(part, order), self.shape(order), root),
        )
        return self.finished(wide, whole=whole)

    def _in_root_axes(self, labels: Labels) -> Shape | None:
        shape, pending = list[dims.Dim](), list(self.network.result)
        for dim in self.root.shape:
            own: Labels = ()
            while self.size(own) != dim and pending:
                own += (pending.pop(0),)
            if len({label in labels for label in own}) > 1:
                return None
            shape += [self.size(_among(own, labels))] if shape or _among(own, labels) else []
        return tuple(shape)


def options(network: Network, root: Term, *, whole: bool) -> list[Option]:
    """Expressions that equal the network, in the root's shape."""
    require(len(set(network.result)) == len(network.result), "the result is a diagonal matrix")
    require(len(set(network.averaged)) == len(network.averaged), "a diagonal is averaged")
    speller, scale = _Speller(network, root), network.scale
    parts = list(map(speller.given, network.factors))
    for label, dim in network.extents.items():
        if label not in (*network.result, *network.averaged) and not any(
            label in part.labels for part in parts
        ):
            # A sum of copies is a multiple. A symbolic count is itself a sum, of ones.
            if isinstance(dim, int):
                scale *= dim
            else:
                parts.append(
                    _Part((label,), False, (), partial(spread, constant(1, root.dtype), (dim,), root))
                )
    if scale != 1 or not parts:
        number = _Part((), True, (), lambda: constant(scale, root.dtype))
        known = next((part for part in parts if part.is_constant), None)
        parts = [speller.elementwise(x, number, x.labels) if x is known else x for x in parts] + [number] * (
            not known
        )
    others = [
        {*network.result, *(x for other in parts if other is not part for x in other.labels)}
        for part in parts
    ]
    parts = list(map(speller.reduced, parts, others))
    trees = speller.trees(parts, variants={1: 1, 2: 12, 3: 3}.get(len(parts), 1))
    return [speller.finished(part, whole=whole) for part in islice(trees, _MOST_OPTIONS)]
