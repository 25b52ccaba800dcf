"""What `--check` takes for a difference."""

from __future__ import annotations

import pytest

import eqsat
from eqsat.check import check_programs


def differ(first: str, second: str, *, exact: bool = False, shape: str = "1000") -> bool:
    a, b = (eqsat.parse(f"fn (%x: Tensor[({shape}), float32]) {{ {body} }}") for body in (first, second))
    return bool(check_programs(a, b, exact=exact))


@pytest.mark.parametrize(
    ("first", "second"), [("%x / 3f", "%x * 0.33333334f"), ("%x * 0f", "zeros_like(%x)")]
)
def test_rounding_and_the_sign_of_zero_count_only_when_exact(first: str, second: str) -> None:
    assert not differ(first, second)
    assert differ(first, second, exact=True)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("%x", "%x * 1.001f"),
        ("%x", "clip(%x, a_min=-127f, a_max=127f)"),
        ("%x", 'cast(%x, dtype="float64")'),
        ("%x", "(%x, %x)"),
        ("sqrt(%x)", "sqrt(abs(%x))"),
        ('cast(%x, dtype="int32")', 'cast(round(%x), dtype="int32")'),
    ],
)
def test_a_real_change_is_found(first: str, second: str) -> None:
    assert differ(first, second)


def test_nan_equals_nan() -> None:
    assert not differ("log(%x)", "log(%x)", exact=True)


def test_a_symbol_gets_a_size_that_the_program_takes() -> None:
    assert differ("reshape(%x, newshape=[4, 4])", "reshape(-%x, newshape=[4, 4])", shape="n")
