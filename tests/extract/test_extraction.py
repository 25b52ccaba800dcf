"""The extractor against a search that shares none of its code."""

import functools
import itertools
import math
import random

import pytest

import eqsat
from eqsat.cost.protocol import CostModel, Kernel
from eqsat.cost.roofline import Roofline
from eqsat.cost.traffic import Traffic
from eqsat.extract import extract, parts, solver
from eqsat.extract.candidates import Pool
from eqsat.extract.components import components
from eqsat.extract.crossings import crossings
from eqsat.extract.local_search import improve, reroute
from eqsat.extract.plan import in_order, total
from lowering import ops
from lowering.deadline import NEVER
from lowering.egraph.snapshot import Node, Snapshot, Value
from lowering.ir.attrs import Attrs
from lowering.ir.expr import Expr
from lowering.ir.types import TensorType, TupleType, byte_size

OPERATORS = [
    ops.exp,
    ops.relu,
    ops.relu,
    ops.add,
    ops.add,
    ops.transpose,
    ops.sum_,
    ops.dense,
    ops.layer_norm,
]
SEEDS = range(150)


def random_egraph(seed):
    """Classes with one or two nodes. A second node may read later classes, which makes cycles."""
    rng = random.Random(seed)
    values = []

    def add_value(type, source=None):
        values.append(Value(len(values), type, 1 << 16, byte_size(type), source))
        return values[-1]

    def add_node(value, op, operands, is_input):
        expr = Expr(op, (), Attrs(), value.type)
        work = {rng.choice(["simple", "exp"]): 1}
        value.nodes.append(Node(expr, op, Attrs(), op.kind, value, tuple(operands), work, is_input))
        for operand in set(operands):
            operand.uses += is_input

    def some_type():
        return TensorType((1 << 16,), rng.choice(["int8", "float16", "float32"]))

    for name in "xy":
        add_value(type := some_type(), eqsat.var(name, type.shape, type.dtype))
    for _ in range(rng.randint(3, 7)):
        op, earlier = rng.choice(OPERATORS), values[-4:]
        add_node(add_value(some_type()), op, rng.choices(earlier, k=min(op.arity, 2)), True)
    for value in values[2:]:
        if rng.random() < 0.5:
            op = rng.choice(OPERATORS)
            add_node(value, op, rng.choices([v for v in values if v is not value], k=min(op.arity, 2)), False)
    outputs = [values[-1], *rng.sample(values[2:-1], rng.randint(0, 2))]
    add_node(root := add_value(TupleType(())), ops.tuple_, outputs, True)
    return Snapshot(values, root, {}, {}), outputs


def kernels_of(root, values, model):
    """The cheapest legal kernel for each set of inputs, from every assignment of a node or none to each class."""
    best = {}
    for picks in itertools.product(
        *(value.nodes if value is root else [None, *value.nodes] for value in values)
    ):
        body = {node.value: node for node in picks if node}
        order = components([root], lambda value, body=body: [x for x in body[value].operands if x in body])
        if len(order) != len(body):
            continue  # a cycle, or a node that the root does not need
        states = {}
        for (value,) in order:
            states[value] = model.fuse(body[value], [states.get(x) for x in body[value].operands])
            if states[value] is None:
                break
        else:
            inputs = frozenset(x for node in body.values() for x in node.operands if x not in body)
            cost = model.cost(Kernel([body[value] for (value,) in order], list(inputs)))
            best[inputs] = min(cost, best.get(inputs, math.inf))
    return best


@functools.cache
def best_cost(seed, model):
    """Stores values one after another, in every order."""
    snapshot, outputs = random_egraph(seed)
    values = snapshot.values[2:-1]
    kernels = {value: kernels_of(value, values, model()) for value in values}

    @functools.cache
    def remaining(stored):
        if stored.issuperset(outputs):
            return 0
        steps = (
            (v, cost)
            for v in values
            if v not in stored
            for inputs, cost in kernels[v].items()
            if inputs <= stored
        )
        return min((cost + remaining(stored | {value}) for value, cost in steps), default=math.inf)

    return remaining(frozenset(snapshot.values[:2]))


def extracted(seed, model, **options):
    return extract(random_egraph(seed)[0], model(), **options)


