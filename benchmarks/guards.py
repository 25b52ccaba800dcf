"""Takes out each guard of each rule in turn, and says which check notices.

    python -m benchmarks.guards [RULE...]

A guard is a rule and one of its reasons for declining. guards.toml lists those that are not about truth, and those that
are redundant. The command fails if no check notices the removal of another, or if the removal of a listed one gives
wrong values.
"""

from __future__ import annotations

import argparse
import ast
import multiprocessing
import runpy
import sys
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

from eqsat import verify_rule
from eqsat.rules import builtin_rules, language
from eqsat.rules.language import Rule

LISTED = Path(__file__).with_suffix(".toml")
FILE_TESTS = Path(__file__).parents[1] / "tests" / "rules" / "test_rule_files.py"
WRONG, CRASH, FILE_TEST, NOTHING = "wrong values", "crash", "file test", "nothing"


@dataclass(frozen=True)
class Removal:
    rule: str
    reason: str
    failure: str | None  # the verifier's
    fails_file_test: bool

    @property
    def noticed_by(self) -> str:
        if self.failure:
            return WRONG if " -> " in self.failure else CRASH
        return FILE_TEST if self.fails_file_test else NOTHING


@contextmanager
def without(rule: Rule, removed: str | None = None) -> Iterator[dict[str, bool]]:
    """Takes a guard out of one rule. Yields the reasons that the rule reaches, and whether each ever applied."""
    reached: dict[str, bool] = {}
    running = None
    apply, require = Rule.apply, language.require

    def tracked_apply(self: Rule, *arguments: Any) -> Any:
        nonlocal running
        running = self.name
        return apply(self, *arguments)

    def lax_require(condition: object, otherwise: str) -> None:
        if running == rule.name:
            reached[otherwise] = reached.get(otherwise, False) or not condition
        require(condition or (running, otherwise) == (rule.name, removed), otherwise)

    def lax_present(value: Any, otherwise: str) -> Any:
        lax_require(value is not None, otherwise)
        return value

    modules = [module for name, module in sys.modules.items() if name.startswith("eqsat.rules.")]
    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(Rule, "apply", tracked_apply))
        for name, lax in (("require", lax_require), ("present", lax_present)):
            for module in (module for module in modules if hasattr(module, name)):
                patches.enter_context(mock.patch.object(module, name, lax))
        yield reached


@cache
def _file_tests() -> dict[str, Any]:
    return runpy.run_path(str(FILE_TESTS))


def _fails_file_test(rule: Rule) -> bool:
    request = mock.Mock(**{"config.getoption.return_value": False})
    try:
        for case in _file_tests()["CASES"]:
            if case.rule == rule.name:
                _file_tests()["test_case"](case, request)
    except Exception:  # whatever a test raises, it has failed
        return True
    return False


def removals(name: str, seed: int = 0, thorough: bool = False) -> list[Removal] | str:
    """What each removal leads to; or why the rule fails as it is."""
    rule = builtin_rules()[name]
    verify = partial(verify_rule, rule, seed=seed, thorough=thorough)
    with without(rule) as by_verifier:
        failure = verify().failure
    with without(rule) as by_tests:
        if failure or _fails_file_test(rule):
            return f"{name}: with all of its guards: {failure or 'a file test fails'}"
    found = []
    for reason in by_verifier | by_tests:
        # A check in which a guard never applied would run just the same without it.
        with without(rule, reason):
            failure = verify().failure if by_verifier.get(reason) else None
            found.append(
                Removal(name, reason, failure, by_tests.get(reason, False) and _fails_file_test(rule))
            )
    return found


def listed_guards(kinds: Sequence[str] = ("optional", "redundant")) -> set[tuple[str, str]]:
    tables = tomllib.loads(LISTED.read_text())
    return {(rule, entry["reason"]) for kind in kinds for entry in tables[kind] for rule in entry["rules"]}


