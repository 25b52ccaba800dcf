"""The extractors side by side on serialized e-graphs."""

from __future__ import annotations

import json
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from eqsat.extract.serialized import Outcome
from eqsat.measure.tables import Table, as_csv
from lowering.units import in_time

FORMAT = "eqsat-extraction"
VERSION = 1
_PROVED = 1e-5  # the gap that the solver's tolerances leave


def gap(cost: float, bound: float | None) -> float | None:
    """How much of a cost a better choice could save at most, as a share of the larger of the two in size."""
    if bound is None:
        return None
    return max(cost - bound, 0) / max(abs(cost), abs(bound)) if cost != bound else 0.0


@dataclass
class Extractions:
    extractors: Sequence[str]
    outcomes: dict[Path, Mapping[str, Outcome]] = field(default_factory=dict)
    failures: dict[Path, str] = field(default_factory=dict)

    def bound(self, file: Path) -> float | None:
        return max(
            (each.bound for each in self.outcomes[file].values() if each.bound is not None), default=None
        )

    def _gap(self, file: Path, extractor: str) -> float | None:
        return gap(self.outcomes[file][extractor].cost, self.bound(file))

    def of_file(self, file: Path) -> Table:
        rows = [
            [
                name,
                f"{outcome.cost:.8g}",
                "" if outcome.bound is None else f"{outcome.bound:.8g}",
                _percent(self._gap(file, name)),
                in_time(outcome.seconds * 1e9) + " (cut short)" * outcome.timed_out,
            ]
            for name, outcome in self.outcomes[file].items()
        ]
        return ["extractor", "cost", "lower bound", "gap", "time"], rows

    def by_family(self) -> Table:
        """A family is the files of one folder. The mean gap is over those that have a bound."""
        families: dict[Path, list[Path]] = {}
        for file in self.outcomes:
            families.setdefault(file.parent, []).append(file)
        rows = []
        for folder, members in families.items():
            for name in self.extractors:
                gaps = [found for file in members if (found := self._gap(file, name)) is not None]
                seconds = [self.outcomes[file][name].seconds for file in members]
                rows.append(
                    [
                        folder.resolve().name,
                        name,
                        *map(str, (len(members), len(gaps), sum(each <= _PROVED for each in gaps))),
                        _percent(math.fsum(gaps) / len(gaps) if gaps else None),
                        *(in_time(time * 1e9) for time in (statistics.median(seconds), max(seconds))),
                    ]
                )
        return [
            "family",
            "extractor",
            "files",
            "with a bound",
            "optimal",
            "mean gap",
            "median time",
            "longest",
        ], rows

    def to_json(self) -> str:
        found = {
            str(file): {name: asdict(each) for name, each in own.items()}
            for file, own in self.outcomes.items()
        }
        failures = {str(file): cause for file, cause in self.failures.items()}
        return (
            json.dumps({"format": FORMAT, "version": VERSION, "files": found, "failures": failures}, indent=1)
            + "\n"
        )

    def to_csv(self) -> str:
        lines = [
            {"file": str(file), "extractor": name, **{k: v for k, v in vars(each).items() if k != "choices"}}
            for file, own in self.outcomes.items()
            for name, each in own.items()
        ]
        return as_csv(
            lines + [{"file": str(file), "failure": cause} for file, cause in self.failures.items()]
        )


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.2%}"
