"""The rule language: a pattern that egglog matches, and a function that guards the match and builds its equal."""

from __future__ import annotations

import inspect
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from lowering.egraph.patterns import Pattern, parse_pattern
from lowering.egraph.terms import Term
from lowering.errors import EqsatError
from lowering.ir.expr import Expr

T = TypeVar("T")
Example: TypeAlias = str | Callable[[random.Random], Expr]


class Declined(Exception):
    """A guard does not hold. The argument says which."""


def require(condition: object, otherwise: str) -> None:
    """A guard: the rule declines, for this reason, unless the condition holds."""
    if not condition:
        raise Declined(otherwise)


def present(value: T | None, otherwise: str) -> T:
    """A guard on something that may not exist."""
    if value is None:
        raise Declined(otherwise)
    return value


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    reason: str
    patterns: tuple[Pattern, ...]
    build: Callable[..., Expr]
    parameters: tuple[str, ...]
    exact: bool  # keeps every bit; otherwise it may change rounding and the sign of zero
    unspecified: bool  # may give another integer where a cast's result is unspecified
    examples: tuple[Example, ...] = ()

    @property
    def topic(self) -> str:
        return self.build.__module__.rpartition(".")[2]

    def apply(self, bound: Mapping[str, Term]) -> Expr:
        return self.build(*(bound[name] for name in self.parameters))


def rule(
    *patterns: str, exact: bool, unspecified: bool = False, examples: Sequence[Example] = ()
) -> Callable[[Callable[..., Expr]], Rule]:
    """Makes a rule of a function. Its name is the rule's, and its docstring's first line is the reason.

    Its parameters are names from the pattern, and `root` for the whole match. It returns an expression
    that equals `root`, or declines through `require`.

    The verifier generates instances from the pattern. Where those would hardly ever pass the guards, give
    `examples`: Relay text, or functions that build an expression from a random generator.
    """

    def decorate(build: Callable[..., Expr]) -> Rule:
        parsed = tuple(map(parse_pattern, patterns))
        parameters = tuple(inspect.signature(build).parameters)
        for text, pattern in zip(patterns, parsed, strict=True):
            if missing := set(parameters) - set(pattern.names()):
                raise EqsatError(f"rule {build.__name__}: pattern {text!r} does not name {min(missing)!r}")
        reason = (inspect.getdoc(build) or "").partition("\n")[0]
        return Rule(build.__name__, reason, parsed, build, parameters, exact, unspecified, tuple(examples))

    return decorate
