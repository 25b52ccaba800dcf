"""Only people's own scripts read these formats, so the writers must keep the fields of the files in `stored/`."""

import json
from pathlib import Path

import pytest
from cost_samples import status_of

STORED = Path(__file__).parent / "stored"
FILES = {
    "a.relay": "def @main(%x: Tensor[(8), float32]) { copy(exp(%x)) }",
    "g.json": '{"nodes": {"a": {"eclass": "A", "cost": 2}}, "root_eclasses": ["A"]}',
}
COMMANDS = {"survey-1.json": "compare . --cost-models traffic", "extraction-1.json": "extract g.json"}


def fields(value, place=""):
    items = enumerate(value) if isinstance(value, list) else value.items() if isinstance(value, dict) else ()
    return {place}.union(*(fields(item, f"{place}.{key}") for key, item in items))


@pytest.mark.parametrize("name", COMMANDS)
def test_the_fields_stay(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file, text in FILES.items():
        Path(file).write_text(text)
    assert status_of(*COMMANDS[name].split(), "-o", name) == 0
    stored, today = (json.loads(path.read_text()) for path in (STORED / name, Path(name)))
    assert (today["format"], today["version"]) == (stored["format"], stored["version"])
    assert fields(stored) <= fields(today)
