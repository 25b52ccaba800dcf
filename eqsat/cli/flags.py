"""The keywords of `optimize` as flags, for every command that runs the optimizer."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from eqsat.targets import BY_NAME
from lowering.errors import EqsatError


def _number(text: str) -> int | float:
    try:
        return int(text)
    except ValueError:
        return float(text)


def _names(given: list[str]) -> list[str]:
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
    help: str
    metavar: str | None = None
    convert: Callable[[Any], Any] = lambda value: value
    singular: str | None = None  # another spelling, for a flag that is repeated

    @property
    def names(self) -> list[str]:
        return [f"--{name.replace('_', '-')}" for name in (self.singular, self.keyword) if name]


_MANY = list[str] | None
FLAGS = (
    Flag(
        "target",
        str | None,
        f"Where the result will run: {', '.join(BY_NAME)}. Default: the first that fits.",
        "NAME",
    ),
    Flag("cost_model", str | None, "What to minimise. Default: the target's time.", "NAME"),
    Flag("profile", Path | None, "A machine profile from `eqsat calibrate`.", "FILE.json"),
    Flag("extractor", str | None, "greedy, local-search or solver (the default).", "NAME"),
    Flag("exact", bool, "Use only rules that keep every bit."),
    Flag("assume_finite", bool, "Promise that no value is inf or NaN."),
    Flag(
        "input_ranges",
        _MANY,
        "Promise bounds on an input.",
        "NAME=LOW,HIGH",
        _by_name(_number),
        "input_range",
    ),
    Flag("drop_barriers", bool, "Remove annotation.stop_fusion."),
    Flag("skip_rules", _MANY, "Leave out a rule; `eqsat rules` lists them.", "RULE", _names, "skip_rule"),
    Flag("mode", str | None, "inference (the default) or training.", "MODE"),
    Flag("decompose", _MANY, "Always spell out this norm.", "OP", _names),
    Flag("keep", _MANY, "Never spell out this norm.", "OP", _names),
    Flag("layouts", _MANY, "Require an operator's layouts.", "OP=DATA[,KERNEL]", _by_name(str), "layout"),
    Flag(
        "op_kinds",
        _MANY,
        "Override an operator's fusion kind.",
        "OP=KIND",
        _by_name(str, one=True),
        "op_kind",
    ),
    Flag("functions", _MANY, "Optimize only this function.", "NAME", _names, "function"),
    Flag(
        "max_nodes", int | None, "The e-graph's node budget. Default: 10,000 + 12 for each input node.", "N"
    ),
    Flag("max_iterations", int | None, "The iteration budget. Default: 1000.", "N"),
    Flag("time_limit", float | None, "The time budget. Default: 300.", "SECONDS"),
    Flag(
        "max_growth",
        int | None,
        "The bytes by which constants may grow in all. Default: a file may double.",
        "BYTES",
    ),
    Flag("why", _MANY, "Say where this rule matched, and what became of each match.", "RULE", _names),
    Flag("measure", bool, "ONNX: time each changed region in the target, and keep the winners."),
    Flag("threads", int | None, "ONNX: plan for exactly this many threads. Default: for any number.", "N"),
    Flag("contrib_ops", bool, "ONNX: the result may use com.microsoft operators, if the target has them."),
    Flag(
        "typical_shape",
        _MANY,
        "ONNX: an input's usual shape, for costs and checks.",
        "NAME=1,3,...",
        _by_name(int),
    ),
    Flag("fix_shape", _MANY, "ONNX: specialise the model to this shape.", "NAME=1,3,...", _by_name(int)),
    Flag("outputs", _MANY, "ONNX: compute these values in place of the model's outputs.", "NAME", _names),
    Flag("opset", int | None, "ONNX: raise the opset.", "N"),
    Flag("freeze_initializers", bool, "ONNX: make initializers that are also inputs constant."),
    Flag("independent_dims", bool, "ONNX: input axes that have one name may differ in size."),
    Flag("fold_limit", int | None, "ONNX: the bytes by which folding may grow a constant.", "BYTES"),
    Flag(
        "custom_op_library", Path | None, "ONNX: a library that the runtime needs to run the model.", "FILE"
    ),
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
    except ValueError:
        raise EqsatError(f"{flag.names[0]} takes {flag.metavar}, not {' '.join(value)!r}") from None
