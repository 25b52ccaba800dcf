"""egglog, driven through tables of integers: no name or number from a program enters its commands.

Each node of the e-graph is a *term* with a number. `(Id n)` is the e-class of term n, and `(Apply2_ head a b)`
puts it under congruence. Each node of a pattern is one atom, `(Row2_ index term position class a b)`, where the index
stands for a whole family of operators. A query writes its matches to a table, which is read and emptied each step.

No name ends in a digit: egglog makes fresh names by appending a count, so those of `Row1` and `Row11` would collide.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from lowering.egraph.library import new_egraph
from lowering.egraph.patterns import Index, Pattern
from lowering.ir.operator import Operator

MAX_ARITY = 16  # wider terms are matched, but not put under congruence
_COLUMNS = 6  # rows are padded to a multiple of this, since each table that is loaded or read costs time
_ROW = re.compile(r"^\s*\(\w+ ([\d ]+)\)", re.MULTILINE)
_SCHEMA = """
(sort Class)
(constructor Id (i64) Class)
(function least (Class) i64 :merge (min old new))
(relation Same (i64 i64))
(ruleset load)
(ruleset search)
(rule ((= c (Id n)) (= m (least c)) (!= n m)) ((Same n m)) :ruleset search)
(rule ((Same n m)) ((delete (Same n m))) :ruleset load)
"""


def _columns(count: int) -> list[str]:
    return [f"x{i}_" for i in range(count)]


def _padded(family: str, row: list[str]) -> tuple[str, list[str]]:
    """The table for a row whose first column says what it is, and the row at that table's width."""
    row = row + ["0"] * (-(len(row) - 1) % _COLUMNS)
    return f"{family}{len(row)}_", row


