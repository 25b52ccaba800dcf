"""Relay text to a Program. Local functions are inlined, and Primitive ones become kernels."""

from __future__ import annotations

import json
from collections import ChainMap
from dataclasses import dataclass
from typing import Any, TypeAlias

from lowering import ops
from lowering.errors import EqsatError, suggestion
from lowering.formats.relay import inlining, syntax
from lowering.formats.relay.calls import CALLABLE, RelaySource, argument_count, ungrouped
from lowering.formats.relay.metadata import CONSTANTS, Metadata
from lowering.formats.relay.tokens import Cursor, Token
from lowering.ir.expr import CONST, VAR, Expr, apply, const, field, postorder
from lowering.ir.operator import Kind
from lowering.ir.program import Function, Program
from lowering.ir.types import Type, compatible
from lowering.limits import MAX_NESTING, MAX_NODES
from lowering.ops.custom import DEFINED

_UNSUPPORTED = {
    "if": "control flow (if)",
    "match": "control flow (match)",
    "match?": "control flow (match)",
    "type": "a type definition",
    "extern": "an external type",
    "ref": "a reference",
    "ref_read": "a reference",
    "ref_write": "a reference",
}
_INFIX = {
    "==": (1, ops.equal), "!=": (1, ops.not_equal), "<": (1, ops.less), "<=": (1, ops.less_equal),
    ">": (1, ops.greater), ">=": (1, ops.greater_equal),
    "+": (2, ops.add), "-": (2, ops.subtract), "*": (3, ops.multiply), "/": (3, ops.divide),
}  # fmt: skip


@dataclass(frozen=True)
class _Signature:
    params: list[tuple[Token, Type | None]]
    attrs: dict[str, str]
    result: Type | None
    body: int  # the index of its first token


@dataclass(frozen=True)
class _Closure:
    signature: _Signature
    scope: Scope
    tokens: int  # in its body


Scope: TypeAlias = ChainMap[str, Expr | _Closure]


def read_relay(text: str, source: str = "<text>") -> Program:
    return _Reader(
        Cursor(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), source)
    ).module()


