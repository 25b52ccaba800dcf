"""The rule language: a pattern that egglog matches, guards that say when the rule is true, and an equal result.

An *equation* has named facts for guards and always builds its result alike, so it runs as one of egglog's own
rewrites. A *rule* may guard and compute as it likes. What is worth trying is no concern of either.
"""

from __future__ import annotations

import inspect
import random
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

from eqsat.user_code import failure
from lowering.egraph.language import Atom
from lowering.egraph.patterns import Pattern, parse_pattern
from lowering.egraph.terms import Term
from lowering.errors import EqsatError, TypeCheckError
from lowering.ir.dims import Dim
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


@dataclass(frozen=True)
class Fact:
    """Something that may be true of some values. Calling it on names from a pattern gives an equation's guard."""

    holds: Callable[..., object]
    otherwise: str

    def __call__(self, *names: str) -> Guard:
        return Guard(self, names)

    def require(self, *terms: Term) -> None:
        require(self.holds(*terms), self.otherwise)


def fact(otherwise: str) -> Callable[[Callable[..., object]], Fact]:
    """Makes a fact of a test on terms. `otherwise` is the reason for declining where it does not hold."""
    return lambda holds: Fact(holds, otherwise)


@dataclass(frozen=True)
class Guard:
    fact: Fact
    names: tuple[str, ...]

    @property
    def atom(self) -> Atom:
        """A user's name could be one of egglog's own, or that of a fact with other arguments."""
        name = self.fact.holds.__name__
        if not _is_built_in(self.fact.holds):
            name = f"own{len(self.names)}-{re.sub(r'[^A-Za-z0-9_]', '', name)}_"
        return Atom(name, self.names)


def _is_built_in(function: Callable[..., object]) -> bool:
    return function.__module__.startswith("eqsat.")


@fact("a value is not known to be finite")
def is_finite(x: Term) -> bool:
    return x.range.finite


Loops: TypeAlias = tuple[tuple[Dim, ...], ...]  # an amount of work: a sum of products of sizes


class Option(NamedTuple):
    work: Loops
    build: Callable[[], Expr]


class Choice(NamedTuple):
    """What a rule gives that has too many results to add them all. Any one option for each term makes a true sum."""

    replaced: Loops  # the work that it stands in for
    terms: Callable[[], Sequence[Sequence[Option]]]
    kind: Hashable  # equal for choices whose options take the same work


Body: TypeAlias = Callable[..., Expr | list[Choice]]


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    reason: str
    patterns: tuple[Pattern, ...]
    build: Body
    parameters: tuple[str, ...]
    exact: bool  # keeps every bit; otherwise it may change rounding and the sign of zero
    unspecified: bool  # may give another integer where a cast's result is unspecified
    examples: tuple[Example, ...] = ()
    guards: tuple[Guard, ...] | None = None  # an equation's
    finite: bool = False  # it holds only where every value that it matches or reads is finite

    @property
    def topic(self) -> str:
        return self.build.__module__.rpartition(".")[2]

    @property
    def is_equation(self) -> bool:
        return self.guards is not None

    def apply(self, bound: Mapping[str, Term]) -> Expr | list[Choice]:
        if not _is_built_in(self.build):
            return self._apply_users(bound)
        return self._apply(bound)

    def _apply(self, bound: Mapping[str, Term]) -> Expr | list[Choice]:
        for guard in self.guards or ():
            guard.fact.require(*[bound[name] for name in guard.names])
        return self.build(*[bound[name] for name in self.parameters])

    def _apply_users(self, bound: Mapping[str, Term]) -> Expr:
        try:
            result = self._apply(bound)
        except (Declined, TypeCheckError):
            raise
        except Exception as error:
            raise EqsatError(f"the rule {self.name} failed: {failure(error)}") from error
        if not isinstance(result, Expr):
            raise EqsatError(
                f"the rule {self.name} gave {result!r:.60}; return an expression, or decline by require"
            )
        return result


def rule(
    *patterns: str,
    exact: bool,
    unspecified: bool = False,
    examples: Sequence[Example] = (),
    finite: bool = False,
) -> Callable[[Body], Rule]:
    """Makes a rule of a function. Its name is the rule's, and its docstring's first line is the reason.

    Its parameters are names from the pattern, and `root` for the whole match. It returns an expression
    that equals `root`, or declines through `require`. With `finite`, it fires only where every value that it
    matches or reads is known to hold no inf or NaN.

    The verifier generates instances from the pattern. Where those would hardly ever pass the guards, give
    `examples`: Relay text, or functions that build an expression from a random generator.
    """
    return partial(_rule, patterns, exact, unspecified, tuple(examples), None, finite)


def equation(
    *patterns: str,
    when: Sequence[Guard] = (),
    exact: bool,
    unspecified: bool = False,
    examples: Sequence[Example] = (),
    finite: bool = False,
) -> Callable[[Body], Rule]:
    """Makes a rule that egglog runs as a rewrite. It holds wherever the facts in `when` do.

    The function only builds the right side. It may compute attributes and constants, and choose its form by them.
    """
    return partial(_rule, patterns, exact, unspecified, tuple(examples), tuple(when), finite)


def _rule(
    patterns: Sequence[str],
    exact: bool,
    unspecified: bool,
    examples: tuple[Example, ...],
    guards: tuple[Guard, ...] | None,
    finite: bool,
    build: Body,
) -> Rule:
    if not patterns or not all(isinstance(guard, Guard) for guard in guards or ()):
        raise EqsatError(
            f'rule {build.__name__}: it needs a pattern, and each guard is a fact on names: is_even("x")'
        )
    parsed = tuple(map(parse_pattern, patterns))
    parameters = tuple(inspect.signature(build).parameters)
    used = {*parameters, *(name for guard in guards or () for name in guard.names)}
    for text, pattern in zip(patterns, parsed, strict=True):
        if missing := used - set(pattern.names()):
            raise EqsatError(f"rule {build.__name__}: pattern {text!r} does not name {min(missing)!r}")
    if finite and guards is not None:  # so that egglog's rewrite says it too
        guards += tuple(map(is_finite, sorted(used)))
    reason = (inspect.getdoc(build) or "").partition("\n")[0]
    return Rule(
        build.__name__, reason, parsed, build, parameters, exact, unspecified, examples, guards, finite
    )
