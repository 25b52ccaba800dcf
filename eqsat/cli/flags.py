"""The keywords of `optimize` as flags, for every command that runs the optimizer."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from eqsat.cli.inputs import read_rules
from eqsat.keywords import Keywords, described
from lowering.errors import EqsatError

_KEYWORDS = described(Keywords)


def _number(text: str) -> int | float:
    try:
        return int(text)
    except ValueError:
        return float(text)


def names_in(given: list[str]) -> list[str]:
    return [name.strip() for item in given for name in item.split(",")]


def _by_name(convert: Callable[[str], Any], *, one: bool = False) -> Callable[[list[str]], dict[str, Any]]:
    def parse(given: list[str]) -> dict[str, Any]:
        result = {}
        for item in given:
            name, equals, text = item.rpartition("=")
            if not (name and equals):
                raise ValueError(item)
            result[name] = (
                convert(text) if one else [convert(part.strip()) for part in text.split(",") if text]
            )
        return result

    return parse


@dataclass(frozen=True)
class Flag:
    keyword: str
    type: Any
    metavar: str | None = None
    convert: Callable[[Any], Any] = lambda value: value
    singular: str | None = None  # another spelling, for a flag that is repeated

    @property
    def help(self) -> str:
        keyword = _KEYWORDS[self.keyword]
        return keyword.meaning + (f" Default: {keyword.default}." if keyword.default else "")

    @property
    def names(self) -> list[str]:
        return [f"--{name.replace('_', '-')}" for name in (self.singular, self.keyword) if name]


_MANY = list[str] | None
FLAGS = (
    Flag("target", str | None, "NAME"),
    Flag("cost_model", str | None, "NAME"),
    Flag("profile", Path | None, "FILE.json"),
    Flag("extractor", str | None, "NAME"),
    Flag("exact", bool),
    Flag("assume_finite", bool),
    Flag("input_ranges", _MANY, "NAME=LOW,HIGH", _by_name(_number), "input_range"),
    Flag("drop_barriers", bool),
    Flag("skip_rules", _MANY, "RULE", names_in, "skip_rule"),
    Flag("rules", list[Path] | None, "FILE.py", read_rules),
    Flag("mode", str | None, "MODE"),
    Flag("decompose", _MANY, "OP", names_in),
    Flag("keep", _MANY, "OP", names_in),
    Flag("layouts", _MANY, "OP=DATA[,KERNEL]", _by_name(str), "layout"),
    Flag("op_kinds", _MANY, "OP=KIND", _by_name(str, one=True), "op_kind"),
    Flag("functions", _MANY, "NAME", names_in, "function"),
    Flag("max_nodes", int | None, "N"),
    Flag("max_iterations", int | None, "N"),
    Flag("time_limit", float | None, "SECONDS"),
    Flag("max_growth", int | None, "BYTES"),
    Flag("why", _MANY, "RULE", names_in),
    Flag("measure", bool),
    Flag("measure_time", float | None, "SECONDS"),
    Flag("threads", int | None, "N"),
    Flag("contrib_ops", bool),
    Flag("typical_shape", _MANY, "NAME=1,3,...", _by_name(int)),
    Flag("fix_shape", _MANY, "NAME=1,3,...", _by_name(int)),
    Flag("outputs", _MANY, "NAME", names_in),
    Flag("opset", int | None, "N"),
    Flag("freeze_initializers", bool),
    Flag("keep_functions", bool),
    Flag("independent_dims", bool),
    Flag("fold_limit", int | None, "BYTES"),
    Flag("custom_op_library", Path | None, "FILE"),
)


def with_optimizer_flags(
    *, without: tuple[str, ...] = ()
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the flags that it lacks. It gets those that were used as keywords in `options`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        flags = [f for f in FLAGS if f.keyword not in (*without, *inspect.signature(command).parameters)]

        @functools.wraps(command)
        def wrapper(**given: Any) -> None:
            values = [(flag, given.pop(flag.keyword)) for flag in flags]
            used = {
                flag.keyword: _converted(flag, value)
                for flag, value in values
                if value is not None and value is not False
            }
            command(**given, options=used)

        own = [
            p for p in inspect.signature(command, eval_str=True).parameters.values() if p.name != "options"
        ]
        parameters = [*own, *map(_parameter, flags)]
        wrapper.__dict__["__signature__"] = inspect.Signature(parameters)
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        del wrapper.__dict__["__wrapped__"]
        return wrapper

    return decorate


def _parameter(flag: Flag) -> inspect.Parameter:
    option = typer.Option(*flag.names, help=flag.help, metavar=flag.metavar, show_default=False)
    default = False if flag.type is bool else None
    return inspect.Parameter(
        flag.keyword, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[flag.type, option]
    )


def _converted(flag: Flag, value: Any) -> Any:
    try:
        return flag.convert(value)
    except EqsatError:
        raise
    except ValueError:
        raise EqsatError(f"{flag.names[0]} takes {flag.metavar}, not {' '.join(value)!r}") from None
