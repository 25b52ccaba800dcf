"""The functions of the public interface."""

from __future__ import annotations

import dataclasses
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import ArrayLike

from eqsat import targets
from eqsat.check import SECONDS, Verdict, check_result, compare_programs
from eqsat.keywords import (
    CompareKeywords,
    Keywords,
    OptimizeKeywords,
    VerifyKeywords,
    described,
    taking_one_and,
    taking_two_and,
)
from eqsat.measure.comparison import Comparison, compare_program
from eqsat.measure.comparison.survey import Survey, survey
from eqsat.options import Options, checked_options
from eqsat.report.result import Result, result_of
from eqsat.saturated import Saturated
from eqsat.search import pipeline
from eqsat.search import prove as proofs
from eqsat.search.collector import young_collections_only
from eqsat.search.prove import Proof
from eqsat.search.run import Run
from eqsat.targets.reference import evaluator as reference
from lowering import external_data, files
from lowering.errors import EqsatError, suggestion
from lowering.formats import onnx
from lowering.formats.relay import read_relay, write_relay
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.program import Program, as_program

if TYPE_CHECKING:
    from onnx import ModelProto

Results: TypeAlias = Expr | Sequence[Expr]
ProgramLike: TypeAlias = "Program | Result | Results | Mapping[str, Results] | ModelProto"
Located: TypeAlias = str | os.PathLike[str]
ONNX_OPTIONS = tuple(field.name for field in dataclasses.fields(onnx.OnnxOptions))
_COMPARING = ("cost_models", "measure", "inputs", "judge")
# `onnx.load` reads these as text, and the last is a runtime's own format.
_OTHER_ONNX_FORMS = (
    ".json", ".onnxjson", ".onnxtxt", ".onnxtext", ".txtpb", ".textproto", ".prototxt", ".pbtxt", ".ort",
)  # fmt: skip


def _path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise EqsatError(f"expected a path, not {type(path).__name__}")
    return Path(path)


def program_of(value: Any) -> Program:
    """A program from anything that the interface takes for one."""
    if "onnx" in sys.modules and isinstance(value, sys.modules["onnx"].ModelProto):
        return onnx.read_onnx(value)
    return as_program(value.program if isinstance(value, Result) else value)


