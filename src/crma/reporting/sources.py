"""Measure how each source contributed to the predictions, overall and for each class."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crma import losses
from crma.methods.crma import Crma
from crma.methods.ensemble import network_of
from crma.reporting.finished_run import FinishedRun

CLASSES = 24  # Only the commonest get a row, so that the table fits a screen.
SOURCE_ROWS, NEIGHBOURS = 3000, 5  # This search takes under a second, and stays within a class.


def contributions(run: FinishedRun, excluded: list[str]) -> dict[str, Any]:
    labels = run.labels[run.rows]
    shown = [k for k in sorted(run.commonest(CLASSES)) if k in labels]

    def mean(shares: NDArray[Any]) -> list[float]:
        return [*(run.data.by_source(shares.mean(0).tolist(), excluded) or {}).values()]

    measures = {"likeness": _similarity(run), **_head_weights(run)}  # Each is [N, M].
    return {"classes": [run.data.task.classes[k] for k in shown]} | {
        name: {"overall": mean(shares), "by_class": [mean(shares[labels == k]) for k in shown]}
        for name, shares in measures.items()
    }


def _similarity(run: FinishedRun) -> NDArray[Any]:
    """Return each source's share of a target sample's nearest neighbours, corrected for size."""
    sources, sketch = run.data.sources, run.preprocessor.sketch
    rng = np.random.default_rng(0)
    drawn = [sketch(source.random_values(SOURCE_ROWS // len(sources), rng)) for source in sources]
    sizes = torch.tensor([*map(len, drawn)])
    owners = torch.arange(len(drawn)).repeat_interleave(sizes)
    distances = torch.cdist(sketch(run.values), torch.cat(drawn))
    near = owners[distances.topk(min(NEIGHBOURS, len(owners)), largest=False).indices]
    hits = torch.zeros(len(near), len(drawn)).scatter_add(1, near, 1 / sizes[near])
    return (hits / hits.sum(1, keepdim=True)).numpy()


def _head_weights(run: FinishedRun) -> dict[str, NDArray[Any]]:
    """Return each source's part of the predicted class's probability, and its weight in Eq. 9."""
    classifier, network = run.model.classifier, network_of(run.model.classifier)
    if network is None or network.pools_heads() or run.model.is_regression:
        return {}
    shares, is_weighted = network.shares(), isinstance(network, Crma) and network.authority()

    def parts_and_weights(batch: Tensor) -> Tensor:
        p = network.head_log_probs(batch).exp()
        votes = p.mean(1) * p.new_tensor(shares or [1])[:, None, None]
        parts = votes.take_along_dim(votes.sum(0).argmax(1)[None, :, None], 2)[..., 0]
        weights = parts
        if is_weighted and isinstance(network, Crma):
            gaps, mean_gaps = losses.pair_discrepancy(p), network.mean_discrepancy
            weights = losses.authorities(gaps, mean_gaps, network.options.lambda_)
        return torch.stack([parts / parts.sum(0), weights / weights.sum(0)]).permute(2, 0, 1)

    measures = run.outputs(network, parts_and_weights, run.values)
    applies = {"share": classifier.shares(), "authority": is_weighted}
    return {name: measures[:, index] for index, name in enumerate(applies) if applies[name]}
