"""The outcome of checking one rule."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from eqsat.check.rules.values import Values
from lowering.ir.expr import CONST, VAR, Expr

PROVED, EXHAUSTED, SAMPLED = "proved", "exhausted", "sampled"


@dataclass(frozen=True)
class Verdict:
    """Every instance is sampled. Those that are also proved, or tried on every value, are counted again."""

    name: str
    instances: Mapping[str, int]  # by how they were checked: "proved", "exhausted" or "sampled"
    failure: str | None = None
    left_out: int = 0  # proofs that need Z3, which is not installed
    undecided: int = 0  # proofs that Z3 could not finish or encode

    @property
    def passed(self) -> bool:
        return self.failure is None


def described(sides: Sequence[Expr], values: Values) -> str:
    """Small expressions on one line, for a failure's message."""

    def text(node: Expr, depth: int = 8) -> str:
        if node.op is VAR:
            bounds = values.promised.get(node.attrs["name"])
            return f"{node.attrs['name']}: {node.type}" + (
                f" in [{bounds.low}, {bounds.high}]" if bounds else ""
            )
        if node.op is CONST:
            return f"{node.type}{node.attrs['value'].array().ravel()[:4].tolist()}"
        attrs = [f"{k}={v}" for k, v in node.attrs.items() if v != node.op.attributes[k].default]
        arguments = [*(text(x, depth - 1) for x in node.operands), *attrs] if depth else ["..."]
        return f"{node.op.name}({', '.join(arguments)})"

    return " -> ".join(map(text, sides))
