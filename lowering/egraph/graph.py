"""The e-graph from Python's side: adding terms, asking for unions, and reading classes back from egglog.

Work goes in steps. Within one, reads see the classes as they were at its start, and what is added waits for its end.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lowering.deadline import NEVER, Deadline
from lowering.egraph import folding
from lowering.egraph.bounds import Bounds, bounds_of, sharpen_before_clips
from lowering.egraph.counting import Counting
from lowering.egraph.engine import MAX_ARITY, Engine, Handle, Match
from lowering.egraph.language import Instance
from lowering.egraph.terms import TERMS, EClass, Term
from lowering.ir.expr import CONST, VAR, Expr, postorder
from lowering.ir.program import Function
from lowering.ir.ranges import Range
from lowering.ir.types import byte_size
from lowering.limits import MAX_FOLDED_BYTES

FOLD = "fold_constants"
SHARE = "share_equal_nodes"


def usual_fold_limit(operand_bytes: int) -> int:
    """Room for any cast of a weight, and for a small fill."""
    return 7 * operand_bytes + (1 << 20)


@dataclass(frozen=True)
class Context:
    """What the user promised and requires."""

    input_ranges: Mapping[str, Range] = field(default_factory=dict)
    assume_finite: bool = False
    keep: frozenset[str] = frozenset()  # operators that rules must not take apart
    admits: Callable[[Expr], bool] = lambda node: True  # whether a rule may add this node
    # By how many bytes a folded constant may exceed its operands, given theirs; None turns folding off.
    fold_limit: Callable[[int], int] | None = usual_fold_limit
    fold_room: float = math.inf  # the same for all of the input's own operators together
    exact: bool = False  # no rounding rule will run
    is_entry: bool = True  # otherwise a caller may round the results
    computes_constants: bool = False  # even large ones at once, so that equal ones are seen to be


class Union(NamedTuple):
    """A firing: why two terms are equal, and the other equalities on which the match rests."""

    left: Term
    right: Term
    reason: str
    premises: Sequence[tuple[Term, Term]] = ()
    instance: Instance | None = None  # of the rewrite by which egglog itself joins them


class _Classes(dict[Term, EClass]):
    """The classes that have been read from egglog in this step."""

    def __init__(self, graph: EGraph) -> None:
        self.graph = graph

    def __missing__(self, term: Term) -> EClass:
        if term.step == self.graph.step:
            return self.setdefault(term, EClass([term], None))
        return self.read(self.graph.engine.class_of(term.id))

    def read(self, handle: Handle) -> EClass:
        terms = self.graph.terms
        members = [terms[number] for number in self.graph.engine.members(handle)]
        if members[0] not in self:
            self.update(dict.fromkeys(members, EClass(members, handle)))
        return self[members[0]]


class EGraph:
    def __init__(
        self, function: Function, engine: Engine, context: Context, deadline: Deadline = NEVER
    ) -> None:
        self.context, self.engine = context, engine
        self.step = 0
        self.terms: list[Term] = []
        self.classes = _Classes(self)
        self.unions: list[Union] = []
        self.counting = Counting()
        self.tidied: set[Term] = set()  # nodes that only tidy up those of the input
        self.folded: set[Term] = set()  # constants that stand for an operator on constants
        # What the rule that is running has looked at, and the nodes that it gave a term's attributes.
        self.ranges_read: list[Term] = []
        self.members_read: list[Term] = []
        self.rebuilt: dict[Expr, Term] = {}
        self.running: str | None = None  # that rule's name
        self.memo: dict[Hashable, Any] = {}  # what others have worked out from the classes of this step
        self._heads: dict[Hashable, int] = {}
        self._waiting: dict[Hashable, Term] = {}  # this step's terms, which egglog cannot find yet
        self._folds_done: dict[Hashable, Term] = {}
        self._unfolded: set[Term] = set()
        self.term_of: dict[Expr, Term] = {}
        self._add_input(function, deadline)
        self.root = self.term_of[function.result]
        self.inputs = [self.term_of[param] for param in function.params]
        if not context.is_entry:
            self.counting.keep([self.root])

    def _add_input(self, function: Function, deadline: Deadline) -> None:
        readers = Counter(operand for node in function.nodes for operand in set(node.operands))
        room = self.context.fold_room
        for node in deadline.checking(function.nodes):
            operands = tuple(self.term_of[operand] for operand in node.operands)
            fits = True
            if operands and all(x.constant is not None for x in operands) and self._folds(node):
                freed = sum(byte_size(x.type) for x in set(node.operands) if readers[x] == 1)
                if fits := byte_size(node.type) - freed <= room:
                    room -= byte_size(node.type) - freed
                    readers.subtract(set(node.operands))  # a weight is freed with the last of its parts
            self.term_of[node] = self._add(node, operands, FOLD, fold=fits)
            if not fits:
                self._unfolded.add(self.term_of[node])
        sharpen_before_clips(self.terms)

    def advance(self, *, search: bool = True) -> tuple[list[EClass], list[Match]]:
        """Ends the step. Gives the classes that have grown, and the new matches."""
        grown, matches = self.engine.step(search=search)
        self.step += 1
        self.classes.clear()
        self.memo.clear()
        self._waiting.clear()
        return [self.terms[number].eclass for number in grown], matches

    def read_all(self) -> None:
        """Reads every class, so that the terms outlive the engine."""
        for term in self.terms:
            self.classes[term]

    def missing(self, expression: Expr) -> list[Expr]:
        """The operators that adding an expression over terms would add. Those that fold do not count."""
        known: dict[Expr, Term] = {}
        constants: set[Expr] = set()
        missing = []
        for node in postorder([expression], stop=TERMS):
            given = (x.is_constant if isinstance(x, Term) else x in constants for x in node.operands)
            if node.op is CONST or (all(given) and self._folds(node)):
                constants.add(node)
            operands = [x if isinstance(x, Term) else known.get(x) for x in node.operands]
            found = [x for x in operands if x is not None]
            if len(found) == len(operands) and (term := self.find(node, found)) is not None:
                known[node] = term
            elif node not in constants:
                missing.append(node)
        return missing

    def add(self, expression: Expr, folding_reason: str = FOLD) -> dict[Expr, Term]:
        """The term of each node of an expression over terms."""
        terms: dict[Expr, Term] = {expression: expression} if isinstance(expression, Term) else {}
        for node in postorder([expression], stop=TERMS):
            operands = tuple(x if isinstance(x, Term) else terms[x] for x in node.operands)
            terms[node] = self._add(node, operands, folding_reason)
        return terms

    def union(self, why: Union) -> None:
        """Has two terms made equal at the end of the step."""
        self.unions.append(why)
        if self.counting.is_kept(why.left):
            self.counting.keep([why.right])
        if why.instance is None:
            self.engine.union(why.left.id, why.right.id)
        else:
            self.engine.allow(why.instance)

    def folded_value(self, node: Expr, operands: Iterable[Term]) -> Expr | None:
        """The node as a constant, if its operands are constants and it may be folded."""
        constants = [operand.eclass.constant for operand in operands]
        known = [constant.attrs["value"] for constant in constants if constant is not None]
        if len(known) < len(constants) or node in self._unfolded or not self._folds(node):
            return None
        value = folding.fold(node, known, at_once=self.context.computes_constants)
        return None if value is None else CONST(value)

    def _growth(self, node: Expr) -> int:
        return byte_size(node.type) - sum(byte_size(operand.type) for operand in set(node.operands))

    def _folds(self, node: Expr) -> bool:
        if self.context.fold_limit is None or not folding.is_foldable(node):
            return False
        size, growth = byte_size(node.type), self._growth(node)
        return growth <= 0 or (size <= MAX_FOLDED_BYTES and growth <= self.context.fold_limit(size - growth))

    def _head(self, node: Expr, operands: Sequence[Term]) -> int:
        """The number of the operator with its attributes. A call that may differ each time has one of its own."""
        rest = [x.eclass.id for x in operands[MAX_ARITY:]]
        identity = (node.op, node.attrs, *rest) if node.op.is_pure(node.attrs) else object()
        return self._heads.setdefault(identity, len(self._heads))

    def find(self, node: Expr, operands: Sequence[Term], head: int | None = None) -> Term | None:
        """The term that has the node's operator and attributes on these operands, if there is one."""
        head = self._head(node, operands) if head is None else head
        classes = [operand.eclass for operand in operands]
        if (term := self._waiting.get((head, *classes))) is not None:
            return term
        if all(x.constant is not None for x in classes):
            term = self._folds_done.get((head, *(x.constant for x in classes)))
        handles = [x.handle for x in classes[:MAX_ARITY] if x.handle is not None]
        if term is not None or len(handles) < len(classes[:MAX_ARITY]):
            return term
        if (handle := self.engine.find(node.op, head, handles)) is None:
            return None
        alike = (term for term in self.classes.read(handle).members if term.head == head)
        return next((term for term in alike if all(map(Term.same, term.operands, operands))), None)

    def _add(self, node: Expr, operands: tuple[Term, ...], folding_reason: str, *, fold: bool = True) -> Term:
        head = self._head(node, operands)
        if (known := self.find(node, operands, head)) is not None:
            return known
        constant = None
        if fold and (value := self.folded_value(node, operands)) is not None:
            constant = self._add(value, (), folding_reason)
            if not self.step or constant.step == self.step:
                self.folded.add(constant)
            # A fill or an upcast is smaller than its result, so it stays a choice beside the constant.
            if self._growth(node) <= 0 or (self.step and not self.context.admits(node)):
                self._folds_done[head, *(x.eclass.constant for x in operands)] = constant
                return constant
        classes = [operand.eclass for operand in operands]
        term = self._waiting[head, *classes] = Term(node.op, operands, node.attrs, node.type)
        term.graph, term.id, term.head, term.step, term.readers = self, len(self.terms), head, self.step, []
        term.author = self.running
        term.constant = term if node.op is CONST else constant
        term.bounds = self._bounds(term, classes)
        self.terms.append(term)
        for operand in dict.fromkeys(operands):
            operand.readers.append(term)
        self.counting.note(term)
        self.engine.add(term.id, term.op, head, [operand.id for operand in operands[:MAX_ARITY]])
        if constant is not None:
            self.union(Union(term, constant, folding_reason))
        return term

    def _bounds(self, term: Term, operands: Sequence[EClass]) -> Bounds:
        context = self.context
        bounds = bounds_of(term, operands, finite=context.assume_finite, regrouped=not context.exact)
        promised = context.input_ranges.get(term.attrs["name"]) if term.op is VAR else None
        return bounds if promised is None else Bounds.of(bounds.range.intersection(promised))
