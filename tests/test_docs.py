"""The docs' examples run, their links lead somewhere, and their lists are the code's. `--update` rewrites the lists."""

import inspect
import itertools
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import eqsat
from eqsat.keywords import Keywords, described
from eqsat.rules import builtin_rules
from lowering import ops

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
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


# A block of Python runs, or is saved if its first line names a file. The commands of a `console` block must succeed.
# An `output` block holds what has been printed since the last one.
BLOCK = re.compile(r"^```(python|console|output)\n(.*?)^```", re.M | re.S)
END = "\f"
COMMAND = """
__import__("sys").modules.update(tvm=None, matplotlib=None)  # they are slow, and have tests of their own
with __import__("contextlib").redirect_stdout(__import__("io").StringIO()):
    try:
        __import__("eqsat.cli").cli.main({arguments})
    except SystemExit as exit:
        assert not exit.code
"""


def script_of(text):
    for language, code in BLOCK.findall(text):
        if language == "output":
            yield f"print({END!r}, end='')"
        elif language == "console":
            for line in re.findall(r"^\$ eqsat (.*)", code, re.M):
                quickly = ["--seconds", "0", "--rounds", "2"] * line.startswith("bench")
                yield COMMAND.format(arguments=shlex.split(line) + quickly)
        elif saved := re.match(r"# (\S+\.py)\n", code):
            yield f"open({saved[1]!r}, 'w').write({code!r})"
        else:
            yield code


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda page: page.name
)
def test_examples_run_and_print_what_the_page_shows(page, tmp_path, request):
    text = page.read_text()
    if "import tvm" in (script := "\n".join(script_of(text))):
        pytest.importorskip("tvm")
    (tmp_path / "page.py").write_text(script)
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    printed = iter(done.stdout.split(END))
    wanted = BLOCK.sub(
        lambda b: f"```output\n{next(printed).rstrip()}\n```" if b[1] == "output" else b[0], text
    )
    if request.config.getoption("--update"):
        page.write_text(wanted)
    assert page.read_text() == wanted


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    def exists(file, anchor):
        target = page.parent / file if file else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor and target.exists() else ()
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        return anchor in anchors if anchor else target.exists()

    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    assert [
        link for link in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose) if not exists(*link)
    ] == []


def test_every_public_name_is_described():
    text = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in eqsat.__all__ if not re.search(rf"[`.]{name}\b", text)] == []
