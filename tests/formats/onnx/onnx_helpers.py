"""Models from text, through the optimizer and through ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper

import eqsat
from eqsat.check import compare_programs
from lowering.formats.onnx import OnnxOptions, read_onnx, to_model
from lowering.formats.onnx.graphs import all_nodes
from lowering.formats.onnx.runtime import Session

# Than the version that the prices describe. Older ones fuse less, and some of their kernels have faults.
IS_OLDER_RUNTIME = tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32)


def parsed(graph, opset=17, *, ir=8, imports="", **weights):
    """`graph` is ONNX's text syntax from the inputs on. A weight is an array, or a shape to fill."""
    model = onnx.parser.parse_model(f'<ir_version: {ir}, opset_import: ["": {opset}{imports}]> g {graph}')
    for dim in (dim for value in model.graph.input for dim in value.type.tensor_type.shape.dim):
        if dim.dim_param == "QUESTION_MARK":  # the parser of ONNX 1.18 takes no quoted names
            dim.dim_param = "?"
    rng = np.random.default_rng(0)
    for name, value in weights.items():
        array = rng.uniform(0.5, 1.5, value).astype(np.float32) if isinstance(value, tuple) else value
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def optimized_program(source, **options):
    program = read_onnx(source, OnnxOptions(**options))
    return eqsat.optimize(program, cost_model="op-count").program


def optimized(source, **options):
    model = to_model(optimized_program(source, **options))
    onnx.checker.check_model(model, full_check=True)
    return model


def cleaned(source, inputs=None, **options):
    """The optimized model, once it is seen to agree with the source."""
    model = optimized(source, **options)
    original = read_onnx(source, OnnxOptions(**options))
    assert compare_programs(original, read_onnx(model), inputs=inputs, most_trials=8).differences == ()
    return model


def run(model, inputs):
    return Session(model.SerializeToString(), optimized=False, threads=1).run(inputs)


def op_types(model):
    return [node.op_type for node in all_nodes(model.graph.node) if node.op_type != "Constant"]
