"""ONNX Runtime: sessions, single nodes for folding, and the element types that its CPU kernels take."""

from __future__ import annotations

import copy
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import NodeProto, TensorProto, TypeProto, ValueInfoProto, helper

from lowering.errors import EqsatError
from lowering.formats.onnx import opsets
from lowering.formats.onnx.tensors import CODES, past_links
from lowering.ir.dtypes import Array

PROVIDER = "CPUExecutionProvider"
CONTRIB = "com.microsoft"  # the domain of its own operators
_FATAL_ONLY = 4
_OPEN_ENDED = 2**31 - 1


@contextmanager
def _reporting(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no base class of their own
        raise EqsatError(f"ONNX Runtime cannot {action}: {' '.join(str(error).split())}") from None


def _options(threads: int | None, library: str | Path | None) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = threads or 0
    # Threads that spin on after a run would take the cores from the next session that is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if library is not None:
        with _reporting(f"load {library}"):
            options.register_custom_ops_library(str(Path(library).absolute()))
    return options


def save_optimized(model: Path, to: Path, library: str | Path | None, *, folds: bool) -> None:
    """After the fusions, and before the layouts, which depend on the processor and rename every value."""
    options = _options(1, library)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(to)
    options.add_session_config_entry("session.disable_prepacking", "1")
    with _reporting("load the model"):
        off = [] if folds else ["ConstantFolding"]
        onnxruntime.InferenceSession(
            model, options, [PROVIDER], enable_fallback=False, disabled_optimizers=off
        )


class Session:
    """A model on the CPU."""

    def __init__(
        self,
        model: Path | bytes,
        *,
        optimized: bool = True,
        threads: int | None = None,
        library: str | Path | None = None,
        folder: Path | None = None,
        trace: Path | None = None,
    ) -> None:
        """`folder` holds the external data of a model that is given as bytes. `trace` is a folder for `events`."""
        options = _options(threads, library)
        if folder is not None and isinstance(model, bytes):
            model, folder = past_links(model, folder)
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", str(folder)
            )
        if not optimized:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if trace is not None:
            options.enable_profiling, options.profile_file_prefix = True, str(trace / "trace")
        with _reporting("load the model"):
            self._session = onnxruntime.InferenceSession(model, options, [PROVIDER], enable_fallback=False)
        self._outputs = [value.name for value in self._session.get_outputs()]
        self._quiet = onnxruntime.RunOptions()
        self._quiet.log_severity_level = _FATAL_ONLY

    def run(self, inputs: Mapping[str, Any], outputs: Sequence[str] | None = None) -> list[Any]:
        with _reporting("run the model"):
            names = outputs or self._outputs
            results = zip(names, self._session.run(names, dict(inputs), self._quiet), strict=True)
            # For an output that is an input, version 1.22 gives the input's memory without keeping it alive.
            return [copy.deepcopy(result) if name in inputs else result for name, result in results]

    def events(self) -> list[dict[str, Any]]:
        """Ends the trace, and gives it in Chrome's format."""
        text = Path(self._session.end_profiling()).read_text(encoding="utf-8", errors="replace")
        return list(json.loads(text, strict=False))


def run_node(serialized: bytes, opset: int, operands: Sequence[Array]) -> list[Any]:
    node = NodeProto.FromString(serialized)
    feed = dict(zip(filter(None, node.input), map(np.asarray, operands), strict=True))
    inputs = [helper.make_tensor_value_info(n, CODES[a.dtype.name], a.shape) for n, a in feed.items()]
    return Session(_model_of([node], opset, inputs), optimized=False, threads=1).run(feed)


def _model_of(
    nodes: Sequence[NodeProto],
    opset: int,
    inputs: list[ValueInfoProto],
    constants: Sequence[TensorProto] = (),
) -> bytes:
    outputs = [helper.make_empty_tensor_value_info(name) for node in nodes for name in node.output if name]
    model = helper.make_model(
        helper.make_graph(nodes, "nodes", inputs, outputs, constants),
        opset_imports=[helper.make_opsetid("", opset), helper.make_opsetid(CONTRIB, 1)],
        ir_version=opsets.least_ir_version(opset),
    )
    return bytes(model.SerializeToString())


def load_error(
    nodes: Sequence[NodeProto],
    opset: int,
    types: Mapping[str, TypeProto],
    constants: Mapping[str, TensorProto] | None = None,
) -> str | None:
    """Why some nodes do not load on inputs of these types, of which some may be constant."""
    constants = constants or {}
    inputs = [helper.make_value_info(name, type) for name, type in types.items() if name not in constants]
    named = [
        TensorProto(name=name, dims=t.dims, data_type=t.data_type, raw_data=t.raw_data)
        for name, t in constants.items()
    ]
    try:
        Session(_model_of(nodes, opset, inputs, named), optimized=False, threads=1)
    except EqsatError as error:
        return str(error)
    return None


@cache
def newest_opset() -> int:
    """The last that both ONNX and the runtime have."""
    node = helper.make_node("Neg", ["x"], ["y"])
    types = {"x": helper.make_tensor_type_proto(TensorProto.FLOAT, [])}
    return next(opset for opset in range(opsets.NEWEST, 0, -1) if not load_error([node], opset, types))


@cache
def _all_kernels() -> Mapping[str, list[Any]]:
    kernels = defaultdict(list)
    for kernel in onnxruntime.capi.onnxruntime_pybind11_state.get_all_opkernel_def():
        if kernel.provider == PROVIDER and not kernel.domain:
            kernels[kernel.op_name].append(kernel)
    return kernels


@cache
def kernel_types(op_type: str, since: int) -> list[Mapping[str, list[str]]]:
    """For each kernel of an operator's version, the types that it takes for each type parameter."""
    return [
        kernel.type_constraints
        for kernel in _all_kernels().get(op_type, ())
        for first, last in [kernel.version_range]
        if first == since or first < since <= last < _OPEN_ENDED
    ]


def is_function(schema: Any) -> bool:
    """ONNX Runtime runs such an operator as its parts if it has no kernel for it."""
    return bool(schema.has_function)


def has_operator(op_type: str, opset: int) -> bool:
    """For any element type."""
    schema: Any = opsets.schema(op_type, opset)
    parts = schema and (is_function(schema) or schema.has_context_dependent_function)
    return bool(schema and (parts or kernel_types(op_type, schema.since_version)))


@cache
def _own_schemas() -> Mapping[tuple[str, str], Any]:
    schemas = onnxruntime.capi.onnxruntime_pybind11_state.get_all_operator_schema()
    return {(schema.domain, schema.name): schema for schema in schemas}


def inputs_typed_as(domain: str, op_type: str, output: int) -> list[int]:
    """The inputs of one of the runtime's own operators that must have the type of an output."""
    schema = _own_schemas().get((domain, op_type))
    if schema is None or output >= len(schema.outputs):
        return []
    return [i for i, formal in enumerate(schema.inputs) if formal.typeStr == schema.outputs[output].typeStr]
