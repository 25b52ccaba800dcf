"""Kernels for a fixed program, with nothing recomputed: the "before" of every report."""

from __future__ import annotations

import math

from eqsat.cost.protocol import MAX_OPERATORS, CostModel
from eqsat.extract.plan import Candidate, Plan, candidate_of, improves, single, total
from lowering.deadline import NEVER, Deadline
from lowering.egraph.snapshot import Snapshot, Value
from lowering.ir.operator import Kind
from lowering.ir.program import Function


def as_planned(function: Function, snapshot: Snapshot, model: CostModel) -> Plan | None:
    """The function's own kernels, if it has them and the model allows them."""
    kernels = [
        candidate_of([snapshot.node_of[n] for n in step], model)
        for step in function.steps
        if step[-1] in snapshot.node_of
    ]
    plan = {kernel.root: kernel for kernel in kernels if kernel is not None and kernel.cost < math.inf}
    return plan if function.kernels and len(plan) == len(kernels) else None


def ungrouped(snapshot: Snapshot, model: CostModel) -> Plan:
    return {value: single(value.nodes[0], model) for value in snapshot.values if value.nodes}


def grouped(snapshot: Snapshot, model: CostModel, deadline: Deadline = NEVER) -> Plan:
    """Each kernel in turn joins the one in which all of its paths meet again, if that costs no more."""
    plan = ungrouped(snapshot, model)
    users: dict[Value, list[Value]] = {value: [] for value in snapshot.values}
    for value, kernel in plan.items():
        for operand in kernel.inputs:
            users[operand].append(value)
    owner = {value: value for value in plan}  # the root of the kernel that holds each value
    for value, meeting in _post_dominators(snapshot, users).items():
        if deadline.passed:
            break
        if owner.get(value) is not value or (between := _between(value, meeting, users)) is None:
            continue
        parts = [plan[root] for root in dict.fromkeys(owner[inner] for inner in between)]
        nodes = sorted(
            (node for part in parts for node in part.body.values()), key=lambda node: node.value.id
        )
        if (merged := candidate_of(nodes, model)) is not None and _pays(merged, parts):
            for part in parts:
                del plan[part.root]
            plan[merged.root] = merged
            owner.update(dict.fromkeys(merged.body, merged.root))
    unfinished = [kernel for kernel in plan.values() if kernel.cost == math.inf]
    return plan | {value: single(node, model) for kernel in unfinished for value, node in kernel.body.items()}


def _pays(merged: Candidate, parts: list[Candidate]) -> bool:
    """A kernel that cannot run yet is worth starting from lone operators, since it may grow into one that can."""
    if merged.cost == math.inf:
        return all(len(part.body) == 1 or part.cost == math.inf for part in parts)
    return not improves(total(parts), total([merged]))


def _post_dominators(snapshot: Snapshot, users: dict[Value, list[Value]]) -> dict[Value, Value]:
    """For each value, in order, the first value through which all of its paths to the result go."""
    after: dict[Value, Value] = {}
    for value in reversed(snapshot.values):
        if users[value] and value.nodes:
            meeting, *others = users[value]
            for other in others:
                while meeting is not other:
                    meeting, other = (
                        (after[meeting], other) if meeting.id < other.id else (meeting, after[other])
                    )
            after[value] = meeting
    return dict(reversed(after.items()))


def _between(start: Value, end: Value, users: dict[Value, list[Value]]) -> list[Value] | None:
    """The values on the paths from one to the other, unless they are too many for a kernel."""
    found, seen = [start], {start}
    for value in found:
        if len(found) > MAX_OPERATORS or value.nodes[0].kind is Kind.FREE:
            return None
        if value is not end:
            found += [user for user in users[value] if user not in seen]
            seen.update(users[value])
    return found
