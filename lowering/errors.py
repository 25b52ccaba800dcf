"""The errors that bad input causes. Any other exception is a fault of ours."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class EqsatError(ValueError):
    """Bad input or usage. The message names the place and the cause."""


class TypeCheckError(EqsatError, TypeError):
    """An operator was given operands or attributes that it cannot take."""


class ParseError(EqsatError):
    """A program's text cannot be read."""

    def __init__(self, source: str, line: int, column: int, cause: str) -> None:
        super().__init__(source, line, column, cause)
        self.source, self.line, self.column, self.cause = source, line, column, cause

    def __str__(self) -> str:
        return f"{self.source}:{self.line}:{self.column}: {self.cause}"


def expect(condition: object, cause: str) -> None:
    """One requirement of a type rule."""
    if not condition:
        raise TypeCheckError(cause)


def printable(text: str) -> str:
    """Text from a model with its control characters spelled out, so that nothing that shows it obeys them."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def suggestion(name: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or a short list of all."""
    names = sorted(known)
    typed = str(name)[:100]  # matching takes quadratic time
    same_letters = [each for each in names if each.lower() == typed.lower()]
    same_ending = [each for each in names if each.endswith(f".{typed}")]  # relu for nn.relu
    if close := same_letters or same_ending or difflib.get_close_matches(typed, names, n=1):
        return f"; did you mean {close[0]!r}?"
    return f"; expected one of {', '.join(names)}" if 0 < len(names) <= 13 else ""
