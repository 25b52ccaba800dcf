"""Libraries load only when they are needed. `lint-imports` checks the layers of the design."""

import subprocess
import sys


def test_optimizing_relay_loads_no_optional_library():
    code = (
        "import sys, eqsat, eqsat.cli\n"
        "eqsat.optimize(eqsat.var('x', 4) * 1)\n"
        "try: eqsat.cli.main(['--version'])\n"
        "except SystemExit: pass\n"
        "print(sorted({'onnx', 'onnxruntime', 'openvino', 'tvm', 'z3', 'matplotlib'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[]"
