"""The harness's command line."""

from __future__ import annotations

import argparse
import json
import shlex
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import bandwidth, onnx_suite, optimizer, plans, plots, tables, workloads
from benchmarks.onnx_models import MODELS
from benchmarks.onnx_tools import PEERS
from benchmarks.results import FORMAT, VERSION, read_times, title
from eqsat.cost.machine import Machine
from eqsat.cost.profile import read_profile
from eqsat.measure.calibration import calibrate
from eqsat.measure.comparison.chart import import_matplotlib
from eqsat.measure.timing import LIBRARIES, environment, measure
from lowering import files
from lowering.errors import EqsatError, suggestion

PROGRAM = "python -m benchmarks"
SUITES = (*workloads.SUITES, "bandwidth", "optimizer")
ONNX = "onnx"  # runs only if it is named, since it downloads its models
DIFFERENT, BAD_INPUT = 1, 2
_CLOCKS = {"wall": time.perf_counter_ns, "cpu": time.thread_time_ns}
_CALIBRATION_EFFORT = 10  # in builds' worth of time


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected an integer from 1 up, not {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        PROGRAM,
        description="Check and time each cost model's plans against the input and TVM's pipeline.",
        epilog=f"`{PROGRAM} diff OLD.json NEW.json` compares two runs.",
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE",
        help=f"{', '.join(SUITES)} (default: all of these), {ONNX}, a folder or a file")  # fmt: skip
    add("--size", choices=workloads.SIZES, help="only this size of the built-in workloads")
    add("--match", default="", metavar="TEXT", help="only workloads and programs with this in their name")
    add("-o", "--output", type=Path, default=Path("benchmarks/results"), metavar="FOLDER")
    add("--profile", type=Path, metavar="FILE", help="from `eqsat calibrate` (default: calibrate first)")
    add("--threads", type=_positive, default=1, metavar="N", help="the onnx suite also times one thread")
    add("--seconds", type=float, default=1.0, help="the time for each build's rounds (default: 1)")
    add("--rounds", type=_positive, default=5, metavar="N", help="the fewest for each build (default: 5)")
    add("--clock", choices=_CLOCKS, default="wall", help="cpu leaves out the time given to other processes")
    add("--operators", type=_positive, nargs="+", default=optimizer.OPERATORS, metavar="N",
        help="optimizer suite: the sizes of the generated network")  # fmt: skip
    add("--programs", type=Path, metavar="PATH", help="optimizer suite: also this file or folder")
    add("--peers", choices=PEERS, nargs="*", default=PEERS, help="onnx suite: the other optimizers")
    add("--cost-model", metavar="NAME", help="onnx suite: eqsat's cost model")
    return parser


def _workloads(suites: list[str], arguments: argparse.Namespace) -> list[workloads.Workload]:
    found: list[workloads.Workload] = []
    for name in suites:
        if name in workloads.SUITES:
            found += [each for each in workloads.suite(name) if arguments.size in (None, each.size)]
        elif name not in (*SUITES, ONNX):
            if not Path(name).exists():
                raise EqsatError(
                    f"{name!r} is neither a suite nor a folder{suggestion(name, (*SUITES, ONNX))}"
                )
            found += workloads.folder(Path(name))
    return [each for each in found if arguments.match in each.name]


def _bench(arguments: argparse.Namespace, native: bool) -> plans.Bench:
    clock, seconds = _CLOCKS[arguments.clock], arguments.seconds
    timer = partial(measure, seconds=seconds, min_rounds=arguments.rounds, clock=clock)
    profile = read_profile(arguments.profile)
    if native and arguments.profile is None:
        _log("calibrating")
        thorough = partial(timer, seconds=_CALIBRATION_EFFORT * seconds)
        profile = calibrate(["roofline"], threads=arguments.threads, timer=thorough)
    return plans.Bench(Machine.of(profile) if native else Machine(), timer, arguments.threads)


def _log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _run(argv: list[str]) -> int:
    arguments = _parser().parse_intermixed_args(argv)
    if arguments.clock == "cpu" and arguments.threads > 1:
        raise EqsatError("--clock cpu counts one thread's time, so it needs --threads 1")
    suites = list(dict.fromkeys(arguments.suites or SUITES))
    chosen = _workloads(suites, arguments)
    programs = workloads.folder(arguments.programs) if arguments.programs else []
    cases = optimizer.cases(arguments.operators, programs) if "optimizer" in suites else {}
    cases = {name: build for name, build in cases.items() if arguments.match in name}
    models = [each for name, each in MODELS.items() if ONNX in suites and arguments.match in name]
    if not (chosen or cases or models or "bandwidth" in suites):
        raise EqsatError(f"no workload has {arguments.match!r} in its name")
    with files.os_errors("create", arguments.output):
        arguments.output.mkdir(parents=True, exist_ok=True)
    bench = _bench(arguments, native=any(not each.name.endswith(".onnx") for each in chosen))
    results: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "command": f"{PROGRAM} {shlex.join(argv)}".strip(),
        "environment": environment((*LIBRARIES, *(arguments.peers if models else ())))
        | {"threads": arguments.threads, "clock": arguments.clock},
        "roofline": asdict(bench.machine),
        **{section: [] for section in ("workloads", "bandwidth", "optimizer", ONNX)},
        "failures": {},
    }
    statuses = set()

    def attempt(name: str, section: str, work: Callable[[], Any]) -> None:
        """One program that fails does not cost the others their results."""
        _log(name)
        try:
            records = work()
        except (plans.WrongResult, EqsatError) as error:
            _log(f"error: {name}: {error}")
            results["failures"][name] = str(error)
            statuses.add(BAD_INPUT if isinstance(error, EqsatError) else DIFFERENT)
        else:
            results[section] += records if isinstance(records, list) else [records]

    for each in chosen:
        attempt(title(vars(each)), "workloads", partial(plans.measured, each, bench))
    if "bandwidth" in suites:
        attempt("bandwidth", "bandwidth", partial(bandwidth.measured, bench))
    for name, build in cases.items():
        attempt(f"optimizing {name}", "optimizer", partial(optimizer.measured, name, build))
    options = {"cost_model": arguments.cost_model, "profile": arguments.profile}
    threads = sorted({1, arguments.threads})
    for model in models:
        work = partial(onnx_suite.measured, model, arguments.peers, threads, bench.timer, options)
        attempt(model.name, ONNX, work)
    _write(results, arguments.output)
    return min(statuses, default=0)


def _write(results: dict[str, Any], folder: Path) -> None:
    files.write_text(folder / "results.json", json.dumps(results, indent=1) + "\n")
    files.write_text(folder / "results.md", text := tables.markdown(results))
    print(text, end="")
    try:
        import_matplotlib()
    except EqsatError as error:
        _log(f"warning: nothing was plotted: {error}")
    else:
        plots.draw(results, folder)
    _log(f"wrote {folder}")


def _diff(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(f"{PROGRAM} diff", description="Compare two results.json files.")
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path)
    arguments = parser.parse_args(argv)
    (old_machine, old), (new_machine, new) = read_times(arguments.old), read_times(arguments.new)
    for key in old_machine:
        if old_machine[key] != new_machine.get(key):
            _log(f"warning: the runs differ in {key}: {old_machine[key]}, then {new_machine.get(key)}")
    print(tables.difference(old, new), end="")
    return 0


def main(argv: list[str]) -> int:
    """Exit status: 0 done, 1 a plan gave wrong values, 2 bad input or usage."""
    try:
        return _diff(argv[1:]) if argv[:1] == ["diff"] else _run(argv)
    except EqsatError as error:
        _log(f"error: {error}")
        return BAD_INPUT
