"""Relay text as tokens, and a cursor over them that reports errors by line and column."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from lowering.errors import EqsatError, ParseError
from lowering.limits import MAX_CODE_CHARACTERS, MAX_NESTING, MAX_NODES, MAX_TOKENS

T = TypeVar("T")
STRING = r'"(?:[^"\\\n]|\\.)*+"'
_TOKEN = re.compile(
    rf"""\s*+(?:
      (?P<type_comment>/\*\s*ty=.*?\*/)
    | (?P<true_name>/\*\ name=(?:[%@]?(?:\w+|{STRING}))\ \*/)
    | (?P<comment>/\*.*?\*/ | //[^\n]* | \#(?!\[)[^\n]*)
    | (?P<metadata>\#\[metadata\])
    | (?P<header>\#\[version[^\]\n]*\])
    | (?P<local>%(?:[\w.]+|{STRING}))
    | (?P<global>@(?:[\w.]+|{STRING}))
    | (?P<field>(?<=[)\]/"])(?:\.\d+)+)
    | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?:[fiu]\d*)? | (?:inf|nan)f\d*\b)
    | (?P<name>[^\W\d][\w.]*)
    | (?P<string>{STRING})
    | (?P<mark>->|[<>=!]=|/(?!\*)|[-+*<>=(){{}}\[\],;:?.|])
    | (?P<end>\Z)
    | (?P<stray>.)
    )""",
    re.VERBOSE | re.DOTALL,
)
_DEPTH_CHANGE = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_TOO_DEEP = f"nested more than the limit of {MAX_NESTING} deep; bind inner values to names"
_STRAYS = {
    "/": "this comment is never closed",
    '"': "this string is never closed",
    **{
        quote: f'a string takes straight double quotes ("), not {quote}'
        for quote in "'\u2018\u2019\u201c\u201d"
    },
}


class Token(NamedTuple):
    kind: str
    text: str
    offset: int


class Cursor:
    """Reads tokens up to the metadata. A `/* ty=... */` comment is kept beside the token that it follows."""

    def __init__(self, text: str, source: str, start: int = 0, end: int | None = None) -> None:
        self.text, self.source = text, source
        self.tokens: list[Token] = []
        self.type_comments: dict[int, Token] = {}
        self.index = 0
        self._depth = 0
        if end is None:
            self._refuse_oversized()
        self._scan(start, len(text) if end is None else end)

    def _refuse_oversized(self) -> None:
        """What a glance shows, so that the refusal need not wait for millions of tokens."""
        found = self.text.rfind("#[metadata]")
        size, first = len(self.text) if found < 0 else found, Token("end", "", 0)
        if size > MAX_CODE_CHARACTERS:
            raise self.error(
                f"the text before the metadata is over the limit of {MAX_CODE_CHARACTERS >> 20} MiB", first
            )
        if self.text.count(";", 0, size) > MAX_NODES:
            raise self.error(f"the program has more than the limit of {MAX_NODES:,} bindings", first)

    def _scan(self, start: int, end: int) -> None:
        depth = 0
        for match in _TOKEN.finditer(self.text, start, end):
            kind = str(match.lastgroup)
            token = Token(kind, match[kind], match.start(kind))
            if kind == "stray":
                raise self.error(_STRAYS.get(token.text, f"unexpected character {token.text!r}"), token)
            if (depth := depth + _DEPTH_CHANGE.get(token.text, 0)) > MAX_NESTING:
                raise self.error(_TOO_DEEP, token)
            if len(self.tokens) > MAX_TOKENS:
                raise self.error(f"the program has more than the limit of {MAX_TOKENS:,} tokens", token)
            if kind == "type_comment":
                self.type_comments.setdefault(len(self.tokens), token)
            elif kind == "true_name":
                self._rename(token)
            elif kind in ("metadata", "end"):
                self.tokens.append(token._replace(kind="end"))
                break
            elif kind not in ("comment", "header"):
                self.tokens.append(token)

    def _rename(self, comment: Token) -> None:
        """`%a_0 /* name=%"a:0" */` and `? /* name=n */` hold names that TVM cannot parse. Elsewhere it is a comment."""
        name, last = comment.text[len("/* name=") : -len(" */")], self.tokens[-1] if self.tokens else comment
        if last.kind in ("local", "global") and name[0] == last.text[0]:
            self.tokens[-1] = last._replace(text=name)
        elif last.text == "?" and name[0] not in "%@":
            self.tokens[-1] = last._replace(kind="string" if name[0] == '"' else "name", text=name)

    def peek(self, ahead: int = 0) -> Token:
        return self.tokens[min(self.index + ahead, len(self.tokens) - 1)]

    def next(self) -> Token:
        token = self.tokens[self.index]
        self.index += token.kind != "end"
        return token

    def accept(self, text: str) -> bool:
        found = self.tokens[self.index].text == text
        self.index += found
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.unexpected(repr(text))

    def take(self, kind: str, what: str) -> Token:
        if self.peek().kind != kind:
            raise self.unexpected(what)
        return self.next()

    def items(self, close: str, item: Callable[[], T]) -> list[T]:
        """Items with commas between them, up to a closing bracket."""
        result = []
        with self.nested():
            while not self.accept(close):
                result.append(item())
                if not self.accept(",") and self.peek().text != close:
                    raise self.unexpected(f"',' or {close!r}")
        return result

    def skip_until(self, *stops: str) -> None:
        """Moves to the next of these marks that is in no bracket."""
        depth = 0
        while depth or self.peek().text not in stops:
            token = self.peek()
            depth += _DEPTH_CHANGE.get(token.text, 0)
            if token.kind == "end" or depth < 0:
                raise self.unexpected(" or ".join(map(repr, stops)))
            self.next()

    def unquoted(self, token: Token) -> str:
        """A string's content, or a name without its sigil."""
        text = token.text[token.kind in ("local", "global") :]
        try:
            return str(json.loads(text, strict=False)) if text.startswith('"') else text
        except ValueError:
            raise self.error("this string has an invalid escape", token) from None

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise self.error(_TOO_DEEP)
        yield
        self._depth -= 1

    @contextmanager
    def at(self, index: int) -> Iterator[None]:
        """Reads somewhere else for a while."""
        back, self.index = self.index, index
        with self.nested():
            yield
        self.index = back

    @contextmanager
    def blaming(self, token: Token) -> Iterator[None]:
        """Gives an error that has no place the place of a token."""
        try:
            yield
        except ParseError:
            raise
        except EqsatError as error:
            raise self.error(str(error), token) from None
        except RecursionError:  # the caller's own stack may be deep already
            raise self.error("nested too deeply; bind inner values to names", token) from None

    def unexpected(self, wanted: str) -> ParseError:
        token = self.peek()
        return self.error(
            f"expected {wanted}, found {'the end' if token.kind == 'end' else repr(token.text[:40])}"
        )

    def error(self, cause: str, token: Token | None = None) -> ParseError:
        offset = (token or self.peek()).offset
        line, column = self.text.count("\n", 0, offset) + 1, offset - self.text.rfind("\n", 0, offset)
        return ParseError(self.source, line, column, cause)