class _Reader:
    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self.types = syntax.TypeReader()
        self.metadata = self._metadata()
        self.signatures: dict[str, _Signature] = {}
        self.functions: dict[str, Function | None] = {}  # None while it is being read
        self.kernels: list[tuple[Expr, ...]] = []
        self.call_depths: dict[str, int] = {}
        self.tokens_read = len(cursor.tokens)

    def _metadata(self) -> Metadata:
        last = self.cursor.tokens[-1]
        start = last.offset + len(last.text)
        try:
            return Metadata(json.loads(self.cursor.text[start:]) if last.text else None)
        except json.JSONDecodeError as error:
            place = last._replace(offset=start + error.pos)
            raise self.cursor.error(f"the metadata is not valid JSON: {error.msg}", place) from None
        except (RecursionError, ValueError):
            raise self.cursor.error("the metadata is not valid JSON", last) from None

    def module(self) -> Program:
        cursor = self.cursor
        inlining.refuse_exponential_calls(cursor)
        while cursor.peek().kind != "end" or not self.signatures:
            self._refuse_unsupported()
            token = cursor.peek()
            if cursor.accept("fn"):
                name = "main"
            elif cursor.accept("def"):
                name = cursor.unquoted(token := cursor.take("global", "a function's name, such as @main"))
            else:
                raise cursor.unexpected("a function, such as 'def @main(...) { ... }'")
            if name in self.signatures:
                raise cursor.error(f"@{name} is defined twice", token)
            self.signatures[name] = self._signature()
        return Program(tuple(self._function(name, cursor.peek()) for name in self.signatures))

    def _refuse_unsupported(self) -> None:
        if what := _UNSUPPORTED.get(self.cursor.peek().text):
            raise self.cursor.error(f"{what} is not supported: eqsat takes dataflow programs")

    def _signature(self) -> _Signature:
        """Reads up to a function's body and steps over it."""
        cursor = self.cursor
        params: list[tuple[Token, Type | None]] = []
        attrs: dict[str, str] = {}

        def item() -> None:
            if cursor.peek().kind == "name" and cursor.peek(1).text == "=":
                name, _, value = self._raw_attribute().partition("=")
                if not value.lstrip().startswith("meta["):  # its entry would not be written with it
                    attrs[name.strip()] = value.strip()
                return
            token = cursor.take("local", "a parameter, such as %x")
            if cursor.accept("{"):  # a virtual device
                cursor.skip_until("}")
                cursor.next()
            params.append((token, self.types.read(cursor) if cursor.accept(":") else None))

        cursor.expect("(")
        cursor.items(")", item)
        result = self.types.read(cursor) if cursor.accept("->") else None
        cursor.expect("{")
        signature = _Signature(params, attrs, result, cursor.index)
        depth = 1
        while depth:
            if cursor.peek().kind == "end":
                raise cursor.error("this '{' is never closed", cursor.tokens[signature.body - 1])
            text = cursor.next().text
            depth += (text == "{") - (text == "}")
        return signature

    def _raw_attribute(self) -> str:
        start = self.cursor.peek()
        self.cursor.skip_until(",", ")")
        last = self.cursor.tokens[self.cursor.index - 1]
        return self.cursor.text[start.offset : last.offset + len(last.text)]

    def _function(self, name: str, used_at: Token) -> Function:
        if name not in self.signatures:
            raise self.cursor.error(
                f"there is no function @{name}{suggestion(name, self.signatures)}", used_at
            )
        if name in self.functions:
            if (done := self.functions[name]) is None:
                raise self.cursor.error(f"@{name} calls itself; recursion is not supported", used_at)
            return done
        self.functions[name] = None
        signature, params = self.signatures[name], {}
        for token, type in signature.params:
            param = self.cursor.unquoted(token)
            if type is None:
                raise self.cursor.error(f"{token.text} needs a type, such as Tensor[(1, 8), float32]", token)
            if param in params:
                raise self.cursor.error(f"there are two parameters named {token.text}", token)
            with self.cursor.blaming(token):
                params[param] = VAR(param, type)
        result = self._body(signature, ChainMap(dict(params)))
        live = set(postorder([result]))
        start = self.cursor.tokens[signature.body - 1]
        if len(live) > MAX_NODES:
            raise self.cursor.error(f"@{name} has more than the limit of {MAX_NODES:,} nodes", start)
        callees = {node.attrs["function"] for node in live if node.op is ops.call}
        self.call_depths[name] = 1 + max((self.call_depths[callee] for callee in callees), default=0)
        if self.call_depths[name] > MAX_NESTING:
            raise self.cursor.error(f"calls are nested more than the limit of {MAX_NESTING} deep", start)
        kernels = tuple(kernel for kernel in self.kernels if kernel[-1] in live)
        function = Function(name, tuple(params.values()), result, kernels, tuple(signature.attrs.items()))
        self.functions[name] = function
        return function

    def _body(self, signature: _Signature, scope: Scope) -> Expr:
        with self.cursor.at(signature.body):
            result = self._bindings(scope)
            self._expect_type(result, signature.result, self.cursor.peek(), "the result")
            self.cursor.expect("}")
        return result

    def _bindings(self, scope: Scope) -> Expr:
        cursor = self.cursor
        while cursor.accept("let") or (cursor.peek().kind == "local" and cursor.peek(1).text in ("=", ":")):
            token = cursor.take("local", "a name, such as %x")
            declared = None
            if cursor.accept(":"):
                if cursor.peek().text == "fn":
                    cursor.skip_until("=")
                else:
                    declared = self.types.read(cursor)
            cursor.expect("=")
            value = self._infix(scope)
            if isinstance(value, Expr):
                self._expect_type(value, declared, token, token.text)
            cursor.expect(";")
            scope[cursor.unquoted(token)] = value
        result = self._value(scope)
        cursor.accept(";")
        return result

    def _expect_type(self, value: Expr, declared: Type | None, token: Token, what: str) -> None:
        if declared is not None and not compatible(value.type, declared):
            raise self.cursor.error(f"{what} is declared as {declared}, but is {value.type}", token)

    def _value(self, scope: Scope) -> Expr:
        token = self.cursor.peek()
        return self._as_value(self._infix(scope), token)

    def _as_value(self, value: Expr | _Closure, token: Token) -> Expr:
        if isinstance(value, _Closure):
            raise self.cursor.error("a function can only be called; it cannot be passed or returned", token)
        return value

    def _infix(self, scope: Scope, level: int = 1) -> Expr | _Closure:
        left = self._postfix(scope)
        while (token := self.cursor.peek()).text in _INFIX and _INFIX[token.text][0] >= level:
            strength, op = _INFIX[self.cursor.next().text]
            operands = [self._as_value(side, token) for side in (left, self._infix(scope, strength + 1))]
            with self.cursor.blaming(token):
                left = apply(op, operands, {})
        return left

    def _postfix(self, scope: Scope) -> Expr | _Closure:
        cursor = self.cursor
        start = cursor.peek()
        with cursor.blaming(start):
            value = self._primary(scope)
            while True:
                token = cursor.peek()
                if isinstance(value, _Closure) and cursor.accept("("):
                    value = self._inline(value, cursor.items(")", lambda: self._value(scope)), start)
                elif token.kind == "field" or (token.kind == "number" and token.text.startswith(".")):
                    value = self._fields(self._as_value(value, token), cursor.next().text.split(".")[1:])
                else:
                    return value

    @staticmethod
    def _fields(value: Expr, indices: list[str]) -> Expr:
        for index in indices:
            if not index.isdecimal() or len(index) > 9:
                raise EqsatError(f"{index[:20]!r} is not the number of a field")
            value = field(value, int(index))
        return value

    def _primary(self, scope: Scope) -> Expr | _Closure:
        cursor = self.cursor
        self._refuse_unsupported()
        token = cursor.peek()
        if token.kind == "number" or (token.text == "-" and cursor.peek(1).kind == "number"):
            return const(*syntax.read_number(cursor))
        if token.kind not in ("local", "global", "name") and token.text not in ("(", "{", "-"):
            raise cursor.unexpected("an expression")
        cursor.next()
        if token.kind == "local":
            return self._lookup(token, scope)
        if token.kind == "global":
            return self._call_global(token, scope)
        if token.text == "(":
            items = cursor.items(")", lambda: self._bindings(scope.new_child()))
            single = len(items) == 1 and cursor.tokens[cursor.index - 2].text != ","
            return items[0] if single else apply(ops.tuple_, items, {})
        if token.text in ("{", "-"):
            with cursor.nested():
                if token.text == "-":
                    return ops.negative(self._as_value(self._postfix(scope), token))
                value = self._bindings(scope.new_child())
            cursor.expect("}")
            return value
        if token.text in ("True", "False"):
            return const(token.text == "True")
        if token.text == "fn":
            return self._closure(token, scope)
        if token.text == "meta":
            key, index = self._meta_reference()
            if key != CONSTANTS:
                raise EqsatError(f"meta[{key}] is not a constant")
            return CONST(self.metadata.constant(index))
        return self._call_operator(token, scope)

    def _closure(self, token: Token, scope: Scope) -> _Closure:
        signature = self._signature()
        if external := {"Compiler", "Composite"} & signature.attrs.keys():
            raise EqsatError(
                f"a local function with {min(external)}= is not supported; optimize before partitioning"
            )
        # A later binding of the same name must not change what the body means.
        used = self.cursor.tokens[signature.body : self.cursor.index]
        names = [self.cursor.unquoted(token) for token in used if token.kind == "local"]
        captured = {stem: scope[stem] for name in names for stem in _stems(name) if stem in scope}
        return _Closure(signature, ChainMap(captured), len(used))

    def _lookup(self, token: Token, scope: Scope) -> Expr | _Closure:
        """A name may hold dots, so `%a.0` is a field only if nothing has that whole name."""
        whole = self.cursor.unquoted(token)
        if (name := next((stem for stem in _stems(whole) if stem in scope), None)) is None:
            hint = suggestion(token.text, [f"%{known}" for known in list(scope)[-2000:]])
            raise EqsatError(f"{token.text} is not defined{hint}")
        if name == whole:
            return scope[name]
        return self._fields(self._as_value(scope[name], token), whole[len(name) + 1 :].split("."))

    def _meta_reference(self) -> tuple[str, int]:
        cursor = self.cursor
        cursor.expect("[")
        key = cursor.take("name", "a kind of metadata, such as relay.Constant").text
        cursor.expect("]")
        cursor.expect("[")
        index = syntax.read_number(cursor)[0]
        if not isinstance(index, int) or index < 0:
            raise EqsatError(f"{index} is not an index")
        cursor.expect("]")
        return key, index

    def _check_arguments(self, signature: _Signature, arguments: list[Expr], token: Token) -> None:
        if len(arguments) != len(signature.params):
            raise EqsatError(f"{token.text} takes {len(signature.params)} arguments, not {len(arguments)}")
        for (param, type), argument in zip(signature.params, arguments, strict=True):
            self._expect_type(argument, type, token, param.text)

    def _inline(self, closure: _Closure, arguments: list[Expr], token: Token) -> Expr:
        signature = closure.signature
        self._check_arguments(signature, arguments, token)
        self.tokens_read += closure.tokens
        inlining.expect_length(self.cursor, self.tokens_read, token)
        names = [self.cursor.unquoted(param) for param, _ in signature.params]
        before = len(self.kernels)
        result = self._body(signature, closure.scope.new_child(dict(zip(names, arguments, strict=True))))
        if signature.attrs.get("Primitive", "0") != "0":
            captured = [value for value in closure.scope.values() if isinstance(value, Expr)]
            given = {*arguments, *captured}
            given.update(item for value in list(given) if value.op is ops.tuple_ for item in value.operands)
            self.kernels[before:] = _kernels(postorder([result], stop=given))
        return result

    def _call_global(self, token: Token, scope: Scope) -> Expr:
        name = self.cursor.unquoted(token)
        self.cursor.expect("(")
        arguments = self.cursor.items(")", lambda: self._value(scope))
        callee = self._function(name, token)
        self._check_arguments(self.signatures[name], arguments, token)
        # The callee's symbols are its own, so the caller knows only the fixed sizes of its result.
        type = self.types.read(
            Cursor(syntax.spell_type(callee.result.type, syntax.spell_nameless), self.cursor.source)
        )
        return apply(ops.call, arguments, {"function": name, "type": type})

    def _at_literal(self) -> bool:
        """Whether an attribute's value starts here, and not an expression."""
        ahead = 0
        while self.cursor.peek(ahead).text in ("(", "-"):
            ahead += 1
        token, following = self.cursor.peek(ahead), self.cursor.peek(ahead + 1)
        is_word = token.kind == "name" and following.text not in ("(", "[")
        return is_word or token.kind in ("number", "string") or token.text in ("[", ")")

    def _call_operator(self, token: Token, scope: Scope) -> Expr:
        cursor, op = self.cursor, CALLABLE.get(token.text) or DEFINED.get(token.text)
        arguments: list[Expr] = []
        attrs: dict[str, Any] = {}
        by_position: set[str] = set()
        raw: list[str] = []
        kept: dict[tuple[str, int], Any] = {}

        def item() -> None:
            named = cursor.peek().kind == "name" and cursor.peek(1).text == "="
            is_meta = cursor.peek().text == "meta" and cursor.peek(2).text != CONSTANTS
            if op and not (named or is_meta) and len(arguments) == argument_count(op) and self._at_literal():
                unfilled = list(op.attributes)[len(by_position) :]
                if not unfilled or attrs.keys() - by_position:
                    why = "follows a named one" if unfilled else f"is more than {op.name} has"
                    raise cursor.error(f"this attribute {why}")
                by_position.add(unfilled[0])
                attrs[unfilled[0]] = syntax.read_value(cursor)
            elif not (named or is_meta):
                arguments.append(self._value(scope))
            elif op is None:
                start = cursor.index
                raw.append(self._raw_attribute())
                for index in [i for i in range(start, cursor.index) if cursor.tokens[i].text == "meta"]:
                    with cursor.at(index + 1):
                        reference = self._meta_reference()
                    kept[reference] = self.metadata.excerpt(*reference)
            elif named:
                if (name := cursor.next()).text in attrs:
                    raise cursor.error(f"{name.text} is given twice", name)
                cursor.next()
                attrs[name.text] = syntax.read_value(cursor)
            else:
                cursor.next()
                attrs.update(self.metadata.attributes(*self._meta_reference(), op.attributes))

        if not cursor.accept("("):
            raise EqsatError(f"expected '(' after the operator {token.text}; a value's name starts with %")
        cursor.items(")", item)
        if op is not None:
            return apply(op, ungrouped(op, arguments), attrs)
        if (comment := cursor.type_comments.get(cursor.index)) is None:
            hint = (
                suggestion(token.text, {**CALLABLE, **DEFINED})
                or "; to pass it through, put /* ty=TYPE */ after the call"
            )
            raise EqsatError(f"unknown operator {token.text!r}{hint}")
        type = self.types.read_comment(cursor, comment)
        return apply(
            ops.opaque, arguments, {"name": token.text, "type": type, "source": RelaySource(tuple(raw), kept)}
        )


def _stems(name: str) -> list[str]:
    """The name, and each shorter one that it could be a field of."""
    return [name.rsplit(".", parts)[0] for parts in range(min(name.count("."), MAX_NESTING) + 1)]


def _kernels(nodes: list[Expr]) -> list[tuple[Expr, ...]]:
    """A Primitive function's nodes as one kernel; or, if it has several results, as one for each operator."""
    body = [node for node in nodes if node.op.kind is not Kind.FREE]
    escaping = {operand for node in nodes if node.op.kind is Kind.FREE for operand in node.operands}
    return [(node,) for node in body] if escaping.intersection(body[:-1]) or not body else [tuple(body)]
