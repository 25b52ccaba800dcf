"""The builder's operators. Each takes its operands, then its attributes by position or by name.

docs/operators.md lists them, and ops.pyi has their signatures for type checkers.
"""

from __future__ import annotations

from collections.abc import Callable

from lowering import ops as _records
from lowering.errors import suggestion as _suggestion
from lowering.ir.expr import Expr, Operand
from lowering.ops.builders import builder as _function
from lowering.ops.builders import spelled_signature as _signature
from lowering.ops.descriptions import DESCRIPTIONS as _DESCRIPTIONS


def _builder(name: str) -> Callable[..., Expr]:
    record, name = _records.BY_PYTHON_NAME[name], name.rstrip("_")
    count = 1 if record.arity is None else record.arity
    operands, summary = _DESCRIPTIONS.get(name, ([f"x{i}" for i in range(count)], ""))
    function = _function(record, name, operands, summary)
    function.__module__ = __name__
    return function


# Operators that hold a source form or a function's name come only from readers.
_BUILDERS = {
    name.rstrip("_"): _builder(name)
    for name, record in _records.BY_PYTHON_NAME.items()
    if record.evaluate is not None
    and "source" not in record.attributes
    and record.name != "field"
    and not record.internal
}


def einsum(equation: str, /, *operands: Operand) -> Expr:
    """An Einstein sum, as NumPy's."""
    return _records.einsum(operands, equation)


vars(einsum).update(record=_records.einsum, __signature__=_signature(einsum))
_BUILDERS["einsum"] = einsum
__all__ = sorted(_BUILDERS)


def __getattr__(name: str) -> Callable[..., Expr]:
    if name not in _BUILDERS:
        raise AttributeError(f"eqsat.ops has no operator {name!r}{_suggestion(name, _BUILDERS)}")
    return _BUILDERS[name]


def __dir__() -> list[str]:
    return __all__
