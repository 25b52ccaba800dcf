"""The built-in rules: every `@rule` in the files of this package, one file a topic."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from eqsat.rules.language import Rule


@cache
def builtin_rules() -> dict[str, Rule]:
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    topics = [importlib.import_module(f"{__name__}.{name}") for name in names]
    return {
        value.name: value for topic in topics for value in vars(topic).values() if isinstance(value, Rule)
    }