def cost(extraction):
    return sum(kernel.cost for kernel in extraction.kernels)


@pytest.mark.parametrize("model", [Traffic, Roofline])
def test_without_pruning_the_plan_is_the_best(model):
    for seed in SEEDS:
        found = extracted(seed, model, prune=False)
        assert cost(found) == pytest.approx(best_cost(seed, model), rel=1e-9), seed
        assert found.bound <= cost(found) * (1 + 1e-9), seed


@pytest.mark.parametrize("model", [Traffic, Roofline])
def test_the_defaults_are_within_two_percent_on_average(model):
    ratios = [cost(extracted(seed, model)) / best_cost(seed, model) for seed in SEEDS]
    assert min(ratios) >= 1 - 1e-9
    assert sum(ratios) / len(ratios) <= 1.02


def test_each_extractor_is_at_least_as_good_as_the_one_before():
    costs = [
        [cost(extracted(s, Traffic, extractor=e)) for s in SEEDS]
        for e in ("greedy", "local-search", "solver")
    ]
    assert all(greedy >= local >= solver for greedy, local, solver in zip(*costs, strict=True))
    assert sum(costs[0]) > sum(costs[2])


def greedy_start(seed):
    """The pool, all of its candidates, and the greedy plan."""
    pool = Pool(random_egraph(seed)[0], Traffic())
    plan = {kernel.root: pool.add(kernel) for kernel in in_order(pool.enumerate(()), pool.root)}
    return pool, [kernel for each in pool.kernels.values() for kernel in each.values()], plan


def test_a_plan_has_a_kernel_of_every_crossing():
    count = 0
    for seed in SEEDS[:40]:
        pool, kernels, plan = greedy_start(seed)
        for crossing in crossings(kernels, pool.root):
            assert any(plan.get(kernels[i].root) is kernels[i] for i in crossing), seed
            count += 1
    assert count > 40


@pytest.mark.parametrize("largest", [0, 1000], ids=["windows", "groups"])
def test_parts_improve_a_plan_and_keep_it_whole(largest, monkeypatch):
    monkeypatch.setattr(parts, "WINDOW", 8)
    monkeypatch.setattr(parts, "_LARGEST", largest)
    monkeypatch.setattr(parts, "_AFFORDABLE", 0)
    gain = 0
    for seed in SEEDS[:40]:
        pool, kernels, plan = greedy_start(seed)
        hopes = {kernel: float(plan.get(kernel.root) is kernel) for kernel in kernels}
        found = solver._by_parts(pool, parts.parts_of(kernels, hopes, plan), plan, NEVER)
        assert all(x in found or x.source is not None for kernel in found.values() for x in kernel.inputs), (
            seed
        )
        assert best_cost(seed, Traffic) <= total(found.values())[0] <= total(plan.values())[0], seed
        gain += total(plan.values())[0] - total(found.values())[0]
    assert gain > 0


def test_rerouting_replaces_a_chain_of_which_no_one_step_pays():
    """The result is a cut of a costly value, or two steps from a cut of it, or three steps from the input."""

    class Listed(CostModel):
        name = "listed"

        def cost(self, kernel):
            return sum(node.work["simple"] for node in kernel.nodes)

    type = TensorType((1,), "float32")
    x = Value(0, type, 1, 4, eqsat.var("x", (1,)))
    costly, early, late, root = (Value(i, type, 1, 4, None) for i in range(1, 5))
    edges = [
        (costly, x, 100),
        (root, costly, 1),
        (late, costly, 1),
        (early, x, 5),
        (late, early, 5),
        (root, late, 5),
    ]
    for value, operand, cost in edges:
        expr = Expr(ops.exp, (), Attrs(), type)
        value.nodes.append(
            Node(expr, ops.exp, Attrs(), ops.exp.kind, value, (operand,), {"simple": cost}, False)
        )
    pool = Pool(Snapshot([x, costly, early, late, root], root, {}, {}), Listed())
    choice = {value: pool.singles[value.nodes[0]] for value in (costly, early, late, root)}
    improve(pool, choice)
    assert total(in_order(choice, root))[0] == 101
    reroute(pool, choice)
    assert total(in_order(choice, root))[0] == 15
