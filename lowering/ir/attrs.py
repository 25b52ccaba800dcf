"""Attributes: the hashable values of one call, and the declarations that check them."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lowering.errors import TypeCheckError, suggestion
from lowering.ir import dtypes


class Attrs(Mapping[str, Any]):
    """An immutable mapping that compares floats by their digits: 0.0 is not -0.0, and NaN is NaN."""

    __slots__ = ("_hash", "_key", "_values")

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self._values = dict(values or {})
        self._key = tuple((name, _comparable(value)) for name, value in self._values.items())
        self._hash = hash(self._key)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Attrs) and self._key == other._key)

    def __repr__(self) -> str:
        return repr(self._values)


def _comparable(value: Any) -> Any:
    if isinstance(value, float):
        return float, value.hex()
    return tuple(map(_comparable, value)) if isinstance(value, tuple) else value


REQUIRED: Any = object()


@dataclass(frozen=True)
class Attribute:
    """An attribute's declaration. One whose default is None also takes None."""

    expected: str
    annotation: str  # in the builder's signature
    convert: Callable[[Any], Any]
    default: Any = REQUIRED
    options: tuple[str, ...] = ()  # every value that it takes, if they are few


def _integers(value: Any) -> tuple[int, ...]:
    if isinstance(value, numbers.Integral):
        return (int(value),)
    return tuple(map(operator.index, value))


def _number(value: Any) -> int | float:
    """A float, except for an integer that a float would round: the bound of a 64-bit clip."""
    if isinstance(value, numbers.Integral) and 2**53 < abs(int(value)) <= 2**64:
        return int(value)
    if isinstance(value, str):
        raise TypeError
    return float(value)


def integer(default: Any = REQUIRED) -> Attribute:
    return Attribute("an integer", "int", operator.index, default)


def integers(default: Any = REQUIRED) -> Attribute:
    return Attribute("a list of integers", "Integers", _integers, default)


def integer_or_list() -> Attribute:
    return Attribute(
        "an integer or a list",
        "Integers",
        lambda v: int(v) if isinstance(v, numbers.Integral) else _integers(v),
    )


def integer_pairs() -> Attribute:
    return Attribute(
        "a list of pairs",
        "Sequence[Sequence[int]]",
        lambda v: tuple((operator.index(a), operator.index(b)) for a, b in v),
    )


def number(default: Any = REQUIRED) -> Attribute:
    return Attribute("a number", "float", _number, default)


def number_list(default: Any = REQUIRED) -> Attribute:
    return Attribute(
        "a list of numbers", "Sequence[float]", lambda values: tuple(map(_number, values)), default
    )


def flag(default: bool) -> Attribute:
    return Attribute("True or False", "bool", {False: False, True: True}.__getitem__, default)


def text(default: Any = REQUIRED) -> Attribute:
    return Attribute("a string", "str", lambda value: "" + value, default)


def choice(*options: str) -> Attribute:
    """One of some strings, the first by default."""

    def convert(value: Any) -> Any:
        if value not in options:
            raise TypeCheckError(f"{value!r} is not supported{suggestion(value, options)}")
        return value

    return Attribute("a string", f"Literal{list(options)}", convert, options[0], options)


def dtype_attribute(default: Any = REQUIRED) -> Attribute:
    """A dtype. Where the default is "", it stands for the operand's."""
    return Attribute(
        "a dtype",
        "DTypeLike",
        lambda v: "" if default == "" and v in ("", "void") else dtypes.dtype_name(v),
        default,
    )


def anything(default: Any = REQUIRED) -> Attribute:
    return Attribute("a hashable value", "Hashable", lambda value: value, default)
