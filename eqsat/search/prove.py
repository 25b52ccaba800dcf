"""Proving two programs equal, by saturating them together."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from eqsat.options import Options
from eqsat.rules import builtin_rules
from eqsat.search import requirements
from eqsat.search.policies import POLICIES
from eqsat.search.run import Run
from eqsat.search.saturate import Budget, saturate
from eqsat.search.schedule import Scheduler
from lowering import ops
from lowering.deadline import OutOfTime
from lowering.egraph.explain import Proofs, spelled
from lowering.egraph.graph import SHARE, EGraph
from lowering.egraph.terms import Term
from lowering.errors import EqsatError, TypeCheckError
from lowering.ir.expr import VAR, Expr
from lowering.ir.program import Function, Program
from lowering.ir.types import compatible, is_fixed


@dataclass(frozen=True)
class Step:
    """One value, in the form before and after a rule."""

    before: str
    after: str
    rule: str
    reason: str
    exact: bool


@dataclass(frozen=True)
class Proof:
    """True if the programs were proved equal. Otherwise `cause` says where the search ended; they may still be."""

    proved: bool
    steps: tuple[Step, ...] = ()
    cause: str = ""

    def __bool__(self) -> bool:
        return self.proved

    def __str__(self) -> str:
        if not self.proved:
            return f"not proved: {self.cause}. That is no claim that the programs differ."
        how = "bit for bit" if all(step.exact for step in self.steps) else "up to rounding"
        lines = [f"proved equal {how}, in {len(self.steps)} step{'s' * (len(self.steps) != 1)}"]
        for number, step in enumerate(self.steps, 1):
            lines += [f"{number:3}. {step.before}", f"   = {step.after}", f"     {step.rule}: {step.reason}"]
        return "\n".join(lines)


def prove(first: Program, second: Program, options: Options) -> Proof:
    """Each selected function of the first is compared with its namesake, or with the only one of the second."""
    run, steps = Run(first, options), list[Step]()
    entries = requirements.entry_functions(first, options)
    for function in requirements.selected(first, options):
        alone = len(first.functions) == len(second.functions) == 1
        other = second.function(None if alone else function.name)
        proof = _proof(function, other, run, is_entry=function.name in entries)
        if not proof:
            return proof if alone else replace(proof, cause=f"in @{function.name}, {proof.cause}")
        steps += proof.steps
    return Proof(True, tuple(steps))


def _proof(first: Function, second: Function, run: Run, *, is_entry: bool) -> Proof:
    options = run.options
    first, second = (
        requirements.meeting_requirements(f, options, run.warnings.append) for f in (first, second)
    )
    second = _on_inputs_of(first, second)
    sides = [list(_results(function.result)) for function in (first, second)]
    if len(sides[0]) != len(sides[1]):
        return Proof(False, cause=f"one has {len(sides[0])} results, and the other {len(sides[1])}")
    params = tuple(dict.fromkeys((*first.params, *second.params)))
    both = Function(first.name, params, ops.tuple_([*sides[0], *sides[1]]))

    def pairs(graph: EGraph) -> list[tuple[Term, Term]]:
        return [(graph.term_of[a], graph.term_of[b]) for a, b in zip(*sides, strict=True)]

    def are_equal(graph: EGraph) -> bool:
        return all(a.same(b) for a, b in pairs(graph))

    context = requirements.context_for(both, run, is_entry=is_entry)
    budget = Budget(options.node_budget(len(both.nodes)), options.max_iterations, run.deadline, are_equal)
    rules = options.active_rules(builtin_rules().values())
    try:
        saturation = saturate(
            both, rules, replace(context, admits=lambda node: True, computes_constants=True), budget,
            Scheduler(POLICIES, run.view),
        )  # fmt: skip
    except OutOfTime:
        return Proof(False, cause="the budget of time ran out")
    if not are_equal(saturation.graph):
        ran_out = saturation.stopped != "saturated"
        return Proof(
            False, cause=f"the budget of {saturation.stopped} ran out" if ran_out else "no rule joins them"
        )
    known = options.known_rules()
    return Proof(
        True,
        tuple(
            Step(spelled(a, 3), spelled(b, 3), why.reason, known[why.reason].reason, known[why.reason].exact)
            for a, b, why in Proofs(saturation.graph).steps(pairs(saturation.graph))
            if why.reason != SHARE
        ),
    )


def _results(result: Expr) -> Iterator[Expr]:
    if result.op is ops.tuple_:
        yield from (leaf for operand in result.operands for leaf in _results(operand))
    else:
        yield result


def _on_inputs_of(first: Function, second: Function) -> Function:
    """Inputs of one name are one value, whatever each program calls its symbolic sizes."""

    def shared(node: Expr) -> Expr:
        own = first.inputs.get(node.attrs["name"], node) if node.op is VAR else node
        if not compatible(own.type, node.type) or is_fixed(own.type) != is_fixed(node.type):
            raise EqsatError(
                f"input {node.attrs['name']!r} is {own.type} in one program and {node.type} in the other"
            )
        return own

    try:
        return second.rewritten(shared)
    except TypeCheckError as error:
        raise EqsatError(f"the second program does not take the first one's inputs: {error}") from None
