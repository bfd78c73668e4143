"""CRMA on a small network above the vectors."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional

from crma.config.method_options import CrmaOptions
from crma.methods import Method
from crma.model.fit_context import FitContext
from crma.model.spec import MemberSpec
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.pooled import PooledData
from crma.selection.label_shift import Correction, class_prior_ratio
from crma.training import inference

WARM_START_ROWS, PENALTY = 1500, 0.05  # of the regression from the hidden layer to the logits
LOGIT_SMOOTHING = 0.01  # Without it, the regression would spend itself on impossible classes.


class CrmaNetwork(Candidate):
    """It starts as a copy of the linear model, so it needs no warm-up and few steps."""

    description = "a network adapted by CRMA"
    uses_target = is_slow = True

    def fit(self, data: PooledData) -> nn.Module:
        return (
            warm_started(data.context).train(data.adaptation, partial(_warm_start, data=data)).cpu()
        )

    def member_spec(self, model: nn.Module, data: PooledData) -> MemberSpec:
        return warm_started(data.context).member_spec(data.adaptation)


def warm_started(context: FitContext) -> FitContext:
    return context.with_method("crma", CrmaOptions(warmup=0))


@torch.no_grad()
def _warm_start(method: Method, data: PooledData) -> None:
    """Give every head about the linear model's probabilities, and estimate the class shares."""
    network, device = method.network, inference.device_of(method)
    first = next(m for m in network.extractor.modules() if isinstance(m, nn.Linear))
    directions = functional.normalize(data.linear.weight[:-1].T)[: first.out_features // 4]
    first.weight[: 2 * len(directions)] = torch.cat([directions, -directions])

    x = torch.cat([each[:: len(each) // WARM_START_ROWS + 1] for each in (data.x, data.target)])
    logits = (data.linear(x) + LOGIT_SMOOTHING / data.n_classes).log()
    hidden = functional.pad(network.extractor(x.to(device)).cpu(), (0, 1), value=1)
    gram = hidden.T @ hidden / len(x) + PENALTY * torch.eye(hidden.shape[1])
    solution = torch.linalg.solve(gram, hidden.T @ (logits - logits.mean(1, keepdim=True)) / len(x))
    heads = network.heads.layers[-1]
    heads.get_parameter("weight").mul_(0.5).add_(solution[:-1].to(device))  # The pairs stay apart.
    heads.get_parameter("bias").copy_(solution[-1])

    ratio = class_prior_ratio(data.on_target(data.linear), data.class_prior, Correction(1))
    shares = data.class_prior * ratio.sqrt()  # half-way, as the estimate is rough
    method.get_buffer("class_prior_ratio").copy_(shares / shares.mean())
