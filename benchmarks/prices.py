"""The onnxruntime cost model against the clock, on kernels and on models that its fit has not seen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.onnx_models import Model
from eqsat.bench.results import Record, accuracy
from eqsat.bench.tables import table
from eqsat.check import runnable_inputs
from eqsat.measure.calibration import fitted, timed
from eqsat.measure.comparison.chart import chart
from eqsat.measure.sessions import loaded
from eqsat.measure.timing import Measurement, Timer
from eqsat.targets.onnxruntime import OnnxRuntime
from eqsat.targets.onnxruntime.calibration import block_size, calibration, saved_graph
from eqsat.targets.onnxruntime.prediction import Prediction
from eqsat.targets.onnxruntime.rates import Rates
from lowering.egraph.snapshot import Viewpoint, snapshot_of_function
from lowering.formats.onnx import OnnxOptions, read_onnx
from lowering.ir.program import Program
from lowering.units import in_time

SECTION = "prices"
_TARGET = OnnxRuntime()
_MODELS = "whole models"
_UNSEEN_SEED = 100
# The kernels that are counted in the runtime's own graph, each with the names that count as it.
_COUNTED = {
    "Conv": "Conv FusedConv",
    "Gemm": "Gemm FusedGemm",
    "FusedMatMul": "FusedMatMul",
    "integer product": "MatMulIntegerToFloat DynamicQuantizeMatMul",
    "norm": "LayerNormalization SimplifiedLayerNormalization nn.layer_norm",
    "skip norm": "SkipLayerNormalization",
    "GELU": "Gelu BiasGelu FastGelu QuickGelu nn.gelu",
    "reorder": "ReorderInput ReorderOutput",
}


class Subject(NamedTuple):
    program: Program
    inputs: Mapping[str, Any]


def subjects(models: Sequence[Model], programs: Mapping[str, Callable[[], Any]]) -> dict[str, Subject]:
    """Without the models that have subgraphs, since no price says how often one runs."""
    found = {
        each.name: Subject(read_onnx(each.path(), OnnxOptions(typical_shape=each.typical_shape)), each.feed())
        for each in models
    }
    for name, build in programs.items():
        if _TARGET.prices(program := build()):
            found[name] = Subject(program, runnable_inputs(program))
    return {name: each for name, each in found.items() if len(each.program.functions) == 1}


def measured(models: Mapping[str, Subject], timer: Timer) -> list[dict[str, Any]]:
    """The fit's probes, the unseen ones and the models share their rounds, so a drifting machine affects all alike."""
    fit, unseen = calibration(), calibration(_UNSEEN_SEED)
    runs = {
        name: partial(loaded(each.program, _TARGET.loader(), 1).run, each.inputs)
        for name, each in models.items()
    }
    model_times: dict[str, float] = {}

    def beside_models(probes: Mapping[str, Callable[[], object]]) -> Measurement:
        times = timer({**probes, **{f"model {name}": run for name, run in runs.items()}})
        model_times.update({name: times.timings[f"model {name}"].median for name in runs})
        return Measurement({name: times.timings[name] for name in probes}, times.control)

    programs = [program for each in (fit, unseen) for family in each.probes.values() for program in family]
    times = iter(timed(_TARGET, programs, 1, beside_models))
    section = fit.section(
        fitted(fit, {kind: list(islice(times, len(each))) for kind, each in fit.probes.items()})
    )
    rates = Rates.of(section), Rates.of(None, block=block_size())
    kernels = [
        _record(f"{kind} {i}", kind.replace("_", " "), program, next(times), *rates)
        for kind, family in unseen.probes.items()
        for i, program in enumerate(family)
    ]
    return kernels + [
        _record(name, _MODELS, each.program, model_times[name], *rates) for name, each in models.items()
    ]


def _record(name: str, kind: str, program: Program, ns: float, fit: Rates, usual: Rates) -> dict[str, Any]:
    snapshot = snapshot_of_function(program.function(), Viewpoint(program.origin.typical_sizes))
    prediction = Prediction(fit)
    work = prediction.work(snapshot)
    record: dict[str, Any] = {"name": name, "kind": kind, "measured_ns": ns}
    record |= {"predicted_ns": fit.time(work), "default_ns": usual.time(work)}
    if kind == _MODELS:
        saved = saved_graph(program.origin.model, program.origin.path.parent).graph.node
        counts = prediction.kernels(snapshot), Counter(node.op_type for node in saved)
        record["kernels"] = {
            label: [_count(each, names) for each in counts] for label, names in _COUNTED.items()
        }
    return record


def _count(kernels: Counter[str], names: str) -> int:
    return sum(kernels[name] for name in names.split())


def _by_kind(records: Sequence[Record]) -> dict[str, list[Record]]:
    kinds = dict.fromkeys(each["kind"] for each in records)
    return {kind: [each for each in records if each["kind"] == kind] for kind in kinds}


def sections(results: Record) -> Iterator[str]:
    if not (groups := _by_kind(results.get(SECTION, ()))):
        return
    models = groups.pop(_MODELS, [])
    groups |= {"all kernels": [each for group in groups.values() for each in group], _MODELS: models}
    rows = []
    for kind, records in groups.items():
        usual = [{**each, "predicted_ns": each["default_ns"]} for each in records]
        if (found := accuracy(records)) and (default := accuracy(usual)):
            errors = (f"{each.median_error:.0%}" for each in (found, default))
            rows.append([kind, str(found.plans), f"{found.rank_correlation:.3f}", *errors])
    yield "## ONNX Runtime's prices against the clock"
    yield table(
        ["kind", "count", "rank correlation", "median error, calibrated", "with the default rates"], rows
    )
    if models:
        header = [
            "model",
            "measured",
            "predicted",
            "fused kernels and reorders",
            "predicted / saved, if they differ",
        ]
        yield table(header, map(_model_row, models))


def _model_row(record: Record) -> list[str]:
    counts = record["kernels"]
    wrong = (f"{label} {ours} / {saved}" for label, (ours, saved) in counts.items() if ours != saved)
    times = (in_time(record[key]) for key in ("measured_ns", "predicted_ns"))
    return [record["name"], *times, str(sum(saved for _, saved in counts.values())), ", ".join(wrong)]


def draw(results: Record, path: Path) -> None:
    if not (groups := _by_kind(results.get(SECTION, ()))):
        return
    panels = {"single kernels": groups, _MODELS: {_MODELS: groups.pop(_MODELS, [])}}
    with chart(path, 9, 4.5) as figure:
        for axes, (title, kinds) in zip(figure.subplots(1, 2), panels.items(), strict=True):
            points = {
                k: [(r["predicted_ns"], r["measured_ns"]) for r in each] for k, each in kinds.items() if each
            }
            for kind, pairs in points.items():
                axes.scatter(*np.transpose(pairs) / 1e6, s=14, alpha=0.75, label=kind)
            times = np.concatenate(list(points.values()) or [[(1e6, 1e6)]]) / 1e6
            ends = np.array([times.min() / 1.5, times.max() * 1.5])
            axes.fill_between(ends, ends / 1.15, ends / 0.85, color="0.85", zorder=0, label="within 15%")
            axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends, title=title)
            axes.set(xlabel="predicted after calibration (ms)", ylabel="measured (ms)")
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("")
            axes.legend(loc="upper left", fontsize="small")
