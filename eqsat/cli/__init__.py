"""The command line. Each command is the function of its name in the module of its name."""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib import metadata
from typing import Annotated

import typer

from lowering.errors import EqsatError

COMMANDS = ("optimize", "run", "verify", "compare", "calibrate", "show", "rules")
BAD_INPUT, INTERRUPTED = 2, 130


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"eqsat {metadata.version('eqsat')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """An equality-saturation optimizer for tensor programs.

    Exit status: 0 done, 1 a check found a difference, 2 bad input or usage.
    """


def _app() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for name in COMMANDS:
        if importlib.util.find_spec(f"{__name__}.{name}"):
            app.command()(getattr(importlib.import_module(f"{__name__}.{name}"), name))
    return app


def main(arguments: list[str] | None = None) -> None:
    try:
        _app()(arguments, prog_name="eqsat")
    except (EqsatError, MemoryError) as error:
        print(f"error: {error if isinstance(error, EqsatError) else 'out of memory'}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # nobody is left to flush to
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
