"""Loop nests to machine code, through TVM's low-level IR and LLVM.

None of TVM's simplifying passes run: they treat floats as real numbers, and so lose NaN and rounding.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from eqsat.targets.native.numerics import memory_dtype
from eqsat.targets.native.schedule import Nest
from eqsat.targets.native.values import Buffer, Value, reachable, spread
from lowering.formats.relax.library import import_tvm
from lowering.ir import dtypes

_WORTH_THREADS = 50_000  # instructions; below this, waking a thread costs more than it saves
_NODES = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "remainder": "Mod",
    "left_shift": "LShift", "right_shift": "RShift", "and": "BitwiseAnd", "or": "BitwiseOr",
    "xor": "BitwiseXor", "less": "LT", "less_equal": "LE", "greater": "GT", "greater_equal": "GE",
    "equal": "EQ", "select": "Select",
}  # fmt: skip


@cache
def _host() -> Any:
    tvm = import_tvm()
    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
    return target.with_host(target)


def build(
    functions: Mapping[str, Sequence[Nest]], buffers: Sequence[Buffer], threads: int
) -> dict[str, Callable[..., None]]:
    """Native functions, each of which takes the address of every buffer."""
    tvm, tirx = import_tvm(), import_tvm("tirx")
    module = tvm.IRModule(
        {
            name: _Writer(buffers)
            .function(nests, threads)
            .with_attr({"global_symbol": name, "target": _host()})
            for name, nests in functions.items()
        }
    )
    with tvm.transform.PassContext():
        module = tirx.transform.LowerTVMBuiltin()(tirx.transform.MakePackedAPI()(module))
        library = tvm.get_global_func("target.build.llvm")(module, _host())
    return {name: library[name] for name in functions}


def _shared_loop(nest: Nest, threads: int) -> Value | None:
    """The loop whose turns the threads divide: the outermost that divides about evenly."""
    if threads == 1 or nest.cost < _WORTH_THREADS:
        return None
    # Turns of a loop that the address does not depend on would race for the same elements.
    apart = [loop for loop in nest.loops if all(loop in store.place.base.loops for store in nest.stores)]
    even = [loop for loop in apart if -loop.detail % threads * 8 <= loop.detail]
    return even[0] if even else max(apart, key=lambda loop: loop.detail, default=None)


@dataclass
class _Scope:
    """The body of one loop, or of the nest itself."""

    loop: Value | None
    statements: list[Any] = field(default_factory=list)
    names: dict[Value, Any] = field(default_factory=dict)


class _Writer:
    def __init__(self, buffers: Sequence[Buffer]) -> None:
        self.tirx, ir = import_tvm("tirx"), import_tvm("ir")
        self.pointers, self.buffers = [], {}
        for buffer in buffers:
            dtype = memory_dtype(buffer.dtype)
            pointer = self.tirx.Var("pointer", ir.PointerType(ir.PrimType(dtype), "global"))
            self.pointers.append(pointer)
            self.buffers[buffer] = self.tirx.decl_buffer(
                (self.integer(buffer.size),),
                dtype,
                data=pointer,
                data_alignment=dtypes.width(dtype),
                layout=None,
            )
        self.scopes: list[_Scope] = []

    def function(self, nests: Sequence[Nest], threads: int) -> Any:
        pairs = zip(self.buffers.values(), self.pointers, strict=True)
        declarations = [self.tirx.DeclBuffer(buffer, data=pointer) for buffer, pointer in pairs]
        body = self.block(declarations + [self.nest(nest, threads) for nest in nests])
        return self.tirx.PrimFunc(self.pointers, body).with_attr("tirx.noalias", True)

    def integer(self, number: int) -> Any:
        return self.tirx.IntImm("int64", number)

    def block(self, statements: list[Any]) -> Any:
        return statements[0] if len(statements) == 1 else self.tirx.SeqStmt(statements)

    def nest(self, nest: Nest, threads: int) -> Any:
        tirx = self.tirx
        self.scopes = [_Scope(None)]
        self.open(nest.loops)
        stored = [spread(store.value, store.place.lanes) for store in nest.stores]
        addresses = [
            store.place.base + store.place.offsets[0] if store.is_contiguous else store.place.value
            for store in nest.stores
        ]
        self.compute(stored + addresses)
        for store, address, value in zip(nest.stores, addresses, stored, strict=True):
            where = self.address(address, value.lanes)
            self.scopes[-1].statements.append(
                tirx.BufferStore(self.buffers[store.buffer], self.name(value), where)
            )
        shared, thread = _shared_loop(nest, threads), tirx.Var("thread", "int64")
        for loop in reversed(nest.loops):
            if loop is shared:
                start, stop = (tirx.Div((thread + i) * loop.detail, self.integer(threads)) for i in (0, 1))
                self.close((start, tirx.Sub(stop, start)))
            else:
                self.close()
        body = self.block(self.scopes.pop().statements)
        if shared is None:
            return body
        return tirx.For(thread, self.integer(0), self.integer(threads), tirx.ForKind.PARALLEL, body)

    def open(self, loops: Sequence[Value]) -> None:
        self.scopes += [_Scope(loop, names={loop: self.tirx.Var("i", "int64")}) for loop in loops]

    def close(self, span: tuple[Any, Any] | None = None) -> None:
        scope = self.scopes.pop()
        assert scope.loop is not None
        start, extent = span or (self.integer(0), self.integer(scope.loop.detail))
        body = self.block(scope.statements)
        loop = self.tirx.For(scope.names[scope.loop], start, extent, self.tirx.ForKind.SERIAL, body)
        self.scopes[-1].statements.append(loop)

    def depth(self, value: Value) -> int:
        """Which scope a value belongs in."""
        return next((i for i in range(len(self.scopes) - 1, 0, -1) if self.scopes[i].loop in value.loops), 0)

    def name(self, value: Value) -> Any:
        return self.scopes[self.depth(value)].names.get(value)

    def compute(self, roots: Sequence[Value]) -> None:
        needed = reachable(roots, lambda value: value.op != "fold" and self.name(value) is None)
        for value in needed:
            if self.name(value) is not None:
                continue
            if value.op == "fold":
                self.folds(
                    [
                        other
                        for other in needed
                        if other.op == "fold"
                        and (other.detail[0], other.loops) == (value.detail[0], value.loops)
                        and self.name(other) is None
                    ]
                )
            else:
                self.define(value, self.expression(value))

    def define(self, value: Value, expression: Any) -> None:
        scope = self.scopes[self.depth(value)]
        is_free = value.op in ("literal", "note")
        scope.names[value] = expression if is_free else self.register(scope, value, expression)[1]

    def register(self, scope: _Scope, value: Value, start: Any) -> tuple[Any, Any]:
        """A local variable, and the expression that reads it.

        LLVM keeps it in a register. TVM would analyse an immutable binding by expanding all those before it.
        """
        tirx = self.tirx
        # TVM makes room for a bit a lane in a variable of bools, and then stores a byte a lane.
        held = _spelled(value, memory_dtype(value.dtype))
        cell = tirx.decl_buffer((1,), held, scope="local", layout=None)
        on_stack = {"disable_lower_builtin": tirx.IntImm("bool", 1)}
        scope.statements.append(tirx.AllocBuffer(cell, annotations=on_stack))
        scope.statements.append(tirx.BufferStore(cell, tirx.Cast(held, start), [0]))
        return cell, tirx.Cast(_spelled(value), tirx.BufferLoad(cell, [0]))

    def folds(self, group: Sequence[Value]) -> None:
        depth, loops = self.depth(group[0]), group[0].detail[0]
        self.scopes, inner = self.scopes[: depth + 1], self.scopes[depth + 1 :]
        self.compute([member.args[0] for member in group])
        cells = [self.register(self.scopes[-1], member, self.name(member.args[0])) for member in group]
        self.open(loops)
        for member, (_, read) in zip(group, cells, strict=True):
            self.scopes[-1].names[member.detail[1]] = read
        self.compute([member.args[1] for member in group])
        for member, (cell, _) in zip(group, cells, strict=True):
            self.scopes[-1].statements.append(self.tirx.BufferStore(cell, self.name(member.args[1]), [0]))
        for _ in loops:
            self.close()
        self.scopes[-1].names.update((member, read) for member, (_, read) in zip(group, cells, strict=True))
        self.scopes += inner

    def address(self, first: Value, lanes: int) -> list[Any]:
        name = self.name(first)
        return [name if first.lanes == lanes else self.tirx.Ramp(name, self.integer(1), lanes)]

    def literal(self, value: Value) -> Any:
        if value.is_float:
            return self.tirx.FloatImm(value.dtype, value.detail)
        if value.detail >= 2**63:
            return self.tirx.Cast(value.dtype, self.integer(value.detail - 2**64))
        return self.tirx.IntImm(value.dtype, value.detail)

    def expression(self, value: Value) -> Any:
        tirx, dtype, args = self.tirx, _spelled(value), [self.name(arg) for arg in value.args]
        match value.op:
            case "literal":
                return self.literal(value)
            case "note":
                return args[0]
            case "load":
                return tirx.BufferLoad(self.buffers[value.detail], self.address(value.args[0], value.lanes))
            case "cast":
                return tirx.Cast(dtype, *args)
            case "reinterpret":
                return tirx.reinterpret(dtype, *args)
            case "broadcast":
                return tirx.Broadcast(*args, value.lanes)
            case "shuffle":
                # TVM refuses a shuffle that gives more lanes than it takes.
                copies = -(-value.lanes // sum(arg.lanes for arg in value.args))
                return tirx.Shuffle(args * copies, list(value.detail))
            case "intrinsic":
                return tirx.call_llvm_pure_intrin(dtype, f"llvm.{value.detail}", *args)
            case "library":
                return tirx.call_pure_extern(dtype, value.detail, *args)
            case "multiply" if value.is_float:
                # TVM lets LLVM merge a product into a following sum, which would skip the product's rounding.
                return tirx.call_llvm_pure_intrin(dtype, "llvm.arithmetic.fence", tirx.Mul(*args))
            case "add" | "subtract" | "multiply" if not value.is_float and dtypes.width(value.dtype) >= 4:
                # TVM tells LLVM that wide integers never overflow. At twice the width that is true, and LLVM
                # narrows the result back to one instruction that wraps.
                double = _spelled(value, f"int{16 * dtypes.width(value.dtype)}")
                signed = _spelled(value, value.dtype.removeprefix("u"))
                wide = (tirx.Cast(double, tirx.Cast(signed, arg)) for arg in args)
                return tirx.Cast(dtype, getattr(tirx, _NODES[value.op])(*wide))
        return getattr(tirx, _NODES[value.op])(*args)


def _spelled(value: Value, dtype: str | None = None) -> str:
    """TVM's name for the value's type, or for as many lanes of another dtype."""
    return (dtype or value.dtype) + (f"x{value.lanes}" if value.lanes > 1 else "")
