"""The keywords of the public functions, as type checkers, editors and `help` see them.

A dataclass declares them once, each with its type, its default and its meaning.
"""

from __future__ import annotations

import ast
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Annotated, Any, Concatenate, NamedTuple, ParamSpec, TypeVar, get_type_hints

from numpy.typing import ArrayLike

from eqsat.check import SECONDS
from eqsat.options import ModelLike, Options
from lowering.formats.onnx.options import OnnxOptions

P = ParamSpec("P")
A = TypeVar("A")
B = TypeVar("B")
R = TypeVar("R")


@dataclass(frozen=True, kw_only=True)
class Keywords(Options, OnnxOptions):
    """Those of every function that runs the optimizer."""


@dataclass(frozen=True, kw_only=True)
class Checking:
    inputs: Annotated[Mapping[str, ArrayLike] | None, "Check on these inputs. Default: generated ones."] = (
        None
    )
    check_time: Annotated[float, "The seconds that the check may take."] = SECONDS


@dataclass(frozen=True, kw_only=True)
class OptimizeKeywords(Checking, Keywords):
    check: Annotated[bool, "Run the input and the result, and fail if they differ. `inputs` implies it."] = (
        False
    )


@dataclass(frozen=True, kw_only=True)
class VerifyKeywords(Checking):
    exact: Annotated[bool, "Every bit must agree."] = False
    assume_finite: Annotated[bool, "Leave out the inputs on which the original gives an inf or a NaN."] = (
        False
    )
    input_ranges: Annotated[Mapping[str, Sequence[float]] | None, "Keep inputs within these bounds."] = None
    target: Annotated[str | None, "ONNX: the runtime in which to compare the optimized models."] = None
    typical_shape: Annotated[Mapping[str, Sequence[int]] | None, "ONNX: try these shapes too."] = None
    outputs: Annotated[Sequence[str] | None, "ONNX: compare these values in place of the outputs."] = None
    independent_dims: Annotated[bool, "ONNX: input axes that have one name may differ in size."] = False
    custom_op_library: Annotated[str | os.PathLike[str] | None, "ONNX: a library that the models need."] = (
        None
    )


@dataclass(frozen=True, kw_only=True)
class _Comparing:
    cost_models: Annotated[
        Sequence[ModelLike] | None, "The models to compare. Default: the built-in ones that apply."
    ] = None
    cost_model: Annotated[ModelLike | None, "One more model to compare."] = None
    measure: Annotated[bool, "Time each model's plan."] = False
    threads: Annotated[
        int | None, "Plan for this many threads, and measure on them. Default: measure on one."
    ] = None
    judge: Annotated[
        str | None, "The model that says which plan is best. Default: the clock, or the target's model."
    ] = None
    inputs: Annotated[Mapping[str, ArrayLike] | None, "Measure on these inputs. Default: seeded values."] = (
        None
    )


@dataclass(frozen=True, kw_only=True)
class CompareKeywords(_Comparing, Keywords):
    """Those of `compare`."""


class Keyword(NamedTuple):
    name: str
    type: str
    default: Any
    meaning: str

    @property
    def parameter(self) -> inspect.Parameter:
        kind = inspect.Parameter.KEYWORD_ONLY
        return inspect.Parameter(self.name, kind, default=self.default, annotation=self.type)


def described(declaration: Any) -> dict[str, Keyword]:
    """The keywords of a dataclass, those of its first base first."""
    hints, found = get_type_hints(declaration, include_extras=True), {}
    declared = {field.name: field for field in fields(declaration)}
    for name in (name for base in declaration.__mro__ for name in inspect.get_annotations(base)):
        field = declared[name]
        default = field.default if field.default_factory is MISSING else field.default_factory()
        type = _first_argument(str(field.type))
        found[name] = Keyword(name, type, default, hints[name].__metadata__[0])
    return found


def _first_argument(annotation: str) -> str:
    """The type in `Annotated[type, meaning]`, as it is written, which keeps the names of aliases."""
    return ast.unparse(
        next(node for node in ast.walk(ast.parse(annotation)) if isinstance(node, ast.Tuple)).elts[0]
    )


def _with(declaration: Any) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        keywords, own = described(declaration).values(), inspect.signature(function)
        leading = [p for p in own.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
        function.__signature__ = own.replace(parameters=[*leading, *(each.parameter for each in keywords)])
        lines = (f"    {keyword.name}: {keyword.meaning}" for keyword in keywords)
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Keyword arguments:", *lines])
        return function

    return decorate


def taking(declaration: Callable[P, object]) -> Callable[[Callable[..., R]], Callable[P, R]]:
    """Declares what a function's `**options` are. It checks them itself, to suggest a misspelt one."""
    return _with(declaration)


def taking_one_and(
    declaration: Callable[P, object],
) -> Callable[[Callable[Concatenate[A, ...], R]], Callable[Concatenate[A, P], R]]:
    """The same, for a function with one parameter before them."""
    return _with(declaration)


def taking_two_and(
    declaration: Callable[P, object],
) -> Callable[[Callable[Concatenate[A, B, ...], R]], Callable[Concatenate[A, B, P], R]]:
    return _with(declaration)
