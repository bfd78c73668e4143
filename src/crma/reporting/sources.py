"""What each source had to do with the target's labels, overall and for each class."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crma import losses
from crma.methods.crma import Crma
from crma.methods.ensemble import network_of
from crma.reporting.evidence import Evidence

CLASSES = 24  # the commonest, that get a row
SOURCE_ROWS, NEIGHBOURS = 3000, 5


def of(evidence: Evidence, ignored: list[str]) -> dict[str, Any]:
    labels = evidence.labels[evidence.rows]
    shown = [k for k in sorted(evidence.commonest(CLASSES)) if k in labels]

    def averaged(each: NDArray[Any]) -> dict[str, Any]:
        """From each sample's shares, [N, M]."""
        parts = (each, *(each[labels == k] for k in shown))
        overall, *by_class = (
            [*(evidence.data.by_source(part.mean(0).tolist(), ignored) or {}).values()]
            for part in parts
        )
        return {"overall": overall, "by_class": by_class}

    measures = {"likeness": _likeness(evidence), **_of_heads(evidence)}
    return {
        "classes": [evidence.data.task.classes[k] for k in shown],
        **{name: averaged(each) for name, each in measures.items()},
    }


def _likeness(evidence: Evidence) -> NDArray[Any]:
    """Each source's share of a target sample's nearest neighbours, had all the same size."""
    sources, rng = evidence.data.sources, np.random.default_rng(0)
    drawn = [
        evidence.model.spec.preprocessor.sketch(
            source.random_values(SOURCE_ROWS // len(sources), rng)
        )
        for source in sources
    ]
    sizes = torch.tensor([*map(len, drawn)])
    owners = torch.arange(len(drawn)).repeat_interleave(sizes)
    distances = torch.cdist(
        evidence.model.spec.preprocessor.sketch(evidence.values), torch.cat(drawn)
    )
    near = owners[distances.topk(min(NEIGHBOURS, len(owners)), largest=False).indices]
    hits = torch.zeros(len(near), len(drawn)).scatter_add(1, near, 1 / sizes[near])
    return (hits / hits.sum(1, keepdim=True)).numpy()


def _of_heads(evidence: Evidence) -> dict[str, NDArray[Any]]:
    """Each source's part of the winning class's probability, and its weight in Eq. 9."""
    classifier, network = evidence.model.classifier, network_of(evidence.model.classifier)
    if network is None or network.pools_heads():
        return {}
    shares, weighs = network.shares(), isinstance(network, Crma) and network.authority()

    def both(inputs: Tensor) -> Tensor:
        p = network.opinions(inputs).exp()
        said = p.mean(1) * p.new_tensor(shares or [1])[:, None, None]
        parts = said.take_along_dim(said.sum(0).argmax(1)[None, :, None], 2)[..., 0]
        weights = parts
        if weighs and isinstance(network, Crma):
            gaps, usual = losses.pair_discrepancy(p), network.mean_discrepancy
            weights = losses.authorities(gaps, usual, network.options.lambda_)
        return torch.stack([parts / parts.sum(0), weights / weights.sum(0)]).permute(2, 0, 1)

    found = evidence.outputs(network, both, evidence.values)
    known = {"share": classifier.shares(), "authority": weighs}
    return {name: found[:, at] for at, name in enumerate(known) if known[name]}
