"""A comparison of cost models, as data and as text."""

from __future__ import annotations

import itertools
import json
import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from eqsat.measure.comparison.chart import CHART_FORMATS, draw_comparison
from eqsat.measure.tables import Table, aligned, as_csv, over
from lowering import files
from lowering.errors import EqsatError
from lowering.ir.program import Program
from lowering.units import in_bytes, in_time

FORMAT = "eqsat-comparison"
VERSION = 1
TOO_NOISY = 0.1  # by the A/A control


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
    speedup_interval: tuple[float, float] | None = None  # 95%
    slower_than: tuple[str, ...] = ()  # the plans that beat it by more than the noise
    regret: float = 1.0  # its price by the judge, or its time, over that of the best plan
    plan: tuple[str, ...] = field(default=(), repr=False)  # each kernel, as text

    def to_dict(self) -> dict[str, Any]:
        """The price of a plan that a model cannot run is None, since JSON has no infinity."""
        plain = {each.name: _finite(getattr(self, each.name)) for each in fields(self) if each.repr}
        return plain | {"prices": {name: _finite(price) for name, price in self.prices.items()}}

    def to_cells(self) -> dict[str, Any]:
        """Flat, for CSV."""
        record = self.to_dict()
        low, high = record.pop("speedup_interval") or (None, None)
        prices = {f"price_{name}": price for name, price in record.pop("prices").items()}
        later = {"regret": record.pop("regret"), "speedup_low": low, "speedup_high": high}
        del record["slower_than"]
        return record | prices | later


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
    judge: str | None = None  # the model by whose prices regret is taken; None for the clock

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
        return as_csv([row.to_cells() for row in self.all_rows])

    def save(self, path: str | os.PathLike[str]) -> None:
        """By the file's extension: .json, .csv, or a chart as .svg, .png or .pdf."""
        file = Path(path)
        if (suffix := output_format(file)) in CHART_FORMATS:
            draw_comparison(self, file)
        else:
            files.write_text(file, self.to_json() if suffix == ".json" else self.to_csv())

    def difference(self, first: str, second: str) -> str:
        """The kernels in which two models' plans differ, and what each model thinks of the other's plan."""
        a, b = self[first], self[second]
        ours, theirs = Counter(a.plan), Counter(b.plan)
        if (a.same_as or a.name) == (b.same_as or b.name):
            return f"{first} and {second} choose the same plan"
        lines = [f"the plans of {first} and {second} share {(ours & theirs).total()} kernels"]
        for row, own in ((a, ours - theirs), (b, theirs - ours)):
            lines += [f"only {row.name} has:"] * bool(own)
            lines += [f"  {kernel}" + f"  x{count}" * (count > 1) for kernel, count in own.items()]
        for row, other in ((a, b), (b, a)):
            if row.name in row.prices:
                mine, yours = row.prices[row.name], other.prices[row.name]
                lines.append(
                    f"{row.name} prices the plan of {other.name} at {_price(yours)}, "
                    f"{over(yours, mine):.2f}x its own {_price(mine)}"
                )
        return "\n".join(lines)

    @property
    def too_noisy(self) -> bool:
        return self.measurement is not None and self.measurement["noise"] > TOO_NOISY

    def tables(self) -> list[Table]:
        """What each model chose; each choice priced by each model; and the clock, if it was asked."""
        rows = self.all_rows
        header = ["chosen by", "operators", "kernels", "casts duplicated", "traffic", "extraction", "gap"]
        prices = [[row.name, *map(_price, row.prices.values()), f"{row.regret:.2f}x"] for row in rows]
        tables = [(header, list(map(_choice, rows))), (["priced by", *self.input.prices, "regret"], prices)]
        if self.measurement:
            header = ["measured", "time", "spread", "speedup", "95% interval", "same plan as", "slower than"]
            tables.append((header, list(map(_clock, rows))))
        return tables

    def notes(self) -> list[str]:
        notes = [
            f"regret is against the best plan by {self.judge or 'the clock'}",
            f"saturated in {in_time(self.search_seconds * 1e9)}; extractor: {self.extractor}",
        ]
        if self.measurement:
            text = "back end: {backend}; threads: {threads}; rounds: {rounds}; A/A noise: {noise:.1%}"
            notes += [text.format_map(self.measurement), *self._doubts(self.measurement["noise"])]
        if len(self.rows) == 2:
            notes += ["", self.difference(*(row.name for row in self.rows))]
        return notes

    def _doubts(self, noise: float) -> Iterator[str]:
        if self.too_noisy:
            yield f"the machine is too noisy to rank close plans: one plan differs from itself by up to {noise:.0%}"
        for a, b in itertools.combinations([row for row in self.all_rows if row.same_as is None], 2):
            if a.name not in b.slower_than and b.name not in a.slower_than:
                yield f"the plans of {a.name} and {b.name} cannot be told apart"

    def __str__(self) -> str:
        return "\n\n".join([*map(aligned, self.tables()), "\n".join(self.notes())])


def output_format(path: Path) -> str:
    known = (".json", ".csv", *CHART_FORMATS)
    if path.suffix.lower() not in known:
        raise EqsatError(f"cannot write {path}: its name must end in one of {', '.join(known)}")
    return path.suffix.lower()


def _finite(value: Any) -> Any:
    return None if value == math.inf else value


def _choice(row: Row) -> list[str]:
    return [
        row.name,
        *(f"{count:,}" for count in (row.operators, row.kernels, row.casts_duplicated)),
        in_bytes(row.traffic),
        "" if row.extraction_seconds is None else in_time(row.extraction_seconds * 1e9),
        "" if row.gap is None else f"{row.gap:.2%}",
    ]


def _price(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e10 else f"{value:.3g}"


def _clock(row: Row) -> list[str]:
    return [
        row.name,
        in_time(row.measured_ns or 0),
        f"{row.spread:.1%}",
        f"{row.speedup:.2f}x",
        "{:.2f} to {:.2f}".format(*row.speedup_interval or ()),
        row.same_as or "",
        ", ".join(row.slower_than),
    ]
