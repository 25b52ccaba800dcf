"""Reports on disk: JSON, which can be read back, and one page of HTML."""

from __future__ import annotations

import dataclasses
import json
import sys
import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from eqsat.report.page import result_page
from eqsat.report.record import FORMAT, VERSION, Report
from eqsat.report.result import Result
from lowering.documents import read_document
from lowering.errors import EqsatError


def is_page(path: Path) -> bool:
    return path.suffix.lower() in (".html", ".htm")


def report_text(result: Result, path: Path) -> str:
    """HTML if the name says so, and otherwise JSON."""
    return (
        result_page(result.report, result.before, result.program)
        if is_page(path)
        else result.report.to_json()
    )


def read_report(path: Path) -> Report:
    """Fields that this version does not know are ignored: adding one does not raise the format's version."""
    report: Report = _decoded(read_document(path, FORMAT, VERSION), Report, f"{path}: report")
    return report


def _decoded(value: Any, hint: Any, place: str) -> Any:
    """A JSON value as the type that a field declares, so that a new field needs no code here."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is types.UnionType:  # an optional field
        return None if value is None else _decoded(value, arguments[0], place)
    if origin is tuple and isinstance(value, list):
        return tuple(_decoded(item, arguments[0], f"{place}[{i}]") for i, item in enumerate(value))
    if origin is Mapping and isinstance(value, dict):
        return {key: _decoded(item, arguments[1], f"{place}.{key}") for key, item in value.items()}
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and isinstance(value, dict):
        hints = typing.get_type_hints(hint)
        for field in dataclasses.fields(hint):
            if field.name not in value and field.default is field.default_factory is dataclasses.MISSING:
                raise EqsatError(f"{place}.{field.name} is missing")
        return hint(**{k: _decoded(v, hints[k], f"{place}.{k}") for k, v in value.items() if k in hints})
    if type(value) in (int, float) and not abs(value) <= sys.float_info.max:
        raise EqsatError(f"{place} is not a finite number")
    if hint is Any or type(value) is hint or (hint is float and type(value) is int):
        return value
    raise EqsatError(f"{place} cannot be {json.dumps(value):.40}")
