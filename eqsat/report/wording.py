"""A report's answer in a user's words, as the terminal and the page both give it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from eqsat.report.record import ORIGINAL, Answer, Box, Change, Latency, Report
from lowering.errors import printable
from lowering.units import in_bytes, in_time

WORTH_HAVING = 1.02  # a smaller speedup is within the error of a prediction
_LEAST_SHARE = 0.02  # of the gain, or of the time, that is worth a line
_MOST_NAMED = 6


def headline(report: Report) -> str:
    answer, measured = report.answer, report.measured
    assert answer is not None
    runtime = (
        f"in {answer.runtime}" if answer.runtime else f"in a typical runtime ({printable(report.target)})"
    )
    if measured is None:
        setting = f"{runtime} {setting_of(answer.threads or 1, answer.shapes)}"
        if gains(answer):
            return f"Predicted to run {answer.speedup:.2f}x as fast {setting}."
        return f"No speedup worth having is predicted {setting}: {_obstacle(answer)}."
    setting = f"{runtime} {setting_of(measured.threads, measured.shapes or answer.shapes)}"
    latencies: Mapping[str, Latency] = {each.name: each for each in measured.candidates}
    old, new = latencies[ORIGINAL], latencies[measured.chosen]
    if measured.faster:
        times = f"{in_time(old.median_ns)} before, {in_time(new.median_ns)} after"
        return f"Measured {new.speedup:.2f}x as fast {setting}: {times}."
    cause = "the clock does not confirm the changes" if gains(answer) else _obstacle(answer)
    return f"No speedup beyond noise was measured {setting}: {cause}."


def gains(answer: Answer) -> bool:
    return answer.speedup >= WORTH_HAVING


def setting_of(threads: int, shapes: Mapping[str, Sequence[int]]) -> str:
    """Shapes are spelled as `--typical-shape` takes them."""
    spelled = [f"{printable(name)}={','.join(map(str, shape))}" for name, shape in shapes.items() if shape]
    on = "on one thread" if threads == 1 else f"on {threads} threads"
    return f"{on} at {_some(spelled, 3, ' ')}" if spelled else on


def _some(items: Sequence[str], most: int = _MOST_NAMED, between: str = ", ") -> str:
    return (
        between.join(items)
        if len(items) <= most
        else f"{between.join(items[:most])} and {len(items) - most} more"
    )


def _obstacle(answer: Answer) -> str:
    if not answer.before_ns:
        return "the model computes nothing"
    named, share, after = [], 0.0, 0.0
    for each in sorted(answer.operators, key=lambda each: -each.before_ns)[:3]:
        if share < 0.75:
            named.append(printable(each.operator))
            share, after = share + each.before_ns / answer.before_ns, after + each.after_ns / answer.before_ns
    listed = " and ".join(filter(None, [", ".join(named[:-1]), named[-1]]))
    verb, change = "is" if len(named) == 1 else "are", abs(after / share - 1)
    fate = (
        "unchanged" if change < 0.005 else "hardly changed" if change < 0.05 else "no faster in another form"
    )
    return f"{share:.0%} of the time is in {listed}, which {verb} {fate}"


def operator_counts(boxes: Sequence[Box]) -> Counter[str]:
    return Counter(name for box in boxes for name in box.operators)


def title(change: Change) -> str:
    """The operators before and after. Of many, only those whose number changes most."""
    old, new = operator_counts(change.before), operator_counts(change.after)
    before, after = change.multiply_adds

    def listed(counts: Counter[str]) -> str:
        return _some([printable(name) if n == 1 else f"{n} {printable(name)}" for name, n in counts.items()])

    if not new:
        return f"{listed(old)} removed"
    if old == new:
        text = f"{listed(old)} rearranged"
    elif max(len(old), len(new)) <= _MOST_NAMED:
        text = f"{listed(old) or 'nothing'} -> {listed(new)}"
    else:
        moved = (("fewer", old - new), ("more", new - old))
        parts = (
            f"{word} {', '.join(printable(name) for name, _ in c.most_common(3))}" for word, c in moved if c
        )
        text = f"{old.total()} nodes -> {new.total()} ({'; '.join(parts)})"
    return (
        f"{text}, with {min(1 - after / before, 0.99):.0%} fewer multiply-adds"
        if after < 0.9 * before
        else text
    )


def shares(answer: Answer) -> list[tuple[Change, float]]:
    """Each change with its share of what all of them are predicted to gain."""
    total = sum(max(change.saved_ns, 0) for change in answer.changes)
    return [(change, max(change.saved_ns, 0) / total if total else 0) for change in answer.changes]


def reasons(change: Change, report: Report) -> list[str]:
    known = {rule.name: rule.reason for rule in report.rules}
    return [known[name] for name in change.rules if name in known]


def main_changes(report: Report, most: int = 5) -> list[str]:
    answer = report.answer
    if answer is None or not (report.measured.faster if report.measured else gains(answer)):
        return []
    ranked = shares(answer)
    shown = [(change, share) for change, share in ranked[:most] if share >= _LEAST_SHARE]
    lines: list[str] = []
    for change, share in shown:
        lines.append(f"{share:5.0%}  {title(change)}{f'  ({change.count} places)' * (change.count > 1)}")
        said = [f"       {reason.replace('`', '')}" for reason in reasons(change, report)[:1]]
        lines += [line for line in said if line not in lines]
    rest = ranked[len(shown) :]
    if shown and sum(share for _, share in rest) >= 0.005:
        places = sum(change.count for change, _ in rest)
        lines.append(f"{sum(share for _, share in rest):5.0%}  {places} smaller change{'s' * (places > 1)}")
    return ["Where the predicted gain comes from:", *lines] if lines else []


def sizes(answer: Answer) -> str:
    nodes, size = " -> ".join(f"{n:,}" for n in answer.nodes), " -> ".join(map(in_bytes, answer.file_bytes))
    return f"Nodes: {nodes}. File: {size}."


def guessed_sizes(inputs: Sequence[str]) -> str:
    names = _some(list(map(printable, inputs)), 3)
    return f"The sizes of {names} were guessed. Give the usual ones with --typical-shape."


def remarks(report: Report) -> list[str]:
    """What the user might not expect, or could do better."""
    answer = report.answer
    assert answer is not None
    lines = []
    if answer.guessed:
        lines.append(guessed_sizes(answer.guessed))
    for kind, share in answer.left_alone.items():
        if share >= _LEAST_SHARE:
            lines.append(
                f"{kind.capitalize()} nodes that take {share:.0%} of the predicted time were left alone."
            )
    if answer.kept_fusions:
        kernels = _some([f"{n} {printable(name)}" for name, n in answer.kept_fusions.items()])
        lines.append(f"Some nodes stay as they were written, since ONNX Runtime fuses them: {kernels}.")
    for offer in answer.offers:
        lines.append(
            f"If you can promise it, {printable(offer.flag)} is predicted to give a further {offer.speedup:.2f}x."
        )
    if report.budget_exhausted:
        lines.append(f"The budget of {report.budget_exhausted} ran out; this is the best model found so far.")
    return lines
