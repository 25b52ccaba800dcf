"""Past a limit, input is refused before it takes memory."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path

import pytest
from command_line import command, finished, process, saved

import eqsat
from eqsat import ops
from lowering import limits
from lowering.ir.expr import CONST
from lowering.ir.types import byte_size

CAPPED = """
import resource
with open("/proc/self/statm") as sizes:
    cap = int(sizes.read().split()[0]) * resource.getpagesize() + (600 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
"""
# One process for all cases, since starting it takes longer than they do.
EACH_FILE = """
import pathlib, sys
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        eqsat.cli.main([*path.stem.split()[1:], str(path)])
    except SystemExit as exit:
        print(exit.code, file=sys.stderr)
sys.exit()
"""


def chain(first: str, step: str, count: int, last: str = "%v") -> str:
    return f"def @main(%x: Tensor[(1), float32]) {{ %v = {first}; {f'%v = {step}; ' * count}{last} }}"


HUGE_INPUT = "fn (%x: Tensor[(1000000, 1000000), float32]) { exp(%x) }"
HUGE_VALUE = "fn (%x: Tensor[(n), float32]) { sum(exp(tile(%x, reps=[100000, 100000]))) }"
CALLS = "def @f0() { 1 }" + "".join(f"def @f{i + 1}() {{ @f{i}() }}" for i in range(2000))
INNER_CALLS = "fn (%a: int8) { " + "%f = fn (%a) { " * 30 + "-%a" + " }; %f(%f(%a))" * 30 + " }"
OVER = [
    ("optimize", "fn () { " + "(" * 10_000_000, "nested more than the limit"),
    ("optimize", "fn () { " + "- " * 5000 + "1 }", "nested more than the limit"),
    ("optimize", chain("%x", "-%v", limits.MAX_NODES), "200,000 bindings"),
    ("optimize", chain("%x", "(%v,)", 5000), "tuples are nested"),
    ("optimize", chain("%x", "(%v, %v)", 50), "100,000 fields"),
    ("optimize", chain("fn (%a) { -%a }", "fn (%a) { %v(%v(%a)) }", 25, "%v(%x)"), "once calls are inlined"),
    ("optimize", INNER_CALLS, "once calls are inlined"),
    ("optimize", CALLS, "calls are nested"),
    ("optimize", chain("%x", "expand_dims(%v, axis=0)", 64), "64 axes"),
    ("optimize", chain("%x", "expand_dims(%v, axis=0, num_newaxis=1000000000)", 1), "limit"),
    ("optimize", "fn (%x: Tensor[(n), int8]) { split(%x, indices_or_sections=1000000000) }", "limit"),
    ("optimize", chain("%x", "tile(%v, reps=[1000000])", 4), "2**63 - 1 elements"),
    ("run", HUGE_INPUT, "for generated inputs"),
    ("optimize --check", HUGE_INPUT, "for generated inputs"),
    ("run", HUGE_VALUE, "evaluator's limit of 8 GiB"),
    ("optimize --check", HUGE_VALUE, "evaluator's limit of 8 GiB"),
]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on address space, and sparse files")
def test_each_limit_refuses_under_a_memory_cap(tmp_path: Path) -> None:
    for index, (arguments, text, _) in enumerate(OVER):
        saved(tmp_path, text, f"{index:02} {arguments}.relay")
    for name, size in [("98 run.relay", limits.MAX_TEXT_BYTES + 1), ("99 run.relay", limits.MAX_TEXT_BYTES)]:
        with (tmp_path / name).open("wb") as stream:
            stream.truncate(size)
    causes = [*(cause for _, _, cause in OVER), "2,048 MiB", "this is not Relay text"]
    err = finished(process(CAPPED + EACH_FILE, tmp_path)).err
    errors = [line for line in err.splitlines() if line.startswith("error: ")]
    assert [cause if cause in line else line for cause, line in zip(causes, errors, strict=True)] == causes
    assert err.splitlines().count("2") == len(causes)


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ("lowering.files.MAX_TEXT_BYTES", "<stdin> is larger than the limit"),
        ("lowering.formats.relay.tokens.MAX_CODE_CHARACTERS", "before the metadata is over the limit"),
        ("lowering.formats.relay.tokens.MAX_TOKENS", "limit of 50 tokens"),
        ("lowering.formats.relay.inlining.MAX_TOKENS", "50 tokens once calls are inlined"),
        ("lowering.formats.relay.reader.MAX_NODES", "limit of 50 nodes"),
    ],
)
def test_limits_on_length(limit: str, cause: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(limit, 50)
    status, _, err = command("run", "-", stdin=chain("fn () { %x" + " + %x" * 60 + " }()", "", 0).encode())
    assert status == 2
    assert cause in err


def test_nesting_and_length_within_the_limits_are_read() -> None:
    deep = chain("abs(1f + 1f * " * 60 + "%x" + ")" * 60, "-%v", 3000)
    assert eqsat.run(eqsat.parse(deep), {"x": [0]})[0].tolist() == [60]


@pytest.mark.parametrize(
    "doubled", [lambda v: ops.tile(v, [2]), lambda v: ops.concatenate([v, v])], ids=["tile", "concatenate"]
)
def test_a_constant_too_large_to_fold_is_left_for_run_time(
    doubled: Callable[[eqsat.Expr], eqsat.Expr], monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("lowering.egraph.graph.MAX_FOLDED_BYTES", 1 << 16)
    value = eqsat.const([1.0, 2.0])
    for _ in range(20):
        value = doubled(value)
    nodes = eqsat.optimize(eqsat.var("x", 1) + value).program.function().nodes
    assert max(byte_size(node.type) for node in nodes if node.op is CONST) <= 1 << 16
    assert nodes[-1].shape == (2 << 20,)
