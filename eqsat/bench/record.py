"""The results of one run, as they come in, and the files that they go to."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from eqsat.bench import plans, plots, tables
from eqsat.bench.results import FORMAT, VERSION, csv_of, means, title
from eqsat.bench.workloads import Workload
from eqsat.cost.machine import Machine
from eqsat.measure.comparison.chart import import_matplotlib
from eqsat.measure.timing import LIBRARIES, environment
from lowering import files
from lowering.errors import EqsatError, printable

DIFFERENT, FAILED = 1, 2  # exit statuses


class Recorder:
    def __init__(
        self, command: str, bench: plans.Bench, folder: Path, log: Callable[[str], None], clock: str = "wall"
    ) -> None:
        with files.os_errors("create", folder):
            folder.mkdir(parents=True, exist_ok=True)
        files.expect_writable(folder / "results.json")
        self.bench, self.folder, self._log = bench, folder, log
        self.results: dict[str, Any] = {
            "format": FORMAT,
            "version": VERSION,
            "command": command,
            "environment": environment((*LIBRARIES, *bench.peers))
            | {"threads": bench.threads, "clock": clock},
            "roofline": asdict(bench.machine or Machine()),
            **{section: [] for section in ("workloads", "bandwidth", "optimizer", "onnx")},
            "failures": {},
        }
        self._statuses: set[int] = set()

    @property
    def status(self) -> int:
        """A wrong plan counts for more than a program that could not be run."""
        return min(self._statuses, default=0)

    def log(self, message: str) -> None:
        self._log(printable(message))

    def measure(self, workloads: Sequence[Workload]) -> None:
        for done, each in enumerate(workloads, 1):
            work = partial(plans.measured, each, self.bench)
            self.attempt(title(vars(each)), "workloads", work, f"[{done}/{len(workloads)}] ")

    def attempt(self, name: str, section: str, work: Callable[[], Any], count: str = "") -> None:
        """One program that fails, for whatever reason, does not cost the others their results."""
        self.log(count + name)
        try:
            records = work()
        except Exception as error:
            expected = isinstance(error, EqsatError | plans.WrongResult)
            cause = self.results["failures"][name] = (
                str(error) if expected else f"{type(error).__name__}: {error}"
            )
            self.log(f"error: {name}: {' '.join(cause.split())}")
            self._statuses.add(DIFFERENT if isinstance(error, plans.WrongResult) else FAILED)
        else:
            self.results[section] += records if isinstance(records, list) else [records]
        self._write_json()  # a run that is stopped keeps what it measured

    def _write_json(self) -> None:
        self.results["geometric_means"] = means(self.results)
        files.write_text(self.folder / "results.json", json.dumps(self.results, indent=1) + "\n")

    def write(self, more: Iterable[str] = (), more_charts: Callable[[], None] = lambda: None) -> str:
        """Gives the Markdown, with `more` as further paragraphs."""
        self._write_json()
        files.write_text(self.folder / "results.csv", csv_of(self.results))
        files.write_text(self.folder / "results.md", text := tables.markdown(self.results, more))
        try:
            import_matplotlib()
        except EqsatError as error:
            self.log(f"warning: nothing was plotted: {error}")
        else:
            plots.draw(self.results, self.folder)
            more_charts()
        self.log(f"wrote {self.folder}")
        return text
