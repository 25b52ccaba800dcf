"""Operators of the user's own: from a NumPy function and a few claims about it to an operator's record."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from eqsat.options import KINDS
from eqsat.rules.language import Declined
from eqsat.user_code import failure
from lowering import ops
from lowering.egraph.patterns import is_reserved
from lowering.errors import EqsatError, TypeCheckError, expect, suggestion
from lowering.formats.relay.syntax import can_name_an_operator
from lowering.ir import attrs as declarations
from lowering.ir import dims, ranges
from lowering.ir import dtypes as all_dtypes
from lowering.ir.attrs import Attribute, Attrs
from lowering.ir.dims import Dim
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.facts import Lanes, Order
from lowering.ir.operator import WORK_UNITS, Kind, Trait, Work
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType, tensor_type
from lowering.ops import lanes as built_in_lanes
from lowering.ops import orders
from lowering.ops.builders import builder
from lowering.ops.common import Draft, common_dtype
from lowering.ops.custom import DEFINED, CustomOperator
from lowering.ops.pointwise import broadcast_map

T = TypeVar("T")
Bounds: TypeAlias = tuple[float, float]
_ORDERS = {
    "rises": Order(),
    "falls": Order(falls=True),
    "never falls": Order(strict=False),
    "never rises": Order(falls=True, strict=False),
}
_AXES = r"\((?:\w+(?:,\w+)*)?\)"


def operator(
    *,
    signature: str | None = None,
    dtypes: Collection[str] = all_dtypes.FLOATS,
    infer: Callable[..., tuple[Sequence[Dim], str]] | None = None,
    kind: Literal["elemwise", "broadcast", "injective", "reduce", "anchor", "opaque"] | None = None,
    work: Mapping[str, float] | None = None,
    range: Bounds | Callable[..., Bounds] | None = None,
    lanes: Collection[str] = (),
    linear: Collection[str] = (),
    order: Literal["rises", "falls", "never falls", "never rises"] | None = None,
    lower: Callable[..., Expr] | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Expr]]:
    """Makes an operator of a NumPy function, and gives its builder. `verify_operator` checks what is claimed here.

    The function's name is the operator's. Its parameters without a default are the operands, and those with one
    are the attributes. The functions below get the operands in the same way, and the attributes by name.

    Keyword arguments:
        signature: The last axes of the operands and of the result, as for NumPy's generalized ufuncs:
            "(m,k),(k,n)->(m,n)". The axes before them broadcast. Default: the operator is elementwise.
        dtypes: Those that it takes. The operands and the result share one.
        infer: In place of those two: a function from the operands' types to the result's shape and dtype.
        kind: How it fuses. Default: freely if it is elementwise, and otherwise "opaque", which is never.
        work: The steps for each element of the result, and each position of the axes that it lacks, by unit.
        range: The least and the greatest result, or a function from the operands' ranges to them. It also
            claims that finite operands give no NaN.
        lanes: The axes of the signature whose positions are computed apart from each other, as "m" and "n" above.
        linear: The operands in each of which it is linear.
        order: How the result of an elementwise operator with one operand moves when the operand rises.
        lower: A function that builds the same from other operators, which lets native kernels run it.
    """

    def define(reference: Callable[..., Any]) -> Callable[..., Expr]:
        name = getattr(reference, "__name__", "")
        try:
            operands, attributes = _parameters(reference)
            _expect_free(name)
            _expect_each("fusion kind", [kind] if kind else [], KINDS)
            _expect_each("dtype", dtypes, all_dtypes.DTYPES)
            _expect_each("unit of work", work or (), WORK_UNITS)
            _expect_each("order", [order] if order else [], _ORDERS)
            elementwise = not (signature or infer)
            expect(not (signature and infer), "give either signature or infer")
            expect(not order or (elementwise and len(operands) == 1), "order needs one operand, elementwise")
            axes = _Axes.parse(signature, len(operands), attributes, lanes)
            typed = _by_function(infer) if infer else axes.type_rule(tuple(dtypes))
            positions = _positions(linear, operands)
            default = (Kind.BROADCAST if operands[1:] else Kind.ELEMENTWISE) if elementwise else Kind.OPAQUE
            DEFINED[name] = record = CustomOperator(
                name,
                len(operands),
                KINDS[kind] if kind else default,
                typed,
                _evaluation(name, reference, typed),
                attributes,
                frozenset({Trait.POINTWISE, Trait.ROUNDS} if elementwise else {Trait.ACCUMULATES}),
                axes.work(work or {"simple": 1}),
                None if range is None else _range_rule(name, range),
                broadcast_map if elementwise else None,
                lanes=built_in_lanes.elementwise if elementwise else None if infer else axes.lanes,
                linear=positions,
                order=orders.always(_ORDERS[order]) if order else None,
                cores=axes.operands,
                lower=None if lower is None else _lowering(name, lower),
                revision=DEFINED[name].revision + 1 if name in DEFINED else 0,
            )
        except EqsatError as error:
            raise EqsatError(f"the operator {name}: {error}") from None
        return builder(record, name, operands, inspect.getdoc(reference) or "")

    return define


def _expect_each(what: str, names: Collection[str], known: Collection[str]) -> None:
    expect(not isinstance(names, str), f"expected a list of names, not {names!r}")
    for name in names:
        expect(name in known, f"unknown {what} {name!r}{suggestion(name, known)}")


def _expect_free(name: str) -> None:
    expect(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII), "a name is a letter, then letters, digits and _")
    taken = name in ops.OPERATORS or not can_name_an_operator(name) or is_reserved(name)
    expect(not taken, "its name is that of a built-in operator, a family of them, or a word of Relay text")


def _parameters(reference: Callable[..., Any]) -> tuple[list[str], dict[str, Attribute]]:
    expect(inspect.isfunction(reference), "it must be a function, written with def")
    operands, attributes = [], {}
    for name, parameter in inspect.signature(reference).parameters.items():
        if parameter.default is not parameter.empty:
            attributes[name] = _attribute(name, parameter.default)
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            operands.append(name)
        else:
            raise EqsatError(f"{parameter} must be an operand, or an attribute with a default")
    expect(operands, "it needs an operand")
    return operands, attributes


def _attribute(name: str, default: Any) -> Attribute:
    match default:
        case bool():
            return declarations.flag(default)
        case int():
            return declarations.integer(default)
        case float():
            return declarations.number(default)
        case str():
            return declarations.text(default)
        case tuple() if all(isinstance(each, int) for each in default):
            return declarations.integers(default)
        case tuple() if all(isinstance(each, float) for each in default):
            return declarations.number_list(default)
    raise EqsatError(f"the default of {name} must be a bool, a number, a string or a tuple of numbers")


def _positions(names: Collection[str], operands: Sequence[str]) -> slice:
    _expect_each("operand", names, operands)
    found = sorted(set(map(operands.index, names)))
    expect(not found or found[-1] - found[0] < len(found), "the linear operands must stand side by side")
    return slice(found[0], found[-1] + 1) if found else slice(0)


@dataclass(frozen=True)
class _Axes:
    """A signature. An axis is named by a word, by its size, or by an attribute that gives its size."""

    operands: tuple[tuple[str, ...], ...]
    result: tuple[str, ...]
    apart: Collection[str]

    @classmethod
    def parse(
        cls, text: str | None, arity: int, attributes: Collection[str], apart: Collection[str]
    ) -> _Axes:
        text = (text or ",".join(["()"] * arity) + "->()").replace(" ", "")
        expect(
            re.fullmatch(rf"{_AXES}(,{_AXES})*->{_AXES}", text),
            f'{text!r} is no signature, as "(n),(n)->()" is',
        )
        *operands, result = (tuple(re.findall(r"\w+", group)) for group in re.findall(_AXES, text))
        expect(
            len(operands) == arity, f"the signature has {len(operands)} operands, and the function {arity}"
        )
        free = {axis for core in operands for axis in core if not (axis.isdecimal() or axis in attributes)}
        for axis in result:
            expect(
                axis in free or axis.isdecimal() or axis in attributes, f"nothing gives the size of {axis}"
            )
        _expect_each("axis of an operand and of the result", apart, free & set(result))
        expect(
            all(core.count(axis) < 2 for core in (*operands, result) for axis in apart), "a lane stands twice"
        )
        return cls(tuple(operands), result, tuple(apart))

    def _sizes(self, attrs: Mapping[str, Any], types: Sequence[TensorType]) -> dict[str, Dim]:
        named = [axis for core in (*self.operands, self.result) for axis in core]
        sizes: dict[str, Dim] = {axis: int(axis) for axis in named if axis.isdecimal()}
        for axis in attrs.keys() & named:
            expect(isinstance(attrs[axis], int) and attrs[axis] >= 0, f"{axis} must be a size")
            sizes[axis] = attrs[axis]
        for core, type in zip(self.operands, types, strict=True):
            expect(type.rank >= len(core), f"{type} lacks the axes ({', '.join(core)})")
            for axis, size in zip(core, type.shape[type.rank - len(core) :], strict=True):
                expect(
                    dims.may_equal(sizes.setdefault(axis, size), size), f"{axis} is {sizes[axis]} and {size}"
                )
        return sizes

    def type_rule(self, accepted: Collection[str]) -> Callable[..., TensorType]:
        def infer(attrs: Draft, *types: TensorType) -> TensorType:
            expect((dtype := common_dtype(*types)) in accepted, f"does not take {dtype}")
            sizes = self._sizes(attrs, types)
            batches = (x.shape[: x.rank - len(core)] for x, core in zip(types, self.operands, strict=True))
            return TensorType((*dims.broadcast(*batches), *(sizes[axis] for axis in self.result)), dtype)

        return infer

    def work(self, steps: Work) -> Callable[..., Work]:
        def work(attrs: Attrs, result: TensorType, *types: TensorType) -> Work:
            sizes = self._sizes(attrs, types)
            depth = dims.fixed(dims.product(size for axis, size in sizes.items() if axis not in self.result))
            return {unit: count * depth for unit, count in steps.items()}

        return work

    def lanes(self, node: Expr) -> Lanes:
        batch = node.rank - len(self.result)
        named = list(dict.fromkeys(axis for core in self.operands for axis in core))
        label = {
            axis: batch + self.result.index(axis) if axis in self.apart else -1 - i
            for i, axis in enumerate(named)
        }
        operands = tuple(
            (*range(batch - x.rank + len(core), batch), *(label[axis] for axis in core))
            for x, core in zip(node.operands, self.operands, strict=True)
        )
        return Lanes(operands, range(batch))


def _called(what: str, function: Callable[..., T], *args: Any, **attrs: Any) -> T:
    try:
        return function(*args, **attrs)
    except Declined as reason:
        raise TypeCheckError(f"{what} refuses its operands or attributes: {reason}") from None
    except Exception as error:
        raise EqsatError(f"{what} failed: {failure(error)}") from error


def _by_function(infer: Callable[..., tuple[Sequence[Dim], str]]) -> Callable[..., TensorType]:
    """Whatever the user's function raises refuses the operands."""

    def rule(attrs: Draft, *types: TensorType) -> TensorType:
        try:
            shape, dtype = infer(*types, **attrs)
            return TensorType(
                tuple(dim if isinstance(dim, dims.Symbolic) else _size(dim) for dim in shape),
                all_dtypes.dtype_name(dtype),
            )
        except Exception as error:
            raise TypeCheckError(failure(error)) from error

    return rule


