"""A sample of ONNX's own node tests, and its light networks."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_helpers import optimized, run

from benchmarks.onnx_node_tests import cases, faults
from lowering.formats.onnx.graphs import count_nodes

LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


def test_sample_of_node_tests():
    # An odd step alternates between the cases as they are and those with frozen inputs.
    outcomes = {case.name: faults(case) for case in list(cases())[::13]}
    assert {name: found for name, found in outcomes.items() if found} == {}
    assert sum(found == [] for found in outcomes.values()) > 150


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
