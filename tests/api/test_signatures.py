"""What editors, `help` and type checkers know of the public functions."""

import inspect
import re
from pathlib import Path

import pytest

import eqsat
from eqsat import ops
from eqsat.cli.flags import FLAGS

USES = """
import numpy as np
import eqsat
from eqsat import ops

x = eqsat.var("x", ("batch", 8), np.uint8)
y = ops.clip(x.astype("float32").T @ np.ones((8, 8), "float32"), 0, a_max=6)[..., 1:].sum(0) * 2
count: int = len(eqsat.optimize([y, ops.gelu(y, "tanh")], exact=True, opset=None).report.rules)
eqsat.compare(y, cost_models=["traffic"], max_nodes=100)
eqsat.prove(y, y, assume_finite=True)
eqsat.optimize(y, exakt=True)  # call-arg
eqsat.optimize(y, time_limit="5")  # arg-type
eqsat.optimize(3.0)  # arg-type
eqsat.saturate(y, cost_models=[])  # call-arg
eqsat.relax_pass(cost_model=3)  # arg-type
ops.clip(x, 0)  # call-arg
ops.sum(x, axes=0)  # call-arg
ops.gelu(x, "than")  # arg-type
ops.add(x, "one")  # arg-type
ops.tranpose(x)  # attr-defined
x + "one"  # arg-type
"""


def test_mypy_finds_each_misuse_and_nothing_else(tmp_path, monkeypatch):
    mypy = pytest.importorskip("mypy.api")
    (tmp_path / "uses.py").write_text(USES)
    monkeypatch.chdir(Path(eqsat.__file__).parents[1])  # for the project's settings, and its cache
    printed, _, _ = mypy.run([str(tmp_path / "uses.py")])
    found = {
        int(line): code for line, code in re.findall(r"uses.py:(\d+): error: .*\[(.*)\]$", printed, re.M)
    }
    lines = enumerate(USES.split("\n"), 1)
    assert found == {number: line.partition("# ")[2] for number, line in lines if "# " in line}


def test_help_shows_each_option():
    parameters = inspect.signature(eqsat.optimize).parameters
    assert (parameters["time_limit"].annotation, parameters["time_limit"].default) == ("float", 300.0)
    assert parameters["cost_model"].annotation == "ModelLike | None"
    assert all(f"\n    {name}: " in eqsat.optimize.__doc__ for name in list(parameters)[1:])


def test_each_option_has_a_flag():
    options = set(inspect.signature(eqsat.optimize).parameters) - {"program", "check", "check_time", "inputs"}
    assert options <= {flag.keyword for flag in FLAGS}


def test_help_shows_each_operator():
    assert str(inspect.signature(ops.clip)) == "(x: Operand, /, a_min: float, a_max: float) -> Expr"
    assert [name for name in ops.__all__ if not getattr(ops, name).__doc__] == []


def test_no_imported_module_hides_a_public_name():
    assert [name for name in eqsat.__all__ if inspect.ismodule(getattr(eqsat, name))] == ["ops"]
