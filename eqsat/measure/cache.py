"""Timings of regions, kept between runs: a file for each machine and version of a runtime."""

from __future__ import annotations

import hashlib
import json
import math
import os
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

import platformdirs

from eqsat.measure.timing import Ratio, environment
from lowering import files
from lowering.documents import read_document
from lowering.errors import EqsatError

FORMAT, VERSION = "eqsat-timings", 1


class TimingCache:
    """It only saves time, so a file that is damaged, of another version or not writable is done without."""

    def __init__(self, runtime: str, version: str) -> None:
        machine = {key: value for key, value in environment(()).items() if key != "versions"}
        self._place = machine | {"runtime": f"{runtime} {version}"}
        folder = Path(os.environ.get("EQSAT_CACHE") or platformdirs.user_cache_path("eqsat"))
        self.path = (
            folder / f"timings-{hashlib.sha256(json.dumps(self._place).encode()).hexdigest()[:16]}.json"
        )
        self.speedups = read_speedups(self.path)

    def save(self) -> None:
        """Keeps what other processes have added in the meantime."""
        speedups = {key: astuple(ratio) for key, ratio in (read_speedups(self.path) | self.speedups).items()}
        with suppress(OSError, EqsatError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            document = {"format": FORMAT, "version": VERSION, **self._place, "speedups": speedups}
            files.write_text(self.path, json.dumps(document) + "\n")


def read_speedups(path: Path) -> dict[str, Ratio]:
    try:
        stored = read_document(path, FORMAT, VERSION)["speedups"]
        ratios = {key: Ratio(*map(float, numbers)) for key, numbers in stored.items()}
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        return {}
    return {key: r for key, r in ratios.items() if 0 < r.low <= r.value <= r.high < math.inf}
