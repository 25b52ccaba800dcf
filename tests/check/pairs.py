"""Pairs of small ONNX graphs. In a row, `[[a|b]]` stands for `a` in the first graph and `b` in the second."""

import re
from pathlib import Path

import numpy as np
import onnx.parser
from onnx import numpy_helper

from eqsat.check import compare_programs
from lowering.formats.onnx import OnnxOptions, read_onnx

_CHOICE = re.compile(r"\[\[(.*?)\|(.*?)\]\]", re.S)


def rows(name):
    """Those of a file, in which each is a name, a colon and a graph, and goes on in indented lines."""
    text = Path(__file__).with_name(f"{name}.pairs").read_text()
    return dict(re.findall(r"^(\w+): (.*(?:\n +.*)*)", text, re.M))


def model(graph, opset=17, **weights):
    """A weight is an array, or a shape to fill."""
    parsed = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> g {graph}')
    rng = np.random.default_rng(0)
    for name, value in weights.items():
        array = rng.normal(0, 0.3, value).astype(np.float32) if isinstance(value, tuple) else value
        parsed.graph.initializer.append(numpy_helper.from_array(array, name))
    return parsed


def models(row, **weights):
    return [model(_CHOICE.sub(side, row), **weights) for side in (r"\1", r"\2")]


def verdict(row, weights=None, *, swapped=False, reading=None, **keywords):
    pair = models(row, **weights or {})[:: -1 if swapped else 1]
    return compare_programs(*(read_onnx(each, OnnxOptions(**reading or {})) for each in pair), **keywords)
