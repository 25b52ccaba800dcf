"""A Program to Relay text, one call a line, as TVM prints it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping

from lowering import ops
from lowering.errors import EqsatError
from lowering.formats.relay.calls import RelaySource, grouped
from lowering.formats.relay.metadata import MetadataWriter
from lowering.formats.relay.syntax import spell_name, spell_scalar, spell_tuple, spell_type, spell_value
from lowering.ir.attrs import Attrs
from lowering.ir.expr import CONST, Expr
from lowering.ir.operator import Kind
from lowering.ir.program import Function, Program, kernel_inputs


def write_relay(program: Program, *, fused: bool = False, metadata: bool = True) -> str:
    """With `fused`, each kernel is a Primitive function. Without `metadata`, the text is only for reading."""
    table = MetadataWriter()
    functions = [_FunctionWriter(function, table, metadata).text(fused) for function in program.functions]
    return '#[version = "0.0.5"]\n' + "\n".join(functions) + (table.section() if metadata else "")


def _typed(text: str, node: Expr) -> str:
    return f"{text} /* ty={spell_type(node.type)} */"


class _FunctionWriter:
    def __init__(self, function: Function, table: MetadataWriter, strict: bool) -> None:
        self.function, self.table, self.strict = function, table, strict
        self.names = {param: f"%{spell_name(name)}" for name, param in function.inputs.items()}
        self.dotted = {f"%{name}" for name in function.inputs if "." in name}
        taken = set(self.names.values())
        self.fresh = (name for i in itertools.count() if (name := f"%{i}") not in taken)
        self.lines: list[str] = []

    def text(self, fused: bool) -> str:
        function = self.function
        header = [f"{self.names[param]}: {spell_type(param.type)}" for param in function.params]
        header += [f"{name}={value}" for name, value in function.attrs]
        for *inner, root in function.steps[len(function.params) :]:
            if root.op is CONST:
                self.names[root] = self._constant(root)
                continue
            if fused and function.kernels and root.op.kind is not Kind.FREE and root.op is not ops.call:
                expression = self._kernel([*inner, root])
            else:
                expression = self._body([*inner, root], self.names, "  ")
            if root is function.result:
                self.names[root] = _typed(expression, root)
            else:
                self.names[root] = self._bind(_typed(expression, root), "  ")
        signature = (
            f"def @{spell_name(function.name)}({', '.join(header)}) -> {spell_type(function.result.type)} {{"
        )
        return "\n".join([signature, *self.lines, f"  {self.names[function.result]}", "}\n"])

    def _bind(self, expression: str, indent: str) -> str:
        name = next(self.fresh)
        self.lines.append(f"{indent}{name} = {expression};")
        return name

    def _constant(self, node: Expr) -> str:
        literal = None if node.rank else spell_scalar(node.attrs["value"].array())
        return _typed(literal or self.table.constant(node.attrs["value"]), node)

    def _kernel(self, kernel: list[Expr]) -> str:
        """Defines a Primitive function and gives its call. Scalar constants stay inside it."""
        inputs = kernel_inputs(kernel)
        passed = list(dict.fromkeys(self.names[x] for x in inputs if x.op is not CONST or x.rank))
        params = {name: f"%p{i}" for i, name in enumerate(passed)}
        names = {x: params.get(self.names[x], self.names[x]) for x in inputs}
        header = dict.fromkeys(f"{names[x]}: {spell_type(x.type)}" for x in inputs if self.names[x] in params)
        name, root = next(self.fresh), kernel[-1]
        self.lines.append(
            f"  {name} = fn ({', '.join([*header, 'Primitive=1'])}) -> {spell_type(root.type)} {{"
        )
        self.lines += [f"    {_typed(self._body(kernel, names, '    '), root)}", "  };"]
        return f"{name}({', '.join(passed)})"

    def _body(self, nodes: list[Expr], names: dict[Expr, str], indent: str) -> str:
        """Binds all but the last node, and gives the last one's expression."""
        for node in nodes[:-1]:
            names[node] = self._bind(_typed(self._expression(node, names, indent), node), indent)
        return self._expression(nodes[-1], names, indent)

    def _expression(self, node: Expr, names: Mapping[Expr, str], indent: str) -> str:
        operands = [names[operand] for operand in node.operands]
        if node.op is ops.tuple_:
            return spell_tuple(operands)
        if node.op is ops.field:
            spelled = f"{operands[0]}.{node.attrs['index']}"
            # An input of that whole name would be read in the field's place.
            return f"({operands[0]}).{node.attrs['index']}" if spelled in self.dotted else spelled
        if node.op is ops.call:
            return f"@{spell_name(node.attrs['function'])}({', '.join(operands)})"
        if "source" in node.attrs:
            name = node.attrs.get("name", node.op.name)
            spelled = name if re.fullmatch(r"[^\W\d][\w.]*", name) else spell_value(name)
            return f"{spelled}({', '.join([*operands, *self._source_attributes(node)])})"
        arguments = [
            item if isinstance(item, str) else self._bind(spell_tuple(item), indent)
            for item in grouped(node.op, operands)
        ]
        attributes = [
            f"{name}={spell_value(value)}"
            for name, value in node.attrs.items()
            if Attrs({name: value}) != Attrs({name: node.op.attributes[name].default})
        ]
        return f"{node.op.name}({', '.join(arguments + attributes)})"

    def _source_attributes(self, node: Expr) -> tuple[str, ...]:
        source = node.attrs["source"]
        if isinstance(source, RelaySource):
            for (key, index), excerpt in source.metadata.items():
                self.table.keep(key, index, excerpt)
            return source.attributes
        if source is not None and self.strict:
            name = node.attrs.get("name", node.op.name)
            raise EqsatError(
                f"{name} has no form in Relay text; save the program in the format that it came from"
            )
        return ()
