"""What the targets of ONNX models share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from eqsat.cost.protocol import CostModel, Kernel
from eqsat.targets.inputs import bind_inputs
from eqsat.targets.target import Compiled, Target
from lowering.errors import EqsatError
from lowering.formats.onnx import is_onnx
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.program import Function, Program
from lowering.scratch import scratch_folder

if TYPE_CHECKING:
    from lowering.formats.onnx.files import Written
    from lowering.formats.onnx.optimized import Optimized

_LARGEST_INLINE = 1 << 26  # bytes of weights; runtimes map external data where they would copy inline data


class Loaded(Protocol):
    """A model in a runtime."""

    def run(self, inputs: Mapping[str, Any], outputs: Sequence[str] | None = None) -> list[Any]: ...


class Loader(Protocol):
    def __call__(
        self,
        model: Path | bytes,
        *,
        threads: int | None = None,
        library: str | Path | None = None,
        folder: Path | None = None,
    ) -> Loaded:
        """`folder` holds the external data of a model that is given as bytes."""


class NodeTime(NamedTuple):
    """A kernel that a runtime ran, by its own names."""

    operator: str
    name: str
    ns: float


def load_written(
    load: Loader, written: Written, threads: int | None, library: str | Path | None = None
) -> Loaded:
    from lowering.formats.onnx.files import save_model

    with scratch_folder() as folder:
        path = folder / "model.onnx"
        save_model(written, path, external=sum(s.size for s in written.initializers) > _LARGEST_INLINE)
        return load(path, threads=threads, library=library)


class ModelTarget(Target):
    """A target that is given an ONNX model, and makes its own kernels of it."""

    runtime: str  # that runs its models, as people call it
    takes_contrib_ops = False
    slow_fusions: Collection[str] = ()  # the runtime's kernels that are no faster than their parts

    def expect_suited(self, program: Program) -> None:
        if not is_onnx(program):
            raise EqsatError(f"the target {self.name} applies only to ONNX models")
        if program.origin.options.contrib_ops and not self.takes_contrib_ops:
            raise EqsatError(
                f"contrib_ops does not apply to the target {self.name}, which takes standard ONNX"
            )

    def admission(
        self, program: Program, function: Function, kept: Collection[str]
    ) -> Callable[[Expr], bool]:
        admits: Callable[[Expr], bool] = program.origin.target.admits
        return admits

    def prices(self, program: Program) -> bool:
        return is_onnx(program)

    def loader(self) -> Loader:
        """It has all of the runtime's optimizations on."""
        raise NotImplementedError

    def optimized(self, program: Program) -> Optimized | None:
        """What the runtime makes of the program, if it tells."""
        return None

    def reporting_model(self, model: CostModel, source: Program, kernels: Iterable[Kernel]) -> CostModel:
        """The model, corrected by what the runtime tells of the source. `kernels` are those that it predicts there."""
        return model

    def node_times(
        self, load_with: Callable[[Loader], Loaded], feed: Mapping[str, Any], runs: int
    ) -> list[list[NodeTime]]:
        """What the runtime's profiler says of each of some runs. `load_with` loads the model with a loader."""
        raise NotImplementedError

    def version(self) -> str:
        """Of the runtime."""
        return metadata.version(str(self.backend))

    def compile(self, program: Program, function: str | None = None, threads: int | None = None) -> Compiled:
        """An input that has an initializer may be left out."""
        from lowering.formats.onnx.writer import write_model

        if threads is not None and threads < 1:
            raise EqsatError(f"threads must be at least 1, not {threads}")
        entry = program.function(function)
        library = program.origin.options.custom_op_library if is_onnx(program) else None
        optional = set(program.origin.defaults) if is_onnx(program) else set()
        loaded = load_written(self.loader(), write_model(program, function), threads, library)

        def run(inputs: Mapping[str, Any]) -> list[Array]:
            omitted = optional.difference(inputs) if isinstance(inputs, Mapping) else optional
            params = tuple(param for name, param in entry.inputs.items() if name not in omitted)
            values, _ = bind_inputs(replace(entry, params=params), inputs)
            return loaded.run({param.attrs["name"]: value for param, value in values.items()})

        return run
