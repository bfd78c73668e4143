"""Importance weighting: source rows count for more the more they look like the target's."""

import torch

from crma.nn.shallow import Projected, unit_normalised
from crma.selection.candidates import logistic
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.pooled import PooledData

DOMAIN_WEIGHT = 0.25  # of a row in the domain classifier, whose penalty then keeps its odds modest
FLATTENING, LOG_ODDS_BOUNDS = 0.5, (-4, 3)  # The exact weights would leave few rows to learn from.


class Reweighted(Candidate):
    description = "a logistic regression that favours the source rows most like the target"
    uses_target = is_thread_safe = True

    def fit(self, data: PooledData) -> Projected:
        data = data.sample
        sides, sizes = (data.x, data.target), torch.tensor([len(data.x), len(data.target)])
        x = torch.cat([data.project(side) for side in sides])
        in_target = torch.arange(2).repeat_interleave(sizes)
        weights = DOMAIN_WEIGHT * len(x) / sizes[in_target]
        domain = logistic.fit(x, in_target, weights, n_classes=2, seed=data.seed)
        log_odds = (unit_normalised(x[: len(data.x)]) @ domain.weight + domain.bias).diff()[:, 0]
        weights = data.sample_weight * (FLATTENING * log_odds.clamp(*LOG_ODDS_BOUNDS)).exp()
        weights *= data.sample_weight.sum() / weights.sum()
        return data.above_projection(data.fit_logistic(x[: len(data.x)], weights))
