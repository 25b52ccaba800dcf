"""The builder's operators. Each takes its operands, then its attributes by position or by name.

docs/operators.md lists them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lowering import ops as _records
from lowering.errors import suggestion as _suggestion
from lowering.ir.expr import Expr


def _builder(name: str) -> Callable[..., Expr]:
    record = _records.BY_PYTHON_NAME[name]

    def build(*args: Any, **attrs: Any) -> Expr:
        return record(*args, **attrs)

    build.__name__ = build.__qualname__ = name.rstrip("_")
    operands = "a list of operands" if record.arity is None else f"{record.arity} operands"
    build.__doc__ = f"{record.name}: {operands}; attributes: {', '.join(record.attributes) or 'none'}."
    return build


# Operators that hold a source form or a function's name come only from readers.
_BUILDERS = {
    name.rstrip("_"): _builder(name)
    for name, record in _records.BY_PYTHON_NAME.items()
    if record.evaluate is not None and "source" not in record.attributes and record.name != "field"
}
__all__ = sorted(_BUILDERS)


def __getattr__(name: str) -> Callable[..., Expr]:
    if name not in _BUILDERS:
        raise AttributeError(f"eqsat.ops has no operator {name!r}{_suggestion(name, _BUILDERS)}")
    return _BUILDERS[name]


def __dir__() -> list[str]:
    return __all__
