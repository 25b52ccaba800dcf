"""Driving egglog, which holds the e-classes: rows of integers go in, and matches and look-ups come out.

Each node of the e-graph is a *term* with a number. `(Id n)` is the class of term n, and `(members class)` has the
numbers of a class's terms. A pattern may name a whole family of operators, so each of its nodes is one atom,
`(Row2_ family term position class a b)`. A query writes its matches to a table, which is read and emptied each step.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeAlias

from lowering.egraph.language import Instance, Rewrite, call, constructor
from lowering.egraph.library import bindings, new_egraph
from lowering.egraph.patterns import Index, Pattern
from lowering.ir.operator import Operator

Handle: TypeAlias = bindings.Value  # a class, until the next step
Match: TypeAlias = tuple[int, ...]  # a pattern's number, a term for each of its nodes, and positions

MAX_ARITY = 16  # further operands are part of a term's attributes, so patterns and congruence do not see them
_COLUMNS = 6  # rows are padded to a multiple of this, since each table that is loaded or read costs time
_ROW = re.compile(r"^\s*\(\w+ ([\d ]+)\)", re.MULTILINE)
_NOWHERE = bindings.RustSpan(__name__, 0, 0)
_SCHEMA = """
(sort Tensor)
(sort Terms (Set i64))
(sort Numbers (Vec i64))
(constructor Id (i64) Tensor)
(function members (Tensor) Terms :merge (set-union old new))
(relation Grown (i64))
(ruleset facts)
(ruleset equations)
(ruleset load)
(ruleset search)
(rule ((= terms (members class)) (> (set-length terms) 1)) ((Grown (set-get terms 0))) :ruleset search)
(rule ((Grown term)) ((delete (Grown term))) :ruleset load)
"""


def _columns(count: int) -> list[str]:
    return [f"x{i}_" for i in range(count)]


def _padded(family: str, row: list[str]) -> tuple[str, list[str]]:
    """The table for a row whose first column says what it is, and the row at that table's width."""
    row = row + ["0"] * (-(len(row) - 1) % _COLUMNS)
    return f"{family}{len(row)}_", row


def _has_attributes(op: Operator, arity: int) -> bool:
    return bool(op.attributes) or arity == MAX_ARITY


