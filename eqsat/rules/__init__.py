"""The built-in rules: every `@rule` in the files of this package, one file a topic."""

from __future__ import annotations

import importlib
import pkgutil

from eqsat.rules.language import Rule

_TOPICS = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
_RULES = {value.name: value for topic in _TOPICS for value in vars(topic).values() if isinstance(value, Rule)}
_COVERED = {"select_before_shift": "select_before_rising"}


def builtin_rules() -> dict[str, Rule]:
    return dict(_RULES)


def current_name(name: str) -> str:
    """The rule that does the work of a name, which may be that of a special case which it covers."""
    return _COVERED.get(name, name)
