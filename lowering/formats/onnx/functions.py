"""Calls of a model's own functions. One that is not inlined passes through, with the types that its body gives."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypeAlias

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto

from lowering.errors import EqsatError
from lowering.formats.onnx import graphs, opsets
from lowering.formats.onnx.runtime import CONTRIB
from lowering.formats.onnx.scope import Scope
from lowering.formats.onnx.value_types import declared_dtype
from lowering.formats.onnx.view import View
from lowering.ir.expr import Expr
from lowering.ir.types import Type, UnknownType
from lowering.limits import MAX_NESTING, MAX_NODES

if TYPE_CHECKING:
    from lowering.formats.onnx.reader import Reader

Key: TypeAlias = tuple[str, str, str]  # a function's domain, name and overload


def key_of(function: FunctionProto) -> Key:
    return function.domain, function.name, function.overload


class Functions:
    def __init__(self, defined: Iterable[FunctionProto], *, inlines: bool) -> None:
        self._inlines = inlines
        self._inlined: set[Key] = set()
        self.added_nodes = 0  # by inlining
        self._defined = {key_of(function): function for function in defined}
        self._nodes_read = 0
        self.open: list[Key] = []  # those being read, the outermost first
        # For the nodes of each function, by their first output: the dtypes that its calls give their data.
        self.dtypes: dict[Key, defaultdict[str, set[str | None]]] = {}

    def called_by(self, node: NodeProto) -> FunctionProto | None:
        return self._defined.get((node.domain, node.op_type, node.overload)) if self._defined else None

    def result_types(
        self, reader: Reader, function: FunctionProto, node: View, declared: list[TypeProto]
    ) -> list[Type]:
        key, facts = key_of(function), reader.facts
        unknown: list[Type] = [UnknownType(declared_dtype(type)) for type in declared]
        given, outputs = _interface(function, node)
        if len(outputs) < len(declared):
            raise EqsatError(f"{graphs.describe(node.proto)} has more outputs than its function")
        self.dtypes.setdefault(key, defaultdict(set))
        self._nodes_read += len(function.node)
        if key in self.open or len(self.open) >= MAX_NESTING or self._nodes_read > MAX_NODES:
            facts.endless = True
            return unknown
        scope = Scope(facts)
        scope.members.update(given.values())
        self.open.append(key)
        with reader.trial(graphs.opsets_of(function)) as rejected:
            results = reader.graph(_body_for(function, node.proto), scope, ChainMap(given), outputs)
        self.open.pop()
        facts.rejected.update(node.proto.output if rejected else ())
        return [
            other if x.type == UnknownType() else x.type for x, other in zip(results, unknown, strict=True)
        ]

    def inlined(self, reader: Reader, function: FunctionProto, node: View, scope: Scope) -> list[Expr] | None:
        """The call's results from its body, once `result_types` has found nothing wrong with that."""
        facts, key = reader.facts, key_of(function)
        sound = not facts.endless and facts.rejected.isdisjoint(node.proto.output)
        # A runtime prefers a kernel of its own to a function of the same name.
        is_local = function.domain not in (*graphs.STANDARD, CONTRIB)
        if not (
            self._inlines
            and sound
            and is_local
            and not reader.on_trial
            and self._fits(function, reader.imports)
        ):
            return None
        (given, outputs), body = _interface(function, node), _body_for(function, node.proto)
        for inner in body.node:
            inner.name = "/".join(filter(None, (node.proto.name, inner.name))) if inner.name else ""
        self._inlined.add(key)
        self.added_nodes += sum(inner.op_type != "Constant" for inner in graphs.all_nodes(body.node)) - 1
        self.open.append(key)
        results = reader.graph(body, scope, ChainMap(given), outputs)
        self.open.pop()
        return results

    def _fits(self, function: FunctionProto, imports: Mapping[str, int]) -> bool:
        """Whether its nodes mean the same in the model's opsets."""
        own = graphs.opsets_of(function)
        for node in graphs.all_nodes(function.node):
            domain = "" if node.domain in graphs.STANDARD else node.domain
            versions = imports.get(domain), own.get(domain, imports.get(domain))
            if not self.called_by(node) and (None in versions or versions[0] != versions[1]):
                schemas = [version and opsets.schema(node.op_type, version, domain) for version in versions]
                since = {schema.since_version if schema else None for schema in schemas}
                if None in since or len(since) > 1:
                    return False
        return True

    def unused(self, calls: Iterable[NodeProto]) -> set[Key]:
        """The inlined functions that neither these calls need, nor any function that was never inlined."""
        pending = [function for key, function in self._defined.items() if key not in self._inlined]
        pending += filter(None, map(self.called_by, calls))
        unused = set(self._defined)
        for function in pending:
            if key_of(function) in unused:
                unused.remove(key_of(function))
                pending += filter(None, map(self.called_by, graphs.all_nodes(function.node)))
        return unused


def _interface(function: FunctionProto, call: View) -> tuple[dict[str, Expr], list[str]]:
    """The function's inputs that the call gives, and the outputs that it takes."""
    given = {own: x for own, x in zip(function.input, call.inputs, strict=False) if x is not None}
    return given, [own for own, name in zip(function.output, call.proto.output, strict=False) if name]


def _body_for(function: FunctionProto, call: NodeProto) -> GraphProto:
    """The function's nodes with the call's attributes, and without the inputs that the call leaves out."""
    given = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    absent = set(function.input) - {
        own for own, name in zip(function.input, call.input, strict=False) if name
    }
    body = GraphProto(name=function.name, node=function.node, value_info=function.value_info)
    for node in list(graphs.all_nodes(body.node)):
        node.input[:] = ["" if name in absent else name for name in node.input]
        for index, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in given:
                attribute.CopyFrom(_renamed(given[attribute.ref_attr_name], attribute.name))
            elif attribute.ref_attr_name:
                del node.attribute[index]
    return body


def _renamed(attribute: AttributeProto, name: str) -> AttributeProto:
    copy = graphs.without(attribute)
    copy.name = name
    return copy
