"""What `eqsat calibrate` needs to fit the rates, and what the runtime says of itself."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from eqsat.targets.onnxruntime import probes
from eqsat.targets.onnxruntime.prediction import Prediction
from eqsat.targets.onnxruntime.rates import Rates
from eqsat.targets.target import Calibration
from lowering.egraph.snapshot import Viewpoint, snapshot_of_function
from lowering.formats.onnx import read_onnx
from lowering.ir.program import Program
from lowering.scratch import scratch_folder

if TYPE_CHECKING:
    from onnx import ModelProto


def saved_graph(model: ModelProto, data: Path | None = None) -> ModelProto:
    """What ONNX Runtime runs for the model, with all of its optimizations on. `data` holds its external weights."""
    import onnx
    import onnxruntime  # type: ignore[import-untyped, unused-ignore]

    with scratch_folder() as folder:
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(folder / "saved.onnx")
        options.log_severity_level = 4
        if data is not None:
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", str(data)
            )
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath, load_external_data=False)


def block_size() -> int:
    """A lone filter is padded to one block."""
    conv = probes.probe("y = Conv(x, w)", x=(1, 1, 4, 4), w=(1, 1, 3, 3))
    return int(max(tensor.dims[0] for tensor in saved_graph(conv).graph.initializer))


def amounts(program: Program, block: int) -> Mapping[str, float]:
    """For each rate, by how much a program's time grows with it."""
    view = Viewpoint(program.origin.typical_sizes)
    found: Counter[str] = Counter()
    for rate, amount, _ in Prediction(Rates.of(None, block=block)).work(
        snapshot_of_function(program.function(), view)
    ):
        found[rate] += amount  # type: ignore[assignment]
    return found


def calibration(seed: int = 0) -> Calibration:
    """Another seed gives the same kinds of probe in other shapes."""
    block = block_size()

    def predictor(program: Program) -> Callable[[Mapping[str, float]], float]:
        work = amounts(program, block)
        return lambda rates: sum(rates[rate] * amount for rate, amount in work.items())

    programs = {
        name: list(map(read_onnx, make(random.Random(seed)))) for name, make in probes.FAMILIES.items()
    }
    defaults = Rates.of(None, block=block).each
    return Calibration(programs, defaults, predictor, lambda rates: {"block": block, **rates}, is_linear=True)
