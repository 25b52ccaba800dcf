"""`eqsat bench` with the project's own suites, a calibration first, and a comparison of two runs."""

from __future__ import annotations

import argparse
import shlex
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks import bandwidth, onnx_suite, optimizer, plots, prices, tables, workloads
from benchmarks.onnx_models import MODELS
from benchmarks.results import read_times
from eqsat.bench import plans
from eqsat.bench.peers import PEERS, installed_peers
from eqsat.bench.record import Recorder
from eqsat.bench.suites import SIZES
from eqsat.bench.workloads import named_programs
from eqsat.bench.workloads import workloads as named_workloads
from eqsat.cost.machine import Machine
from eqsat.cost.profile import read_profile
from eqsat.measure.calibration import calibrate
from eqsat.measure.timing import measure
from lowering import files
from lowering.errors import EqsatError

PROGRAM = "python -m benchmarks"
SUITES = (*workloads.SUITES, "bandwidth", "optimizer")
ONNX, PRICES = "onnx", prices.SECTION  # these run only if they are named, since they download their models
BAD_INPUT = 2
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
        help=f"{', '.join(SUITES)} (default: all of these), {ONNX}, {PRICES}, a folder or a file")  # fmt: skip
    add("--size", choices=SIZES, help="only this size of the built-in workloads")
    add("--match", default="", metavar="TEXT", help="only workloads and programs with this in their name")
    add("-o", "--output", type=Path, default=Path("benchmarks/results"), metavar="FOLDER")
    add("--profile", type=Path, metavar="FILE", help="from `eqsat calibrate` (default: calibrate first)")
    add("--threads", type=_positive, default=1, metavar="N", help="the onnx suite also times one thread")
    add("--seconds", type=float, default=1.0, help="the time for each build's rounds (default: 1)")
    add("--rounds", type=_positive, default=5, metavar="N", help="the fewest for each build (default: 5)")
    add("--clock", choices=_CLOCKS, default="wall", help="cpu leaves out the time given to other processes")
    add("--operators", type=_positive, nargs="+", default=optimizer.OPERATORS, metavar="N",
        help="optimizer suite: the sizes of the generated network")  # fmt: skip
    add("--programs", type=Path, metavar="PATH", help="optimizer and prices: also this file or folder")
    add("--peers", choices=PEERS, nargs="*", default=PEERS, help="onnx suite: the other optimizers")
    add("--cost-model", metavar="NAME", help="onnx suite: eqsat's cost model")
    return parser


def _bench(arguments: argparse.Namespace, native: bool) -> plans.Bench:
    clock, seconds = _CLOCKS[arguments.clock], arguments.seconds
    timer = partial(measure, seconds=seconds, min_rounds=arguments.rounds, clock=clock)
    profile = read_profile(arguments.profile)
    if native and arguments.profile is None:
        _log("calibrating")
        thorough = partial(timer, seconds=_CALIBRATION_EFFORT * seconds)
        profile = calibrate(["roofline"], threads=arguments.threads, timer=thorough)
    peers = [peer for peer in arguments.peers if peer in installed_peers()]
    return plans.Bench(Machine.of(profile) if native else None, timer, arguments.threads, peers=peers)


def _log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _run(argv: list[str]) -> int:
    arguments = _parser().parse_intermixed_args(argv)
    if arguments.clock == "cpu" and arguments.threads > 1:
        raise EqsatError("--clock cpu counts one thread's time, so it needs --threads 1")
    suites = list(dict.fromkeys(arguments.suites or SUITES))
    found = named_workloads(suites, workloads.SUITES, also=(*SUITES, ONNX, PRICES))
    sized = (each for each in found if each.size in (arguments.size or each.size, "file"))
    chosen = [each for each in sized if arguments.match in each.name]
    programs = named_programs([arguments.programs] if arguments.programs else [])
    cases = optimizer.cases(arguments.operators, programs) if "optimizer" in suites else {}
    cases = {name: build for name, build in cases.items() if arguments.match in name}
    matching = [each for name, each in MODELS.items() if arguments.match in name]
    models = matching if ONNX in suites else []
    if not (chosen or cases or models or "bandwidth" in suites or PRICES in suites):
        raise EqsatError(f"no workload has {arguments.match!r} in its name")
    with files.os_errors("create", arguments.output):
        arguments.output.mkdir(parents=True, exist_ok=True)
    bench = _bench(arguments, native=any(not each.name.endswith(".onnx") for each in chosen))
    recorder = Recorder(
        f"{PROGRAM} {shlex.join(argv)}".strip(), bench, arguments.output, _log, arguments.clock
    )
    results, attempt = recorder.results, recorder.attempt
    recorder.measure(chosen)
    if "bandwidth" in suites:
        attempt("bandwidth", "bandwidth", partial(bandwidth.measured, bench))
    for name, build in cases.items():
        attempt(f"optimizing {name}", "optimizer", partial(optimizer.measured, name, build))
    options = {"cost_model": arguments.cost_model, "profile": arguments.profile}
    threads = sorted({1, arguments.threads})
    for model in models:
        work = partial(onnx_suite.measured, model, arguments.peers, threads, bench.timer, options)
        attempt(model.name, ONNX, work)
    if PRICES in suites:
        results[PRICES], timer = [], partial(bench.timer, seconds=_CALIBRATION_EFFORT * arguments.seconds)
        attempt(PRICES, PRICES, lambda: prices.measured(prices.subjects(matching, programs), timer))

    def charts() -> None:
        plots.draw_optimizer(results, arguments.output / "optimizer.png")
        prices.draw(results, arguments.output / "prices.png")

    print(recorder.write([*tables.sections(results), *prices.sections(results)], charts), end="")
    return recorder.status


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
