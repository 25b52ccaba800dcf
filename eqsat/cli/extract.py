"""`eqsat extract`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from eqsat.cli import BAD_INPUT, display
from eqsat.cli.flags import names_in
from eqsat.extract import EXTRACTORS
from eqsat.extract.serialized import extracted, read_serialized
from eqsat.measure.extractors import Extractions
from eqsat.options import checked_options
from lowering import files
from lowering.errors import EqsatError, printable


def extract(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="FILE.json...", help="Serialized e-graphs, or folders to search for them."),
    ],
    extractor: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help=f"Default: {', '.join(EXTRACTORS)}.")
    ] = None,
    time_limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="For each extractor on each file.")
    ] = 60,
    output: Annotated[
        list[Path] | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Write .csv, or .json with the choices; repeatable."
        ),
    ] = None,
) -> None:
    """Run the extractors on e-graphs in the JSON of egraph-serialize, with a cost for each node."""
    results = Extractions(list(dict.fromkeys(names_in(extractor or list(EXTRACTORS)))))
    for name in results.extractors:
        checked_options({"extractor": name, "time_limit": time_limit})
    found = list(dict.fromkeys(file for path in paths for file in _files(path)))
    for path in output or ():
        if path.suffix.lower() not in (".json", ".csv"):
            raise EqsatError(f"cannot write {path}: its name must end in .json or .csv")
        if path.resolve() in map(Path.resolve, found):
            raise EqsatError(f"cannot write {path}: it is one of the inputs")
        files.expect_writable(path)
    with display.progress() as progress:
        for done, file in enumerate(found, 1):
            progress(printable(f"[{done}/{len(found)}] {file}"))
            try:
                graph = read_serialized(file)
                results.outcomes[file] = {
                    name: extracted(graph, name, time_limit) for name in results.extractors
                }
            except EqsatError as error:
                results.failures[file] = str(error)
    for cause in results.failures.values():
        display.console(stderr=True).print(f"error: {printable(cause)}")
    if results.outcomes:
        display.console().print(
            display.table(*(results.by_family() if found[1:] else results.of_file(found[0])))
        )
        for path in output or ():
            files.write_text(path, results.to_json() if path.suffix.lower() == ".json" else results.to_csv())
    raise typer.Exit(BAD_INPUT if results.failures else 0)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (found := sorted(path.rglob("*.json"))):
        raise EqsatError(f"{path} holds no .json file")
    return found
