"""The file that holds a machine's measurements, with a section for each cost model that uses some."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lowering.documents import read_document
from lowering.errors import EqsatError

FORMAT = "eqsat-profile"
VERSION = 1


@dataclass(frozen=True)
class Profile:
    sections: Mapping[str, Any] = field(default_factory=dict)
    source: str | None = None  # None: the fixed defaults

    def section(self, name: str) -> Mapping[str, Any] | None:
        """A profile that lacks the section is an error, since the defaults would pass for measurements."""
        section = self.sections.get(name)
        if self.source is not None and not isinstance(section, Mapping):
            raise EqsatError(f"{self.source} has no section {name!r}; `eqsat calibrate` measures it")
        return section

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, "version": VERSION, **self.sections}, indent=1) + "\n"


def read_profile(path: object) -> Profile:
    if path is None:
        return Profile()
    if not isinstance(path, str | os.PathLike):
        raise EqsatError(f"profile must be the path of a file from `eqsat calibrate`, not {path!r}")
    document = read_document(Path(path), FORMAT, VERSION)
    return Profile({k: v for k, v in document.items() if k not in ("format", "version")}, os.fspath(path))
