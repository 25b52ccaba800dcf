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


def loaded_by(code):
    done = subprocess.run(
        [sys.executable, "-c", f"import sys\n{code}\nprint(*sys.modules)"],
        capture_output=True,
        text=True,
        check=True,
    )
    return set(done.stdout.splitlines()[-1].split())


def test_help_loads_no_numerical_library():
    loaded = loaded_by("import eqsat.cli\ntry: eqsat.cli.main(['--help'])\nexcept SystemExit: pass")
    assert "typer" in loaded and loaded.isdisjoint({"numpy", "highspy", "eqsat.api"})


def test_egglog_can_be_imported_after_its_bindings_alone():
    assert "egglog.builtins" in loaded_by(
        "from lowering.egraph.library import bindings\n"
        "assert 'egglog.builtins' not in sys.modules\n"
        "import egglog\n"
        "assert egglog.bindings.EGraph is bindings.EGraph"
    )
