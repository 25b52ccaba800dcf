"""The programs that a command line names: suites, files and folders."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from eqsat import api
from eqsat.bench.suites import SIZES, Suite
from eqsat.user_code import blaming, definitions
from lowering import files
from lowering.errors import EqsatError, suggestion
from lowering.ir.program import Program

_SUFFIXES = (".relay", ".onnx", ".py")
Reader: TypeAlias = Callable[[Path], Program]
Build: TypeAlias = Callable[[], Program]


@dataclass(frozen=True)
class Workload:
    suite: str
    name: str
    size: str  # one of SIZES, or "file"
    build: Build


def workloads(
    names: Iterable[str], suites: Mapping[str, Suite], read: Reader = api.load, also: Collection[str] = ()
) -> list[Workload]:
    """Each name is a suite's, or a path. `also` names the suites that are run elsewhere."""
    found, paths = [], []
    for name in dict.fromkeys(names):
        if name in suites:
            makers, arguments = suites[name]
            for size, argument in zip(SIZES, arguments, strict=True):
                found += [
                    Workload(name, make.__name__, size, partial(_made, name, make, argument))
                    for make in makers
                ]
        elif name not in also:
            if not Path(name).exists():
                raise EqsatError(
                    f"{name!r} is neither a suite nor a folder{suggestion(name, (*suites, *also))}"
                )
            paths.append(Path(name))
    return found + [
        Workload("files", name, "file", build) for name, build in named_programs(paths, read).items()
    ]


def named_programs(paths: Iterable[Path], read: Reader = api.load) -> dict[str, Build]:
    """By the names of their files, or by their paths where two have one name. Only Python files are read yet."""
    chosen: dict[Path, bool] = {}  # whether it must hold a program
    for path in paths:
        with files.os_errors("read", path):
            inside = sorted(path.iterdir()) if path.is_dir() else None
        if inside is None:
            chosen[path] = True
        elif found := [file for file in inside if _is_program_file(file)]:
            chosen = {**chosen, **dict.fromkeys(found, False), **chosen}
        else:
            raise EqsatError(f"{path} holds no .relay, .onnx or .py file")
    counts = Counter(file.name for file in chosen)
    programs: dict[str, Build] = {}
    for file, named in chosen.items():
        name = file.name if counts[file.name] == 1 else str(file)
        programs.update(
            _defined(file, name, named) if file.suffix == ".py" else [(name, partial(read, file))]
        )
    if chosen and not programs:
        raise EqsatError(f"no Python file in {next(iter(chosen)).parent} defines `program` or `programs`")
    return programs


def _is_program_file(file: Path) -> bool:
    return file.suffix.lower() in _SUFFIXES and not file.name.startswith(".") and file.is_file()


def _defined(file: Path, name: str, required: bool) -> Iterator[tuple[str, Build]]:
    """A Python file's `program`, and its dict `programs`. Each is a program, or a function that builds one."""
    try:
        found = definitions(file, "programs")
        many = found.get("programs", {})
        if not isinstance(many, Mapping):
            raise EqsatError(f"{file}: `programs` must be a dict from names to programs")
        if required and not (many or "program" in found):
            raise EqsatError(f"{file} defines neither `program` nor `programs`")
    except EqsatError as error:
        yield name, partial(_fail, error)
        return
    own = {name: found["program"]} if "program" in found else {}
    for title, value in (own | {f"{name}:{key}": value for key, value in many.items()}).items():
        yield title, partial(_made, title, value)


def _made(name: str, value: Any, *arguments: object) -> Program:
    with blaming(f"cannot build {name}"):
        return api.program_of(value(*arguments) if callable(value) else value)


def _fail(error: EqsatError) -> Program:
    raise error