def _size(dim: Any) -> Dim:
    return tensor_type((dim,), "bool").shape[0]


def _evaluation(
    name: str, reference: Callable[..., Any], typed: Callable[..., TensorType]
) -> Callable[..., Array]:
    def evaluate(attrs: Attrs, *arrays: Array) -> Array:
        types = [TensorType(x.shape, all_dtypes.dtype_name(x.dtype)) for x in arrays]
        wanted, operands = typed(dict(attrs), *types), [all_dtypes.widened(x).view() for x in arrays]
        for x in operands:
            x.flags.writeable = False  # other nodes read them too
        result = np.asarray(_called(f"the reference of {name}", reference, *operands, **attrs))
        if result.shape != wanted.shape or result.dtype.kind not in "biuf":
            given = ", ".join(map(str, types))
            raise EqsatError(
                f"the reference of {name} gave {result.dtype}{list(result.shape)} for {given}, and not {wanted}"
            )
        return result

    return evaluate


def _range_rule(name: str, given: Bounds | Callable[..., Bounds]) -> Callable[..., Range]:
    def checked(bounds: Any) -> Bounds:
        pair = tuple(bounds) if isinstance(bounds, tuple | list) else ()
        if (
            len(pair) != 2
            or not all(isinstance(x, int | float | np.number) for x in pair)
            or pair[0] > pair[1]
        ):
            raise EqsatError(f"the range of {name} must be two numbers, the lower first, not {bounds!r}")
        return pair[0], pair[1]

    if not callable(given):
        checked(given)

    def rule(node: Expr, *operands: Range) -> Range:
        with np.errstate(all="ignore"):
            bounds = (
                _called(f"the range of {name}", given, *operands, **node.attrs) if callable(given) else given
            )
        low, high = checked(bounds)
        if not all_dtypes.is_float(node.dtype):
            least, greatest = all_dtypes.limits(node.dtype)
            low, high = max(low, least), min(high, greatest)
        return ranges.between(low, high, node.dtype, nan=not all(x.finite for x in operands))

    return rule


def _lowering(name: str, lower: Callable[..., Expr]) -> Callable[[Expr], Expr]:
    def build(node: Expr) -> Expr:
        result = _called(f"the lowering of {name}", lower, *node.operands, **node.attrs)
        if not isinstance(result, Expr) or result.type != node.type:
            raise EqsatError(f"the lowering of {name} gave {result!r:.60}, and not {node.type}")
        return result

    return build
