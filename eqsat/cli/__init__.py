"""The command line. Each command is the function of its name in the module of its name."""

from __future__ import annotations

import gc
import importlib
import io
import os
import sys
from typing import Annotated, NoReturn

import typer

from eqsat.cli.interrupts import exit_if_stopped, stop_on_signals
from lowering.errors import EqsatError, printable

COMMANDS = {
    "optimize": "Optimize a program.",
    "run": "Run a program and print its results.",
    "verify": "Run two programs and compare their results.",
    "profile": "Measure a model's latency, and where it goes.",
    "prove": "Print the rewrites from one program to another.",
    "egraph": "Saturate a program, and write its e-graph.",
    "extract": "Run the extractors on serialized e-graphs.",
    "compare": "Show what each cost model chooses.",
    "bench": "Time plans against the input and other optimizers.",
    "calibrate": "Measure this machine into a profile.",
    "show": "Draw a program and its kernels.",
    "rules": "List the rewrite rules, or check them.",
}
BAD_INPUT = 2
BROKEN_PIPE = 141  # as if by SIGPIPE


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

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


def _app(arguments: list[str]) -> typer.Typer:
    """Only a command that is named is imported. The list of commands needs no more than their summaries."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    named = next((word for word in arguments if not word.startswith("-")), None)
    for name, summary in COMMANDS.items():
        command = (
            getattr(importlib.import_module(f"{__name__}.{name}"), name) if name == named else lambda: None
        )
        app.command(name, short_help=summary)(command)
    return app


def main(arguments: list[str] | None = None) -> None:
    """Without arguments this is the whole process, and takes charge of its signals and streams."""
    try:
        if arguments is None:
            stop_on_signals()
            _use_utf8()
        try:
            _app(sys.argv[1:] if arguments is None else arguments)(arguments, prog_name="eqsat")
        except SystemExit as exit:
            if isinstance(
                exit.__context__, BrokenPipeError
            ):  # typer and rich exit 1, which means a difference
                raise exit.__context__ from None
            sys.stdout.flush()  # a failure here must still be ours to report
            raise
    except EqsatError as error:
        _fail(str(error))
    except MemoryError:
        _fail("out of memory")
    except OSError as error:  # outside any file that the user named: standard output, or scratch space
        if arguments is None:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the last flush fails too
        if isinstance(error, BrokenPipeError):
            sys.exit(BROKEN_PIPE)
        _fail(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
    finally:
        exit_if_stopped()
        if arguments is None:
            gc.freeze()  # or the interpreter spends a tenth of a short run on collecting as it exits


def _use_utf8() -> None:
    """Relay text and DOT are UTF-8 whatever the locale, and no name can make a message unprintable."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _fail(message: str) -> NoReturn:
    print("error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    sys.exit(BAD_INPUT)
