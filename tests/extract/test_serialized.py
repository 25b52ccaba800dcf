"""`eqsat extract`, against a search of every choice."""

import itertools
import json
import math
import random
from contextlib import suppress
from pathlib import Path

import pytest
from cost_samples import fan_out, status_of

import eqsat
from eqsat.extract import solver
from eqsat.extract.serialized import Entry, Serialized, extracted

# Reading `shared` twice costs 1 + 1 + 5. Each half alone prefers its leaf, which makes 4 + 4.
SHARING = {
    "nodes": {
        "shared": {"op": "s", "eclass": "s", "cost": 5},
        "a-leaf": {"op": "a", "eclass": "a", "cost": 4},
        "a-read": {"op": "f", "eclass": "a", "children": ["shared"], "cost": 1},
        "a-loop": {"op": "g", "eclass": "a", "children": ["b-leaf"], "cost": 0, "subsumed": True},
        "b-leaf": {"op": "b", "eclass": "b", "cost": 4},
        "b-read": {"op": "h", "eclass": "b", "children": ["shared"]},
    },
    "root_eclasses": ["a", "b"],
}


def random_graph(seed, least):
    rng, classes = random.Random(seed), "abcdef"
    nodes = {}
    for i, eclass in enumerate(classes):
        for j, pool in enumerate([classes[:i], classes, classes][: rng.randint(1, 3)]):
            children = rng.choices(pool, k=rng.randint(1, 2)) if pool else ()
            nodes[f"{eclass}{j}"] = Entry(eclass, tuple(children), rng.randint(least, 9))
    return Serialized(Path("random"), nodes, ("f", rng.choice(classes)))


def least_cost(graph):
    options = [[name for name in graph.nodes if name[0] == eclass] for eclass in "abcdef"]
    best = math.inf
    for names in itertools.product(*options):
        with suppress(AssertionError):
            best = min(best, graph.cost_of(dict(zip("abcdef", names, strict=True))))
    return best


@pytest.mark.parametrize(("least", "tangled"), [(0, 0), (0, 200), (-5, 0)])
def test_the_solver_finds_the_best_choice_and_a_true_bound(least, tangled, monkeypatch):
    monkeypatch.setattr(solver, "TANGLED", tangled)
    for seed in range(60):
        graph = random_graph(seed, least)
        found, best = extracted(graph, "solver", math.inf), least_cost(graph)
        assert found.bound - 1e-4 <= best == found.cost, seed


def test_a_choice_with_a_cycle_or_a_hole_has_no_cost():
    graph = Serialized(Path(), {"a": Entry("A", ("B",), 1), "b": Entry("B", ("A",), 1)}, ("A",))
    for choices in ({"A": "a", "B": "b"}, {"A": "a"}, {"A": "b", "B": "b"}):
        with pytest.raises(AssertionError):
            graph.cost_of(choices)
    with pytest.raises(eqsat.EqsatError, match="no term without a cycle"):
        extracted(graph, "solver", math.inf)


def test_the_command_prints_costs_and_writes_choices(tmp_path, capsys):
    (tmp_path / "g.json").write_text("\ufeff" + json.dumps(SHARING))
    assert status_of("extract", tmp_path / "g.json", "-o", tmp_path / "out.json") == 0
    rows = {line.split()[0]: line.split()[1:4] for line in capsys.readouterr().out.splitlines()}
    assert (rows["greedy"][:2], rows["solver"]) == (["8", "12.50%"], ["7", "7", "0.00%"])
    document = json.loads((tmp_path / "out.json").read_text())
    assert (document["format"], document["version"]) == ("eqsat-extraction", 1)
    (outcomes,) = document["files"].values()
    assert outcomes["solver"]["choices"] == {"s": "shared", "a": "a-read", "b": "b-read"}


def test_a_folder_is_summed_up_past_a_bad_file(tmp_path, capsys):
    (folder := tmp_path / "mine").mkdir()
    eqsat.saturate(fan_out()).save(folder / "own.json")
    (folder / "sharing.json").write_text(json.dumps(SHARING))
    (folder / "bad.json").write_text("{")
    assert status_of("extract", tmp_path, "--extractor", "greedy,solver") == 2
    out, err = capsys.readouterr()
    assert out.splitlines()[-1].split()[:6] == ["mine", "solver", "2", "2", "2", "0.00%"]
    assert "bad.json:1:2: this is not JSON" in err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes": []}, 'lacks the object "nodes"'),
        ({"nodes": {"a": {"op": "a"}}}, "the node 'a' lacks the string"),
        ({"nodes": {"a": {"eclass": "a", "children": ["b"]}}}, "the child 'b', which is no node"),
        ({"nodes": {"a": {"eclass": "a", "cost": math.nan}}}, "has the cost nan"),
        ({"root_eclasses": []}, "lists no class"),
        ({"root_eclasses": ["z"]}, "the root 'z' is no node's class"),
    ],
)
def test_a_damaged_file(change, message, tmp_path, capsys):
    (tmp_path / "g.json").write_text(json.dumps(SHARING | change))
    assert status_of("extract", tmp_path / "g.json") == 2
    assert message in capsys.readouterr().err
