"""Shape arithmetic: the elements of small integer tensors, as numbers, symbolic sizes, or None if unknown."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from lowering import ops
from lowering.errors import EqsatError
from lowering.ir import dims, dtypes
from lowering.ir.dims import Dim
from lowering.ir.dtypes import Array
from lowering.ir.expr import CONST, Expr
from lowering.ir.operator import Operator, Trait
from lowering.ir.types import TensorType, Type, elements

Size: TypeAlias = Dim | None
MOST_ELEMENTS = 64
_LONGEST_FORMULA = 400  # characters: sizes that are built from each other can double at every step
_TRACKED = ("int64", "int32", "bool")  # sizes are taken to fit in 32 bits


def is_tracked(type: Type) -> bool:
    small = isinstance(type, TensorType) and dims.is_static(type.shape) and elements(type) <= MOST_ELEMENTS
    return small and isinstance(type, TensorType) and type.dtype in _TRACKED


def is_unwieldy(size: Size) -> bool:
    return len(str(size)) > _LONGEST_FORMULA


def as_elements(sizes: Sequence[Size], shape: Sequence[Any]) -> Array:
    array = np.empty(len(sizes), object)
    array[:] = sizes
    return array.reshape(shape)


class Sizes:
    """What is known of the model's shape computations."""

    def __init__(self, nonzero: set[Dim]) -> None:
        self.elements: dict[Expr, Array] = {}
        # Each list has a set for the whole model, then one for each enclosing piece of code that may not run.
        self._nonzero = [nonzero]  # factors of sizes that cannot be 0 on an input on which it runs
        self._extents: list[set[Dim]] = [set()]  # those of actual tensors, which cannot be negative
        self.doubted: set[Dim] = set()  # factors that might be 0 when a Reshape had to pass through
        self._labels: dict[Dim, str] = {}
        self._labelled: dict[str, Dim] = {}
        self._count = itertools.count()

    def fresh(self) -> dims.Symbolic:
        return dims.symbol(f"{dims.ANONYMOUS}{next(self._count)}")

    def label(self, dim: Dim) -> str:
        """A name under which a size goes through ONNX's inference."""
        text = self._labels.setdefault(dim, f"={len(self._labels)}=")
        self._labelled[text] = dim
        return text

    def labelled(self, text: str) -> Dim:
        return self._labelled.get(text) or self.fresh()

    @contextmanager
    def conditionally(self) -> Iterator[None]:
        """For code that may not run: its tensors prove nothing about sizes elsewhere."""
        self._extents.append(set())
        self._nonzero.append(set())
        yield
        del self._extents[-1], self._nonzero[-1]

    @property
    def is_conditional(self) -> bool:
        return len(self._extents) > 1

    def note_extents(self, shape: Iterable[Dim]) -> None:
        self._extents[-1].update(shape)

    def note_nonzero(self, size: Dim) -> None:
        """The node being read fails if the size is 0."""
        self._nonzero[-1] |= dims.zeros(size) - {0}

    def zeros(self, size: Dim) -> set[Dim]:
        return {dim for dim in dims.zeros(size) if not any(dim in each for each in self._nonzero)}

    def never_negative(self, size: Size) -> bool:
        return size is not None and (dims.never_negative(size) or any(size in each for each in self._extents))

    def of(self, x: Expr) -> Array | None:
        if x in self.elements or not is_tracked(x.type):
            return self.elements.get(x)
        if x.op is CONST:
            return np.asarray(x.attrs["value"].array().astype(np.int64).astype(object))
        return as_elements([None] * elements(x.type), x.shape)

    def vector(self, x: Expr | None) -> list[Size] | None:
        known = None if x is None else self.of(x)
        return None if known is None else list(known.reshape(-1))

    def measured_for(self, sizes: Expr) -> Iterator[Expr]:
        """The tensors from whose shapes these sizes were computed."""
        pending = [sizes]
        for value in pending:
            if value in self.elements or value is sizes:
                pending += [operand for operand in value.operands if operand not in pending]
            elif isinstance(value.type, TensorType) and value.op is not CONST:
                yield value

    def derive(self, node: Expr) -> Array | None:
        """The elements of a node, from those of its operands."""
        if self.elements.keys().isdisjoint(node.operands) or not is_tracked(node.type):
            return None
        known = [self.of(operand) for operand in node.operands]
        operands = [operand for operand in known if operand is not None]
        if len(operands) < len(known):
            return None
        if Trait.MOVES in node.op.traits:
            return _moved(node, operands)
        if node.op is ops.prod and not node.operands[0].shape[1:]:
            factors = list(operands[0].reshape(-1))
            return None if None in factors else as_elements([dims.product(factors)], node.shape)
        if node.op not in _ARITHMETIC or (node.dtype == "bool" and node.op not in _COMPARISONS):
            return None
        rows = zip(
            *(np.broadcast_to(x, np.shape(np.broadcast(*operands))).flat for x in operands), strict=True
        )
        results = [None if None in row else _ARITHMETIC[node.op](self, *row) for row in rows]
        low, high = dtypes.limits(node.dtype)
        wraps = [is_unwieldy(size) or (isinstance(size, int) and not low <= size <= high) for size in results]
        return as_elements(
            [None if bad else size for bad, size in zip(wraps, results, strict=True)], node.shape
        )

    def less(self, a: Dim, b: Dim) -> int | None:
        if self.never_negative(a - b):
            return 0
        below_zero = isinstance(a, int) and a < 0 and self.never_negative(b)
        return 1 if below_zero or self.never_negative(b - a - 1) else None

    def equal(self, a: Dim, b: Dim) -> int | None:
        return 1 if a == b else 0 if self.less(a, b) or self.less(b, a) else None

    def quotient(self, a: Dim, b: Dim) -> Size:
        """Division truncates, which is rounding down only for what is not negative."""
        if (exact := dims.exact_quotient(a, b)) is not None:
            return exact
        return a // b if isinstance(b, int) and b > 0 and self.never_negative(a) else None


def _moved(node: Expr, operands: list[Array]) -> Array | None:
    data = range(len(operands))[node.op.data_operands]
    if node.op.evaluate is None or any(
        x.op is not CONST for i, x in enumerate(node.operands) if i not in data
    ):
        return None
    arrays = [x if i in data else x.astype(np.int64) for i, x in enumerate(operands)]
    try:
        return np.asarray(node.op.evaluate(node.attrs, *arrays), object)
    except EqsatError:
        return None


_COMPARISONS: dict[Operator, Callable[..., Size]] = {
    ops.equal: Sizes.equal,
    ops.less: Sizes.less,
    ops.greater: lambda sizes, a, b: sizes.less(b, a),
}
_ARITHMETIC: dict[Operator, Callable[..., Size]] = {
    **_COMPARISONS,
    ops.cast: lambda sizes, a: a,
    ops.negative: lambda sizes, a: a * -1,
    ops.add: lambda sizes, a, b: a + b,
    ops.subtract: lambda sizes, a, b: a - b,
    ops.multiply: lambda sizes, a, b: a * b,
    ops.divide: Sizes.quotient,
    ops.minimum: lambda sizes, a, b: dims.minimum(a, b),
    ops.maximum: lambda sizes, a, b: dims.maximum(a, b),
    ops.where: lambda sizes, condition, a, b: (a if condition else b) if isinstance(condition, int) else None,
}
