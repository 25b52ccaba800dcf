"""The layers of the design, and the libraries that load only when needed."""

import re
import subprocess
import sys
from pathlib import Path

import lowering


def test_optimizing_relay_loads_no_optional_library():
    code = (
        "import sys, eqsat, eqsat.cli\n"
        "eqsat.optimize(eqsat.var('x', 4) * 1)\n"
        "try: eqsat.cli.main(['--version'])\n"
        "except SystemExit: print(sorted({'onnx', 'onnxruntime', 'tvm', 'z3', 'matplotlib'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[]"


def test_lowering_never_imports_eqsat():
    sources = list(Path(lowering.__file__).parent.rglob("*.py"))
    assert len(sources) > 20
    assert [path for path in sources if re.search(r"^\s*(from|import) eqsat", path.read_text(), re.M)] == []


def test_nothing_that_decides_equality_can_reach_a_typical_size():
    root = Path(lowering.__file__).parents[1]
    folders = (
        "eqsat/rules",
        "lowering/ir",
        "lowering/ops",
        "lowering/formats/onnx",
        "lowering/formats/relax",
    )
    sources = [path for folder in folders for path in (root / folder).glob("*.py")]
    assert len(sources) > 60
    assert [path for path in sources if "lowering.sizing" in path.read_text()] == []
