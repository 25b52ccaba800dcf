"""Cost models compared over many programs."""

from __future__ import annotations

import json
import math
import os
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eqsat.measure.comparison.chart import CHART_FORMATS, draw_survey
from eqsat.measure.comparison.results import Comparison, output_format
from eqsat.measure.tables import Table, aligned, as_csv
from lowering import files
from lowering.errors import EqsatError

FORMAT = "eqsat-survey"
VERSION = 1


@dataclass(frozen=True)
class Survey:
    """`survey["name"]` is that program's comparison."""

    comparisons: Mapping[str, Comparison]
    failures: Mapping[str, str]  # the cause, for each program that has none

    def __getitem__(self, name: str) -> Comparison:
        return self.comparisons[name]

    @property
    def models(self) -> list[str]:
        """Those that apply to every program, after the input."""
        first, *others = ([row.name for row in each.all_rows] for each in self.comparisons.values())
        return [name for name in first if all(name in names for names in others)]

    @property
    def regret(self) -> dict[str, float]:
        """Each model's geometric mean over the programs."""
        return {
            model: statistics.geometric_mean([each[model].regret for each in self.comparisons.values()])
            for model in self.models
        }

    @property
    def warnings(self) -> list[str]:
        found = [f"{name}: {text}" for name, each in self.comparisons.items() for text in each.warnings]
        return found + [f"{name} is left out: {cause}" for name, cause in self.failures.items()]

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "regret": {name: None if value == math.inf else value for name, value in self.regret.items()},
            "comparisons": {name: each.to_dict() for name, each in self.comparisons.items()},
            "failures": dict(self.failures),
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n"

    def to_csv(self) -> str:
        rows = ((name, row) for name, each in self.comparisons.items() for row in each.all_rows)
        return as_csv([{"program": name, **row.to_cells()} for name, row in rows])

    def save(self, path: str | os.PathLike[str]) -> None:
        """By the file's extension: .json, .csv, or a chart as .svg, .png or .pdf."""
        file = Path(path)
        if (suffix := output_format(file)) in CHART_FORMATS:
            draw_survey(self, file)
        else:
            files.write_text(file, self.to_json() if suffix == ".json" else self.to_csv())

    def tables(self) -> list[Table]:
        models = self.models
        lines = [(name, [each[model].regret for model in models]) for name, each in self.comparisons.items()]
        lines.append(("geometric mean", list(self.regret.values())))
        return [(["regret", *models], [[name, *map("{:.2f}x".format, line)] for name, line in lines])]

    def notes(self) -> list[str]:
        judges = dict.fromkeys(each.judge or "the clock" for each in self.comparisons.values())
        notes = [f"regret is against the best plan by {' or '.join(judges)}"]
        if "the clock" in judges:
            notes.append("a plan that cannot be told from the fastest counts as 1.00x")
        if noisy := [name for name, each in self.comparisons.items() if each.too_noisy]:
            notes.append(f"the machine was too noisy to rank close plans of: {', '.join(noisy)}")
        for name, each in self.comparisons.items():
            if len(each.rows) == 2:
                notes += ["", f"{name}: {each.difference(*(row.name for row in each.rows))}"]
        return notes

    def __str__(self) -> str:
        return "\n\n".join([*map(aligned, self.tables()), "\n".join(self.notes())])


def survey(programs: Mapping[str, Callable[[], Comparison]]) -> Survey:
    """A program that fails does not cost the others their results. If all do, that is an error."""
    comparisons, failures = {}, {}
    for name, compare in programs.items():
        try:
            comparisons[name] = compare()
        except EqsatError as error:
            failures[name] = str(error)
    if not comparisons:
        causes = {cause: name for name, cause in reversed(failures.items())}  # a bad option is said once
        lines = [f"{name}: {cause}" for cause, name in reversed(causes.items())]
        raise EqsatError("\n".join(lines) or "there is no program")
    return Survey(comparisons, failures)
