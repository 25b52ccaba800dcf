"""ONNX's own node tests through the optimizer, as they are and with their inputs as initializers.

`python -m benchmarks.onnx_node_tests [--every N] [--opset N] [--match TEXT]` exits 1 if any result changes.
"""

from __future__ import annotations

import argparse
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, numpy_helper

import eqsat
from eqsat.check import compare_programs
from eqsat.check.onnx_runners import flattened
from eqsat.check.tolerance import Results, judge
from lowering.errors import EqsatError
from lowering.formats.onnx import OnnxOptions, read_onnx, to_model
from lowering.formats.onnx.graphs import all_nodes, without
from lowering.formats.onnx.runtime import Session
from lowering.ir import dims
from lowering.ir.program import Program
from lowering.ir.types import TensorType, leaves


@dataclass(frozen=True)
class Case:
    name: str
    model: ModelProto
    feed: dict[str, Any]

    def run(self, model: ModelProto) -> Results:
        session = Session(model.SerializeToString(), optimized=False, threads=1)
        return flattened(
            zip([value.name for value in model.graph.output], session.run(self.feed), strict=True)
        )


def cases() -> Iterator[Case]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        tests: Any = collect_testcases(None)  # type: ignore[arg-type, unused-ignore]
    for test in sorted(tests, key=lambda test: test.name):
        values = [numpy_helper.to_array(v) if isinstance(v, TensorProto) else v for v in test.data_sets[0][0]]
        values = [np.asarray(v) if isinstance(v, np.generic) else v for v in values]
        feed = dict(zip([value.name for value in test.model.graph.input], values, strict=False))
        yield Case(test.name, test.model, feed)
        tensors = {value.name for value in test.model.graph.input if value.type.HasField("tensor_type")}
        frozen = without(test.model)
        frozen.ir_version = max(frozen.ir_version, 4)
        try:
            frozen.graph.initializer.extend(
                numpy_helper.from_array(np.asarray(feed[n]), n) for n in sorted(tensors)
            )
        except ValueError:  # ONNX 1.18 cannot store an odd number of 4-bit elements
            continue
        del frozen.graph.input[:]
        frozen.graph.input.extend(value for value in test.model.graph.input if value.name not in tensors)
        yield Case(f"{test.name}/frozen", frozen, {n: v for n, v in feed.items() if n not in tensors})


def faults(case: Case, opset: int | None = None) -> list[str] | None:
    """What optimizing changed; None if ONNX Runtime cannot run the case, or not twice alike."""
    try:
        expected = case.run(case.model)
    except EqsatError:
        return None
    own = max((entry.version for entry in case.model.opset_import if not entry.domain), default=1)
    program = read_onnx(case.model, OnnxOptions(opset=opset and max(opset, own)))
    result = eqsat.optimize(program, cost_model="op-count").program
    model = to_model(result)
    onnx.checker.check_model(model)
    actual = case.run(model)
    if any(node.op_type.startswith(("Random", "Bernoulli")) for node in all_nodes(model.graph.node)):
        expected, actual = ({name: np.zeros_like(a) for name, a in r.items()} for r in (expected, actual))
    found = judge(actual, expected).faults
    if found:  # only then is it worth measuring how far rounding moves the original
        found = compare_programs(program, result, inputs=case.feed, rewritten=True).differences
    return [*found, *_wrong_types(program, case.model, expected)]


def _wrong_types(program: Program, model: ModelProto, results: Results) -> list[str]:
    """Shape arithmetic is resolved from the inferred types, so they must be those of the real results."""
    faults = []
    for value, type in zip(model.graph.output, leaves(program.function().result.type), strict=True):
        array = results.get(value.name)
        if isinstance(type, TensorType) and array is not None:
            fits = array.ndim == type.rank and all(map(dims.may_equal, array.shape, type.shape))
            if not fits or array.dtype.name != type.dtype:
                faults.append(f"{value.name} was typed {type}, and is {array.dtype}{list(array.shape)}")
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="run only every Nth case")
    parser.add_argument("--opset", type=int, help="raise the older cases to this opset")
    parser.add_argument("--match", default="", help="run only the cases whose names contain this")
    args = parser.parse_args()
    tally: Counter[str] = Counter()
    for case in [case for case in cases() if args.match in case.name][:: args.every]:
        try:
            found = faults(case, args.opset)
        except Exception as error:  # one case's crash must not hide the others
            found = [f"{type(error).__name__}: {error}"]
        tally["not run by ONNX Runtime" if found is None else "changed" if found else "equal"] += 1
        if found:
            print(f"{case.name}: {found[0][:300]}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in tally.most_common()))
    return int(tally["changed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