def _reading(keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {name: keywords[name] for name in ONNX_OPTIONS if keywords.get(name) is not None}


def checked(keywords: Mapping[str, Any]) -> Options:
    return checked_options(
        {k: v for k, v in keywords.items() if k not in ONNX_OPTIONS},
        also=(*ONNX_OPTIONS, "check", "check_time"),
    )


def prepared(value: Any, keywords: Mapping[str, Any]) -> tuple[Program, Options]:
    """The program as the options for ONNX leave it, and the other options, checked."""
    options = checked(keywords)
    reading = _reading(keywords)
    if "onnx" in sys.modules and isinstance(value, sys.modules["onnx"].ModelProto):
        return onnx.read_onnx(value, onnx.OnnxOptions(**reading)), options
    program = program_of(value)
    if reading and not onnx.is_onnx(program):
        raise EqsatError(f"{min(reading)} applies only to ONNX models")
    return onnx.reread(program, onnx.OnnxOptions(**reading)) if reading else program, options


def parse(text: str) -> Program:
    """A program from Relay text."""
    if not isinstance(text, str):
        raise EqsatError(f"parse takes Relay text as a string, not {type(text).__name__}")
    return read_relay(text)


def load(path: str | os.PathLike[str]) -> Program:
    """A program from a file: an ONNX model if its name or its content says so, and otherwise Relay text."""
    return load_for(_path(path), {})


def load_for(file: Path, keywords: Mapping[str, Any]) -> Program:
    """A model is read with the keywords of `optimize`, so that `prepared` need not read it again."""
    with files.os_errors("read", file):
        is_model = file.suffix.lower() == ".onnx" or external_data.is_model(file)
    if is_model:
        return onnx.read_onnx(file, onnx.OnnxOptions(**_reading(keywords)))
    return read_relay(files.read_text(file), str(file))


def saves_as_onnx(program: Program, file: Path, *, fused: bool) -> bool:
    """`.onnx` and `.relay` name a format; any other name keeps the program's own. Refuses what `save` would."""
    files.expect_writable(file, onnx.source_file(program))
    suffix = file.suffix.lower()
    if suffix == ".relay" or str(file) == "-" or not (suffix == ".onnx" or onnx.is_onnx(program)):
        return False
    if fused:
        raise EqsatError(f"cannot write {file} fused: only Relay text has a form for kernels; use .relay")
    if suffix in _OTHER_ONNX_FORMS:
        raise EqsatError(
            f"cannot write {file}: ONNX's tools take {suffix} for another form of model; use .onnx or .relay"
        )
    return True


def save(program: ProgramLike, path: str | os.PathLike[str], *, fused: bool = False) -> None:
    """Replaces the file atomically. With `fused`, Relay text has each kernel as a Primitive function."""
    file, saved = _path(path), program_of(program)
    if saves_as_onnx(saved, file, fused=fused):
        onnx.save_onnx(saved, file)
    else:
        files.write_text(file, write_relay(saved, fused=fused))


@taking_one_and(OptimizeKeywords)
def optimize(program: ProgramLike, **options: Any) -> Result:
    """The cheapest equal program that the search finds, and a report."""
    started = time.monotonic()
    wanted, (inputs, seconds) = options.pop("check", False), _checking(options)
    run = Run(*prepared(program, options), started=started)
    result = checked_result(run, inputs, seconds) if wanted or inputs is not None else optimize_program(run)
    if result.verdict is not None and not result.verdict.agree:
        raise EqsatError(result.verdict.text("", "the check failed: the result differs from the input"))
    _warn([*result.report.warnings, *(result.verdict.warnings if result.verdict else ())])
    return result


def _checking(keywords: dict[str, Any]) -> tuple[dict[str, Any] | None, float]:
    """Takes the keywords of a check out."""
    inputs, seconds = keywords.pop("inputs", None), keywords.pop("check_time", None)
    if not (inputs is None or isinstance(inputs, Mapping)):
        raise EqsatError(f"inputs must be a dict from names to arrays, not {type(inputs).__name__}")
    if not (seconds is None or (isinstance(seconds, int | float) and seconds > 0)):
        raise EqsatError(f"check_time must be above 0, not {seconds!r}")
    return None if inputs is None else dict(inputs), seconds or SECONDS


def checked_result(run: Run, inputs: dict[str, Any] | None, seconds: float) -> Result:
    if onnx.is_onnx(run.program):
        run.target.expect_installed()
    result = optimize_program(run)
    run.progress("checking")
    return dataclasses.replace(
        result, verdict=check_result(run.program, result.program, run.options, inputs, seconds)
    )


@taking_two_and(VerifyKeywords)
def verify(first: ProgramLike | Located, second: ProgramLike | Located, **options: Any) -> Verdict:
    """Runs two programs, or the files at two paths, on the same inputs. The first is the original."""
    for name in options.keys() - (known := described(VerifyKeywords)):
        raise EqsatError(f"unknown option {name!r}{suggestion(name, known)}")
    inputs, seconds = _checking(options)
    programs = [
        load(each) if isinstance(each, str | os.PathLike) else program_of(each) for each in (first, second)
    ]
    any_onnx = any(map(onnx.is_onnx, programs))
    general = {name: value for name, value in options.items() if name not in (*ONNX_OPTIONS, "target")}
    (a, given), (b, _) = (prepared(p, options if onnx.is_onnx(p) == any_onnx else general) for p in programs)
    return compare_programs(
        a,
        b,
        inputs=inputs,
        input_ranges=given.input_ranges,
        exact=given.exact,
        assume_finite=given.assume_finite,
        seconds=seconds,
        target=options.get("target"),
    )


@young_collections_only()
def optimize_program(run: Run) -> Result:
    options = run.options
    model = run.model()
    if (options.threads or 1) > 1 and not options.measure and not model.knows_threads:
        raise EqsatError(
            f"threads applies only with measure, since the cost model {model.name} is for one thread"
        )
    if options.measure and not onnx.is_onnx(run.program):
        raise EqsatError(
            "measure applies only to ONNX models; `eqsat compare --measure` times other programs"
        )
    if options.measure:
        run.target.expect_timeable()
    explored = pipeline.explore(run, model)
    if options.measure:
        from eqsat.measure.choice import measured_result  # imports the ONNX libraries

        return measured_result(model, explored, run)
    chosen = pipeline.choose_all(explored, model, run)
    result = result_of(model, explored, chosen, run, tries_promises=True)
    unchanged = not any(each.rules for each in chosen.values())
    if unchanged and (whole := onnx.with_calls_again(run.program, result.program)):
        return optimize_program(Run(whole, options, run.progress, run.started))
    return result


@taking_one_and(Keywords)
def saturate(program: ProgramLike, **options: Any) -> Saturated:
    """The program's e-graph, to extract from, question and draw."""
    return saturate_program(*prepared(program, options))


@young_collections_only()
def saturate_program(
    program: Program, options: Options, progress: Callable[[str], None] = lambda message: None
) -> Saturated:
    if options.measure:
        raise EqsatError("measure applies only to optimize")
    run = Run(program, options, progress)
    return Saturated(pipeline.explore(run, run.model()), run)


@taking_two_and(Keywords)
def prove(first: ProgramLike, second: ProgramLike, **options: Any) -> Proof:
    """The steps from one program to the other, if the rules have any."""
    (a, checked), (b, _) = prepared(first, options), prepared(second, options)
    return proofs.prove(a, b, checked)


@taking_one_and(CompareKeywords)
def compare(program: ProgramLike, **options: Any) -> Comparison:
    """Each cost model's choice, priced by every model and, with `measure`, by the clock."""
    comparison = compared(program, options)
    _warn(comparison.warnings)
    return comparison


@taking_one_and(CompareKeywords)
def compare_all(programs: Mapping[str, ProgramLike], **options: Any) -> Survey:
    """A comparison for each of several named programs, and each model's regret over them all."""
    if not isinstance(programs, Mapping):
        raise EqsatError(f"compare_all takes a dict from names to programs, not {type(programs).__name__}")
    found = survey({str(name): partial(compared, program, options) for name, program in programs.items()})
    _warn(found.warnings)
    return found


def compared(
    program: ProgramLike, keywords: Mapping[str, Any], progress: Callable[[str], None] = lambda message: None
) -> Comparison:
    own = {name: keywords[name] for name in _COMPARING if name in keywords}
    others = {name: value for name, value in keywords.items() if name not in own}
    return compare_program(Run(*prepared(program, others), progress), **own)


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)


def run(
    program: ProgramLike, inputs: Mapping[str, ArrayLike] | None = None, *, function: str | None = None
) -> list[Array]:
    """The results by the NumPy reference, tuples flattened."""
    return reference.run(program_of(program), {} if inputs is None else inputs, function)


def compile(
    program: ProgramLike, backend: str = "tvm", *, function: str | None = None, threads: int | None = None
) -> Callable[[Mapping[str, ArrayLike]], list[Array]]:
    """A callable that takes what `run` takes and gives what it gives."""
    return targets.backend(backend).compile(program_of(program), function, threads)
