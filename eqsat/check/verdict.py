"""What a comparison found, and what it tried."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from eqsat.check.tolerance import Gap


@dataclass(frozen=True)
class Verdict:
    """It is true if the programs agree, and its text is what `eqsat verify` prints."""

    differences: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    runtimes: tuple[str, ...] = ()
    trials: int = 0  # sets of inputs on which both programs were compared
    sizes: Mapping[str, frozenset[int]] = field(default_factory=dict)  # in those, by dimension
    values: tuple[str, ...] = ()  # their styles
    refused: int = 0  # trials that the original does not run
    undecided: int = 0  # trials on which it overflows, or on which rounding changes the shape of a result
    out_of_time: bool = False  # whether the budget left trials out
    largest: Gap | None = None  # None if every element was the same
    exact: bool = False

    @property
    def agree(self) -> bool:
        return not self.differences

    def __bool__(self) -> bool:
        return self.agree

    def __str__(self) -> str:
        return self.text("the programs agree", "the programs differ")

    def text(self, agreeing: str, differing: str) -> str:
        account = (f"  {line}" for line in self.account())
        return "\n".join([agreeing if self.agree else differing, *self.differences, *account])

    def __add__(self, other: Verdict) -> Verdict:
        gaps = [gap for gap in (self.largest, other.largest) if gap]
        return Verdict(
            self.differences + other.differences,
            self.warnings or other.warnings,
            tuple(dict.fromkeys(self.runtimes + other.runtimes)),
            self.trials + other.trials,
            {
                n: frozenset({*self.sizes.get(n, ()), *other.sizes.get(n, ())})
                for n in {**self.sizes, **other.sizes}
            },
            tuple(dict.fromkeys(self.values + other.values)),
            self.refused + other.refused,
            self.undecided + other.undecided,
            self.out_of_time or other.out_of_time,
            max(gaps, key=lambda gap: gap.difference, default=None),
            self.exact or other.exact,
        )

    def account(self) -> list[str]:
        """What was tried, and how close the results were, for a person to read."""
        if not self.runtimes:
            return []
        lines = [f"{_count(self.trials, 'set')} of inputs, in {' and in '.join(self.runtimes)}"]
        by_sizes: dict[frozenset[int], list[str]] = {}
        for name, sizes in self.sizes.items():
            by_sizes.setdefault(sizes, []).append(name)
        lines += [f"sizes of {_some(names)}: {_runs(sizes)}" for sizes, names in by_sizes.items()]
        lines += [f"values: {', '.join(self.values)}"] if self.values else []
        if gap := self.largest:
            lines.append(
                f"largest difference: {gap.difference:.2g} in output {gap.output}, at a value of "
                f"{gap.value:.4g}, where {gap.allowed:.2g} was allowed"
            )
        elif not self.differences:
            lines.append(f"largest difference: 0, where {'none' if self.exact else 'rounding'} was allowed")
        left_out = [
            f"{_count(self.refused, 'set')} that the original does not run" if self.refused else "",
            f"{_count(self.undecided, 'set')} on which overflow or rounding decides"
            if self.undecided
            else "",
            "those for which the time ran out (--check-time gives more)" if self.out_of_time else "",
        ]
        return lines + [f"left out: {'; '.join(filter(None, left_out))}"] * any(left_out)


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")


def _runs(numbers: Iterable[int]) -> str:
    """Such as 0-3, 7."""
    groups = itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in group] for _, group in groups)
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
