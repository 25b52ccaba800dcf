"""The CPU plugin of OpenVINO, in float32. It is needed only to run models, and imported on first use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from eqsat.cost.profile import Profile
from eqsat.cost.protocol import CostModel
from eqsat.targets.models import Loaded, Loader, ModelTarget, NodeTime
from eqsat.targets.openvino.model import OpenVinoModel
from eqsat.targets.openvino.session import Session, import_openvino


class OpenVino(ModelTarget):
    name = backend = model_name = "openvino"
    runtime = "OpenVINO"
    idle_rules = ("decompose_norm",)

    def cost_model(self, profile: Profile, threads: int | None) -> CostModel:
        return OpenVinoModel()

    def expect_installed(self) -> None:
        import_openvino()

    def loader(self) -> Loader:
        self.expect_installed()
        return Session

    def node_times(
        self, load_with: Callable[[Loader], Loaded], feed: Mapping[str, Any], runs: int
    ) -> list[list[NodeTime]]:
        """Its counters are means over all runs so far."""
        session = load_with(partial(Session, counting=True))
        assert isinstance(session, Session)
        for _ in range(runs):
            session.run(feed)
        return [session.counters()]
