"""The docs' examples run, their links lead somewhere, and their lists are the code's. `--update` rewrites the lists."""

import dataclasses
import itertools
import re
import subprocess
import sys
from pathlib import Path

import pytest

import eqsat
from eqsat.options import Options
from eqsat.rules import builtin_rules
from lowering import ops
from lowering.formats.relay.syntax import spell_value
from lowering.ir.attrs import REQUIRED

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MARK = "<!-- generated from the code by tests/test_docs.py -->\n"


def rule_tables():
    for topic, rules in itertools.groupby(builtin_rules().values(), lambda rule: rule.topic):
        yield from (
            "",
            f"### {topic.replace('_', ' ').capitalize()}",
            "",
            "| Rule | Kind | Form | Reason |",
            "|---|---|---|---|",
        )
        for rule in rules:
            kind, form = "exact" if rule.exact else "rounding", "equation" if rule.is_equation else "Python"
            yield f"| `{rule.name}` | {kind} | {form} | {rule.reason} |"


def operator_table():
    yield from (
        "",
        "| Builder | In Relay text | Operands | Fusion kind | Attributes |",
        "|---|---|---|---|---|",
    )
    for name, op in ops.BY_PYTHON_NAME.items():
        if name.rstrip("_") in eqsat.ops.__all__:
            attributes = (
                k if a.default is REQUIRED else f"{k}={spell_value(a.default)}"
                for k, a in op.attributes.items()
            )
            cells = (
                f"`{name.rstrip('_')}`",
                f"`{op.name}`",
                "a list" if op.arity is None else op.arity,
                op.kind,
                ", ".join(attributes),
            )
            yield f"| {' | '.join(map(str, cells))} |"


@pytest.mark.parametrize(("name", "lines"), [("rules.md", rule_tables), ("operators.md", operator_table)])
def test_generated_lists_are_current(name, lines, request):
    page = ROOT / "docs" / name
    wanted = page.read_text().partition(MARK)[0] + MARK + "\n".join(lines()) + "\n"
    if request.config.getoption("--update"):
        page.write_text(wanted)
    assert page.read_text() == wanted


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    if "tvm" in code_of(page):
        pytest.importorskip("tvm")
    (tmp_path / "page.py").write_text(code_of(page))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#]+)", re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_and_option_is_described():
    text = (ROOT / "docs" / "api.md").read_text()
    names = [*eqsat.__all__, *(field.name for field in dataclasses.fields(Options))]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", text)] == []
