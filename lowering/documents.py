"""Our own JSON files: reports, profiles and results. Each names its format and its version."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from lowering import files
from lowering.errors import EqsatError, ParseError


def read_json(path: Path) -> Any:
    text = files.read_text(path)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ParseError(str(path), error.lineno, error.colno, f"this is not JSON: {error.msg}") from None
    except (RecursionError, ValueError):  # nested too deeply, or a number of too many digits
        return None


def read_document(path: Path, format: str, version: int) -> dict[str, Any]:
    document = read_json(path)
    if not isinstance(document, dict) or document.get("format") != format:
        raise EqsatError(f'{path} is not an {format} file: it lacks "format": "{format}"')
    if (found := document.get("version")) != version:
        raise EqsatError(f"{path} has version {found!r:.20}, and this eqsat reads version {version}")
    return document
