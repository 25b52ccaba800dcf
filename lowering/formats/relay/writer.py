"""A Program to Relay text, one call a line, as TVM prints it."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping

from lowering import ops
from lowering.errors import EqsatError
from lowering.formats.relay import portable, syntax
from lowering.formats.relay.calls import RelaySource, grouped
from lowering.formats.relay.metadata import MetadataWriter
from lowering.formats.relay.syntax import spell_tuple
from lowering.ir.attrs import Attrs
from lowering.ir.expr import CONST, Expr, const, postorder
from lowering.ir.operator import Kind
from lowering.ir.program import Function, Program, kernel_inputs


def write_relay(program: Program, *, fused: bool = False, metadata: bool = True) -> str:
    """With `fused`, each kernel is a Primitive function. Without `metadata`, the text is only for reading."""
    module = _Module(program, strict=metadata)
    functions = [_FunctionWriter(function, module).text(fused) for function in program.functions]
    return '#[version = "0.0.5"]\n' + "\n".join(functions) + (module.table.section() if metadata else "")


def _typed(text: str, node: Expr) -> str:
    return f"{text} /* ty={syntax.spell_type(node.type)} */"


class _Module:
    """What the functions share. Strict text keeps to what TVM can parse."""

    def __init__(self, program: Program, *, strict: bool) -> None:
        self.strict, self.table = strict, MetadataWriter()
        self.numbers = itertools.count()  # TVM keeps a number's first binding for the whole module
        self.spell_type = portable.spell_type if strict else syntax.spell_type
        self.spell_scalar = portable.spell_scalar if strict else syntax.spell_scalar
        self.globals = self.spell_names("@", [function.name for function in program.functions])

    def spell_names(self, sigil: str, names: Iterable[str]) -> dict[str, str]:
        if self.strict:
            return portable.spell_names(sigil, names)
        return {name: sigil + syntax.spell_name(name) for name in names}

    def attributes(self, node: Expr) -> Iterator[str]:
        op = node.op
        for name, value in node.attrs.items():
            is_default = Attrs({name: value}) == Attrs({name: op.attributes[name].default})
            if self.strict and (not is_default or name in portable.ALWAYS_WRITTEN.get(op, ())):
                yield f"{name}={portable.spell_attribute(op, name, value)}"
            elif not is_default:
                yield f"{name}={syntax.spell_value(value)}"


class _FunctionWriter:
    def __init__(self, function: Function, module: _Module) -> None:
        self.function, self.module = function, module
        inputs = function.inputs
        spelled = module.spell_names("%", inputs)
        self.names = {param: spelled[name] for name, param in inputs.items()}
        self.dotted = {name.rpartition(".")[2] for name in inputs if "." in name}
        self.fresh = (f"%{i}" for i in module.numbers if str(i) not in inputs)
        self.lines: list[str] = []

    def text(self, fused: bool) -> str:
        function, spell_type = self.function, self.module.spell_type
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
        name, result = self.module.globals[function.name], spell_type(function.result.type)
        signature = f"def {name}({', '.join(header)}) -> {result} {{"
        return "\n".join([signature, *self.lines, f"  {self.names[function.result]}", "}\n"])

    def _bind(self, expression: str, indent: str) -> str:
        name = next(self.fresh)
        self.lines.append(f"{indent}{name} = {expression};")
        return name

    def _constant(self, node: Expr) -> str:
        literal = None if node.rank else self.module.spell_scalar(node.attrs["value"].array())
        return _typed(literal or self.module.table.constant(node.attrs["value"]), node)

    def _kernel(self, kernel: list[Expr]) -> str:
        """Defines a Primitive function and gives its call. Scalar constants stay inside it."""
        inputs, spell_type = kernel_inputs(kernel), self.module.spell_type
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
            index = str(node.attrs["index"])
            # An input of that whole name would be read in the field's place.
            return f"({operands[0]}).{index}" if index in self.dotted else f"{operands[0]}.{index}"
        if node.op is ops.call:
            return f"{self.module.globals[node.attrs['function']]}({', '.join(operands)})"
        if node.op is ops.leaky_relu and math.isnan(node.attrs["alpha"]) and self.module.strict:
            return self._without_nan_slope(node.operands[0], operands[0], indent)
        if "source" in node.attrs:
            name = node.attrs.get("name", node.op.name)
            spelled = name if re.fullmatch(r"[^\W\d][\w.]*", name) else syntax.spell_value(name)
            return f"{spelled}({', '.join([*operands, *self._source_attributes(node)])})"
        arguments = [
            item if isinstance(item, str) else self._bind(spell_tuple(item), indent)
            for item in grouped(node.op, operands)
        ]
        return f"{node.op.name}({', '.join([*arguments, *self.module.attributes(node)])})"

    def _without_nan_slope(self, x: Expr, name: str, indent: str) -> str:
        """TVM reads NaN as a constant, but not as an attribute."""
        zero, nan = const(0, x.dtype), const(math.nan, x.dtype)
        names = {x: name, zero: self._constant(zero), nan: self._constant(nan)}
        return self._body(postorder([ops.where(ops.greater(x, zero), x, nan)], stop=names), names, indent)

    def _source_attributes(self, node: Expr) -> tuple[str, ...]:
        source = node.attrs["source"]
        if isinstance(source, RelaySource):
            for (key, index), excerpt in source.metadata.items():
                self.module.table.keep(key, index, excerpt)
            return source.attributes
        if source is not None and self.module.strict:
            name = node.attrs.get("name", node.op.name)
            raise EqsatError(
                f"{name} has no form in Relay text; save the program in the format that it came from"
            )
        return ()
