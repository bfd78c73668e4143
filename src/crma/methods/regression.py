"""The methods that can predict a number. CRMA's form here is ours, and docs/method.md gives it."""

from torch import Tensor
from torch.nn import functional

from crma import losses, ranks
from crma.methods.base import Method
from crma.methods.crma import AST_WEIGHT, Crma
from crma.methods.source_only import Pooled, SourceOnly

HUBER_KNEE = 0.3  # standard deviations of the outcome. Beyond this, an error counts linearly.
# A number, unlike a probability, is unbounded, so a pair could gain more from disagreeing than it
# loses on its source. Outputs are therefore compared within these bounds, and at this weight.
FARTHEST, DISCREPANCY_WEIGHT = 4, 0.1


class Regressor(Method):
    """Each head gives one encoded outcome, and the model gives their mean, [B, 1]."""

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head_log_probs(inputs).mean((0, 1))

    def source_loss(self, features: Tensor, labels: Tensor) -> Tensor:
        outputs = self.network.heads.own(features.flatten(0, -2))[..., 0]
        return _huber(outputs, labels.reshape(len(outputs), 1, -1)).mean(2).sum()


class SourceOnlyRegressor(Regressor, SourceOnly):
    pass


class PooledRegressor(Regressor, Pooled):
    pass


class CrmaRegressor(Regressor, Crma):
    """Each source has a pair of regressors, and their absolute difference is its discrepancy."""

    def compared(self, outputs: Tensor) -> Tensor:
        return DISCREPANCY_WEIGHT * outputs.clamp(-FARTHEST, FARTHEST)

    def self_training(self, log_p: Tensor) -> Tensor:
        """Each head is drawn to the mean of the pairs' outputs, weighted by their authorities."""
        fixed = log_p.detach()
        weights = self.weigh(fixed)
        beta = losses.beta(weights, self.mean_discrepancy)
        if self.options.ensemble == "uniform":
            weights = weights.new_ones(weights.shape)
        pseudo = (weights * fixed.mean(1)[..., 0]).sum(0) / weights.sum(0)
        errors = _huber(log_p[..., 0], pseudo).sum((0, 1))
        weight = self.options.ast_scale or self.options.ast_weight or AST_WEIGHT
        return weight * (beta / ranks.mean(beta.mean()) * errors).mean()


def _huber(outputs: Tensor, goals: Tensor) -> Tensor:
    goals = goals.expand_as(outputs).to(outputs.dtype)
    return functional.smooth_l1_loss(outputs, goals, reduction="none", beta=HUBER_KNEE)
