"""Damaged text gives a program that can be saved, or an error with its place. Nothing else.

EQSAT_MUTANTS sets how many are tried.
"""

from __future__ import annotations

import os
import random
import re
from collections.abc import Sequence

import pytest
from relay_samples import SAMPLES, without_kernels

import eqsat
from lowering.errors import ParseError
from lowering.formats.relay import write_relay
from lowering.formats.relay.calls import CALLABLE

_PIECE = re.compile(r'"[^"\n]*"|[%@]?[\w.]+|/\*|\*/|\s+|.', re.DOTALL)
_NUMBERS = [
    "0",
    "1",
    "-1",
    "2",
    "-2",
    "3",
    "-4",
    "7",
    "65",
    "0.5f",
    "nanf",
    "inff",
    "1e999f",
    "3u8",
    "9" * 30,
]
_NUMBERS += [str(2**62), str(-(2**63)), "None", "[]", "[[1]]", "True", '""', "?", "n"]
_ODD = [
    *'()[]{},;:=%@?.-"\\#\0\u00e9\u0663\u00b2',
    "/*",
    "*/",
    "fn",
    "let",
    "def",
    "meta",
    "->",
    '%"\\ud800"',
]


def mutated(text: str, donors: Sequence[str], rng: random.Random) -> str:
    """Mostly swaps of like for like, which get past the syntax to the type rules."""
    pieces = _PIECE.findall(text)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.choice([i for i, piece in enumerate(pieces) if not piece.isspace()] or [0])
        old, kind = pieces[at], rng.randrange(12)
        if kind < 6:
            at = rng.choice([i for i, p in enumerate(pieces) if _role(p)] or [at])
            role = _role(pieces[at])
            like = [p for p in _PIECE.findall(rng.choice([text, *donors[:1]])) if _role(p) == role]
            pool = {"number": _NUMBERS, "operator": sorted(CALLABLE)}.get(role, like or _ODD)
            pieces[at] = rng.choice(pool)
        elif kind == 6:
            pieces[at : at + rng.choice([1, 2, 3, 6])] = [""]
        elif kind == 7:
            start = rng.randrange(len(pieces))
            pieces[at:at] = pieces[start : start + rng.randint(1, 12)]
        elif kind == 8:
            pieces[at] = rng.choice(_ODD) + rng.choice([old, ""])
        elif kind == 9:
            pieces[at] = rng.choice(_PIECE.findall(rng.choice(donors)))
        elif kind == 10:
            cut = rng.randint(0, len(old))
            pieces[at] = old[:cut] + rng.choice("Aa0/.x ") + old[cut + 1 :]
        else:
            del pieces[at + 1 :]
    return "".join(pieces)


def _role(piece: str) -> str:
    if piece in CALLABLE:
        return "operator"
    if re.fullmatch(r"(u?int|b?float)\d+|bool", piece):
        return "dtype"
    return "number" if piece[:1].isdigit() else piece[:1] if piece[:1] in ("%", '"') else ""


def is_read(text: str) -> bool:
    try:
        program = eqsat.parse(text)
    except ParseError as error:
        lines = text.split("\n")
        assert 1 <= error.line <= len(lines)
        assert 1 <= error.column <= len(lines[error.line - 1]) + 1
        return False
    for fused in (False, True):
        try:
            written = write_relay(program, fused=fused)
        except eqsat.EqsatError as error:
            assert "which Relay text cannot spell" in str(error)
        else:
            assert without_kernels(eqsat.parse(written)) == without_kernels(program)
    return True


@pytest.mark.parametrize("name", SAMPLES)
def test_a_mutant_is_read_or_refused_with_its_place(name: str) -> None:
    rng, donors = random.Random(name), list(SAMPLES.values())
    count = int(os.environ.get("EQSAT_MUTANTS", "900")) // len(SAMPLES)
    read = sum(is_read(mutated(SAMPLES[name], donors, rng)) for _ in range(count))
    assert 0 < read < count
