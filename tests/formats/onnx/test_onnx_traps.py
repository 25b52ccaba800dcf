"""Small graphs that eqsat or another optimizer has got wrong, with inputs and the right outputs.

A row of traps.jsonl has a model's text, the keywords of `optimize`, and tensors whose values repeat to fill them.
"""

import json
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from onnx_helpers import run

import eqsat

ROWS = [json.loads(line) for line in Path(__file__).with_name("traps.jsonl").read_text().splitlines()]
_RAISED = [
    row | {"name": f"{row['name']}, raised", "options": {"opset": 21}} for row in ROWS if "kind" not in row
]


def tensor(spec):
    values = [float(value) if isinstance(value, str) else value for value in spec["values"]]
    return np.resize(np.array(values, spec["dtype"]), spec["shape"])


@pytest.mark.parametrize("row", ROWS + _RAISED, ids=lambda row: row["name"])
def test_trap_gives_the_right_outputs(row):
    source = onnx.parser.parse_model(row["model"])
    model = eqsat.optimize(source, **row.get("options", {})).to_onnx()
    results = run(model, {name: tensor(spec) for name, spec in row["inputs"].items()})
    for result, spec in zip(results, row["outputs"], strict=True):
        np.testing.assert_allclose(
            result, tensor(spec), row.get("rtol", 1e-4), row.get("atol", 0), strict=True
        )
    assert (model.graph.input, model.graph.output) == (source.graph.input, source.graph.output)
    assert model.ByteSize() < source.ByteSize() + 1000
