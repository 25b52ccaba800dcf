"""The times of kernels, from ONNX Runtime's profiler."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from eqsat.targets.models import Loaded, Loader, NodeTime
from lowering.formats.onnx.runtime import Session
from lowering.scratch import scratch_folder

_KERNEL = "_kernel_time"


def node_times(
    load_with: Callable[[Loader], Loaded], feed: Mapping[str, Any], runs: int
) -> list[list[NodeTime]]:
    with scratch_folder() as folder:
        session = load_with(partial(Session, trace=folder))
        assert isinstance(session, Session)
        for _ in range(runs):
            session.run(feed)
        return _by_run(session.events())


def _by_run(events: Iterable[Mapping[str, Any]]) -> list[list[NodeTime]]:
    """An event is logged when it ends, so a subgraph's nodes come before their If or Loop, which includes them."""
    runs: list[list[NodeTime]] = [[]]
    outermost: list[Mapping[str, Any]] = []
    for event in events:
        if event["name"] == "model_run":
            runs.append([])
            outermost.clear()
        elif event["name"].endswith(_KERNEL):
            own = event["dur"]
            while outermost and outermost[-1]["ts"] > event["ts"]:
                own -= outermost.pop()["dur"]
            outermost.append(event)
            runs[-1].append(
                NodeTime(event["args"]["op_name"], event["name"].removesuffix(_KERNEL), 1e3 * max(own, 0))
            )
    return runs[:-1]
