"""Reports on disk."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from lowering import files

if TYPE_CHECKING:
    from eqsat.optimizer import Result


def save_report(result: Result, path: Path) -> None:
    files.write_text(path, result.report.to_json())
