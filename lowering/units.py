"""Quantities as people read them."""

from __future__ import annotations


def _scaled(value: float, units: tuple[str, ...]) -> str:
    power = next((i for i in range(len(units)) if abs(value) < 999.5 * 1000**i), len(units) - 1)
    return f"{value / 1000**power:.3g} {units[power]}"


def in_full(count: float) -> str:
    return f"{count:,.0f}"


def in_bytes(count: float) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB", "TB", "PB", "EB"))


def in_time(nanoseconds: float) -> str:
    return _scaled(nanoseconds, ("ns", "us", "ms", "s"))
