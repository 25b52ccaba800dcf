"""Mainstream models as PyTorch's default exporter writes them. It needs the extra `zoo`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lowering.ir.dtypes import Array

TORCHVISION = "torchvision"


@dataclass(frozen=True)
class Export:
    """`entry` names a network of torchvision, or a class of transformers for the weights of a repository."""

    entry: str
    run: Callable[..., Any] = lambda network, **inputs: network(
        *inputs.values()
    )  # gives what an application reads
    settings: Mapping[str, Any] = field(default_factory=dict)
    free_axes: tuple[str, ...] = ()  # the names of each input's leading axes, whose sizes stay symbolic


def _untrained(entry: str, settings: Mapping[str, Any], example: Any) -> Any:
    """Time does not depend on the weights, as long as no norm or bias is an identity that could be dropped."""
    import torch
    import torchvision

    network = torchvision.models.get_model(entry, **settings)
    with torch.no_grad():
        for vector in (each for each in network.parameters() if each.ndim == 1):
            vector.add_(torch.randn_like(vector), alpha=0.1)
        images = torch.randn(4, *example.shape[1:])
        torch.optim.swa_utils.update_bn([images], network)
    return network


def exported(source: str, export: Export, feed: Mapping[str, Array], path: Path) -> Path:
    """`feed` must have no size of 1 on a free axis, which the exporter would take for a constant."""
    import torch

    torch.manual_seed(0)
    examples = [torch.tensor(array) for array in feed.values()]
    if source == TORCHVISION:
        network = _untrained(export.entry, export.settings, examples[0])
    else:
        import transformers

        network = getattr(transformers, export.entry).from_pretrained(source, dtype=torch.float32)
    application = torch.nn.Sequential(network).eval()
    application.forward = lambda *tensors: export.run(network, **dict(zip(feed, tensors, strict=True)))
    free = tuple(dict(enumerate(export.free_axes)) for _ in feed)
    shapes = (free,) if export.free_axes else None
    torch.onnx.export(
        application, tuple(examples), path, input_names=list(feed), dynamic_shapes=shapes, external_data=False
    )
    return path
