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

from egglog import bindings

from lowering.egraph.patterns import Index, Pattern
from lowering.ir.operator import Operator

MAX_ARITY = 16  # wider terms are matched, but not put under congruence
_MATCH_COLUMNS = 6  # matches are padded to a multiple of this, since each table that is read costs time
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


class Engine:
    """Rows wait in Python until `step`, which loads them from files: far faster than a command for each."""

    def __init__(self, patterns: Sequence[Pattern], folder: Path) -> None:
        self._egglog = bindings.EGraph()
        self._folder = folder
        self._undeclared = {number: pattern for number, pattern in enumerate(patterns) if pattern.joins}
        joined = dict.fromkeys(node.index for pattern in self._undeclared.values() for node in pattern.nodes)
        self._numbers = {index: number for number, index in enumerate(joined)}
        # A pattern that joins nothing matches every row of its index, and needs no query.
        self._lone: dict[Index, list[int]] = {index: [] for index in joined}
        for number, pattern in enumerate(patterns):
            if not pattern.joins:
                self._lone.setdefault(pattern.index, []).append(number)
        self._matched: list[tuple[int, ...]] = []
        self._indexes_of: dict[Operator, list[Index]] = {}
        self._filled: set[Index] = set()
        self._rows: defaultdict[str, list[tuple[int, ...]]] = defaultdict(list)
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
                    self._rows[f"NewRow{index.arity}_"].append((self._numbers[index], term, *row))
        if len(operands) <= MAX_ARITY:
            self._rows[f"NewApply{len(operands)}_"].append((term, head, *operands))
        else:
            self._rows["NewWide"].append((term,))

    def close(self) -> None:
        """egglog's e-graph must be freed by the thread that made it, so it cannot wait for the collector."""
        del self._egglog

    def union(self, a: int, b: int) -> None:
        self._rows["NewUnion"].append((a, b))

    def step(self, *, search: bool = True) -> tuple[list[tuple[int, ...]], list[tuple[int, ...]]]:
        """Pairs of terms that are now equal, and new matches: a pattern's number, then its columns.

        Both are sorted, because the order of rows differs between versions of egglog.
        """
        for table, rows in self._rows.items():
            self._load(table, rows)
        self._rows.clear()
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
        lone, self._matched = self._matched, []
        return sorted(same), sorted(chain(lone, *matches))

    def _declare_patterns(self) -> None:
        """Only those whose operators have appeared, which keeps small programs quick."""
        for number, pattern in list(self._undeclared.items()):
            if all(node.index in self._filled for node in pattern.nodes):
                del self._undeclared[number]
                query, columns = pattern.query(self._numbers)
                columns += ["0"] * (-len(columns) % _MATCH_COLUMNS)
                table = f"Match{len(columns)}_"
                if table not in self._tables:
                    self._declare(table, len(columns) + 1, "")
                    self._outputs.append(table)
                self._commands.append(
                    f"(rule ({query}) (({table} {number} {' '.join(columns)})) :ruleset search)"
                )

    def _declare(self, table: str, width: int, action: str) -> None:
        """A table whose rows are acted on and deleted by the next load."""
        row = f"({table} {' '.join(_columns(width))})"
        self._tables.add(table)
        self._commands.append(f"(relation {table} ({'i64 ' * width}))")
        self._commands.append(f"(rule ({row}) ({action} (delete {row})) :ruleset load)")

    def _action(self, table: str, columns: list[str]) -> str:
        """What loading a row does. The table that it fills is declared too."""
        target, classes = table.removeprefix("New"), [f"(Id {column})" for column in columns]
        if target == "Union":
            return f"(union {classes[0]} {classes[1]})"
        if target.startswith("Row"):
            self._commands.append(f"(relation {target} (i64 i64 i64 {'Class ' * (len(columns) - 2)}))")
            return f"({target} {' '.join([*columns[:3], classes[1], *classes[3:]])})"
        named = f"(set (least {classes[0]}) {columns[0]})"
        if target == "Wide":
            return named
        self._commands.append(f"(constructor {target} (i64 {'Class ' * (len(columns) - 2)}) Class)")
        return f"{named} (union {classes[0]} ({target} {' '.join([columns[1], *classes[2:]])}))"

    def _load(self, table: str, rows: list[tuple[int, ...]]) -> None:
        width = len(rows[0])
        if table not in self._tables:
            self._declare(table, width, self._action(table, _columns(width)))
        path = self._folder / f"{table}.tsv"
        line = "\t".join(["%d"] * width) + "\n"
        path.unlink(missing_ok=True)  # some file systems flush a file that is truncated and written again
        path.write_bytes("".join([line % row for row in rows]).encode())
        quoted = path.as_posix().replace("\\", "\\\\").replace('"', '\\"')
        self._commands.append(f'(input {table} "{quoted}")')
