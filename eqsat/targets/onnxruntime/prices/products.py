"""Matrix products. The kernel computes tiles of 6 rows and 16 columns from a packed copy of the right operand."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from eqsat.targets.onnxruntime.operators import attribute, dtype_of, name_of, shape_of
from eqsat.targets.onnxruntime.prices.movement import transposition
from eqsat.targets.onnxruntime.prices.reductions import reduction
from eqsat.targets.onnxruntime.prices.work import (
    Term,
    Terms,
    padded,
    parts,
    price_of,
    remoteness,
    spillage,
    traffic,
    weights,
)
from lowering.egraph.snapshot import Node

_ROWS, _COLUMNS = 6, 16
_VECTOR = 8  # floats, in the kernel for one row
_FEWEST_ROWS = 4  # with fewer, each multiply-add waits for the one before it
_RESTART = 200  # elements that memory could have sent while the prefetcher finds the next row
_SLAB = 128  # columns, and rows, of the right operand that are packed at a time
_LEAST_SHARE = 1 << 16  # multiply-adds for which a thread is woken
_FLOATS = ("float32", "float16", "bfloat16")  # the narrow ones are computed in float32


class Product(NamedTuple):
    """Products of a [rows, depth] matrix and a [depth, columns] one."""

    matrices: int
    rows: int
    depth: int
    columns: int
    packed: bool = False  # the right operand was packed when the model was loaded
    flips: tuple[bool, bool] = (False, False)  # which operands are stored transposed
    scaled: bool = False

    @property
    def size(self) -> int:
        return self.matrices * self.rows * self.depth * self.columns

    @property
    def has_vector(self) -> bool:
        """Then there is a kernel that packs nothing."""
        lone = (self.rows == 1 and not self.flips[0]) or (self.columns == 1 and not self.flips[1])
        return lone and not self.packed and not self.scaled

    @property
    def pieces(self) -> int:
        """Threads share out the products, and then the longer side of each."""
        side = parts(self.columns, _COLUMNS) if self.columns > self.rows else self.rows
        return max(min(self.size // _LEAST_SHARE + 1, self.matrices * side), self.matrices, 1)


def multiplied(product: Product, *, cached: bool = False) -> Terms:
    """Without the traffic. `cached` says that the right operand is made a slab at a time."""
    count, rows, depth, columns, packed, (flip_a, flip_b), _ = product
    pieces = product.pieces
    yield Term("matrix", count, pieces)
    if product.has_vector:
        yield Term("vector", product.size, pieces)
        yield Term("vector_far", product.size * remoteness(4 * product.size / max(count, 1)), pieces)
        dots = (rows == 1 and flip_b) or (rows > 1 and not flip_a)
        if dots:  # which reads several rows at once
            late = min(_RESTART, depth) * spillage(4 * product.size / max(count, 1))
            yield Term("spill", count * rows * columns * late, pieces)
        # Then each step waits for the partial store of the one before.
        masked = rows == 1 and columns < _VECTOR
        yield Term(
            "vector_run", count * (rows * columns if dots else depth * (_VECTOR if masked else 1)), pieces
        )
        return
    rest = rows % _ROWS
    # A wait for the multiply-add before is hidden behind one for memory.
    idle = max(_FEWEST_ROWS - rest, 0) * (1 - spillage(4 * depth * columns) * (packed and rows == rest))
    height, width = rows + (rest and idle), padded(columns, _COLUMNS)
    half = 0 < columns % _COLUMNS <= _COLUMNS // 2
    yield Term("product", count * depth * height * (width - _COLUMNS * half), pieces)
    yield Term("product_half", count * depth * parts(rows, _ROWS) * half, pieces)
    slabs = parts(depth, 2 * _SLAB if packed else _SLAB)
    yield Term("tile", count * parts(rows, _ROWS) * width / _COLUMNS * slabs, pieces)
    yield Term("tile_call", count * parts(rows, _ROWS) * parts(columns, _SLAB) * slabs, pieces)
    if not packed:  # threads that share out the rows each pack all of it
        size, packers = count * depth * width, pieces if columns > rows else count
        yield Term("pack_flipped" if flip_b else "pack", size, packers)
        yield Term("pack_far", size * remoteness(4 * depth * columns) * (not flip_b and not cached), packers)
    if flip_a:
        yield Term("flip", count * rows * depth * parts(columns, _SLAB), pieces)


def product_of(node: Node, flips: tuple[bool, bool] = (False, False), scaled: bool = False) -> Product:
    """`flips` and `scaled` say what the runtime has fused into the node."""
    a, b = node.operands[:2]
    own_a = bool(attribute(node, "transpose_a", attribute(node, "transA", False)))
    own_b = bool(attribute(node, "transpose_b", attribute(node, "transB", name_of(node) == "nn.dense")))
    left, right = shape_of(a) or (1,), shape_of(b) or (1,)
    rows, depth = (1, left[0]) if len(left) == 1 else left[-2:][:: -1 if own_a else 1]
    columns = 1 if len(right) == 1 else right[-2 if own_b else -1]
    count = node.value.elements // max(rows * columns, 1)
    flip_a = own_a != flips[0] and not (a.is_fixed and len(left) > 2)
    if len(right) == 1:  # the runtime takes each row for a matrix
        count, rows = count * rows, 1
    elif math.prod(right[:-2]) == 1 and not flip_a:
        count, rows = 1, rows * count
    scaled |= attribute(node, "alpha", 1) != 1
    packed = b.is_fixed and len(right) == 2
    return Product(count, rows, depth, columns, packed, (flip_a, own_b != flips[1]), scaled)


def operand_traffic(node: Node, product: Product) -> Terms:
    for x in (node.value, *node.operands[:2]):
        terms = weights(x.bytes, product.pieces) if x.is_fixed else traffic(x.bytes, x.bytes, product.pieces)
        yield from (term for term in terms if term.rate == "spill" or not product.has_vector)


def matrix_product(node: Node, flips: tuple[bool, bool] = (False, False), scaled: bool = False) -> Terms:
    product = product_of(node, flips, scaled)
    yield from operand_traffic(node, product)
    if dtype_of(node.value) in _FLOATS:
        yield from multiplied(product)
    else:
        yield Term("matrix", product.matrices)
        yield Term("wide_product", product.size, product.pieces if dtype_of(node.value) == "float64" else 1)


def bias(node: Node) -> Terms:
    """Gemm copies its bias into the result first."""
    yield Term("bias", node.value.elements)


@price_of("nn.matmul", "nn.dense", "nn.batch_matmul", "gemm", "Gemm", "MatMul", "FusedMatMul", "FusedGemm")
def _product(node: Node) -> Terms:
    yield from matrix_product(node)
    if len(node.operands) > 2:
        yield from bias(node)


@price_of("LSTM", "GRU", "RNN")
def _recurrent(node: Node) -> Terms:
    """The input's product is one for all steps; the state's is one for each."""
    if any(len(shape_of(x)) != 3 for x in node.operands[:3]):
        return
    (steps, batch, depth), (directions, gates, hidden) = (shape_of(node.operands[i]) for i in (0, 2))
    yield from multiplied(Product(directions, steps * batch, depth, gates, packed=True))
    for term in multiplied(Product(1, batch, hidden, gates, packed=True)):
        yield term._replace(amount=term.amount * steps * directions)
    yield Term("erf", directions * steps * batch * gates)
    yield from weights(node.operands[1].bytes + node.operands[2].bytes)


def _subscripts(node: Node) -> tuple[list[str], str]:
    """A letter for each axis of each operand, and of the result."""
    terms, arrow, result = attribute(node, "equation", "").replace(" ", "").partition("->")
    spelled, longest = [], ""
    for term, x in zip(terms.split(","), node.operands, strict=False):
        dots = "".join(chr(0x100 + i) for i in range(len(shape_of(x)) - len(term.replace("...", ""))))[::-1]
        spelled.append(term.replace("...", dots))
        longest = max(longest, dots, key=len)
    if not arrow:
        result = "..." + "".join(sorted(c for c in set(terms) if c.isalpha() and terms.count(c) == 1))
    return spelled, result.replace("...", longest)


def _permuted(letters: str, source: str, target: str, sizes: Mapping[str, int]) -> Terms:
    """Of a tensor that has these letters, and an extent of 1 at each other letter of the two orders."""
    shape = [sizes[c] if c in letters else 1 for c in source]
    axes = [source.index(c) for c in dict.fromkeys(target + source) if c in source]
    if (long := [axis for axis in axes if shape[axis] != 1]) != sorted(long):
        yield from transposition(shape, axes)


@price_of("einsum", "Einsum")
def _einsum(node: Node) -> Terms:
    """The runtime takes the operands from left to right, and transposes each pair for a batched product."""
    terms, result = _subscripts(node)
    if name_of(node) == "einsum" and terms[1:] == [terms[0][-1:]] and terms[0][:-1] == result:
        return (yield from matrix_product(node))  # it is written as a MatMul with a vector
    sizes = dict.fromkeys("".join(terms) + result, 1)
    for term, x in zip(terms, node.operands, strict=False):
        sizes |= {c: extent for c, extent in zip(term, shape_of(x), strict=False) if extent != 1}

    def ordered(letters: str, *, kept: str) -> str:
        return "".join(c for c in sizes if c in letters and c in kept)

    def size(letters: str) -> int:
        return math.prod(sizes[c] for c in letters)

    held, stored, every = "", "", "".join(sizes)
    for i, term in enumerate(terms):
        later = "".join(terms[i + 1 :]) + result
        whole, right = ordered(term, kept=term), ordered(term, kept=held + later)
        yield from _permuted(term, "".join(dict.fromkeys(term + every)), every, sizes)
        if right != whole:
            summed = [axis for axis, c in enumerate(whole) if c not in right]
            yield from reduction("sum", [sizes[c] for c in whole], summed, 4 * size(whole))
        if not i:
            held, stored = right, every
            continue
        both = ordered(held, kept=right)
        batch, inner = ordered(both, kept=later), "".join(c for c in both if c not in later)
        rows, columns = ("".join(c for c in side if c not in both) for side in (held, right))
        yield from _permuted(held, stored, every, sizes)
        yield from _permuted(held, every, batch + rows + inner, sizes)
        yield from _permuted(right, every, batch + inner + columns, sizes)
        product = Product(size(batch), size(rows), size(inner), size(columns))
        each = product._replace(matrices=1).pieces
        yield from (term._replace(pieces=each) for term in multiplied(product))
        yield Term("einsum_matrix", size(batch))
        yield from traffic(4 * (size(held) + size(right) + size(batch + rows + columns)))
        held, stored = batch + rows + columns, batch + rows + inner + columns
    yield from _permuted(held, stored, result, sizes)
    yield Term("launch", 4 * len(terms))
    yield from traffic(2 * node.value.bytes)
