"""The rates by which the roofline model prices a kernel."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from eqsat.cost.profile import Profile
from lowering import ops
from lowering.errors import EqsatError, suggestion
from lowering.ops.custom import DEFINED

# Nanoseconds for one step of each unit of work, on 32-bit elements and one AVX2 core.
_STEP_NS = {
    "simple": 0.03,
    "divide": 0.15,
    "exp": 0.65,
    "tanh": 0.8,
    "gather": 1.2,
    "accumulate": 0.14,
    "multiply_add": 0.04,
}
# Nanoseconds an element, for operators that take more than their steps add up to.
_OPERATOR_NS = {
    "log": 1.1,
    "erf": 1.2,
    "nn.gelu": 1.5,
    "nn.softmax": 2.6,
    "nn.layer_norm": 0.7,
    "nn.rms_norm": 0.8,
}
_DIVISORS = ("memory_bytes_per_ns", "cache_bytes_per_ns")


@dataclass(frozen=True)
class Machine:
    """The defaults are fixed, so that results are the same everywhere."""

    launch_ns: float = 500.0
    memory_bytes_per_ns: float = 17.0
    cache_bytes_per_ns: float = 45.0
    cache_bytes: float = 4 << 20  # the largest tensor that stays in the cache
    # The share of the shorter of memory time and compute time that the longer does not hide.
    exposed: float = 0.15
    # What a change of the innermost axis adds, in passes over the tensor; less if that axis is short.
    shuffle_passes: float = 3.5
    short_shuffle_passes: float = 0.5
    step_ns: Mapping[str, float] = field(default_factory=_STEP_NS.copy)
    operator_ns: Mapping[str, float] = field(default_factory=_OPERATOR_NS.copy)

    def ns_per_byte(self, size: float) -> float:
        """For a tensor of this many bytes. A stream soon evicts itself once it is larger than the cache."""
        hits = 1.0 if size <= self.cache_bytes else (self.cache_bytes / size) ** 2
        return hits / self.cache_bytes_per_ns + (1 - hits) / self.memory_bytes_per_ns

    @classmethod
    def of(cls, profile: Profile) -> Machine:
        """What the profile leaves out keeps its default."""
        defaults, place = asdict(cls()), f"{profile.source}: roofline"
        tables: dict[str, Collection[str]] = {"step_ns": _STEP_NS, "operator_ns": [*ops.OPERATORS, *DEFINED]}
        given: dict[str, Any] = {}
        for name, value in _entries(profile.section("roofline") or {}, place, defaults).items():
            if name in tables:
                entries = _entries(value, f"{place}.{name}", tables[name])
                given[name] = defaults[name] | {
                    k: _rate(v, f"{place}.{name}.{k}") for k, v in entries.items()
                }
            else:
                given[name] = _rate(value, f"{place}.{name}", positive=name in _DIVISORS)
        return replace(cls(), **given)


def _entries(value: object, place: str, known: Collection[str]) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise EqsatError(f"{place} must be an object, not {value!r:.60}")
    for name in value:
        if name not in known:
            raise EqsatError(f"{place} has the unknown field {name!r}{suggestion(name, known)}")
    return value


def _rate(value: object, place: str, *, positive: bool = False) -> float:
    least = 1e-100 if positive else 0
    if isinstance(value, int | float) and not isinstance(value, bool) and least <= value < 1e100:
        return float(value)
    raise EqsatError(f"{place} must be a number {'above 0' if positive else 'from 0 up'}, not {value!r:.60}")
