"""A comparison of cost models, as data and as text."""

from __future__ import annotations

import csv
import io
import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from eqsat.measure.comparison.chart import CHART_FORMATS, draw_comparison
from lowering import files
from lowering.errors import EqsatError
from lowering.ir.program import Program
from lowering.units import in_bytes, in_time

FORMAT = "eqsat-comparison"
VERSION = 1
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")

Table = tuple[list[str], list[list[str]]]


@dataclass(frozen=True)
class Row:
    """One model's choice, or the input."""

    name: str
    program: Program = field(repr=False)
    operators: int
    kernels: int
    casts_duplicated: int
    traffic: int  # bytes
    prices: Mapping[str, float]  # by each model
    same_as: str | None  # an earlier row with the same plan, whose measurement this one shares
    extraction_seconds: float | None = None
    gap: float | None = None
    measured_ns: float | None = None  # the median
    spread: float | None = None  # the interquartile range, as a share of the median
    speedup: float | None = None  # over the input

    def to_dict(self) -> dict[str, Any]:
        """The price of a plan that a model cannot run is None, since JSON has no infinity."""
        plain = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "program"}
        return plain | {"prices": {k: None if math.isinf(v) else v for k, v in self.prices.items()}}


@dataclass(frozen=True)
class Comparison:
    """`comparison["traffic"]` is that model's row."""

    input: Row
    rows: tuple[Row, ...]
    extractor: str
    search_seconds: float  # what the models share: everything before extraction
    warnings: tuple[str, ...]
    # If it was measured: the back end, threads, rounds, the noise by the A/A control, and the machine.
    measurement: Mapping[str, Any] | None = None

    def __getitem__(self, name: str) -> Row:
        return {row.name: row for row in self.all_rows}[name]

    @property
    def all_rows(self) -> tuple[Row, ...]:
        return self.input, *self.rows

    def to_dict(self) -> dict[str, Any]:
        own = {each.name: getattr(self, each.name) for each in fields(self)}
        rows = {"input": self.input.to_dict(), "rows": [row.to_dict() for row in self.rows]}
        return {"format": FORMAT, "version": VERSION, **own, **rows}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n"

    def to_csv(self) -> str:
        records = [row.to_dict() for row in self.all_rows]
        for record in records:
            record |= {f"price_{name}": price for name, price in record.pop("prices").items()}
        stream = io.StringIO()
        writer = csv.writer(stream)
        writer.writerow(records[0])
        writer.writerows(map(_as_cell, record.values()) for record in records)
        return stream.getvalue()

    def save(self, path: str | os.PathLike[str]) -> None:
        """By the file's extension: .json, .csv, or a chart as .svg, .png or .pdf."""
        file = Path(path)
        if (suffix := output_format(file)) in CHART_FORMATS:
            draw_comparison(self, file)
        else:
            files.write_text(file, self.to_json() if suffix == ".json" else self.to_csv())

    def tables(self) -> list[Table]:
        """What each model chose; each choice priced by each model; and the clock, if it was asked."""
        rows = self.all_rows
        header = ["chosen by", "operators", "kernels", "casts duplicated", "traffic", "extraction", "gap"]
        prices = [[row.name, *map(_price, row.prices.values())] for row in rows]
        tables = [(header, list(map(_choice, rows))), (["priced by", *self.input.prices], prices)]
        if self.measurement:
            tables.append(
                (["measured", "time", "spread", "speedup", "same plan as"], list(map(_clock, rows)))
            )
        return tables

    def notes(self) -> list[str]:
        notes = [f"saturated in {in_time(self.search_seconds * 1e9)}; extractor: {self.extractor}"]
        if self.measurement:
            text = "back end: {backend}; threads: {threads}; rounds: {rounds}; A/A noise: {noise:.1%}"
            notes.append(text.format_map(self.measurement))
        return notes

    def __str__(self) -> str:
        return "\n\n".join([*map(_aligned, self.tables()), "\n".join(self.notes())])


def output_format(path: Path) -> str:
    known = (".json", ".csv", *CHART_FORMATS)
    if path.suffix.lower() not in known:
        raise EqsatError(f"cannot write {path}: its name must end in one of {', '.join(known)}")
    return path.suffix.lower()


def _as_cell(value: Any) -> Any:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS) else value


def _choice(row: Row) -> list[str]:
    return [
        row.name,
        *(f"{count:,}" for count in (row.operators, row.kernels, row.casts_duplicated)),
        in_bytes(row.traffic),
        "" if row.extraction_seconds is None else in_time(row.extraction_seconds * 1e9),
        "" if row.gap is None else f"{row.gap:.2%}",
    ]


def _price(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e7 else f"{value:.3g}"


def _clock(row: Row) -> list[str]:
    time = in_time(row.measured_ns or 0)
    return [row.name, time, f"{row.spread:.1%}", f"{row.speedup:.2f}x", row.same_as or ""]


def _aligned(table: Table) -> str:
    lines = [table[0], *table[1]]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in lines
    )
