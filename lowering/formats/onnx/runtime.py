"""ONNX Runtime: sessions, single nodes for folding, and the element types that its CPU kernels take."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import NodeProto, helper

from lowering.errors import EqsatError
from lowering.formats.onnx import opsets
from lowering.formats.onnx.tensors import CODES, past_links
from lowering.ir.dtypes import Array

PROVIDER = "CPUExecutionProvider"
_FATAL_ONLY = 4
_OPEN_ENDED = 2**31 - 1


@contextmanager
def _reporting(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no base class of their own
        raise EqsatError(f"ONNX Runtime cannot {action}: {' '.join(str(error).split())}") from None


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
    ) -> None:
        """`folder` holds the external data of a model that is given as bytes."""
        options = onnxruntime.SessionOptions()
        if folder is not None and isinstance(model, bytes):
            model, folder = past_links(model, folder)
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", str(folder)
            )
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = threads or 0
        # Threads that spin on after a run would take the cores from the next session that is timed.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if not optimized:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if library is not None:
            with _reporting(f"load {library}"):
                options.register_custom_ops_library(str(Path(library).absolute()))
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


def run_node(serialized: bytes, opset: int, operands: Sequence[Array]) -> list[Any]:
    node = NodeProto.FromString(serialized)
    feed = dict(zip(filter(None, node.input), map(np.asarray, operands), strict=True))
    inputs = [helper.make_tensor_value_info(n, CODES[a.dtype.name], a.shape) for n, a in feed.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    model = helper.make_model(
        helper.make_graph([node], "node", inputs, outputs),
        opset_imports=[helper.make_opsetid("", opset)],
        ir_version=opsets.least_ir_version(opset),
    )
    return Session(model.SerializeToString(), optimized=False, threads=1).run(feed)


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
