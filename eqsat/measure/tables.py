"""Tables of figures, as text and as CSV."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

Table: TypeAlias = tuple[list[str], list[list[str]]]  # the header, and the rows
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def over(price: float, least: float) -> float:
    return 1.0 if price == least else price / least if least else math.inf


def aligned(table: Table) -> str:
    lines = [table[0], *table[1]]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in lines
    )


def as_csv(records: Sequence[Mapping[str, Any]]) -> str:
    """A column for each key of any record."""
    header = list(dict.fromkeys(key for record in records for key in record))
    stream = io.StringIO()
    writer = csv.writer(stream)
    writer.writerow(map(_as_cell, header))
    writer.writerows([_as_cell(record.get(key)) for key in header] for record in records)
    return stream.getvalue()


def _as_cell(value: Any) -> Any:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value
