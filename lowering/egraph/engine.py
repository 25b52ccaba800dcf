"""egglog, driven through tables of integers: no name or number from a program enters its commands.

Each node of the e-graph is a *term* with a number. `(Id n)` is the e-class of term n, and `(Apply2 head a b)`
puts it under congruence. `Tagged` and `Operand` index the terms for patterns, so one query serves a whole
family of operators, of any arity. A query writes its matches to a table, which is read and emptied each step.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from egglog import bindings

from lowering.egraph.patterns import Pattern
from lowering.ir.operator import Operator

MAX_ARITY = 16  # wider terms are matched, but not put under congruence
_ROW = re.compile(r"^\s*\(\w+ ([\d ]+)\)", re.MULTILINE)
_SCHEMA = """
(sort Class)
(constructor Id (i64) Class)
(function least (Class) i64 :merge (min old new))
(relation Tagged (i64 i64 Class))
(relation Operand (i64 i64 Class))
(relation Same (i64 i64))
(ruleset load)
(ruleset search)
(rule ((= c (Id n)) (= m (least c)) (!= n m)) ((Same n m)) :ruleset search)
(rule ((Same n m)) ((delete (Same n m))) :ruleset load)
"""


def _columns(count: int) -> list[str]:
    return [f"x{i}" for i in range(count)]


class Engine:
    """Rows wait in Python until `step`, which loads them from files: far faster than a command for each."""

    def __init__(self, patterns: Sequence[Pattern], folder: Path) -> None:
        self._egglog = bindings.EGraph()
        self._folder = folder
        self._undeclared = dict(enumerate(patterns))
        families = dict.fromkeys(node.operators for pattern in patterns for node in pattern.nodes)
        self._tags = {family: i for i, family in enumerate(families)}
        self._tags_of: dict[Operator, list[int]] = {}
        self._rows: defaultdict[str, list[tuple[int, ...]]] = defaultdict(list)
        self._tables = {"Same"}
        self._outputs = ["Same"]
        self._commands = [_SCHEMA]

    def add(self, term: int, op: Operator, head: int, operands: Sequence[int]) -> None:
        if op not in self._tags_of:
            self._tags_of[op] = [tag for family, tag in self._tags.items() if op in family]
        if len(operands) <= MAX_ARITY:
            self._rows[f"NewApply{len(operands)}"].append((term, head, *operands))
        else:
            self._rows["NewWide"].append((term,))
        self._rows["NewTag"].extend((tag, term) for tag in self._tags_of[op])
        self._rows["NewOperand"].extend((term, i, operand) for i, operand in enumerate(operands))

    def close(self) -> None:
        """egglog's e-graph must be freed by the thread that made it, so it cannot wait for the collector."""
        del self._egglog

    def union(self, a: int, b: int) -> None:
        self._rows["NewUnion"].append((a, b))

    def step(self, *, search: bool = True) -> tuple[list[tuple[int, ...]], list[tuple[int, ...]]]:
        """Pairs of terms that are now equal, and new matches: a pattern's number, then its columns.

        Both are sorted, because the order of rows differs between versions of egglog.
        """
        if search:
            self._declare_patterns()
        for table, rows in self._rows.items():
            if rows:
                self._load(table, rows)
        self._rows.clear()
        self._commands.append("(run load 1) (run search 1)")
        self._commands += [f"(print-function {table} {2**31})" for table in self._outputs]
        outputs = self._egglog.run_program(*self._egglog.parse_program("\n".join(self._commands)))
        self._commands.clear()
        same, *matches = (
            [tuple(map(int, row.split())) for row in _ROW.findall(str(output))]
            for output in outputs[-len(self._outputs) :]
        )
        return sorted(same), sorted(row for table in matches for row in table)

    def _declare_patterns(self) -> None:
        """Only those whose operators have appeared, which keeps small programs quick."""
        present = {tag for tags in self._tags_of.values() for tag in tags}
        for number, pattern in list(self._undeclared.items()):
            if all(self._tags[node.operators] in present for node in pattern.nodes):
                del self._undeclared[number]
                query, columns = pattern.query(self._tags)
                table = f"Match{len(columns)}"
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

    def _load(self, table: str, rows: list[tuple[int, ...]]) -> None:
        width = len(rows[0])
        if table not in self._tables:
            action = {
                "NewTag": "(Tagged x0 x1 (Id x1))",
                "NewOperand": "(Operand x0 x1 (Id x2))",
                "NewUnion": "(union (Id x0) (Id x1))",
            }.get(table, "(set (least (Id x0)) x0)")
            if table.startswith("NewApply"):
                operands = [f"(Id {column})" for column in _columns(width)[2:]]
                self._commands.append(
                    f"(constructor Apply{width - 2} (i64 {'Class ' * len(operands)}) Class)"
                )
                action += f" (union (Id x0) (Apply{width - 2} x1 {' '.join(operands)}))"
            self._declare(table, width, action)
        path = self._folder / f"{table}.tsv"
        line = "\t".join(["%d"] * width) + "\n"
        path.write_text("".join(line % row for row in rows))
        quoted = path.as_posix().replace("\\", "\\\\").replace('"', '\\"')
        self._commands.append(f'(input {table} "{quoted}")')
