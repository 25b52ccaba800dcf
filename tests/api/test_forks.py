"""`optimize` works in a forked worker, whatever threads its parent had started."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import os, signal, sys, threading
import eqsat, highspy, numpy as np, onnx.parser
from lowering.ir.constant import Constant

def work():
    x = eqsat.var("x", (64, 64), "int8")
    for _ in range(2):
        wide = eqsat.ops.cast(x, "float32")
        x = eqsat.ops.cast(wide / eqsat.ops.sum(wide, axis=0) - eqsat.ops.max(wide, axis=1), "int8")
    model = onnx.parser.parse_model('''<ir_version: 8, opset_import: ["": 17]>
        g (float[4] x) => (float[4] y) <float k={2}> {s=Softsign(k) r=Relu(x) t=Relu(r) y=Mul(t,s)}''')
    program = eqsat.optimize(model).program
    outputs = eqsat.compile(program, "onnxruntime", threads=2)({"x": np.ones(4, "float32")})
    return str(eqsat.optimize(x).program), str(program), outputs[0].tolist(), solve(threads=0)

def solve(threads):
    highs, rng = highspy.Highs(), np.random.default_rng(0)
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("threads", threads)
    picks = highs.addBinaries(12)
    for row in rng.integers(1, 50, (3, 12)).tolist():
        highs.addConstr(highs.qsum(a * pick for a, pick in zip(row, picks)) <= 150)
    highs.changeColsCost(12, np.arange(12, dtype="int32"), -rng.random(12))
    highs.run()
    return highs.getModelStatus().name

assert os.environ["RAYON_NUM_THREADS"] == "3"
assert solve(threads=4) == "kOptimal"  # HiGHS then has the threads that it has on a larger machine
expected = work()

# Another thread is in the middle of reading a constant.
reading = threading.Event()
slow = Constant(eqsat.var("x", 1).type, lambda: reading.set() or threading.Event().wait())
threading.Thread(target=lambda: slow.digest, daemon=True).start()
reading.wait()

if not os.fork():
    signal.alarm(60)
    sys.exit(work() != expected)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_worker_gets_what_its_parent_got():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        env=os.environ | {"RAYON_NUM_THREADS": "3"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
