"""The covering problem: which candidates to run, so that every value that one of them reads is stored."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import highspy
import numpy as np

from eqsat.extract.candidates import Pool
from eqsat.extract.components import components
from eqsat.extract.crossings import crossings
from eqsat.extract.local_search import improve
from eqsat.extract.needs import MAX_VALUES, Needs
from eqsat.extract.parts import WINDOW, parts_of
from eqsat.extract.plan import OPERATOR_TIE, Candidate, Plan, first_ready, improves, in_order, total
from lowering.deadline import Deadline
from lowering.egraph.snapshot import Value
from lowering.ir.dtypes import Array

# Candidates that the MILP gets besides the LP's and the incumbent's: those of least reduced cost.
SPARE = 500
MAX_BRANCHES = 100  # a limit on work that, unlike one on time, gives the same answer on every machine
MAX_CYCLE_ROUNDS = 8
WIDE_GAP = 0.02  # between the first plan and the LP, from which it pays to tighten the LP and to round it
TANGLED = 200  # values in one cycle
HOPELESS_GAP = 0.05  # that branching does not close in a problem of many windows
_NEAR = 0.5  # times a typical kernel's cost: the reduced cost up to which such a problem tries a kernel
_OPERATOR_WEIGHT = 1e-6  # of a typical kernel's cost: lets the solver see the first tie-breaker

# The MILP starts from a good plan, so these take most of its time and seldom find a better one.
_SLOW_AIDS = (
    "mip_heuristic_run_rins", "mip_heuristic_run_rens", "mip_heuristic_run_root_reduced_cost",
    "mip_heuristic_run_feasibility_jump", "mip_allow_restart", "mip_find_analytic_centre",
    "mip_detect_symmetry", "mip_allow_cut_separation_at_nodes",
)  # fmt: skip


def solve(
    pool: Pool, incumbent: Plan, deadline: Deadline, *, full: bool = False
) -> tuple[Plan | None, float | None]:
    """The best plan found, if any, and a lower bound on the cost of any plan made of the candidates."""
    kernels = _reachable(pool)
    # Where cycles hold most of the e-graph, the plain LP is slow, and its bound far too low.
    tangled = max(map(len, pool.components)) > TANGLED
    needs = _needs(pool, kernels) if tangled else None
    relaxed = _Problem(pool, kernels, needs)
    if (shares := relaxed.run(deadline, integral=False)) is None:
        return None, None
    best = {kernel.root: pool.add(kernel) for kernel in in_order(incumbent, pool.root)}
    if np.all((shares < 1e-6) | (shares > 1 - 1e-6)) and not _cycles(plan := relaxed.plan(shares), pool.root):
        return plan, relaxed.bound

    def keep_if_better(problem: _Problem, shares: Array) -> None:
        nonlocal best
        plan = _rounded(pool, incumbent, problem.kernels, shares)
        if improves(total(plan.values()), total(best.values())):
            best = plan

    if not math.isclose(total(best.values())[0], relaxed.bound, rel_tol=WIDE_GAP):
        if not tangled and (needs := _needs(pool, kernels)):
            tighter = _Problem(pool, kernels, needs)
            if (found := tighter.run(deadline, integral=False)) is not None:
                relaxed, shares = tighter, found
        keep_if_better(relaxed, shares)
    bound, cost = relaxed.bound, total(best.values())[0]
    if not (full or tangled or math.isclose(cost, bound, rel_tol=HOPELESS_GAP)) and len(kernels) > 8 * WINDOW:
        near = relaxed.reduced_costs() < _NEAR * relaxed.unit
        hopes = {
            relaxed.kernels[i]: float(shares[i]) for i in np.flatnonzero(near | (shares > 1e-6)).tolist()
        }
        return _by_parts(pool, parts_of(kernels, hopes, best), best, deadline), bound
    # A kernel whose reduced cost exceeds the gap is in no plan that beats the best.
    reduced = np.where(shares > 1e-6, -1, relaxed.reduced_costs())
    hopeful = np.flatnonzero(reduced <= cost - bound + 1e-3 * relaxed.unit)
    room = len(hopeful) if full else int(np.sum(reduced < 0)) + SPARE
    tried = np.sort(hopeful[np.argsort(reduced[hopeful], kind="stable")[:room]])
    # A plan with a kernel that the MILP lacks costs at least this much.
    beyond = bound + float(np.min(reduced[np.setdiff1d(hopeful, tried)], initial=math.inf))
    problem = _Problem(
        pool, list(dict.fromkeys([*(relaxed.kernels[i] for i in tried), *best.values()])), needs
    )
    for _ in range(1 << 20 if full else MAX_CYCLE_ROUNDS):
        if (found := problem.run(deadline, integral=True, start=best.values(), exhaustive=full)) is None:
            break
        bound = max(bound, min(problem.bound, beyond))
        if not (cycles := _cycles(plan := problem.plan(found), pool.root)):
            return (best if improves(total(best.values()), total(in_order(plan, pool.root))) else plan), bound
        keep_if_better(problem, found)
        for cycle in cycles:
            problem.require_entry(cycle)
    return best, bound


def _by_parts(pool: Pool, parts: Iterable[Sequence[Candidate]], best: Plan, deadline: Deadline) -> Plan:
    """Solves each part in turn, with the rest held fixed."""
    for part in parts:
        free = dict.fromkeys(kernel.root for kernel in part)
        near = {pool.component_of[value] for value in free}
        # A held kernel is in the problem only if a cycle could pass through it.
        inside = [kernel for value, kernel in best.items() if pool.component_of[value] in near]
        outside = {value: kernel for value, kernel in best.items() if pool.component_of[value] not in near}
        problem = _Problem(pool, list(dict.fromkeys([*part, *inside])), None, outside)
        problem.hold_all_but(free)
        shares = problem.run(deadline, integral=True, start=inside)
        if shares is None or set((found := problem.plan(shares)).values()) == set(inside):
            continue
        if not _cycles(plan := outside | found, pool.root):
            plan = {kernel.root: kernel for kernel in in_order(plan, pool.root)}
            best = plan if improves(total(plan.values()), total(best.values())) else best
    return best


def _needs(pool: Pool, kernels: Sequence[Candidate]) -> Needs | None:
    if len(pool.component_of) > MAX_VALUES:
        return None
    needs = Needs(list(pool.component_of), kernels, pool.deadline)
    return needs if needs.complete else None


def _rounded(pool: Pool, incumbent: Plan, kernels: Sequence[Candidate], shares: Array) -> Plan:
    """A plan near a solution that is fractional or has cycles: the kernels of largest share that can run in turn."""
    ranked = [kernels[i] for i in np.argsort(-shares, kind="stable").tolist() if shares[i] > 1e-6]
    touched = {kernel.root for kernel in ranked}
    untouched = (kernel for value, kernel in incumbent.items() if value not in touched)
    choice = first_ready([*untouched, *ranked, *incumbent.values()], lambda value: value.source is not None)
    improve(pool, choice)
    return {kernel.root: kernel for kernel in in_order(choice, pool.root)}


def _reachable(pool: Pool) -> list[Candidate]:
    values, seen = [pool.root], {pool.root}
    for value in values:
        for kernel in pool.kernels[value].values():
            values += [x for x in kernel.inputs if x not in seen]
            seen.update(kernel.inputs)
    return [kernel for value in values for kernel in pool.kernels[value].values()]


def _cycles(plan: Plan, root: Value) -> list[list[Value]]:
    found = components([root], lambda value: plan[value].inputs if value in plan else ())
    return [component for component in found if len(component) > 1]


class _Problem:
    """A column for each kernel (it runs), then one for each value (it is stored). The kernels `outside` run anyway."""

    def __init__(
        self, pool: Pool, kernels: Sequence[Candidate], needs: Needs | None, outside: Plan | None = None
    ) -> None:
        outside = outside or {}
        wanted = [pool.root, *(value for kernel in outside.values() for value in kernel.inputs)]
        required = dict.fromkeys(
            x for x in wanted if x not in outside and (x.source is None or x is pool.root)
        )
        self.kernels = kernels = list(filter(needs.can_run, kernels)) if needs else kernels
        self.bound = 0.0
        self.rooted: defaultdict[Value, list[int]] = defaultdict(list)
        reading: defaultdict[tuple[Value, Value], list[int]] = defaultdict(list)
        for i, kernel in enumerate(pool.deadline.checking(kernels)):
            self.rooted[kernel.root].append(i)
            for value in kernel.inputs:
                if value.source is None and value not in outside:
                    reading[kernel.root, value].append(i)
        values = dict.fromkeys([*required, *self.rooted, *(value for _, value in reading)])
        self.stored = {value: len(kernels) + i for i, value in enumerate(values)}
        self.unit = statistics.median([abs(kernel.cost) for kernel in kernels if kernel.cost] or [1.0])
        self.costs = np.array([kernel.cost / self.unit for kernel in kernels])
        self.ties = np.array([_OPERATOR_WEIGHT * (kernel.tie // OPERATOR_TIE) for kernel in kernels])
        self.highs: Any = highspy.Highs()
        self.highs.setOptionValue("output_flag", False)
        count = len(kernels) + len(values)
        self.highs.addVars(
            count, np.isin(np.arange(count), [self.stored[x] for x in required]).astype(float), np.ones(count)
        )
        self._rows: list[tuple[float, float, list[int], int | None]] = []
        self._rows += [(0, 0, self.rooted[value], column) for value, column in self.stored.items()]
        self._rows += [(-math.inf, 0, readers, self.stored[value]) for (_, value), readers in reading.items()]
        for members in (pool.components[i] for i in sorted({pool.component_of[x] for x in self.rooted})):
            if len(members) > 1 and all(value.source is None for value in members):
                self.require_entry(members)
        # Most cycles are a move and its inverse. Ruling them out now saves a round of the MILP for each.
        for a, b in reading:
            if a.id < b.id and (b, a) in reading:
                self.require_entry([a, b])
        self._require_cover(pool, outside.values())
        if needs:
            pairs = ((x, column) for value, column in self.stored.items() for x in needs.nearest(value))
            self._rows += [(0, math.inf, [self.stored[x]], column) for x, column in pairs if x in self.stored]
            self._rows += [(1, math.inf, columns, None) for columns in crossings(kernels, pool.root)]
        if np.any(self.costs < 0):
            self._require_readers(reading, required)

    def _require_readers(
        self, reading: Mapping[tuple[Value, Value], list[int]], required: Container[Value]
    ) -> None:
        """A negative cost is earned only by a value that something reads."""
        readers: dict[Value, list[int]] = {value: [] for value in self.stored if value not in required}
        for (_, value), columns in reading.items():
            readers.get(value, []).extend(columns)
        self._rows += [(0, math.inf, columns, self.stored[value]) for value, columns in readers.items()]

    def hold_all_but(self, free: Container[Value]) -> None:
        """Every other value has one kernel here, which must run."""
        self._rows += [(1, 1, [i], None) for i, kernel in enumerate(self.kernels) if kernel.root not in free]

    def require_entry(self, cycle: Sequence[Value]) -> None:
        """A value of the cycle is stored only if some kernel of the cycle reads nothing from it."""
        inside = set(cycle)
        entering = [
            i for value in cycle for i in self.rooted[value] if inside.isdisjoint(self.kernels[i].inputs)
        ]
        self._rows += [(0, math.inf, entering, self.stored[value]) for value in cycle if value in self.stored]

    def _require_cover(self, pool: Pool, outside: Iterable[Candidate]) -> None:
        """Without these rows, shares halve at each fork, and the LP's bound is near 0."""
        entry_of = pool.entry_of
        holders: defaultdict[int, list[int]] = defaultdict(list)
        for i, kernel in enumerate(self.kernels):
            for row in {entry_of[node] for node in kernel.body.values() if node in entry_of}:
                holders[row].append(i)
        covered = {entry_of.get(node) for kernel in outside for node in kernel.body.values()}
        rows = dict.fromkeys(tuple(holders[row]) for row in sorted(holders) if row not in covered)
        self._rows += [(1, math.inf, list(columns), None) for columns in rows]

    def _flush(self) -> None:
        """Each row is a sum of kernels, less at most one stored value."""
        starts: list[int] = []
        columns: list[int] = []
        signs: list[float] = []
        for _, _, added, subtracted in self._rows:
            starts.append(len(columns))
            columns += added if subtracted is None else [*added, subtracted]
            signs += [1.0] * len(added) + [-1.0] * (subtracted is not None)
        low, high = (np.array([row[side] for row in self._rows], float) for side in (0, 1))
        self.highs.addRows(
            len(starts),
            low,
            high,
            len(columns),
            np.array(starts, np.int32),
            np.array(columns, np.int32),
            np.array(signs),
        )
        self._rows.clear()

    def run(
        self, deadline: Deadline, *, integral: bool, start: Iterable[Candidate] = (), exhaustive: bool = False
    ) -> Array | None:
        """Each kernel's share in the best solution found."""
        if (seconds := deadline.left) <= 0:
            return None
        self._flush()
        highs, count = self.highs, len(self.kernels)
        columns = np.arange(count, dtype=np.int32)
        highs.changeColsCost(count, columns, self.costs + self.ties * (not exhaustive))
        highs.setOptionValue("time_limit", seconds + highs.getRunTime())
        if integral:
            highs.changeColsIntegrality(count, columns, np.ones(count, np.uint8))
            highs.setOptionValue("mip_rel_gap", 0.0 if exhaustive else 1e-6)
            highs.setOptionValue("mip_max_nodes", 2**31 - 1 if exhaustive else MAX_BRANCHES)
            highs.setOptionValue("mip_pscost_minreliable", 0)  # no strong branching
            for aid in _SLOW_AIDS:
                highs.setOptionValue(aid, False)
            chosen = set(start)
            highs.setSolution(count, columns, np.array([float(kernel in chosen) for kernel in self.kernels]))
        highs.run()
        info = highs.getInfo()
        solved = highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
        if not (solved or (integral and info.primal_solution_status == highspy.kSolutionStatusFeasible)):
            return None
        shares = np.array(highs.getSolution().col_value[:count])
        unproved = 0.0 if solved else info.objective_function_value - info.mip_dual_bound
        self.bound = (
            max(float(self.costs @ shares) - unproved, float(np.minimum(self.costs, 0).sum())) * self.unit
        )
        return shares

    def reduced_costs(self) -> Array:
        return np.asarray(np.array(self.highs.getSolution().col_dual[: len(self.kernels)]) * self.unit)

    def plan(self, shares: Array) -> Plan:
        return {self.kernels[i].root: self.kernels[i] for i in np.flatnonzero(shares > 0.5).tolist()}
