"""The record that says everything about one operator."""

from __future__ import annotations

import enum
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

from lowering.errors import EqsatError, TypeCheckError, expect, suggestion
from lowering.ir.attrs import REQUIRED, Attribute, Attrs
from lowering.ir.facts import Lanes, Order
from lowering.ir.layouts import Layout
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType, Type, expect_addressable

if TYPE_CHECKING:
    from lowering.ir.expr import Expr


class Kind(enum.StrEnum):
    """How an operator fuses, in TVM's terms."""

    ELEMENTWISE = "elemwise"
    BROADCAST = "broadcast"
    INJECTIVE = "injective"
    REDUCE = "reduce"
    ANCHOR = "anchor"
    OPAQUE = "opaque"
    FREE = "free"  # names a stored value, and is in no kernel: inputs, constants, tuples, fields, barriers


class Trait(enum.StrEnum):
    """What rules may assume of an operator. A pattern can name a trait in place of an operator."""

    POINTWISE = (
        "pointwise"  # an element of the result depends on the same (broadcast) element of each operand
    )
    MOVES = "moves"  # every element of the result is an element of a data operand
    RESHAPES = "reshapes"  # the same elements in the same order
    TRANSFORM = "transform"  # a change of layout
    SELECTS = "selects"  # picks the least or the greatest among elements of its operands
    AVERAGES = "averages"  # a weighted sum of its operand's elements
    ROUNDS = "rounds"  # elementwise arithmetic, whose float result is rounded
    ACCUMULATES = "accumulates"  # sums floats, so its rounding depends on their order
    RESAMPLES = "resamples"
    POOLS = "pools"
    COMMUTES = "commutes"
    CONVOLVES = "convolves"
    NORMALIZES = "normalizes"
    REPEATS = "repeats"  # a broadcast, or a repetition along some axes
    CONTRACTS = "contracts"  # the product of its data operands, summed along the axes that it consumes
    INDEXES = "arg_reduce"  # gives the position of the least or the greatest element


@dataclass(frozen=True)
class AxisMap:
    """Which axes of the operands and of the result are the same axis, and how to lay them out anew.

    Axes are labelled 0, 1, .... An operand that has None does not follow the layout: a fill value, or a
    vector that an `axis` attribute places. `attrs` gives the attributes that change when the labels are
    stored in a given layout, or None if the operator cannot work in it.
    """

    operands: tuple[tuple[int, ...] | None, ...]
    result: tuple[int, ...]
    attrs: Callable[[Layout], Mapping[str, Any] | None] = lambda layout: {}


# The steps that one element of the result takes, by unit. A machine profile prices the units.
Work: TypeAlias = Mapping[str, float]
WORK_UNITS = ("simple", "divide", "exp", "tanh", "shuffle", "accumulate", "multiply_add")


_NO_ATTRS = Attrs()


@dataclass(frozen=True, eq=False, repr=False)
class Operator:
    """Calling the record builds an expression: operands first, then attributes, by position or by name."""

    name: str  # Relay's, where Relay has the operator
    arity: int | None  # None: one list of operands
    kind: Kind
    # (attrs: dict, *operand types) -> type. It also puts the attributes into their canonical form.
    infer: Callable[..., Type]
    # (attrs, *arrays) -> an array, or a tuple of them. The caller rounds the result to its dtype.
    evaluate: Callable[..., Any] | None
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    traits: frozenset[Trait] = frozenset()
    # A mapping, or (attrs, result type, *operand types) -> mapping, on types without symbols.
    work: Work | Callable[..., Work] = field(default_factory=dict)
    # (expression, *operand ranges) -> range. Without one, the result may be anything that its dtype holds.
    bounds: Callable[..., Range] | None = None
    axes: Callable[[Expr], AxisMap | None] | None = None
    data_operands: slice = field(default_factory=lambda: slice(None))  # the rest are indices or parameters
    # The attributes that hold a layout, with the logical axes of each: data first, then the kernel.
    layout_attributes: Mapping[str, str] = field(default_factory=dict)
    takes_any_type: bool = False  # operands may be tuples, or of unknown type
    # Whether a call with these attributes gives the same result each time, and so may be merged or folded.
    is_pure: Callable[[Attrs], bool] = lambda attrs: True
    internal: bool = False  # neither Relay text nor the builder has it
    lanes: Callable[[Expr], Lanes | None] | None = None
    linear: slice = field(default_factory=lambda: slice(0))  # the operands in each of which it is linear
    order: Callable[..., Order | None] | None = None  # (expression, *operand ranges) -> order

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *args: Any, **attrs: Any) -> Expr:
        from lowering.ir.expr import call

        return call(self, args, attrs)

    def check(self, types: Sequence[Type], given: Mapping[str, Any]) -> tuple[Attrs, Type]:
        """The canonical attributes and the type of a call."""
        try:
            return _infer(self, self._attrs(given), tuple(types))
        except EqsatError as error:
            operands = textwrap.shorten(", ".join(map(str, types[:20])), 300, placeholder=" ...")
            raise TypeCheckError(f"{self.name}({operands}): {error}") from None

    def _attrs(self, given: Mapping[str, Any]) -> Attrs:
        if not (given or self.attributes):
            return _NO_ATTRS
        if isinstance(given, Attrs) and list(given) == list(
            self.attributes
        ):  # a call's, and so checked already
            return given
        for name in given:
            if name not in self.attributes:
                raise TypeCheckError(f"there is no attribute {name!r}{suggestion(name, self.attributes)}")
        values = {}
        for name, attribute in self.attributes.items():
            value = given.get(name, attribute.default)
            if value is REQUIRED:
                raise TypeCheckError(f"the attribute {name} is missing")
            try:
                values[name] = value if value is attribute.default else attribute.convert(value)
            except EqsatError as error:
                raise TypeCheckError(f"{name}: {error}") from None
            except (TypeError, ValueError, KeyError, OverflowError):
                raise TypeCheckError(f"{name} must be {attribute.expected}, not {value!r}") from None
        return Attrs(values)


def _infer(op: Operator, attrs: Attrs, types: tuple[Type, ...]) -> tuple[Attrs, Type]:
    # Operators that take any type hold constants and source nodes, which a cache would keep alive.
    return (_type_rule if op.takes_any_type else _cached_type_rule)(op, attrs, types)


def _type_rule(op: Operator, attrs: Attrs, types: tuple[Type, ...]) -> tuple[Attrs, Type]:
    expect(op.arity in (None, len(types)), f"takes {op.arity} operands, not {len(types)}")
    if not op.takes_any_type:
        expect(all(isinstance(type, TensorType) for type in types), "every operand must be a tensor")
    values = dict(attrs)
    result = op.infer(values, *types)
    expect_addressable(result)
    return Attrs(values), result


_cached_type_rule = lru_cache(maxsize=1 << 14)(_type_rule)