class Engine:
    """Rows wait in Python until `step`, which loads them from files: far faster than a command for each."""

    def __init__(self, patterns: Sequence[Pattern], folder: Path) -> None:
        self._egglog = new_egraph()
        self._folder = folder
        self._undeclared = {number: pattern for number, pattern in enumerate(patterns) if pattern.joins}
        joined = dict.fromkeys(node.index for pattern in self._undeclared.values() for node in pattern.nodes)
        self._families = {index: number for number, index in enumerate(joined)}
        # A pattern that joins nothing matches every term of its family, and needs no query.
        self._lone = [(number, pattern.index) for number, pattern in enumerate(patterns) if not pattern.joins]
        self._lone_matches: dict[tuple[Operator, int], list[tuple[int, int]]] = {}
        self._matched: list[Match] = []
        self._filled: set[Index] = set()
        self._queries: dict[str, int] = {}
        self._askers: list[list[int]] = []  # the patterns of each query
        self._rows: defaultdict[Hashable, list[Sequence[int]]] = defaultdict(list)  # by what they are
        self._formats: dict[Hashable, tuple[str, str]] = {}  # the table and the line for such a row
        self._declared: set[str] = set()
        self._outputs = ["Grown"]
        self._commands = [_SCHEMA]
        self._integers: list[bindings.Value] = []
        self._loaded: set[tuple[Operator, int]] = set()

    def close(self) -> None:
        """egglog's e-graph must be freed by the thread that made it, so it cannot wait for the collector."""
        del self._egglog

    def add(self, term: int, op: Operator, head: int, operands: Sequence[int]) -> None:
        kind = op, len(operands)
        if kind not in self._formats:
            self._accept(kind, len(operands) + 2, "load", partial(self._naming, op))
            self._lone_matches[kind] = [
                (number, row[0])
                for number, index in self._lone
                if op in index.operators
                for row in index.rows(range(len(operands)))
            ]
        self._rows[kind].append((term, head, *operands))
        self._matched += [(number, term, position) for number, position in self._lone_matches[kind]]

    def union(self, a: int, b: int) -> None:
        if "union" not in self._formats:
            self._accept("union", 2, "load", lambda x: f"(union (Id {x[0]}) (Id {x[1]}))")
        self._rows["union"].append((a, b))

    def allow(self, instance: Instance) -> None:
        """Supplies the facts of an equation's match. egglog's own rewrite then builds the result and joins it."""
        rewrite = instance.rewrite
        if rewrite not in self._formats:
            self._accept(rewrite, len(instance.values), "facts", partial(self._supplying, rewrite))
        self._rows[rewrite].append(instance.values)

    def class_of(self, term: int) -> Handle:
        handle = self._egglog.lookup_function("Id", [self._integer(term)])
        assert handle is not None, "a term is looked up only once it is loaded"
        return handle

    def find(self, op: Operator, head: int, operands: Sequence[Handle]) -> Handle | None:
        """The class that has this node, if any has."""
        arity = len(operands)
        if (op, arity) not in self._loaded:
            return None
        key = [self._integer(head), *operands] if _has_attributes(op, arity) else list(operands)
        return self._egglog.lookup_function(constructor(op, arity), key)

    def members(self, handle: Handle) -> list[int]:
        egglog = self._egglog
        terms = egglog.lookup_function("members", [handle])
        assert terms is not None
        return sorted(map(egglog.value_to_i64, egglog.value_to_set(terms)))

    def step(self, *, search: bool = True) -> tuple[list[int], list[Match]]:
        """A term of each class that has grown, and the new matches."""
        supplies = any(isinstance(kind, Rewrite) for kind in self._rows)
        self._load()
        if search:
            self._declare_patterns()
        self._commands += [
            "(run facts 1) (run equations 1)" * supplies,
            "(run load 1)",
            "(run search 1)" * search,
        ]
        self._commands += [f"(print-function {table} {2**31})" for table in self._outputs]
        # Apart, since the bindings give every node of a parsed program its own copy of the whole text.
        outputs = self._egglog.run_program(*chain(*map(self._egglog.parse_program, self._commands)))
        self._commands.clear()
        grown, *matches = (
            [tuple(map(int, row.split())) for row in _ROW.findall(str(output))]
            for output in outputs[-len(self._outputs) :]
        )
        found, self._matched = self._matched, []
        found += [(number, *row[1:]) for row in chain(*matches) for number in self._askers[row[0]]]
        return [term for (term,) in grown], found

    def _integer(self, number: int) -> bindings.Value:
        """Made in bulk, since each evaluation compiles a query."""
        if number >= len(self._integers):
            count = bindings.Lit(_NOWHERE, bindings.Int(2 * number + 256))
            _, numbers = self._egglog.eval_expr(bindings.Call(_NOWHERE, "vec-range", [count]))
            self._integers = self._egglog.value_to_vec(numbers)
        return self._integers[number]

    def _naming(self, op: Operator, columns: list[str]) -> str:
        """The action that loads a term: its node, its number, and its row in each family of the patterns."""
        term, head, *numbers = columns
        operands, arity = [f"{number}class" for number in numbers], len(numbers)
        attributes = _has_attributes(op, arity)
        sorts = "i64 " * attributes + "Tensor " * arity
        self._commands.append(f"(constructor {constructor(op, arity)} ({sorts}) Tensor)")
        actions = [f"(let {x} (Id {number}))" for x, number in zip(operands, numbers, strict=True)]
        actions.append(f"(let class {call(op, head if attributes else None, operands)})")
        actions.append(f"(union class (Id {term})) (set (members class) (set-of {term}))")
        for index, family in self._families.items():
            for position, *places in index.rows(range(arity)) if op in index.operators else ():
                self._filled.add(index)
                table = self._relation(f"Row{index.arity}_", ["i64"] * 3 + ["Tensor"] * (index.arity + 1))
                ordered = " ".join(operands[place] for place in places)
                actions.append(f"({table} {family} {term} {position} class {ordered})")
        return " ".join(actions)

    def _supplying(self, rewrite: Rewrite, columns: list[str]) -> str:
        """The action that loads a match's facts. `Due` keeps the rewrite to the matches that the schedule allows."""
        sorts = ["Tensor" if tensor else "i64" for tensor in rewrite.is_tensor]
        due = self._relation(f"Due{len(self._formats)}_", sorts)
        for fact, arguments in rewrite.guards:
            self._relation(fact, ["Tensor"] * len(arguments))
        self._commands.append(rewrite.command(f"({due} {' '.join(rewrite.names)})") + " :ruleset equations)")
        values = [f"(Id {x})" if tensor else x for x, tensor in zip(columns, rewrite.is_tensor, strict=True)]
        return " ".join([f"({due} {' '.join(values)})", *rewrite.facts(values)])

    def _accept(self, kind: Hashable, width: int, ruleset: str, action: Callable[[list[str]], str]) -> None:
        """Declares a kind of row, and what loading one does."""
        number, columns = str(len(self._formats)), _columns(width)
        table, row = _padded("New", [number, *columns])
        self._relation(table, ["i64"] * len(row))
        self._consume(table, row, action(columns), ruleset)
        self._formats[kind] = table, "\t".join(_padded("New", [number, *["%d"] * width])[1]) + "\n"

    def _relation(self, name: str, sorts: Sequence[str]) -> str:
        if name not in self._declared:
            self._declared.add(name)
            self._commands.append(f"(relation {name} ({' '.join(sorts)}))")
        return name

    def _consume(self, table: str, row: list[str], action: str, ruleset: str) -> None:
        atom = f"({table} {' '.join(row)})"
        self._commands.append(f"(rule ({atom}) ({action} (delete {atom})) :ruleset {ruleset})")

    def _declare_patterns(self) -> None:
        """Only those whose operators have appeared, which keeps small programs quick."""
        for number, pattern in list(self._undeclared.items()):
            if all(node.index in self._filled for node in pattern.nodes):
                del self._undeclared[number]
                self._askers[self._query(*pattern.query(self._families))].append(number)

    def _query(self, query: str, columns: list[str]) -> int:
        if query not in self._queries:
            self._queries[query] = len(self._askers)
            self._askers.append([])
            table, row = _padded("Match", [str(self._queries[query]), *columns])
            if table not in self._outputs:
                self._outputs.append(self._relation(table, ["i64"] * len(row)))
                self._consume(table, _columns(len(row)), "", "load")
            self._commands.append(f"(rule ({query}) (({table} {' '.join(row)})) :ruleset search)")
        return self._queries[query]

    def _load(self) -> None:
        lines: defaultdict[str, list[str]] = defaultdict(list)
        for kind, rows in self._rows.items():
            table, line = self._formats[kind]
            lines[table] += [line % tuple(row) for row in rows]
        self._rows.clear()
        self._loaded = set(self._lone_matches)
        for table, written in lines.items():
            path = self._folder / f"{table}.tsv"
            path.unlink(missing_ok=True)  # some file systems flush a file that is truncated and written again
            path.write_bytes("".join(written).encode())
            quoted = path.as_posix().replace("\\", "\\\\").replace('"', '\\"')
            self._commands.append(f'(input {table} "{quoted}")')
