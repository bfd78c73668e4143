"""Label propagation: each target sample's label is drawn towards those of its neighbours."""

import numpy as np
import torch
from scipy.sparse import coo_array
from torch import Tensor

from crma.data.adaptation import AdaptationData
from crma.methods import Method
from crma.nn.shallow import unit_normalised
from crma.training import inference
from crma.training.adam import Adam

NEIGHBOURS = 10
# For a fine-tuned network. Its features lie in tight clusters, so neighbours may count for more.
NEIGHBOURS_SHARE, ROUNDS = 0.9, 40
LEAST_SAMPLES, LEAST_FOR_A_CLASS, MOST_SAMPLES = 200, 2 * NEIGHBOURS, 5000  # of the target
STEPS, BATCH_SIZE, LEARNING_RATE = 300, 128, 1e-3  # for its heads to learn the new labels


def propagated(vectors: Tensor, p: Tensor, neighbours_share: float, rounds: int) -> Tensor:
    """Return the probabilities `p`, mixed with the neighbours', which have that share."""
    unit, size = unit_normalised(vectors), len(vectors)
    nearest = (unit @ unit.T).fill_diagonal_(-2).topk(min(NEIGHBOURS, size - 1)).indices
    rows = torch.arange(size).repeat_interleave(nearest.shape[1])
    ends, starts = torch.cat([rows, nearest.flatten()]), torch.cat([nearest.flatten(), rows])
    links = coo_array((np.ones(len(ends)), (ends, starts)), shape=(size, size)).tocsr()
    first = mixed = p.numpy()
    for _ in range(rounds):
        mixed = (
            neighbours_share * (links @ mixed) / links.sum(1)[:, None]
            + (1 - neighbours_share) * first
        )
    return torch.from_numpy(mixed).float()


def teach_heads(method: Method, data: AdaptationData, seed: int, batch_size: int) -> None:
    """Train a finished network's heads on its propagated labels, if the target is large enough."""
    network, rng = method.network, np.random.default_rng(seed)
    if len(data.target) < max(LEAST_SAMPLES, LEAST_FOR_A_CLASS * data.n_classes):
        return
    values, heads = data.target.random_values(MOST_SAMPLES, rng), network.heads
    features = torch.tensor(inference.outputs(method, network.features, values, batch_size))
    on_device = features.to(inference.device_of(method))
    with torch.no_grad():
        p = torch.cat([heads(part).exp().mean((0, 1)) for part in on_device.split(BATCH_SIZE)])
    labels = propagated(features - features.mean(0), p.cpu(), NEIGHBOURS_SHARE, ROUNDS).to(p.device)
    weights = list(heads.parameters())
    optimiser = Adam(dict.fromkeys(weights, 0), weight_decay=0)
    with torch.enable_grad():
        for step, rows in enumerate(rng.integers(len(labels), size=(STEPS, BATCH_SIZE)).tolist()):
            optimiser.rates = [LEARNING_RATE * (1 - step / STEPS)]
            loss = -(labels[rows] * heads(on_device[rows])).sum(-1).mean()
            loss.backward(inputs=weights)
            optimiser.step(weights)
