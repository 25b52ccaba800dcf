"""Functions and programs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from lowering.errors import EqsatError, suggestion
from lowering.ir.expr import VAR, Expr, apply, postorder
from lowering.ir.operator import Kind

_UNNAMED = re.compile(r"\?_?\d+")


@dataclass(frozen=True, eq=False)
class Function:
    """A DAG from parameters to one result, which may be a tuple."""

    name: str
    params: tuple[Expr, ...]
    result: Expr
    # The plan: each kernel's nodes, operands first, its root last. Only the root is used outside the kernel.
    kernels: tuple[tuple[Expr, ...], ...] = ()
    attrs: tuple[tuple[str, str], ...] = ()  # as the source format spelled them
    # What the source format knows of a node, such as its name. The optimizer hands each node's label on to
    # the node that computes the same value, preferring one with the same operator.
    labels: Mapping[Expr, Any] = field(default_factory=dict)

    @cached_property
    def nodes(self) -> tuple[Expr, ...]:
        """The parameters, then everything that the result needs, operands first."""
        return (*self.params, *postorder([self.result], stop=set(self.params)))

    @property
    def operators(self) -> list[Expr]:
        return [node for node in self.nodes if node.op.kind is not Kind.FREE]

    @property
    def inputs(self) -> dict[str, Expr]:
        return {param.attrs["name"]: param for param in self.params}

    @cached_property
    def steps(self) -> tuple[tuple[Expr, ...], ...]:
        """The kernels in an order in which they can run, and every other node as a step of its own."""
        by_root = {kernel[-1]: kernel for kernel in self.kernels}
        inner = {node for kernel in self.kernels for node in kernel[:-1]}
        return tuple(by_root.get(node, (node,)) for node in self.nodes if node not in inner)

    def rewritten(self, rewrite: Callable[[Expr], Expr]) -> Function:
        """Each node, on its rewritten operands, put through `rewrite`. Any change drops the plan."""
        new: dict[Expr, Expr] = {}
        for node in self.nodes:
            operands = tuple(new[operand] for operand in node.operands)
            same = all(a is b for a, b in zip(operands, node.operands, strict=True))
            new[node] = rewrite(node if same else node.rebuilt(*operands))
        if all(old is node for old, node in new.items()):
            return self
        labels = {new[node]: label for node, label in self.labels.items() if node in new}
        params = tuple(new[param] for param in self.params)
        return replace(self, params=params, result=new[self.result], kernels=(), labels=labels)

    def _structure(self) -> tuple[Any, ...]:
        """Constants count by value, since text repeats a literal where a builder shares one node."""
        unnamed: dict[str, int] = {}

        def renumbered(node: Expr) -> str:
            """A size without a name has a number, which says only in what order it was made."""
            return _UNNAMED.sub(lambda size: f"?{unnamed.setdefault(size[0], len(unnamed))}", str(node.type))

        index: dict[Expr, Any] = {}
        rows: list[tuple[Any, ...]] = []
        for node in self.nodes:
            if node.op.name == "const":
                index[node] = node.attrs
            else:
                index[node] = len(rows)
                attrs = {**node.attrs, "type": renumbered(node)} if "type" in node.attrs else node.attrs
                rows.append((node.op, attrs, [index[operand] for operand in node.operands]))
        # A call of another function runs alone whether or not the plan says so, and text cannot say so.
        planned = [kernel for kernel in self.kernels if kernel[-1].op.name != "call"]
        kernels = sorted(sorted(index[node] for node in kernel) for kernel in planned)
        return self.name, self.attrs, rows, index[self.result], kernels

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self._structure() == other._structure()

    def __hash__(self) -> int:
        return hash((self.name, len(self.params)))


def kernel_inputs(kernel: Iterable[Expr]) -> list[Expr]:
    """What a kernel reads from outside, each once, in the order of first use."""
    body = dict.fromkeys(kernel)
    return list(dict.fromkeys(operand for node in body for operand in node.operands if operand not in body))


@dataclass(frozen=True)
class Program:
    """One or more named functions. `str` gives Relay text."""

    functions: tuple[Function, ...]
    # What the source file holds besides the functions, for its format's writer to put back.
    origin: Any = field(default=None, compare=False)

    def function(self, name: str | None = None) -> Function:
        """A function by name; by default `main`, or the only one."""
        named = {function.name: function for function in self.functions}
        if name is None and len(named) == 1:
            return self.functions[0]
        name = "main" if name is None else name
        if name not in named:
            raise EqsatError(f"the program has no function {name!r}{suggestion(name, named)}")
        return named[name]

    def __str__(self) -> str:
        from lowering.formats.relay import write_relay  # the formats build on this module

        return write_relay(self, fused=False, metadata=False)

    def _repr_html_(self) -> str:
        from lowering.formats.html import program_html  # the formats build on this module

        return program_html(self)

    def __repr__(self) -> str:
        parts = (f"@{f.name}: {len(f.operators)} operators, {len(f.kernels)} kernels" for f in self.functions)
        return f"<Program {'; '.join(parts)}>"


def as_program(value: Any) -> Program:
    """A program from itself, an expression, a sequence of them, or a mapping of function names to those."""
    if isinstance(value, Program):
        return value
    results = value if isinstance(value, Mapping) and value else {"main": value}
    return Program(tuple(function_of(result, name) for name, result in results.items()))


def function_of(result: Any, name: str = "main") -> Function:
    """A function whose parameters are the inputs that the result uses, in the order of first use."""
    from lowering.ops import tuple_  # the records build on this package

    if isinstance(result, list | tuple) and result and all(isinstance(item, Expr) for item in result):
        result = apply(tuple_, result, {})
    if not isinstance(result, Expr):
        hint = "; read a file with load and text with parse" if isinstance(result, str) else ""
        raise EqsatError(f"expected a program or an expression, not {type(result).__name__}{hint}")
    inputs = [node for node in postorder([result]) if node.op is VAR]
    params: dict[str, Expr] = {}
    for node in inputs:
        first = params.setdefault(node.attrs["name"], node)
        if first.type != node.type:
            raise EqsatError(f"two inputs are named {node.attrs['name']!r}: {first.type} and {node.type}")
    function = Function(name, tuple(params.values()), result)
    return function.rewritten(lambda node: params[node.attrs["name"]] if node.op is VAR else node)
