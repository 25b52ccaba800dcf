"""The suites of `eqsat bench`, and whole networks beside them."""

from __future__ import annotations

from benchmarks import networks
from eqsat.bench import suites
from eqsat.bench.suites import Outputs, Suite


def quantized_resnet(side: int) -> Outputs:
    return networks.quantized_resnet(max(side // 56, 1), side)


def quantized_mobilenet(side: int) -> Outputs:
    return networks.quantized_mobilenet(max(side // 56, 1), side)


def transformer_block(tokens: int) -> Outputs:
    return networks.transformer_block(tokens // 32, tokens)


SUITES: dict[str, Suite] = {
    **suites.SUITES,
    "networks": ((quantized_resnet, quantized_mobilenet), (48, 224)),
    "transformer": ((transformer_block,), (64, 448)),
}