class Engine:
    """Rows wait in Python until `step`, which loads them from files: far faster than a command for each."""

    def __init__(self, patterns: Sequence[Pattern], folder: Path) -> None:
        self._egglog = new_egraph()
        self._folder = folder
        self._undeclared = {number: pattern for number, pattern in enumerate(patterns) if pattern.joins}
        joined = dict.fromkeys(node.index for pattern in self._undeclared.values() for node in pattern.nodes)
        self._numbers = {index: number for number, index in enumerate(joined)}
        # A pattern that joins nothing matches every row of its index, and needs no query.
        self._lone: dict[Index, list[int]] = {index: [] for index in joined}
        for number, pattern in enumerate(patterns):
            if not pattern.joins:
                self._lone.setdefault(pattern.index, []).append(number)
        self._queries: dict[str, int] = {}
        self._askers: list[list[int]] = []  # the patterns of each query
        self._matched: list[tuple[int, ...]] = []
        self._indexes_of: dict[Operator, list[Index]] = {}
        self._filled: set[Index] = set()
        # Rows by their target and their width.
        self._rows: defaultdict[tuple[str, int], list[tuple[int, ...]]] = defaultdict(list)
        self._kinds: dict[tuple[str, int], int] = {}  # the first column of such a row, as it is loaded
        self._tables = {"Same"}
        self._outputs = ["Same"]
        self._commands = [_SCHEMA]

    def add(self, term: int, op: Operator, head: int, operands: Sequence[int]) -> None:
        if op not in self._indexes_of:
            self._indexes_of[op] = [index for index in self._lone if op in index.operators]
        for index in self._indexes_of[op]:
            for row in index.rows(operands):
                for number in self._lone[index]:
                    self._matched.append((number, term, row[0]))
                if index in self._numbers:
                    self._filled.add(index)
                    self._rows["Row", index.arity + 3].append((self._numbers[index], term, *row))
        if len(operands) <= MAX_ARITY:
            self._rows["Apply", len(operands) + 2].append((term, head, *operands))
        else:
            self._rows["Wide", 1].append((term,))

    def close(self) -> None:
        """egglog's e-graph must be freed by the thread that made it, so it cannot wait for the collector."""
        del self._egglog

    def union(self, a: int, b: int) -> None:
        self._rows["Union", 2].append((a, b))

    def step(self, *, search: bool = True) -> tuple[list[tuple[int, ...]], list[tuple[int, ...]]]:
        """Pairs of terms that are now equal, and new matches: a pattern's number, then its columns.

        Both are sorted, because the order of rows differs between versions of egglog.
        """
        self._load()
        if search:
            self._declare_patterns()
        self._commands.append("(run load 1) (run search 1)")
        self._commands += [f"(print-function {table} {2**31})" for table in self._outputs]
        outputs = self._egglog.run_program(*self._egglog.parse_program("\n".join(self._commands)))
        self._commands.clear()
        same, *matches = (
            [tuple(map(int, row.split())) for row in _ROW.findall(str(output))]
            for output in outputs[-len(self._outputs) :]
        )
        found, self._matched = self._matched, []
        found += [(number, *row[1:]) for row in chain(*matches) for number in self._askers[row[0]]]
        return sorted(same), sorted(found)

    def _declare_patterns(self) -> None:
        """Only those whose operators have appeared, which keeps small programs quick."""
        for number, pattern in list(self._undeclared.items()):
            if all(node.index in self._filled for node in pattern.nodes):
                del self._undeclared[number]
                self._askers[self._query(*pattern.query(self._numbers))].append(number)

    def _query(self, query: str, columns: list[str]) -> int:
        if query not in self._queries:
            self._queries[query] = len(self._askers)
            self._askers.append([])
            table, row = _padded("Match", [str(self._queries[query]), *columns])
            if self._declare(table, len(row)):
                self._outputs.append(table)
                self._consume(table, _columns(len(row)), "")
            self._commands.append(f"(rule ({query}) (({table} {' '.join(row)})) :ruleset search)")
        return self._queries[query]

    def _declare(self, table: str, width: int) -> bool:
        """Whether the table is new."""
        if table in self._tables:
            return False
        self._tables.add(table)
        self._commands.append(f"(relation {table} ({'i64 ' * width}))")
        return True

    def _consume(self, table: str, row: list[str], action: str) -> None:
        """Has the next load act on such rows, and delete them."""
        atom = f"({table} {' '.join(row)})"
        self._commands.append(f"(rule ({atom}) ({action} (delete {atom})) :ruleset load)")

    def _action(self, target: str, columns: list[str]) -> str:
        """What loading a row does. The table that it fills is declared too."""
        classes = [f"(Id {column})" for column in columns]
        if target == "Union":
            return f"(union {classes[0]} {classes[1]})"
        if target == "Row":
            table = f"Row{len(columns) - 3}_"
            self._commands.append(f"(relation {table} (i64 i64 i64 {'Class ' * (len(columns) - 2)}))")
            return f"({table} {' '.join([*columns[:3], classes[1], *classes[3:]])})"
        named = f"(set (least {classes[0]}) {columns[0]})"
        if target == "Wide":
            return named
        table = f"Apply{len(columns) - 2}_"
        self._commands.append(f"(constructor {table} (i64 {'Class ' * (len(columns) - 2)}) Class)")
        return f"{named} (union {classes[0]} ({table} {' '.join([columns[1], *classes[2:]])}))"

    def _load(self) -> None:
        lines: defaultdict[str, list[str]] = defaultdict(list)
        for (target, width), rows in self._rows.items():
            is_new = (target, width) not in self._kinds
            kind = str(self._kinds.setdefault((target, width), len(self._kinds)))
            table, fields = _padded("New", [kind, *["%d"] * width])
            if is_new:
                self._declare(table, len(fields))
                columns = _columns(width)
                self._consume(table, _padded("New", [kind, *columns])[1], self._action(target, columns))
            line = "\t".join(fields) + "\n"
            lines[table] += [line % row for row in rows]
        self._rows.clear()
        for table, written in lines.items():
            path = self._folder / f"{table}.tsv"
            path.unlink(missing_ok=True)  # some file systems flush a file that is truncated and written again
            path.write_bytes("".join(written).encode())
            quoted = path.as_posix().replace("\\", "\\\\").replace('"', '\\"')
            self._commands.append(f'(input {table} "{quoted}")')
