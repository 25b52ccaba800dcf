import importlib.util
from importlib import metadata

import pytest

from lowering.ops.custom import DEFINED

# TVM is an extra: without it, its tests are not collected.
_NEEDS_TVM = ["targets/native/*", "formats/relax/*", "measure/test_tvm_baseline.py"]
collect_ignore_glob = [] if importlib.util.find_spec("tvm") else _NEEDS_TVM

# Tests of what ONNX Runtime itself does, which its lowest supported version does otherwise.
_NEEDS_RECENT_RUNTIME = {
    "float_to_int_to_bool_keeps_truncation": "it merges the two casts, also in the original",
    "onnx_runtime_saves[gated]": "it has fewer blocked kernels",
    "onnx_runtime_saves[hard swish]": "it has fewer blocked kernels",
    "onnx_runtime_saves[silu]": "it has fewer blocked kernels",
}
_RECENT_RUNTIME = (1, 32)


def pytest_collection_modifyitems(items):
    version = metadata.version("onnxruntime")
    if tuple(map(int, version.split(".")[:2])) < _RECENT_RUNTIME:
        for item in items:
            for name, reason in _NEEDS_RECENT_RUNTIME.items():
                if name in item.name:
                    item.add_marker(pytest.mark.xfail(reason=f"ONNX Runtime {version}: {reason}"))


@pytest.fixture(autouse=True)
def forget_own_operators():
    """One that stayed defined would join the patterns of later tests."""
    yield
    DEFINED.clear()


def pytest_addoption(parser):
    parser.addoption(
        "--update", action="store_true", help="rewrite the expectations of the rules' file tests"
    )
    parser.addoption("--programs", type=int, default=150, help="how many random programs to try")
    parser.addoption("--first-seed", type=int, default=0, help="the seed of the first random program")
