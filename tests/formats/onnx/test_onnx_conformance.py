"""A sample of ONNX's own node tests, the shapes that they give, and its light networks.

`--programs 30000` tries each operator's shapes 400 times.
"""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_helpers import optimized, run
from shape_trials import node_tests, varied, wrong_types

from benchmarks.onnx_node_tests import cases, faults
from lowering.formats.onnx import runtime
from lowering.formats.onnx.graphs import count_nodes
from lowering.formats.onnx.inference import TESTED
from lowering.formats.onnx.shape_rules import BY_POSITION

LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


def test_sample_of_node_tests():
    # An odd step alternates between the cases as they are and those with frozen inputs.
    outcomes = {case.name: faults(case) for case in list(cases())[::13]}
    assert {name: found for name, found in outcomes.items() if found} == {}
    assert sum(found == [] for found in outcomes.values()) > 150


def test_inferred_shapes_are_those_of_the_runtime(request):
    first, count = (request.config.getoption(name) for name in ("--first-seed", "--programs"))
    faults, tried = [], set()
    for (_, op_type), trials in node_tests().items():
        plain = next(((trial, found) for trial in trials if (found := trial.results())), None)
        for seed in range(first, first + count // 75) if plain else ():
            rng = np.random.default_rng(seed)
            trial = varied(trials[rng.integers(len(trials))], rng)
            trial, results = plain if seed == first else (trial, trial.results())
            faults += wrong_types(trial, results, rng) if results else ()
            tried.add(op_type)
    assert faults == []
    believed = {
        name for name in TESTED if runtime.has_operator(name, 21) or runtime.has_operator(name, 9)
    } | {name for domain, name in BY_POSITION if domain}
    assert believed <= tried


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_light_network(path):
    source = onnx.load(path)
    model = optimized(source)
    (image,) = model.graph.input
    shape = [dim.dim_value for dim in image.type.tensor_type.shape.dim]
    feed = {image.name: np.random.default_rng(0).random(shape, np.float32)}
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    (result,) = run(model, feed)
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, run(source, feed)[0], rtol=2e-3)
    assert count_nodes(model) < count_nodes(source)
    assert model.ByteSize() < 1 << 22
