"""The time that the CPU provider of ONNX Runtime takes, with all of its optimizations on."""

from eqsat.cost.onnxruntime.calibration import calibrate
from eqsat.cost.onnxruntime.model import OnnxRuntime

__all__ = ["OnnxRuntime", "calibrate"]
