"""The docs' examples run, their links lead somewhere, and their lists are the code's. `--update` rewrites the lists."""

import inspect
import itertools
import re
import subprocess
import sys
from pathlib import Path

import pytest

import eqsat
from eqsat.keywords import Keywords, described
from eqsat.rules import builtin_rules
from lowering import ops

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MARK = "generated from the code by tests/test_docs.py"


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


def builders():
    for name, record in ops.BY_PYTHON_NAME.items():
        if name.rstrip("_") in eqsat.ops.__all__:
            yield getattr(eqsat.ops, name.rstrip("_")), record


def operator_table():
    yield from ("", "| Builder | Result | In Relay text | Fusion kind |", "|---|---|---|---|")
    for function, record in builders():
        plain = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
        call = f"{function.__name__}({', '.join(map(str, plain))})"
        yield f"| `{call}` | {function.__doc__} | `{record.name}` | {record.kind} |"


def option_table():
    yield from ("", "| Option | Default | Meaning |", "|---|---|---|")
    for name, _, default, meaning in described(Keywords).values():
        yield f"| `{name}` | {f'`{default!r}`' if default or default is False else ''} | {meaning} |"


def builder_stubs():
    for function, _ in builders():
        yield f'def {function.__name__}{inspect.signature(function)}:\n    """{function.__doc__}"""'


GENERATED = {
    "docs/rules.md": rule_tables,
    "docs/operators.md": operator_table,
    "docs/options.md": option_table,
    "eqsat/ops.pyi": builder_stubs,
}


@pytest.mark.parametrize("name", GENERATED)
def test_generated_lists_are_current(name, request):
    page = ROOT / name
    head = re.match(rf".*?{MARK}[^\n]*\n", page.read_text(), re.S)[0]
    wanted = head + "\n".join(GENERATED[name]()) + "\n"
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


def test_every_public_name_is_described():
    text = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in eqsat.__all__ if not re.search(rf"[`.]{name}\b", text)] == []