def _unreached(found: Sequence[Removal]) -> list[str]:
    """Reasons in the rules' source that no check came to, and that therefore could not be taken out."""
    trees = (ast.parse(path.read_text()) for path in Path(language.__file__).parent.glob("*.py"))
    written = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.Call(ast.Name("require" | "present" | "fact"), [*_, ast.Constant(str(reason))]):
                written.add(reason)
    return sorted(written - {removal.reason for removal in found})


def _row(removal: Removal, listed: set[tuple[str, str]], verbose: bool) -> str:
    verifier = removal.noticed_by if removal.failure else "-"
    test = "fails" if removal.fails_file_test else "-"
    mark = "yes" if (removal.rule, removal.reason) in listed else "-"
    details = f"\n    {removal.failure}" if verbose and removal.failure else ""
    return f"{verifier:13}{test:11}{mark:8}{removal.rule}: {removal.reason}{details}"


def report(found: Sequence[Removal], listed: set[tuple[str, str]]) -> bool:
    """Prints the totals and what needs attention, and says whether all is well."""
    counts = Counter(removal.noticed_by for removal in found)
    excused = [removal for removal in found if (removal.rule, removal.reason) in listed]
    missed = [removal for removal in found if removal.noticed_by == NOTHING and removal not in excused]
    needed = [removal for removal in excused if removal.noticed_by == WRONG]
    unnoticed = {(removal.rule, removal.reason) for removal in excused if removal.noticed_by == NOTHING}
    redundant = unnoticed & listed_guards(["redundant"])
    print(f"\n{len(found)} guards, of which {len(excused)} are listed. Without one,")
    for count, outcome in (
        (counts[WRONG], "the verifier finds wrong values"),
        (counts[CRASH], "the rule crashes in the verifier"),
        (counts[FILE_TEST], "only a file test fails"),
        (len(unnoticed - redundant), "nothing fails, and the guard is listed as not about truth"),
        (len(redundant), "nothing fails, and the guard is listed as redundant"),
        (len(missed), "nothing fails, and the guard is not listed"),
    ):
        print(f"{count:5} {count / max(len(found), 1):4.0%}  {outcome}")
    for removal in missed:
        print(f"FAIL {removal.rule}: {removal.reason}: give it a file test, or list it in {LISTED.name}")
    for removal in needed:
        print(f"FAIL {removal.rule}: {removal.reason}: it is listed, but without it {removal.failure}")
    for rule, reason in sorted(listed - {(removal.rule, removal.reason) for removal in found}):
        print(f"note {rule}: {reason}: it is listed, but no check reached such a guard")
    return not missed and not needed


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.guards", description=(__doc__ or "").partition("\n")[0]
    )
    parser.add_argument("rules", nargs="*", metavar="RULE", help="default: every rule")
    parser.add_argument("--thorough", action="store_true", help="verify as `eqsat rules --verify` does")
    parser.add_argument("--seed", type=int, default=0, help="for the verifier's instances")
    parser.add_argument("--jobs", type=int, help="processes; default: one for each core")
    parser.add_argument("--verbose", action="store_true", help="print what the verifier found")
    options, known = parser.parse_args(arguments), builtin_rules()
    for name in options.rules:
        if name not in known:
            parser.error(f"unknown rule {name!r}; `eqsat rules` lists them")
    if options.jobs is not None and options.jobs < 1:
        parser.error("--jobs must be at least 1")
    listed = {guard for guard in listed_guards() if not options.rules or guard[0] in options.rules}
    measure = partial(removals, seed=options.seed, thorough=options.thorough)
    found: list[Removal] = []
    broken = False
    print(f"{'verifier':13}{'file test':11}{'listed':8}guard")
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for outcome in pool.map(measure, options.rules or known):
            if isinstance(outcome, str):
                broken = True
                print(f"FAIL {outcome}", flush=True)
                continue
            found += outcome
            for removal in outcome:
                print(_row(removal, listed, options.verbose), flush=True)
    for reason in () if options.rules or broken else _unreached(found):
        broken = True
        print(f"FAIL no check reaches this guard, so give it a file test: {reason}")
    return 0 if report(found, listed) and not broken else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
