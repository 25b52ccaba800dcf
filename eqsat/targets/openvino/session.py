"""Running models in OpenVINO."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from eqsat.targets.models import NodeTime
from lowering.errors import EqsatError

_NO_TELEMETRY = "OPENVINO_TELEMETRY_OPTOUT"


@cache
def import_openvino() -> Any:
    """Importing it would report to its makers, which is not for eqsat to decide."""
    unset = _NO_TELEMETRY not in os.environ
    os.environ.setdefault(_NO_TELEMETRY, "1")
    try:
        import openvino
    except ImportError:
        raise EqsatError(
            "running a model in OpenVINO needs the openvino extra: pip install 'eqsat[openvino]'"
        ) from None
    finally:
        if unset:
            del os.environ[_NO_TELEMETRY]
    return openvino


@contextmanager
def _reporting(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its errors have no base class of their own, and begin with its call stack
        lines = (line for line in str(error).splitlines() if not line.startswith("Exception from"))
        raise EqsatError(f"OpenVINO cannot {action}: {' '.join(' '.join(lines).split())}") from None


class Session:
    """A model on the CPU."""

    def __init__(
        self,
        model: Path | bytes,
        *,
        threads: int | None = None,
        library: str | Path | None = None,
        folder: Path | None = None,
        counting: bool = False,
    ) -> None:
        core = import_openvino().Core()
        # By default it computes in bfloat16 where the processor can. Pinned threads of two models share a core.
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": threads or 0,
            "ENABLE_CPU_PINNING": False,
            "PERF_COUNT": counting,
        }
        # A model from a file may keep it mapped, and the file may be a temporary one.
        core.set_property({"ENABLE_MMAP": False})
        source = model if isinstance(model, Path) else _with_its_data(model, folder)
        with _reporting("load the model"):
            if library is not None:
                core.add_extension(str(Path(library).absolute()))
            self._model = core.compile_model(core.read_model(source), "CPU", settings)
            self._request = self._model.create_infer_request()
        self._inputs = {name for port in self._model.inputs for name in port.get_names()}

    def run(self, inputs: Mapping[str, Any], outputs: Sequence[str] | None = None) -> list[Any]:
        """It has no use for an input that nothing reads, and takes one that has an initializer for a constant."""
        with _reporting("run the model"):
            results = self._request.infer({name: x for name, x in inputs.items() if name in self._inputs})
            return [np.asarray(results[key]) for key in outputs or range(len(self._model.outputs))]

    def counters(self) -> list[NodeTime]:
        ran = (each for each in self._request.profiling_info if each.status.name == "EXECUTED")
        return [
            NodeTime(each.node_type, each.node_name, 1e9 * each.real_time.total_seconds()) for each in ran
        ]


def _with_its_data(serialized: bytes, folder: Path | None) -> bytes:
    """OpenVINO finds external data only beside a model's file."""
    import onnx

    if folder is None:
        return serialized
    model = onnx.ModelProto.FromString(serialized)
    with _reporting("load the model's weights"):
        onnx.load_external_data_for_model(model, str(folder))
        return bytes(model.SerializeToString())
