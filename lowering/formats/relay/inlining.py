"""How long a text is once its local functions are inlined, found without inlining them."""

from __future__ import annotations

from typing import NamedTuple

from lowering.formats.relay.tokens import Cursor, Token
from lowering.limits import MAX_TOKENS


class _Definition(NamedTuple):
    name: str
    depth: int  # of braces around it
    length_before: int


def expect_length(cursor: Cursor, length: int, token: Token) -> None:
    if length > MAX_TOKENS:
        raise cursor.error(
            f"the program has more than the limit of {MAX_TOKENS:,} tokens once calls are inlined", token
        )


def refuse_exponential_calls(cursor: Cursor) -> None:
    """An estimate from names alone, which ignores scopes. The reader keeps the exact count as it goes."""
    lengths: dict[str, int] = {}
    unfinished: list[_Definition] = []
    length = depth = 0
    for index, token in enumerate(cursor.tokens):
        length += 1
        if token.kind == "local":
            following = [each.text for each in cursor.tokens[index + 1 : index + 3]]
            if following == ["=", "fn"]:
                unfinished.append(_Definition(token.text, depth, length))
                length = 0
            elif following[0] == "(":
                length += lengths.get(token.text, 0)
                expect_length(cursor, length, token)
        depth += (token.text == "{") - (token.text == "}")
        if token.text == "}" and unfinished and unfinished[-1].depth == depth:
            definition = unfinished.pop()
            lengths[definition.name], length = length, definition.length_before
