"""The spelling of names, types, literals and attribute values, in both directions."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from typing import Any

from lowering.errors import suggestion
from lowering.formats.relay.tokens import STRING, Cursor, Token
from lowering.ir import dims, dtypes
from lowering.ir.dims import Dim
from lowering.ir.dtypes import Array, Number
from lowering.ir.types import TensorType, TupleType, Type, UnknownType

_NUMBER = re.compile(r"(inf|nan|.+?)(?:([fiu])(\d*))?")
_BEFORE_SPAN = re.compile(rf"(?:{STRING}|(?! span=|\*/).)*+", re.DOTALL)
_WORDS = {"True": True, "False": False, "None": None, "nullptr": None, "true": True, "false": False}
KEYWORDS = frozenset(
    ["let", "fn", "def", "if", "else", "type", "match", "extern", "free_var", "ref", "ref_read", "ref_write"]
)
_SUFFIXES = {"int16": "i16", "int32": "", "int64": "i64", "float16": "f16", "float32": "f", "float64": "f64"}


def can_name_an_operator(name: str) -> bool:
    return name not in (*KEYWORDS, *_WORDS, "meta") and not re.fullmatch(r"(inf|nan)f\d*", name)


def spell_name(name: str) -> str:
    return name if re.fullmatch(r"\w+", name) else _quoted(name)


def _quoted(name: str) -> str:
    """A name may stand in a comment, where a star could end it or open another."""
    return json.dumps(name).replace("*", "\\u002a")


def read_number(cursor: Cursor) -> tuple[Number, str]:
    """A literal's value and dtype."""
    sign = -1 if cursor.accept("-") else 1
    token = cursor.take("number", "a number")
    match = _NUMBER.fullmatch(token.text)
    assert match is not None
    digits, letter, bits = match.groups()
    family = {"f": "float", "i": "int", "u": "uint"}[letter or ("i" if digits.isdecimal() else "f")]
    dtype = family + (bits or "32")
    if dtype not in dtypes.DTYPES or len(digits) > 800 or not (family == "float" or digits.isdecimal()):
        raise cursor.error(f"{token.text[:40]} is not a valid literal", token)
    exact = digits.isdecimal() and (family != "float" or 2**53 < int(digits) <= 2**64)
    return sign * (int(digits) if exact else float(digits)), dtype


def spell_scalar(array: Array) -> str | None:
    """A literal with the digits that give the same bits back, if Relay has one for the dtype."""
    if array.dtype.name == "bool":
        return str(bool(array))
    if array.dtype.name not in _SUFFIXES or array != array:
        return None
    digits = str(array[()])
    if array.dtype.kind == "f" and dtypes.nearest(float(digits), array.dtype.name) != float(array):
        digits = repr(float(array))  # reading rounds twice, to float64 first
    return digits.removesuffix(".0") + _SUFFIXES[array.dtype.name]


def read_value(cursor: Cursor) -> Any:
    """An attribute's value."""
    token = cursor.peek()
    if cursor.accept("[") or cursor.accept("("):
        return tuple(cursor.items("]" if token.text == "[" else ")", lambda: read_value(cursor)))
    if token.kind == "string":
        return cursor.unquoted(cursor.next())
    if token.kind == "name":
        return _WORDS.get(cursor.next().text, token.text)
    if token.kind != "number" and token.text != "-":
        raise cursor.unexpected("an attribute's value")
    return read_number(cursor)[0]


def spell_value(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(spell_value, value))}]"
    if isinstance(value, float):
        whole = math.isfinite(value) and 2**53 < abs(value) <= 2**64  # must not read back as an integer
        return f"{value:.17e}f" if whole else repr(value).removesuffix(".0") + "f"
    return json.dumps(value) if isinstance(value, str) else str(value)


class TypeReader:
    """Numbers each `?` in the order of the text, so that the same text gives the same program."""

    def __init__(self) -> None:
        self._unknowns = 0

    def read(self, cursor: Cursor) -> Type:
        if cursor.accept("("):
            return TupleType(tuple(cursor.items(")", lambda: self.read(cursor))))
        if cursor.accept("?"):
            return UnknownType()
        if not cursor.accept("Tensor"):
            return TensorType((), self._dtype(cursor, "Tensor"))
        cursor.expect("[")
        shape = None
        if not cursor.accept("?"):
            cursor.expect("(")
            shape = tuple(cursor.items(")", lambda: self._dimension(cursor)))
        cursor.expect(",")
        dtype = self._dtype(cursor)
        cursor.expect("]")
        return UnknownType(dtype) if shape is None else TensorType(shape, dtype)

    def read_comment(self, cursor: Cursor, comment: Token) -> Type:
        start = comment.offset + comment.text.index("ty=") + 3
        spelled = _BEFORE_SPAN.match(cursor.text, start, comment.offset + len(comment.text))
        assert spelled is not None
        return self.read(Cursor(cursor.text, cursor.source, start, spelled.end()))

    @staticmethod
    def _dtype(cursor: Cursor, *also: str) -> str:
        token = cursor.take("name", "a type")
        if token.text not in dtypes.DTYPES:
            raise cursor.error(
                f"unknown type {token.text!r}{suggestion(token.text, (*dtypes.DTYPES, *also))}", token
            )
        return token.text

    def _dimension(self, cursor: Cursor) -> Dim:
        token = cursor.peek()
        if cursor.accept("?") or cursor.accept("Any"):
            self._unknowns += 1
            return dims.symbol(f"{dims.ANONYMOUS}{self._unknowns}")
        if token.kind in ("name", "string"):
            return dims.symbol(cursor.unquoted(cursor.next()))
        if cursor.accept("{"):  # TVM's size variable: {n|n>=0}
            name = cursor.take("name", "a dimension's name").text
            cursor.skip_until("}")
            cursor.next()
            return dims.symbol(name)
        size = read_number(cursor)[0] if token.kind == "number" else None
        if not isinstance(size, int) or size >= 2**63:
            raise cursor.error("expected a dimension: a size, a name or ?", token)
        return size


def spell_dimension(dim: Dim) -> str:
    if isinstance(dim, int):
        return str(dim)
    if dim.name is None or dim.name.startswith(dims.ANONYMOUS):
        return "?"
    return dim.name if re.fullmatch(r"(?!Any\Z|(inf|nan)f\d*\Z)[^\W\d]\w*", dim.name) else _quoted(dim.name)


def _spell_tensor(type: TensorType) -> str:
    shape = ", ".join(map(spell_dimension, type.shape))
    return f"Tensor[({shape}), {type.dtype}]" if shape else type.dtype


def spell_nameless(type: TensorType) -> str:
    return f"Tensor[({', '.join(str(dim) if isinstance(dim, int) else '?' for dim in type.shape)}), {type.dtype}]"


def spell_type(type: Type, tensor: Callable[[TensorType], str] = _spell_tensor) -> str:
    if isinstance(type, TupleType):
        return spell_tuple([spell_type(field, tensor) for field in type.fields])
    if isinstance(type, UnknownType):
        return f"Tensor[?, {type.dtype}]" if type.dtype else "?"
    return tensor(type)


def spell_tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"
